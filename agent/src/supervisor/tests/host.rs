//! A host with two GPUs, whose driver, kernel and programs do as a test says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use gpuward_protocol::agent::{
    Card, ComputeMode, DriverStatus, DriverVersions, KernelLine, LineOrigin, ProbeLevel, ProbeOutcome,
    ProbeResult, ProbeStage, Process, Reach, Survey,
};
use gpuward_protocol::{Metric, PciAddress};
use tokio::time::{Instant, sleep};

use super::{A, B};
use crate::clock::Clock;
use crate::kernel_log::{Chunk, Cursor, Entry, KernelLog};
use crate::launcher::{Launcher, RunningSampler};
use crate::probe::ProbeRequest;
use crate::sampler::{Reading, SamplerMessage};
use crate::system::{
    Daemon, Device, Holder, Module, PciDevice, Performed, Release, Running, Step, System, Unsearched,
};
use crate::testing::TestClock;

const GLANCE: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Host {
    state: Arc<Mutex<HostState>>,
    clock: Arc<TestClock>,
}

#[derive(Default)]
pub struct HostState {
    pub bus: Vec<PciDevice>,
    pub versions: DriverVersions,
    pub cards: Vec<Card>,
    pub readings: Vec<Reading>,
    pub xids: VecDeque<(PciAddress, u32)>,
    pub unavailable: Option<DriverStatus>,
    /// The sampler says nothing, and cannot be killed.
    pub stuck: bool,
    pub crash_next: bool,
    pub samplers_started: usize,
    pub samplers_alive: usize,
    /// How many of the coming probes fail.
    pub failures: usize,
    pub probed: Vec<ProbeRequest>,
    /// The GPUs and the length of each deep probe.
    pub deep_runs: Vec<(Vec<PciAddress>, u32)>,
    /// Each fails one deep probe of a GPU, at a stage.
    pub deep_failures: Vec<(PciAddress, ProbeStage)>,
    pub log: Vec<String>,
    pub log_error: Option<String>,
    pub holders: Vec<Holder>,
    pub daemons: Vec<Daemon>,
    /// No search of /proc finishes.
    pub proc_hangs: bool,
    /// Each process, with the start of the name of the step that ends it.
    pub mortals: BTreeMap<u32, &'static str>,
    pub survey: Survey,
    pub surveys_begun: usize,
    pub survey_hangs: bool,
    pub allocated: BTreeSet<String>,
    pub steps: Vec<String>,
    pub failing_step: Option<&'static str>,
}

impl HostState {
    fn search<T: Clone>(&self, found: impl FnOnce(&Self) -> &T) -> Result<T, Unsearched> {
        if self.proc_hangs { Err(Unsearched) } else { Ok(found(self).clone()) }
    }

    pub fn reading(&mut self, pci: PciAddress) -> &mut Reading {
        self.readings.iter_mut().find(|reading| reading.pci == pci).unwrap()
    }

    pub fn run_job(&mut self, pci: PciAddress, memory_mib: u64) {
        let job = Process {
            pid: 42,
            name: Some("python3".into()),
            memory_mib: Some(memory_mib),
            ..Process::default()
        };
        self.reading(pci).processes = Some(vec![job]);
    }

    pub fn log_xid(&mut self, code: u32) {
        self.log.push(format!("NVRM: Xid (PCI:{A}): {code}, line {}", self.log.len()));
    }
}

impl Host {
    pub fn new(clock: Arc<TestClock>) -> Self {
        let mut state = HostState::default();
        for (index, pci) in (0..).zip([A, B]) {
            state.bus.push(PciDevice { pci, driver: Some("nvidia".into()) });
            state.cards.push(Card {
                uuid: Some(format!("GPU-{index}")),
                compute_mode: Some(ComputeMode::Default),
                persistence_mode: Some(true),
                ..Card::at(pci, index)
            });
            let sample = [(Metric::Utilization, 0), (Metric::Temperature, 31)].into_iter().collect();
            state.readings.push(Reading {
                pci,
                reach: Reach::Answering,
                detail: None,
                sample,
                instances: Vec::new(),
                processes: Some(vec![]),
                fabric: None,
            });
        }
        Self { state: Arc::new(Mutex::new(state)), clock }
    }

    pub fn state(&self) -> MutexGuard<'_, HostState> {
        self.state.lock().unwrap()
    }
}

#[async_trait]
impl Launcher for Host {
    fn start_sampler(&self) -> io::Result<Box<dyn RunningSampler>> {
        let mut state = self.state();
        assert_eq!(state.samplers_alive, 0, "a sampler was started beside another");
        state.samplers_started += 1;
        state.samplers_alive += 1;
        Ok(Box::new(Sampler { host: self.clone(), cards: None, next_round: Instant::now() }))
    }

    /// A quick probe shows on its GPU as a nameless process, as it does from inside a container.
    async fn probe(&self, request: ProbeRequest) -> ProbeResult {
        let show = |processes| request.pci.map(|pci| self.state().reading(pci).processes = Some(processes));
        self.state().probed.push(request);
        show(vec![Process { pid: 9, memory_mib: Some(528), ..Process::default() }]);
        sleep(SECOND + GLANCE * 2).await;
        show(Vec::new());
        let mut state = self.state();
        let outcome = if state.failures > 0 { ProbeOutcome::Fail } else { ProbeOutcome::Pass };
        state.failures = state.failures.saturating_sub(1);
        request.result(outcome, "scripted")
    }

    async fn deep_probe(&self, gpus: &[PciAddress], seconds: u32) -> Vec<ProbeResult> {
        let show = |percent| {
            for &pci in gpus {
                self.state().reading(pci).sample.set(Metric::Utilization, Some(percent));
            }
        };
        self.state().deep_runs.push((gpus.to_vec(), seconds));
        show(100);
        sleep(SECOND * seconds).await;
        show(0);
        let failures = &mut self.state().deep_failures;
        let result = |&pci: &PciAddress| {
            let failure = failures.iter().position(|failure| failure.0 == pci);
            let stage = failure.map(|index| failures.remove(index).1);
            let outcome = if stage.is_some() { ProbeOutcome::Fail } else { ProbeOutcome::Pass };
            ProbeResult { stage, ..ProbeResult::new(ProbeLevel::Deep, Some(pci), outcome, "scripted".into()) }
        };
        gpus.iter().map(result).collect()
    }

    fn owns(&self, _pid: u32) -> bool {
        false
    }
}

struct Sampler {
    host: Host,
    cards: Option<Vec<Card>>,
    next_round: Instant,
}

impl Sampler {
    fn message(&mut self) -> Option<SamplerMessage> {
        let mut state = self.host.state();
        if state.stuck {
            None
        } else if let Some(status) = state.unavailable.clone() {
            Some(SamplerMessage::Unavailable(status))
        } else if self.cards.as_ref() != Some(&state.cards) {
            self.cards = Some(state.cards.clone());
            Some(SamplerMessage::Inventory { versions: state.versions.clone(), cards: state.cards.clone() })
        } else if self.next_round <= Instant::now() {
            self.next_round = Instant::now() + SECOND;
            Some(SamplerMessage::Round(state.readings.clone()))
        } else {
            state.xids.pop_front().map(|(pci, code)| SamplerMessage::Xid { pci, code })
        }
    }
}

#[async_trait]
impl RunningSampler for Sampler {
    async fn next(&mut self) -> Option<SamplerMessage> {
        while !std::mem::take(&mut self.host.state().crash_next) {
            match self.message() {
                Some(message) => return Some(message),
                None => sleep(GLANCE).await,
            }
        }
        None
    }

    async fn end(&mut self) -> String {
        sleep(GLANCE).await;
        while self.host.state().stuck {
            sleep(GLANCE).await;
        }
        "signal: 11".to_owned()
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if let Ok(mut state) = self.host.state.lock() {
            state.samplers_alive -= 1;
        }
    }
}

#[async_trait]
impl System for Host {
    fn release(&self) -> Release {
        Release::default()
    }

    fn pci_devices(&self) -> Vec<PciDevice> {
        self.state().bus.clone()
    }

    fn kernel_log(&self, cursor: Option<Cursor>) -> Box<dyn KernelLog> {
        let next = if let Some(Cursor::Device { sequence, .. }) = cursor { sequence as usize + 1 } else { 0 };
        Box::new(Log { host: self.clone(), next, open: false })
    }

    async fn holders(&self, _device: Device) -> Result<Vec<Holder>, Unsearched> {
        self.state().search(|state| &state.holders)
    }

    async fn daemons(&self) -> Result<Vec<Daemon>, Unsearched> {
        self.state().search(|state| &state.daemons)
    }

    fn modules(&self) -> Vec<Module> {
        vec![Module::Uvm, Module::Core]
    }

    fn process(&self, pid: u32) -> Option<Running> {
        let running = Running { name: "python3".into(), start_ticks: 1, is_protected: false };
        self.state().mortals.contains_key(&pid).then_some(running)
    }

    async fn survey(&self) -> Survey {
        self.state().surveys_begun += 1;
        let survey = self.state().survey.clone();
        while self.state().survey_hangs {
            sleep(GLANCE).await;
        }
        survey
    }

    async fn allocated_gpus(&self) -> Result<BTreeSet<String>, Unsearched> {
        self.state().search(|state| &state.allocated)
    }

    async fn perform(&self, step: Step<'_>) -> Performed {
        let needs_the_driver = matches!(step, Step::Unload(_) | Step::ResetGpu { .. });
        assert!(!needs_the_driver || self.state().samplers_alive == 0, "the sampler held the driver");
        let name = format!("{step:?}");
        self.state().steps.push(name.clone());
        if let Step::Terminate(process) | Step::Kill(process) = step
            && self.state().mortals.get(&process.pid).is_some_and(|fatal| name.starts_with(fatal))
        {
            let mut state = self.state();
            state.mortals.remove(&process.pid);
            state.holders.retain(|holder| holder.pid != process.pid);
            state.daemons.retain(|daemon| daemon.process != process);
        }
        sleep(SECOND).await;
        let fails = self.state().failing_step.is_some_and(|failing| name.starts_with(failing));
        Performed {
            transcript: name,
            result: if fails { Err("it broke".to_owned()) } else { Ok(String::new()) },
        }
    }
}

struct Log {
    host: Host,
    next: usize,
    open: bool,
}

#[async_trait]
impl KernelLog for Log {
    async fn read(&mut self) -> Result<Chunk, String> {
        while self.open && self.host.state().log.len() == self.next {
            sleep(GLANCE).await;
        }
        let (state, at) = (self.host.state(), self.host.clock.now());
        state.log_error.clone().map_or(Ok(()), Err)?;
        let entry = |(sequence, text): (u64, &String)| Entry {
            line: KernelLine {
                text: text.clone(),
                origin: LineOrigin::File,
                sequence: None,
                seen_by_nvml: false,
                folded: 0,
            },
            at,
            cursor: Cursor::Device { boot: at.boot, sequence },
        };
        let entries: Vec<_> = (0..).zip(&state.log).skip(self.next).map(entry).collect();
        (self.next, self.open) = (state.log.len(), true);
        Ok(Chunk { cursor: entries.last().map(|entry| entry.cursor), entries, missed: 0 })
    }
}
