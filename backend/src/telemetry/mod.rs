//! Samples, which are never stored as one row for each GPU and moment.
//!
//! A report's frames are one row in the partition of the hour in which it arrived. The [`Packer`] turns
//! each finished partition into compressed chunks and hourly rollups, and drops it. A series reads both.

mod frames;
mod merging;
mod newest;
mod packer;
mod partitions;
mod peers;
mod points;
mod reading;
mod remote;
mod retention;
mod series;
mod stays;
mod visit;

use chrono::DateTime;
use gpuward_chunks::{DAY, HOUR, Millis};
use gpuward_protocol::{HostId, Timestamp};

pub use frames::{FrameRow, StoredFrame, insert, newest_frame};
pub use newest::Readings;
pub use packer::Packer;
pub use partitions::Partitions;
pub use remote::{RemoteOptions, RemoteStore, Sender};
pub use retention::Retention;
pub use series::{hourly_peaks, routes};
pub use visit::visit_samples;

fn hour_of(at: Millis) -> Millis {
    at - at.rem_euclid(HOUR)
}

fn day_of(at: Millis) -> Millis {
    at - at.rem_euclid(DAY)
}

fn timestamp(at: Millis) -> Timestamp {
    DateTime::from_timestamp_millis(at).unwrap_or_default()
}

/// A damaged row is a gap. It must not spoil a whole chart, nor stop all packing until the disk is full.
fn readable<T>(host: HostId, decoded: gpuward_chunks::Result<T>) -> Option<T> {
    decoded.inspect_err(|error| tracing::error!("leaving out some samples of host {host}: {error}")).ok()
}
