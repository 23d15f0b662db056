//! Samples, which are never stored as one row for each GPU and moment.
//!
//! A report's frames are one row in the partition of the hour in which it arrived. The [`Packer`] turns
//! each finished partition into compressed chunks and hourly rollups, and drops it. A series reads both.

mod chunk;
mod frames;
mod newest;
mod packer;
mod partitions;
mod peers;
mod points;
mod series;
mod visit;

use std::time::Duration;

use chrono::{DateTime, TimeDelta};
use gpuward_protocol::Timestamp;

pub use frames::{FrameRow, StoredFrame, insert, last_frame, newest_frame};
pub use packer::Packer;
pub use partitions::Partitions;
pub use series::{hourly_peaks, routes};
pub use visit::visit_samples;

/// Samples are timed in milliseconds since 1970.
type Millis = i64;

const HOUR: Millis = 3_600_000;

fn hour_of(at: Millis) -> Millis {
    at - at.rem_euclid(HOUR)
}

fn timestamp(at: Millis) -> Timestamp {
    DateTime::from_timestamp_millis(at).unwrap_or_default()
}

#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub samples: TimeDelta,
    pub rollups: TimeDelta,
}

impl Retention {
    pub fn new(samples: Duration, rollups: Duration) -> anyhow::Result<Self> {
        anyhow::ensure!(rollups >= samples, "--keep-rollups must be at least as long as --keep-samples");
        Ok(Self { samples: TimeDelta::from_std(samples)?, rollups: TimeDelta::from_std(rollups)? })
    }
}

/// Every stored blob begins with the number of its format.
mod blob {
    use anyhow::{Context, bail};
    use serde::Serialize;
    use serde::de::DeserializeOwned;

    const FORMAT: u8 = 1;

    pub fn encode(value: &impl Serialize) -> anyhow::Result<Vec<u8>> {
        Ok(postcard::to_extend(value, vec![FORMAT])?)
    }

    pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
        match bytes {
            [FORMAT, rest @ ..] => postcard::from_bytes(rest).context("stored telemetry is damaged"),
            _ => bail!("stored telemetry has the unknown format {:?}", bytes.first()),
        }
    }
}
