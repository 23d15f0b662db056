//! One host's hardware and kernel. What is broken is kept on disk, so restarting the simulator cures nothing.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::TimeDelta;
use gpuward_agent::clock::Clock;
use gpuward_agent::sampler::Measurement;
use gpuward_agent::state::StateDir;
use gpuward_agent::system::{DaemonKind, Module};
use gpuward_protocol::agent::{Card, ComputeMode, Process};
use gpuward_protocol::{BootId, PciAddress, Stamp, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use uuid::Uuid;

use crate::daemons::Mps;
use crate::model::{Build, Model};
use crate::readings;
use crate::scenario::Scenario;
use crate::start_up::StartUp;
use crate::workload::Job;

const FILE: &str = "machine.json";
/// How long a GPU gets no job after a repair, or after its job has crashed.
pub const REST: TimeDelta = TimeDelta::seconds(90);
const QUEUED_XIDS: usize = 16;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    pub boot: BootId,
    pub booted: Timestamp,
    /// When it last changed. Its clock never restarts from earlier than that.
    changed: Timestamp,
    pub asleep: Duration,
    pub rebooting: bool,
    /// Unified memory did not survive a suspend.
    pub uvm_broken: bool,
    pub driver_hung: bool,
    #[serde(default)]
    pub packages: Packages,
    /// The modules and daemons that a repair has taken away.
    #[serde(default)]
    pub unloaded: Vec<Module>,
    #[serde(default)]
    pub stopped: Vec<DaemonKind>,
    #[serde(default)]
    pub restarts: BTreeMap<DaemonKind, u64>,
    /// It serves the GPU that scenarios strike.
    pub mps: Option<Mps>,
    pub gpus: Vec<Gpu>,
    /// This boot's kernel records. A record's place is its sequence number.
    pub log: Vec<(Timestamp, String)>,
    /// The scenarios that have struck, and so will not again.
    pub struck: Vec<Scenario>,
    #[serde(skip)]
    pub probes_run: u64,
}

/// The driver's packages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packages {
    #[default]
    Original,
    /// The files are new, and the module that is loaded is still the old one.
    UpgradedUnderModule,
    Upgraded,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub off_the_bus: bool,
    pub remap_pending: bool,
    pub bad_rows: u32,
    pub narrow_link: bool,
    /// The multiprocessor that computes wrongly.
    pub faulty_multiprocessor: Option<u32>,
    /// What is left of an old job has a context on it.
    pub held_by_orphan: bool,
    /// Where one has been set.
    pub compute_mode: Option<ComputeMode>,
    pub persistence_off: bool,
    pub resting_until: Option<Timestamp>,
    #[serde(skip)]
    pub millijoules: f64,
    #[serde(skip)]
    metered: Option<Timestamp>,
}

impl Gpu {
    /// Whether its compute mode leaves no context for a newcomer.
    pub fn is_taken(&self) -> bool {
        match self.compute_mode {
            Some(ComputeMode::ExclusiveProcess) => self.held_by_orphan,
            mode => mode == Some(ComputeMode::Prohibited),
        }
    }
}

impl State {
    pub fn new(build: &Build, now: Timestamp) -> Self {
        let uptime = TimeDelta::hours(30 + build.seed.of("uptime").below(900) as i64);
        Self {
            boot: BootId(Uuid::new_v4()),
            booted: now - uptime,
            changed: now,
            asleep: Duration::ZERO,
            rebooting: false,
            uvm_broken: false,
            driver_hung: false,
            packages: Packages::Original,
            unloaded: Vec::new(),
            stopped: Vec::new(),
            restarts: BTreeMap::new(),
            mps: None,
            gpus: Vec::new(),
            log: Vec::new(),
            struck: Vec::new(),
            probes_run: 0,
        }
    }

    pub fn is_broken(&self) -> bool {
        self.uvm_broken
            || self.driver_hung
            || !self.unloaded.is_empty()
            || self.is_mismatched()
            || self.gpus.iter().any(|gpu| gpu.off_the_bus || gpu.remap_pending)
    }

    pub fn is_mismatched(&self) -> bool {
        self.packages == Packages::UpgradedUnderModule
    }

    pub fn loaded_version(&self, build: &Build) -> &'static str {
        if self.packages == Packages::Upgraded { build.branch.next_version } else { build.branch.version }
    }

    pub fn installed_version(&self, build: &Build) -> &'static str {
        if self.packages == Packages::Original { build.branch.version } else { build.branch.next_version }
    }

    pub fn start_up(&self, build: &Build, at: Timestamp) -> StartUp {
        StartUp::of(build, (at - self.booted).to_std().unwrap_or_default())
    }

    pub fn card(&self, build: &Build, index: u32) -> Card {
        let gpu = &self.gpus[index as usize];
        let mode = gpu.compute_mode.unwrap_or(ComputeMode::Default);
        Card { compute_mode: Some(mode), persistence_mode: Some(!gpu.persistence_off), ..build.card(index) }
    }

    /// Ends every job, and starts none for a while.
    pub fn rest(&mut self, now: Timestamp) {
        self.gpus.iter_mut().for_each(|gpu| gpu.resting_until = Some(now + REST));
    }

    /// A broken host gets no jobs.
    pub fn job(&self, build: &Build, index: u32, at: Timestamp) -> Option<Job> {
        let Gpu { resting_until: rested, held_by_orphan, .. } = self.gpus[index as usize];
        if held_by_orphan {
            return Some(Job::of_stranger(build.seed.of("orphan")));
        }
        if self.is_broken() || rested.is_some_and(|until| at < until) || !self.start_up(build, at).is_over() {
            return None;
        }
        let job = build.habit.job(build.seed, index, at)?;
        // What runs after a rest is another process.
        Some(Job { pid: job.pid + rested.map_or(0, |until| 100 + until.timestamp() as u32 % 9000), ..job })
    }

    pub fn processes(&self, build: &Build, index: u32, at: Timestamp) -> Vec<Process> {
        let job = self.job(build, index, at);
        readings::processes(build, index, &self.gpus[index as usize], job.as_ref(), self.mps.is_some())
    }

    pub fn stamp(&self, wall: Timestamp) -> Stamp {
        Stamp { boot: self.boot, boottime: (wall - self.booted).to_std().unwrap_or_default().into(), wall }
    }

    /// Runs a GPU's energy counter on to a later time.
    pub fn meter(&mut self, model: &Model, index: u32, job: Option<&Job>, at: Timestamp) {
        let gpu = &mut self.gpus[index as usize];
        let elapsed = at - gpu.metered.replace(at).unwrap_or(self.booted);
        gpu.millijoules += readings::watts(model, job) * elapsed.num_milliseconds().max(0) as f64;
    }

    /// Calls must come in order of time, for the sake of the energy counter.
    pub fn measure(&mut self, build: &Build, index: u32, at: Timestamp) -> Measurement {
        let job = self.job(build, index, at);
        self.meter(build.model, index, job.as_ref(), at);
        let (gpu, start_up) = (&self.gpus[index as usize], self.start_up(build, at));
        let processes = readings::processes(build, index, gpu, job.as_ref(), self.mps.is_some());
        let memory_mib = processes.iter().filter_map(|process| process.memory_mib).sum();
        Measurement {
            sample: readings::sample(build, index, gpu, job.as_ref(), memory_mib, start_up),
            instances: Vec::new(),
            processes: Some(processes),
            fabric: build.model.reports_fabric().then(|| start_up.fabric()),
        }
    }

    /// A boot clears everything but the damage to the cards themselves, and loads the installed driver.
    pub fn boot(&mut self, build: &Build, now: Timestamp) {
        let cured = |gpu: &Gpu| Gpu {
            bad_rows: gpu.bad_rows,
            narrow_link: gpu.narrow_link,
            faulty_multiprocessor: gpu.faulty_multiprocessor,
            ..Gpu::default()
        };
        let packages = if self.is_mismatched() { Packages::Upgraded } else { self.packages };
        let (gpus, struck) = (self.gpus.iter().map(cured).collect(), self.struck.clone());
        *self = Self {
            booted: now,
            packages,
            gpus,
            struck,
            probes_run: self.probes_run,
            ..Self::new(build, now)
        };
        self.rest(now);
    }
}

pub struct Machine {
    pub build: Build,
    /// Whether this is the first time that it has been switched on.
    pub is_new: bool,
    pub xids: broadcast::Sender<(PciAddress, u32)>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    folder: StateDir,
    /// Time runs from here by tokio's clock, which tests can pause.
    epoch: (Timestamp, Instant),
}

impl Machine {
    pub fn open(build: Build, folder: StateDir, now: Timestamp) -> anyhow::Result<Self> {
        let saved: Option<State> = folder.load(FILE)?;
        let is_new = saved.is_none();
        let mut state = saved.unwrap_or_else(|| State::new(&build, now));
        let epoch = (now.max(state.changed), Instant::now());
        state.gpus.resize(build.gpus as usize, Gpu::default());
        folder.save(FILE, &state)?;
        let (xids, changes) = (broadcast::Sender::new(QUEUED_XIDS), watch::Sender::new(()));
        Ok(Self { build, is_new, xids, state: Mutex::new(state), changes, folder, epoch })
    }

    pub fn wall(&self) -> Timestamp {
        self.epoch.0 + self.epoch.1.elapsed()
    }

    pub fn start_up(&self) -> StartUp {
        self.state().start_up(&self.build, self.wall())
    }

    /// For looking and measuring. Anything that must last goes through [`Self::change`].
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State, Timestamp) -> T) -> T {
        let mut state = self.state();
        let now = self.wall();
        state.changed = now;
        let result = change(&mut state, now);
        if let Err(error) = self.folder.save(FILE, &*state) {
            tracing::warn!("a restart will forget what happened to {}: {error:#}", self.build.name());
        }
        self.changes.send_replace(());
        result
    }

    pub async fn until(&self, condition: impl Fn(&State) -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition(&self.state()) {
            // The sender is ours, so the channel cannot close.
            let _ = changes.changed().await;
        }
    }

    /// Stands for any call into the driver, which does not return once the driver has hung.
    pub async fn enter_driver(&self) {
        self.until(|state| !state.driver_hung).await;
    }
}

impl Clock for Machine {
    fn now(&self) -> Stamp {
        self.state().stamp(self.wall())
    }

    fn time_asleep(&self) -> Duration {
        self.state().asleep
    }
}
