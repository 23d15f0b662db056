//! Recent samples: one row for each report.

use gpuward_protocol::agent::{Frame, InstanceSample, SlotSample};
use gpuward_protocol::{HostId, PciAddress, Sample, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::newest::Newest;
use super::{Millis, blob, timestamp};
use crate::error::Result;
use crate::ingest::Timeline;

/// A frame at its corrected time. This is a stored format, so it does not share the wire's type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFrame {
    pub(super) at: Millis,
    slots: Vec<((u32, u8, u8), Sample)>,
    /// MIG instances, each with its card's place in `slots` and its own id. They are not packed into chunks.
    instances: Vec<(usize, u32, Sample)>,
}

impl StoredFrame {
    fn new(frame: &Frame, at: Timestamp) -> Self {
        let slots =
            frame.gpus.iter().map(|gpu| ((gpu.pci.domain, gpu.pci.bus, gpu.pci.device), gpu.values.clone()));
        let instances = frame.gpus.iter().enumerate().flat_map(|(place, gpu)| {
            gpu.instances.iter().map(move |instance| (place, instance.gpu_instance, instance.values.clone()))
        });
        Self { at: at.timestamp_millis(), slots: slots.collect(), instances: instances.collect() }
    }

    /// The last of the frames in a row's `data`.
    pub fn newest_in(data: &[u8]) -> anyhow::Result<Option<Self>> {
        Ok(decode(data)?.pop())
    }

    pub fn at(&self) -> Timestamp {
        timestamp(self.at)
    }

    pub fn sample(&self, pci: PciAddress) -> Option<&Sample> {
        self.slots
            .iter()
            .find(|(slot, _)| *slot == (pci.domain, pci.bus, pci.device))
            .map(|(_, sample)| sample)
    }

    pub fn into_slots(mut self) -> Vec<SlotSample> {
        let instances = std::mem::take(&mut self.instances);
        let mut slots: Vec<_> =
            self.into_samples().map(|(pci, values)| SlotSample::new(pci, values)).collect();
        for (place, gpu_instance, values) in instances {
            if let Some(slot) = slots.get_mut(place) {
                slot.instances.push(InstanceSample { gpu_instance, values });
            }
        }
        slots
    }

    pub(super) fn into_samples(self) -> impl Iterator<Item = (PciAddress, Sample)> {
        self.slots
            .into_iter()
            .map(|((domain, bus, device), sample)| (PciAddress { domain, bus, device }, sample))
    }
}

pub struct FrameRow {
    host: HostId,
    received: Timestamp,
    first: Timestamp,
    data: Vec<u8>,
    pub newest: Newest,
}

impl FrameRow {
    /// The row for a report's frames, if it has any.
    pub fn new(host: HostId, timeline: &Timeline, frames: &[Frame]) -> Result<Option<Self>> {
        let mut frames: Vec<_> =
            frames.iter().map(|frame| StoredFrame::new(frame, timeline.time_of(&frame.at))).collect();
        frames.sort_by_key(|frame| frame.at);
        let data = blob::encode(&frames)?;
        let (Some(first), Some(last)) = (frames.first().map(StoredFrame::at), frames.pop()) else {
            return Ok(None);
        };
        let newest = Newest::new(last.at(), last.into_samples());
        Ok(Some(Self { host, received: timeline.received(), first, data, newest }))
    }
}

/// The caller has prepared the partitions that these rows go in.
pub async fn insert(db: &mut PgConnection, rows: &[FrameRow]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    sqlx::query("INSERT INTO frames (host_id, received_at, first_at, last_at, data) SELECT * FROM unnest($1, $2, $3, $4, $5)")
        .bind(rows.iter().map(|row| row.host).collect::<Vec<_>>())
        .bind(rows.iter().map(|row| row.received).collect::<Vec<_>>())
        .bind(rows.iter().map(|row| row.first).collect::<Vec<_>>())
        .bind(rows.iter().map(|row| row.newest.at).collect::<Vec<_>>())
        .bind(rows.iter().map(|row| row.data.as_slice()).collect::<Vec<_>>())
        .execute(db)
        .await?;
    Ok(())
}

pub(super) fn decode(data: &[u8]) -> anyhow::Result<Vec<StoredFrame>> {
    blob::decode(data)
}

/// The newest frame in a row's `data`.
pub fn last_frame(data: &[u8]) -> anyhow::Result<Option<StoredFrame>> {
    Ok(decode(data)?.pop())
}

/// A host's newest frame, if it is newer than `after`.
pub async fn newest_frame(
    db: &mut PgConnection,
    host: HostId,
    after: Timestamp,
) -> Result<Option<StoredFrame>> {
    let data: Option<Vec<u8>> = sqlx::query_scalar(
        "SELECT data FROM frames WHERE host_id = $1 AND last_at > $2 AND received_at > $2 ORDER BY last_at DESC LIMIT 1",
    )
    .bind(host)
    .bind(after)
    .fetch_optional(db)
    .await?;
    Ok(data.as_deref().map(last_frame).transpose()?.flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change() {
        let frames = vec![StoredFrame {
            at: 1000,
            slots: vec![((0, 0x3b, 6), Sample(vec![Some(97), None, Some(-1)]))],
            instances: vec![(0, 9, Sample(vec![Some(2)]))],
        }];
        let bytes = [1, 1, 0xd0, 0x0f, 1, 0, 0x3b, 6, 3, 1, 0xc2, 1, 0, 1, 1, 1, 0, 9, 1, 1, 4];
        assert_eq!(blob::encode(&frames).unwrap(), bytes);
        assert_eq!(decode(&bytes).unwrap(), frames);
    }
}
