//! Every sample of many hosts over a short time, without holding them all.

use std::ops::RangeInclusive;

use gpuward_protocol::{HostId, Metric, PciAddress, Sample, Timestamp};

use super::reading::Selection;
use super::{remote, timestamp};
use crate::app::App;
use crate::error::Result;

const HOSTS_AT_ONCE: usize = 64;

/// Visits each sample of each slot of the hosts once. It has only these metrics.
pub async fn visit_samples(
    app: &App,
    hosts: &[HostId],
    metrics: &[Metric],
    range: RangeInclusive<Timestamp>,
    mut visit: impl FnMut((HostId, PciAddress), Timestamp, &Sample),
) -> Result<()> {
    let range = range.start().timestamp_millis()..=range.end().timestamp_millis();
    for hosts in hosts.chunks(HOSTS_AT_ONCE) {
        let selection = Selection { pool: &app.readers, hosts, metrics, range: range.clone() };
        let visiting = selection.visit_chunks(|host, chunk| {
            for at in chunk.times().filter(|at| range.contains(at)) {
                for pci in chunk.slots() {
                    let sample = Sample(chunk.sample(at, pci));
                    if sample.iter().next().is_some() {
                        visit((host, pci), timestamp(at), &sample);
                    }
                }
            }
        });
        visiting.await?;
        remote::visit_samples(app, hosts, metrics, &range, &mut visit).await?;
    }
    Ok(())
}
