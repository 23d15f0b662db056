//! A host and its GPUs at the time of a census. What is stale counts as unknown.

use std::ops::Deref;

use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{self, GpuCounts, GpuState, HostGpu};

use super::troubles::{Gravity, Trouble};
use super::{Profile, Pulse, Seat};
use crate::gpus::{Condition, IDLE_AFTER};
use crate::hosts::FRESH_FOR;
use crate::telemetry::Readings;

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub profile: &'a Profile,
    pub reporting: bool,
    last_report_at: Option<Timestamp>,
    /// Empty unless they are fresh.
    readings: &'a [u8],
    troubles: &'a [Trouble],
    now: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Gpu<'a> {
    pub host: Host<'a>,
    pub seat: &'a Seat,
}

impl Deref for Host<'_> {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        self.profile
    }
}

impl Deref for Gpu<'_> {
    type Target = Seat;

    fn deref(&self) -> &Seat {
        self.seat
    }
}

impl<'a> Host<'a> {
    pub(super) fn new(
        profile: &'a Profile,
        pulse: Option<&'a Pulse>,
        troubles: &'a [Trouble],
        now: Timestamp,
    ) -> Self {
        let (running, fresh_after) =
            (pulse.filter(|pulse| !pulse.stopped && !profile.revoked), now - FRESH_FOR);
        let sampled = running.filter(|pulse| pulse.sampled_at > Some(fresh_after));
        Self {
            profile,
            reporting: running.is_some_and(|pulse| pulse.last_report_at > fresh_after),
            last_report_at: pulse.map(|pulse| pulse.last_report_at),
            readings: sampled.and_then(|pulse| pulse.readings.as_deref()).unwrap_or_default(),
            troubles,
            now,
        }
    }

    /// Those that are expected, by slot.
    pub fn gpus(self) -> impl Iterator<Item = Gpu<'a>> {
        self.profile.seats.iter().map(move |seat| Gpu { host: self, seat })
    }

    /// Most hosts are counted with no look at their GPUs, which is most of the time of a pass over a large fleet.
    pub fn counts(self) -> GpuCounts {
        match self.plainly_working.filter(|_| self.reporting && self.troubles.is_empty()) {
            Some(working) => {
                let (total, working) = (self.seats.len() as i64, working as i64);
                GpuCounts { total, working, free: total - working, ..GpuCounts::default() }
            }
            None => self.gpus().map(|gpu| (gpu.state(), 1)).collect(),
        }
    }

    pub fn described(self) -> api::Host {
        let briefly = |gpu: Gpu| HostGpu {
            id: gpu.id.clone(),
            pci: gpu.pci,
            index: gpu.index,
            model: gpu.model.clone(),
            state: gpu.state(),
        };
        api::Host {
            id: self.id,
            name: self.name.clone(),
            simulated: self.simulated,
            labels: self.labels.clone(),
            reporting: self.reporting,
            last_report_at: self.last_report_at,
            driver: self.driver.clone(),
            driver_version: self.loaded_version.clone(),
            kernel_log_error: self.kernel_log_error.clone(),
            gpus: self.gpus().map(briefly).collect(),
        }
    }
}

impl<'a> Gpu<'a> {
    pub fn state(&self) -> GpuState {
        match (self.condition, self.gravest_trouble()) {
            _ if !self.expected => GpuState::Unknown,
            (Condition::Missing, _) | (_, Some(Gravity::Held | Gravity::Critical)) => GpuState::OutOfService,
            _ if !self.host.reporting => GpuState::Unknown,
            (Condition::Unread, _) => GpuState::Unknown,
            (_, Some(Gravity::Warning)) => GpuState::Degraded,
            _ if self.quiet_since.is_some_and(|since| self.host.now - since >= IDLE_AFTER) => GpuState::Idle,
            (Condition::InUse, None) => GpuState::Working,
            (Condition::Free, None) => GpuState::Free,
        }
    }

    fn gravest_trouble(&self) -> Option<Gravity> {
        let own = self.host.troubles.iter().filter(|trouble| trouble.pci.is_none_or(|pci| pci == self.pci));
        own.map(|trouble| trouble.gravity).max()
    }

    pub fn readings(&self) -> Readings {
        match self.expected && !self.is_missing() {
            true => Readings::of_slot(self.host.readings, self.pci),
            false => Readings::default(),
        }
    }

    pub fn memory_free_mib(&self) -> Option<i64> {
        Some(self.memory_mib?.saturating_sub(self.readings().memory_used_mib?.into()))
    }

    /// Those that are known to have a process on it.
    pub fn users(&self) -> &'a [String] {
        if self.host.reporting { &self.seat.users } else { &[] }
    }

    /// Whether it is known that nobody is on it.
    pub fn is_vacant(&self) -> bool {
        self.host.reporting && self.condition == Condition::Free
    }

    pub fn described(&self) -> api::Gpu {
        api::Gpu {
            id: self.id.clone(),
            uuid: self.uuid().map(str::to_owned),
            host: self.host.name.clone(),
            simulated: self.host.simulated,
            pci: self.pci,
            index: self.index,
            model: self.model.clone(),
            serial: self.serial.clone(),
            memory_mib: self.memory_mib,
            state: self.state(),
            missing: self.is_missing(),
            held: self.gravest_trouble() == Some(Gravity::Held),
            idle_since: self.quiet_since.filter(|_| self.host.reporting),
        }
    }
}

/// The states of all these hosts' GPUs.
pub fn count<'a>(hosts: impl Iterator<Item = Host<'a>>) -> GpuCounts {
    let parts = |counts: GpuCounts| GpuState::ALL.iter().map(move |&state| (state, counts.of(state)));
    let mut sums = [0; GpuState::ALL.len()];
    hosts.map(Host::counts).flat_map(parts).for_each(|(state, count)| sums[state as usize] += count);
    GpuState::ALL.iter().copied().zip(sums).collect()
}

/// To the nearest whole number. The mean of nothing is not known.
pub fn mean(values: impl Iterator<Item = i32>) -> Option<i32> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + f64::from(value), count + 1));
    (count > 0).then(|| (sum / f64::from(count)).round() as i32)
}
