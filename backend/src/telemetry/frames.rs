//! Recent samples: one row for each report.

use chrono::TimeDelta;
use gpuward_chunks::frames;
use gpuward_protocol::agent::{Frame, SlotSample};
use gpuward_protocol::{HostId, PciAddress, Sample, Timestamp};
use sqlx::PgConnection;

use super::newest::Newest;
use super::{Millis, remote, timestamp};
use crate::app::App;
use crate::error::Result;
use crate::ingest::Timeline;

/// A report that comes this soon after its last sample is filed under that sample's time. Otherwise the last
/// sample of an hour would often fall in the next partition, and that hour would be packed twice.
pub(super) const PROMPT: TimeDelta = TimeDelta::minutes(1);

/// A frame at its corrected time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredFrame {
    at: Millis,
    slots: Vec<SlotSample>,
}

impl StoredFrame {
    /// The last of the frames in a row's `data`.
    pub fn newest_in(data: &[u8]) -> anyhow::Result<Option<Self>> {
        let Some(last) = frames::split(data)?.pop() else { return Ok(None) };
        Ok(Some(Self { at: last.at, slots: last.slots()? }))
    }

    pub fn at(&self) -> Timestamp {
        timestamp(self.at)
    }

    pub fn sample(&self, pci: PciAddress) -> Option<&Sample> {
        self.slots.iter().find(|slot| slot.pci == pci).map(|slot| &slot.values)
    }

    pub fn into_slots(self) -> Vec<SlotSample> {
        self.slots
    }
}

pub struct FrameRow {
    pub(super) host: HostId,
    pub(super) received: Timestamp,
    first: Timestamp,
    pub(super) data: Vec<u8>,
    pub newest: Newest,
}

impl FrameRow {
    /// The row for a report's frames, if it has any.
    pub fn new(host: HostId, timeline: &Timeline, frames: &[Frame]) -> Result<Option<Self>> {
        let time_of = |frame: &Frame| timeline.time_of_sample(&frame.at).timestamp_millis();
        let mut frames: Vec<_> = frames.iter().map(|frame| (time_of(frame), frame.gpus.as_slice())).collect();
        frames.sort_by_key(|&(at, _)| at);
        let (Some(&(first, _)), Some(&(last, slots))) = (frames.first(), frames.last()) else {
            return Ok(None);
        };
        Ok(Some(Self {
            host,
            received: timeline.received(),
            first: timestamp(first),
            data: frames::encode(frames),
            newest: Newest::new(timestamp(last), slots.iter().map(|slot| (slot.pci, &slot.values))),
        }))
    }

    fn filed_at(&self) -> Timestamp {
        if self.received - self.newest.at < PROMPT { self.newest.at } else { self.received }
    }
}

/// The caller has prepared the partitions that these rows go in.
pub async fn insert(app: &App, db: &mut PgConnection, rows: &[FrameRow]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    if app.remote.is_some() {
        return remote::queue::push(db, rows).await;
    }
    sqlx::query("INSERT INTO frames (host_id, received_at, first_at, last_at, data) SELECT * FROM unnest($1, $2, $3, $4, $5)")
        .bind(rows.iter().map(|row| row.host).collect::<Vec<_>>())
        .bind(rows.iter().map(FrameRow::filed_at).collect::<Vec<_>>())
        .bind(rows.iter().map(|row| row.first).collect::<Vec<_>>())
        .bind(rows.iter().map(|row| row.newest.at).collect::<Vec<_>>())
        .bind(rows.iter().map(|row| row.data.as_slice()).collect::<Vec<_>>())
        .execute(db)
        .await?;
    Ok(())
}

/// A host's newest frame, if it is newer than `after`.
pub async fn newest_frame(
    db: &mut PgConnection,
    host: HostId,
    after: Timestamp,
) -> Result<Option<StoredFrame>> {
    let data: Option<Vec<u8>> = sqlx::query_scalar(
        "SELECT data FROM recent_frames WHERE host_id = $1 AND last_at > $2 AND received_at > $2 ORDER BY last_at DESC LIMIT 1",
    )
    .bind(host)
    .bind(after)
    .fetch_optional(db)
    .await?;
    Ok(data.as_deref().map(StoredFrame::newest_in).transpose()?.flatten())
}
