//! A healthy host with no agent, for benchmarks that need more hosts than one machine can run agents for.

use chrono::TimeDelta;
use gpuward_agent::supervisor::repairs_of_a_host;
use gpuward_protocol::agent::{DriverState, DriverStatus, Inventory, Reach, SlotSample, SlotStatus, Status};
use gpuward_protocol::{PciAddress, RecoveryAction, Stamp, Timestamp};

use crate::chance::Seed;
use crate::machine::{Gpu, State};
use crate::model::Build;
use crate::{survey, system};

/// What a host of H100s would say at any time since its boot, which was 45 to 90 days ago.
pub struct Sketch {
    build: Build,
    state: State,
}

impl Sketch {
    pub fn new(seed: u64, number: u32, gpus: u32, now: Timestamp) -> Self {
        let build = Build::new(Seed(seed), number, gpus);
        let mut state = State::new(&build, now);
        state.booted = now - TimeDelta::days(45 + build.seed.of("uptime").below(45) as i64);
        state.gpus = vec![Gpu::default(); gpus as usize];
        Self { build, state }
    }

    pub fn name(&self) -> String {
        self.build.name()
    }

    pub fn stamp(&self, at: Timestamp) -> Stamp {
        self.state.stamp(at)
    }

    pub fn inventory(&self) -> Inventory {
        let (build, release) = (&self.build, system::release());
        Inventory {
            name: build.name(),
            labels: build.labels(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            operating_system: release.operating_system,
            kernel: release.kernel,
            versions: build.versions(build.branch.version),
            allowed_repairs: repairs_of_a_host().map(|repair| repair.to_string()).collect(),
            cards: (0..build.gpus).map(|gpu| build.card(gpu)).collect(),
        }
    }

    /// Each slot, with a number that stands for the job on it.
    pub fn jobs(&self, at: Timestamp) -> impl Iterator<Item = (PciAddress, Option<u64>)> {
        let job = move |gpu| self.state.job(&self.build, gpu, at).map(|job| job.id.0);
        (0..self.build.gpus).map(move |gpu| (self.build.pci(gpu), job(gpu)))
    }

    /// Calls must come in order of time, for the sake of the energy counters.
    pub fn samples(&mut self, at: Timestamp) -> Vec<SlotSample> {
        let Self { build, state } = self;
        let sample = |gpu| SlotSample::new(build.pci(gpu), state.measure(build, gpu, at).sample);
        (0..build.gpus).map(sample).collect()
    }

    /// It leaves out what an agent learns by watching a job for a while.
    pub fn status(&self, at: Timestamp) -> Status {
        let Self { build, state } = self;
        let slot = |gpu| {
            let processes = state.processes(build, gpu, at);
            SlotStatus {
                in_use: !processes.is_empty(),
                processes: Some(processes),
                remap_pending: Some(false),
                remap_failed: Some(false),
                ecc_uncorrected: Some(0),
                recovery_action: Some(RecoveryAction::None),
                nvlinks_active: build.model.nvlinks,
                nvlinks_seen_active: build.model.nvlinks,
                fabric: Some(state.start_up(build, at).fabric()),
                ..SlotStatus::new(build.pci(gpu), Reach::Answering)
            }
        };
        Status {
            driver: DriverStatus { state: DriverState::Ready, detail: None },
            kernel_log_error: None,
            slots: (0..build.gpus).map(slot).collect(),
            survey: Some(survey::take(build, state, at)),
        }
    }
}
