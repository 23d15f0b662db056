//! What a repair would do on a host. No SQL.

use gpuward_diagnosis::health::{Case, RUNGS};
use gpuward_protocol::agent::{Command, ComputeMode, Deep, ProbeLevel, Reach};
use gpuward_protocol::api::{Hold, NewRepair, SchedulerKind, SchedulerNode, StepKind};
use gpuward_protocol::{PciAddress, RepairKind, Service, Timestamp};

use super::arguments::{self, host_daemon, mps_clients, mps_settings, named_process};
use super::stage::Stage;
use crate::error::{Error, Result};
use crate::hosts::HostRecord;
use crate::text::count;

/// All that a plan is made from.
pub struct Situation<'a> {
    pub host: &'a HostRecord,
    pub case: Option<Case>,
    pub node: Option<SchedulerNode>,
    /// A scheduler of which it may yet turn out to be a node.
    pub unsought_in: Option<SchedulerKind>,
    pub holds: Vec<Hold>,
    pub reboots_through_scheduler: bool,
    pub is_under_repair: bool,
    pub now: Timestamp,
}

pub struct Plan {
    pub repair: RepairKind,
    pub arguments: NewRepair,
    /// The slots that it touches and then verifies.
    pub slots: Vec<PciAddress>,
    pub stages: Vec<Stage>,
}

impl Plan {
    pub fn new(request: &NewRepair, situation: &Situation) -> Result<Self> {
        let Situation { host, case, .. } = situation;
        let repair = match (request.repair, case) {
            (Some(repair), _) => repair,
            (None, None) => return Err(Error::invalid("Name the repair, since no incident recommends one.")),
            (None, Some(case)) => (case.verdict.recommended)
                .ok_or_else(|| Error::conflict("No repair is recommended for this incident."))?,
        };
        let arguments = arguments::complete(request, repair, host, case.as_ref())?;
        let slots = slots(repair, &arguments, situation);
        let mut plan = Self { repair, arguments, slots, stages: Vec::new() };
        plan.stages = [plan.preparation(situation), plan.acts(situation), plan.proof(host)].concat();
        Ok(plan)
    }

    /// What follows a reboot from which the host did not come back.
    pub fn power_cycle(arguments: NewRepair, slots: Vec<PciAddress>, host: &HostRecord) -> Self {
        let mut plan = Self { repair: RepairKind::Reboot, arguments, slots, stages: Vec::new() };
        let cycle = Stage::new(StepKind::PowerCycle, format!("Have the power of {} cycled", host.name));
        plan.stages = [vec![plan.hold(host), cycle, wait_for_boot(host)], plan.proof(host)].concat();
        plan
    }

    pub fn has(&self, kind: StepKind) -> bool {
        self.stages.iter().any(|stage| stage.step.kind == kind)
    }

    /// Whether it must hold the host and wait. The gentle repairs run beside jobs.
    fn needs_quiet(&self, host: &HostRecord) -> bool {
        // Starting a Fabric Manager that is down hurts nobody, but stopping one can break running jobs.
        let stops_fabric = self.arguments.service == Some(Service::FabricManager)
            && host.status.survey.as_ref().is_none_or(|survey| survey.fabric_manager_running != Some(false));
        let waits_for_mps =
            self.restarts_mps(host) && !self.arguments.interrupt_jobs && mps_clients(host).next().is_some();
        RUNGS.contains(&self.repair) || self.repair.is_tested_deeply() || stops_fabric || waits_for_mps
    }

    /// New limits are set in a running daemon, but a new mode takes a new one.
    pub fn restarts_mps(&self, host: &HostRecord) -> bool {
        host_daemon(host)
            .is_some_and(|daemon| self.arguments.multi_user.is_some_and(|mode| mode != daemon.multi_user))
    }

    fn hold(&self, host: &HostRecord) -> Stage {
        let held = match holds_slots(self.repair, &self.slots, host) {
            true => gpu_names(host, &self.slots),
            false => host.name.clone(),
        };
        Stage::new(StepKind::Hold, format!("Take {held} out of service"))
    }

    fn preparation(&self, situation: &Situation) -> Vec<Stage> {
        use RepairKind::{ConfigureMps, Drain, RestartService, ReturnToService, StopProcess};
        let (host, repair) = (situation.host, self.repair);
        let needs_quiet = self.needs_quiet(host);
        let is_destructive =
            RUNGS.contains(&repair) || matches!(repair, StopProcess | RestartService | ConfigureMps);
        let evidence = Stage::new(StepKind::SaveEvidence, "Save the evidence").sending(Command::SaveEvidence);
        [
            (repair == Drain || (needs_quiet && repair != ReturnToService)).then(|| self.hold(host)),
            is_destructive.then_some(evidence),
            (needs_quiet && !self.arguments.interrupt_jobs).then(|| self.wait_for_jobs(situation)),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn wait_for_jobs(&self, situation: &Situation) -> Stage {
        let gpus = gpu_names(situation.host, &self.slots);
        let title = match (evicts(&self.arguments, situation.node.as_ref()), self.repair) {
            (_, RepairKind::ConfigureMps) => "Wait until MPS has no client".to_owned(),
            (true, RepairKind::Reboot) => {
                format!("Evict the node's pods, and wait until nothing runs on {gpus}")
            }
            (true, _) => format!("Evict the node's GPU pods, and wait until nothing runs on {gpus}"),
            (false, _) => format!("Wait until nothing runs on {gpus}"),
        };
        Stage::new(StepKind::WaitForJobs, title)
    }

    /// An act whose argument is missing is left out, and the plan then has an obstacle.
    fn acts(&self, situation: &Situation) -> Vec<Stage> {
        let (host, arguments) = (situation.host, &self.arguments);
        let act = |title: &str, command| Stage::new(StepKind::Act, title).sending(command);
        let each_gpu = |stage: &dyn Fn(PciAddress, String, String) -> Stage| {
            let uuid = |pci| uuid_in(host, pci).unwrap_or_default().to_owned();
            self.slots.iter().map(|&pci| stage(pci, uuid(pci), gpu_name(host, pci))).collect()
        };
        match self.repair {
            RepairKind::Drain | RepairKind::ReturnToService | RepairKind::TestGpus => Vec::new(),
            RepairKind::RefreshCdi => vec![act("Write the CDI spec again", Command::RefreshCdi)],
            RepairKind::RestoreDeviceFiles => {
                vec![act("Make the missing device files", Command::RestoreDeviceFiles)]
            }
            RepairKind::SetComputeMode => each_gpu(&|pci, uuid, gpu| {
                let mode = arguments.compute_mode.unwrap_or(ComputeMode::Default);
                act(
                    &format!("Set the compute mode of {gpu} to {mode}"),
                    Command::SetComputeMode { pci, uuid, mode },
                )
            }),
            RepairKind::ConfigureMps => {
                let (settings, interrupt_jobs) = (mps_settings(arguments), arguments.interrupt_jobs);
                vec![act(&mps_title(arguments), Command::ConfigureMps { settings, interrupt_jobs })]
            }
            RepairKind::RestartService => Vec::from_iter(arguments.service.map(|service| {
                act(&format!("Restart {}", service_name(service)), Command::RestartService { service })
            })),
            RepairKind::StopProcess => {
                Vec::from_iter(arguments.pid.zip(arguments.start_ticks).map(|(pid, start_ticks)| {
                    let process = named_process(host, arguments);
                    let name = process.and_then(|it| it.name.as_deref()).unwrap_or("the process");
                    let user = process.and_then(|it| it.user.as_ref()).map(|user| format!(", user {user}"));
                    let title = format!("Stop {name} (pid {pid}{})", user.unwrap_or_default());
                    act(&title, Command::StopProcess { pid, start_ticks })
                }))
            }
            RepairKind::ReloadUvm => vec![act("Unload and load nvidia_uvm", Command::ReloadUvm)],
            RepairKind::ResetGpu => {
                each_gpu(&|pci, uuid, gpu| act(&format!("Reset {gpu}"), Command::ResetGpu { pci, uuid }))
            }
            RepairKind::ReloadDriver => {
                vec![act("Unload and load the driver's modules", Command::ReloadDriver)]
            }
            RepairKind::Reboot => {
                let reboot = match (arguments.interrupt_jobs, situation.reboots_through_scheduler) {
                    // Slurm would wait for the jobs.
                    (true, _) => {
                        act("Reboot, which ends any running job", Command::Reboot { interrupt_jobs: true })
                    }
                    (false, true) => Stage::new(StepKind::Act, "Reboot through Slurm"),
                    (false, false) => act("Reboot", Command::Reboot { interrupt_jobs: false }),
                };
                vec![reboot, wait_for_boot(host)]
            }
        }
    }

    fn proof(&self, host: &HostRecord) -> Vec<Stage> {
        let (names, gpus) = (gpu_names(host, &self.slots), self.slots.clone());
        let (title, command) = match self.repair {
            RepairKind::Drain => return Vec::new(),
            repair if repair.is_tested_deeply() => {
                let seconds = self.arguments.test_seconds.unwrap_or(Deep::DEFAULT_SECONDS);
                (
                    format!("Test {names} with the deep probe for {seconds} s"),
                    Command::DeepProbe { gpus, seconds },
                )
            }
            RepairKind::ReloadUvm => (
                format!("Verify {names} with the quick probe"),
                Command::Probe { level: ProbeLevel::Quick, gpus },
            ),
            // It has the agent read the host afresh, and takes no GPU from a job.
            _ => (
                "Verify the result in a fresh reading of the host".to_owned(),
                Command::Probe { level: ProbeLevel::Init, gpus: Vec::new() },
            ),
        };
        let release = self.needs_quiet(host).then(|| Stage::new(StepKind::Release, "Return to service"));
        [Stage::new(StepKind::Verify, title).sending(command)].into_iter().chain(release).collect()
    }
}

fn wait_for_boot(host: &HostRecord) -> Stage {
    Stage::new(StepKind::WaitForBoot, format!("Wait for {} to come back", host.name))
}

fn mps_title(arguments: &NewRepair) -> String {
    let settings = mps_settings(arguments);
    let mut title = format!(
        "Run MPS for {}",
        if settings.multi_user { "all users at once" } else { "one user at a time" }
    );
    title.extend(
        settings.thread_percentage.map(|share| format!(", with {share}% of the threads for each client")),
    );
    title.extend(settings.memory_limit_mib.map(|limit| format!(", with {limit} MiB for each client")));
    title.extend(arguments.interrupt_jobs.then_some(", ending its clients' work if it must restart"));
    title
}

fn slots(repair: RepairKind, arguments: &NewRepair, situation: &Situation) -> Vec<PciAddress> {
    let host = situation.host;
    let at_fault = situation.case.as_ref().map_or(&[][..], |case| &case.verdict.slots);
    let all = usable_slots(host, at_fault);
    match (repair, arguments.pci) {
        (_, Some(pci)) => vec![pci],
        (RepairKind::ResetGpu | RepairKind::TestGpus, None) if !at_fault.is_empty() => at_fault.to_vec(),
        (RepairKind::StopProcess, None) => {
            let runs_it = |&pci: &PciAddress| {
                let mut processes =
                    host.status.slot(pci).into_iter().flat_map(|slot| slot.processes.iter().flatten());
                processes.any(|process| arguments::is_named(process, arguments))
            };
            all.into_iter().filter(runs_it).collect()
        }
        (RepairKind::ReturnToService, None) => {
            let held: Option<Vec<_>> = situation.holds.iter().map(|hold| hold.pci).collect();
            match held.filter(|held| !held.is_empty() && held.iter().all(|pci| all.contains(pci))) {
                Some(held) => all.into_iter().filter(|pci| held.contains(pci)).collect(),
                None => all,
            }
        }
        _ => all,
    }
}

/// The expected GPUs, without those that the driver never had and that are not at fault.
fn usable_slots(host: &HostRecord, at_fault: &[PciAddress]) -> Vec<PciAddress> {
    let usable = host.expected.iter().filter(|gpu| match host.status.slot(gpu.pci).map(|slot| slot.reach) {
        Some(Reach::OtherDriver) => false,
        _ => gpu.index.is_some() || at_fault.contains(&gpu.pci),
    });
    usable.map(|gpu| gpu.pci).collect()
}

/// Whether a repair leaves some of its host's GPUs alone, and so holds and releases slots, not the host.
pub fn holds_slots(repair: RepairKind, slots: &[PciAddress], host: &HostRecord) -> bool {
    matches!(repair, RepairKind::ResetGpu | RepairKind::TestGpus | RepairKind::ReturnToService)
        && usable_slots(host, &[]).iter().any(|pci| !slots.contains(pci))
}

pub fn evicts(arguments: &NewRepair, node: Option<&SchedulerNode>) -> bool {
    !arguments.keep_pods
        && arguments.repair != Some(RepairKind::ConfigureMps)
        && node.is_some_and(|node| node.scheduler == SchedulerKind::Kubernetes)
}

pub const fn service_name(service: Service) -> &'static str {
    match service {
        Service::PersistenceDaemon => "the persistence daemon",
        Service::FabricManager => "Fabric Manager",
        Service::Mps => "the MPS daemon",
        Service::DevicePlugin => "the device plugin",
    }
}

pub fn uuid_in(host: &HostRecord, pci: PciAddress) -> Option<&str> {
    host.inventory.cards.iter().find(|card| card.pci == pci)?.uuid.as_deref()
}

pub fn gpu_name(host: &HostRecord, pci: PciAddress) -> String {
    match host.expected.iter().find(|gpu| gpu.pci == pci).and_then(|gpu| gpu.index) {
        Some(index) => format!("GPU {index}"),
        None => format!("the GPU at {pci}"),
    }
}

pub fn gpu_names(host: &HostRecord, slots: &[PciAddress]) -> String {
    match slots {
        [only] => gpu_name(host, *only),
        several => count(several.len(), "GPU", "GPUs"),
    }
}
