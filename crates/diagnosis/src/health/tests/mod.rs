//! The rules are tested as timelines: steps happen to a host with four GPUs, and incidents come out.

mod checks;
mod endings;
mod faults;
mod hardware;
mod oddities;
mod outliers;
mod people;
mod repairs;
mod scenarios;
mod surveys;
mod world;

use chrono::TimeDelta;
use gpuward_protocol::agent::{
    Card, CudaError, DriverState, Fabric, Inventory, JobReport, KernelLine, LineOrigin, Observation,
    ProbeLevel, ProbeOutcome, ProbeResult, ProbeStage, Process, Reach, SlotStatus, Status, Survey, UnderLoad,
    Workload,
};
use gpuward_protocol::api::ProbeRecord;
use gpuward_protocol::{BootId, IncidentId, RecoveryAction, ThrottleReason, Timestamp};
use uuid::Uuid;

use self::Step::*;
use self::world::World;
use super::*;
use crate::testing::pci;

/// GPU `n` is on bus `n`.
const GPUS: u8 = 4;
const DRIVER: &str = "535.161.08";

#[derive(Debug, Clone)]
enum Step {
    Event(Observation),
    /// An event of an earlier boot arrives.
    Backlog(BootId, Observation),
    Driver(DriverState),
    Slot(u8, Reach),
    Unplug(u8),
    RemapPending(u8),
    RemapFailed(u8),
    EccErrors(u8),
    Asks(u8, RecoveryAction),
    Load(u8, Option<UnderLoad>),
    Runs(u8, Vec<Process>),
    /// How many of a GPU's NVLinks are active.
    Nvlinks(u8, u32),
    Joins(u8, Fabric),
    Surveys(Option<Box<Survey>>),
    /// A change to every card in the inventory.
    Cards(fn(&mut Card)),
    /// The status shows every GPU healthy again.
    Heal,
    Reboot,
    Silent(bool),
    Repairing(bool),
    /// The host has never had a working GPU.
    NeverListed,
    /// An administrator says that a GPU is no longer expected.
    Forget(u8),
    /// Minutes pass, with an assessment only if a case asked for one.
    Wait(i64),
    /// Several steps arrive in one report.
    Together(Vec<Step>),
}

fn line_from(origin: LineOrigin, text: &str) -> Observation {
    Observation::Kernel(KernelLine {
        text: text.into(),
        origin,
        sequence: None,
        seen_by_nvml: false,
        folded: 0,
    })
}

fn line(text: &str) -> Step {
    Event(line_from(LineOrigin::Kernel, text))
}

fn xid_text(gpu: u8, code: u32, rest: &str) -> String {
    format!("NVRM: Xid (PCI:{}): {code}, {rest}", pci(gpu))
}

fn xid(gpu: u8, code: u32) -> Step {
    line(&xid_text(gpu, code, "pid=412, name=trainer, Ch 00000008"))
}

fn probe_result(gpu: Option<u8>, outcome: ProbeOutcome) -> ProbeResult {
    let level = if gpu.is_some() { ProbeLevel::Quick } else { ProbeLevel::Init };
    ProbeResult::new(level, gpu.map(pci), outcome, "What the probe saw.".into())
}

fn probe(gpu: Option<u8>, outcome: ProbeOutcome) -> Step {
    Event(Observation::Probe(probe_result(gpu, outcome)))
}

fn fails(gpu: Option<u8>, code: u32) -> Step {
    let error = Some(CudaError { code, name: "CUDA_ERROR".into(), call: "cuInit".into() });
    let result =
        ProbeResult { error, stage: Some(ProbeStage::Init), ..probe_result(gpu, ProbeOutcome::Fail) };
    Event(Observation::Probe(result))
}

fn all_pass() -> Step {
    Together((0..GPUS).map(Some).chain([None]).map(|gpu| probe(gpu, ProbeOutcome::Pass)).collect())
}

fn resume() -> Step {
    Event(Observation::Resumed { asleep_seconds: 600 })
}

fn every(step: impl Fn(u8) -> Step) -> Step {
    Together((0..GPUS).map(step).collect())
}

/// A GPU that has been busy for some minutes, and is sound but for `change`.
fn busy(gpu: u8, change: impl Fn(&mut UnderLoad)) -> Step {
    let mut load = UnderLoad {
        pcie_width: Some(16),
        pcie_replays_per_minute: Some(0),
        nvlink_errors_per_minute: Some(0),
        throttled_by: Vec::new(),
        sm_clock_mhz: Some(1980),
    };
    change(&mut load);
    Load(gpu, Some(load))
}

fn sound(gpu: u8) -> Step {
    busy(gpu, |_| {})
}

fn narrow(gpu: u8, width: u32) -> Step {
    busy(gpu, |load| load.pcie_width = Some(width))
}

fn throttled(gpu: u8, reasons: &[ThrottleReason], clock: u32) -> Step {
    busy(gpu, |load| (load.throttled_by, load.sm_clock_mhz) = (reasons.to_vec(), Some(clock)))
}

fn process(pid: u32, user: &str) -> Process {
    Process { pid, name: Some("trainer".into()), user: Some(user.into()), ..Process::default() }
}

fn in_slurm_job(job: &str, process: Process) -> Process {
    Process { workload: Workload { slurm_job: Some(job.into()), ..Workload::default() }, ..process }
}

fn one_job_on_every_gpu() -> Step {
    every(|gpu| Runs(gpu, vec![in_slurm_job("4411", process(500 + u32::from(gpu), "user07"))]))
}

/// A survey that read everything, and found nothing wrong but for `change`.
fn survey(change: impl FnOnce(&mut Survey)) -> Step {
    let mut survey = Survey { mps: Some(Vec::new()), containers: Some(Vec::new()), ..Survey::default() };
    let driver = &mut survey.driver;
    for version in [&mut driver.loaded_version, &mut driver.installed_version, &mut driver.library_version] {
        *version = Some(DRIVER.into());
    }
    (driver.uvm_loaded, driver.missing_device_files) = (Some(true), Some(Vec::new()));
    change(&mut survey);
    Surveys(Some(Box::new(survey)))
}

fn fabric_manager(running: bool) -> Step {
    survey(|survey| (survey.has_nvswitch, survey.fabric_manager_running) = (true, Some(running)))
}

fn upgraded_packages() -> Step {
    survey(|survey| {
        let driver = &mut survey.driver;
        (driver.installed_version, driver.library_version) =
            (Some("580.65.06".into()), Some("580.65.06".into()));
    })
}

/// A user's watched job fails with this output.
fn job(user: &str, output: &str) -> Step {
    let findings = crate::explain::explain(output.as_bytes()).findings;
    Event(Observation::Job(JobReport { process: process(900, user), ending: None, findings }))
}

fn wrong_result(gpu: u8) -> Step {
    Event(Observation::Probe(ProbeResult {
        wrong_result: true,
        ..probe_result(Some(gpu), ProbeOutcome::Fail)
    }))
}

fn inventory() -> Inventory {
    let card = |gpu| Card {
        model: Some("NVIDIA H100 80GB HBM3".into()),
        compute_capability: Some("9.0".into()),
        max_pcie_width: Some(16),
        ..Card::at(pci(gpu), gpu.into())
    };
    let mut inventory = Inventory { cards: (0..GPUS).map(card).collect(), ..Inventory::default() };
    (inventory.versions.driver, inventory.versions.cuda) = (Some(DRIVER.into()), Some("12.2".into()));
    inventory
}

fn geforce() -> Step {
    Cards(|card| card.model = Some("NVIDIA GeForce RTX 4090".into()))
}

fn healthy_status() -> Status {
    let slot = |gpu| SlotStatus {
        processes: Some(Vec::new()),
        remap_pending: Some(false),
        remap_failed: Some(false),
        ecc_uncorrected: Some(0),
        recovery_action: Some(RecoveryAction::None),
        ..SlotStatus::new(pci(gpu), Reach::Answering)
    };
    let mut status = Status { slots: (0..GPUS).map(slot).collect(), ..Status::default() };
    status.driver.state = DriverState::Ready;
    status
}

/// Plays a timeline, and compares every incident that it ever opened.
#[track_caller]
fn check(steps: impl IntoIterator<Item = Step>, incidents: &[&str]) -> World {
    let world = World::after(steps);
    assert_eq!(world.incidents(), incidents);
    for Case { verdict, .. } in &world.cases {
        let texts = [&verdict.title, &verdict.summary, &verdict.not_checked, &verdict.advice];
        assert!(texts.iter().all(|text| !text.is_empty()), "{verdict:?}");
    }
    world
}
