//! The soak's true time, which is the machine's until an hour is skipped.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use gpuward_protocol::Timestamp;
use nix::time::ClockId;

pub struct Calendar {
    began: Instant,
    began_at: Timestamp,
    /// Where `CLOCK_MONOTONIC` stood at zero.
    woke_at: Timestamp,
    /// Where `CLOCK_BOOTTIME` did.
    booted_at: Timestamp,
    seconds_skipped: AtomicI64,
}

impl Calendar {
    pub fn new() -> Result<Self> {
        let zero_of = |clock: ClockId| clock.now().map(|time| Utc::now() - Duration::from(time));
        Ok(Self {
            began: Instant::now(),
            began_at: Utc::now(),
            woke_at: zero_of(ClockId::CLOCK_MONOTONIC)?,
            booted_at: zero_of(ClockId::CLOCK_BOOTTIME)?,
            seconds_skipped: AtomicI64::new(0),
        })
    }

    pub fn now(&self) -> Timestamp {
        self.began_at + self.began.elapsed() + TimeDelta::seconds(self.seconds_skipped.load(Ordering::SeqCst))
    }

    pub fn skip(&self, time: TimeDelta) {
        self.seconds_skipped.fetch_add(time.num_seconds(), Ordering::SeqCst);
    }

    /// The timestamp that the kernel gives a record.
    pub fn awake_at(&self, at: Timestamp) -> Duration {
        (at - self.woke_at).to_std().unwrap_or_default()
    }

    pub fn since_boot_at(&self, at: Timestamp) -> Duration {
        (at - self.booted_at).to_std().unwrap_or_default()
    }
}
