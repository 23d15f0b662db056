//! Whether what the agent found shows that a repair has worked. No SQL.

use chrono::TimeDelta;
use gpuward_diagnosis::health::{self, Remnant, START_UP_ERRORS};
use gpuward_protocol::agent::{
    ActionResult, DriverState, Fabric, MpsDaemon, ProbeOutcome, ProbeResult, SlotStatus, Survey,
};
use gpuward_protocol::api::NewRepair;
use gpuward_protocol::{RepairKind, Service, Timestamp};

use super::arguments::{host_daemon, mps_settings, named_process};
use super::plan::{gpu_name, holds_slots};
use super::progress::{DRIVER_GRACE, Facts, Failure, Progress, failure_shown_by, hindered};
use crate::text::count;

/// An agent surveys its host every 30 s.
const SURVEY_LAG: TimeDelta = TimeDelta::seconds(45);
/// How long a restarted service gets to do its work, as Fabric Manager must train its links.
const SERVICE_LAG: TimeDelta = TimeDelta::minutes(5);

/// `due_at` is the earliest that the result could have come.
pub fn verify(result: &ActionResult, due_at: Timestamp, facts: &Facts) -> Progress {
    let repair = facts.run.repair;
    let until = due_at + if repair == RepairKind::RestartService { SERVICE_LAG } else { SURVEY_LAG };
    let check = Check { facts, probes: &result.probes, until };
    let proof = match repair.is_tested_deeply() || repair == RepairKind::ReloadUvm {
        true => check.by_probes(),
        false => check.by_reading(),
    };
    match proof {
        Ok(detail) => Progress::Done(detail),
        // A repair that was cut short has not been shown to be too weak.
        Err(Progress::Failed(_, detail)) if facts.run.was_interrupted() => hindered(detail),
        Err(otherwise) => otherwise,
    }
}

const fn not_cured(detail: String) -> Progress {
    Progress::Failed(Failure::NotCured, detail)
}

struct Check<'a> {
    facts: &'a Facts<'a>,
    probes: &'a [ProbeResult],
    /// Until when a later reading may still show the cure.
    until: Timestamp,
}

impl Check<'_> {
    /// Only a fresh pass on every GPU counts, on a host that no longer shows the fault. Skipped is no pass.
    fn by_probes(&self) -> Result<String, Progress> {
        let Facts { host, run, cases, .. } = *self.facts;
        let verdict = cases.first().filter(|_| run.repair.changes_host()).map(|case| &case.verdict);
        health::confirm_cure(&host.view(false), verdict, &run.slots)
            .map_err(|why| Progress::Failed(failure_shown_by(host), why))?;
        if cases.iter().any(|case| case.boot == host.boot() && case.last_seen > run.acted_at()) {
            let failed = self.probes.iter().find(|probe| probe.outcome == ProbeOutcome::Fail);
            let detail = failed.map(|probe| format!(" {}", probe.detail)).unwrap_or_default();
            return Err(not_cured(format!("The fault has shown again since the repair.{detail}")));
        }
        self.all_passed()?;
        if let Some(shortfall) = self.facts.shortfall {
            return Err(not_cured(format!("The probes passed, but the results are too poor. {shortfall}")));
        }
        let at_fault = cases.iter().flat_map(|case| &case.verdict.slots);
        let mut spread =
            at_fault.filter(|pci| !run.slots.contains(pci) && holds_slots(run.repair, &run.slots, host));
        if let Some(&pci) = spread.next() {
            let gpu = gpu_name(host, pci);
            return Err(hindered(format!(
                "The probes passed, but the fault has spread to {gpu}, which was not repaired."
            )));
        }
        if let Some(remnant) = self.remnant() {
            return Err(self.not_yet(format!("The probes passed, but {}.", remnant.why), remnant.may_lag));
        }
        let gpus = count(run.slots.len(), "GPU", "GPUs");
        Ok(match run.repair {
            RepairKind::ReloadUvm => format!("{gpus} passed the quick probe."),
            _ => {
                let seconds = self.probes.iter().map(|probe| probe.duration_ms / 1000).min().unwrap_or(0);
                format!("{gpus} passed the deep probe, which ran for {seconds} s.")
            }
        })
    }

    /// One GPU that fails outweighs another that was not tested.
    fn all_passed(&self) -> Result<(), Progress> {
        let Facts { host, run, .. } = *self.facts;
        let results =
            run.slots.iter().map(|&pci| (pci, self.probes.iter().find(|probe| probe.pci == Some(pci))));
        let worst = results
            .filter(|(_, probe)| probe.is_none_or(|probe| probe.outcome != ProbeOutcome::Pass))
            .min_by_key(|(_, probe)| probe.is_none_or(|probe| probe.outcome != ProbeOutcome::Fail));
        Err(match worst {
            None => return Ok(()),
            Some((pci, None)) => hindered(format!("The agent did not probe {}.", gpu_name(host, pci))),
            Some((_, Some(probe))) if self.came_too_early(probe) => Progress::Send,
            Some((pci, Some(ProbeResult { outcome, detail, .. }))) => {
                let detail =
                    format!("The probe of {} did not pass ({outcome}). {detail}", gpu_name(host, pci));
                if *outcome == ProbeOutcome::Fail { not_cured(detail) } else { hindered(detail) }
            }
        })
    }

    fn came_too_early(&self, probe: &ProbeResult) -> bool {
        let facts = self.facts;
        let is_start_up_error =
            probe.error.as_ref().is_some_and(|error| START_UP_ERRORS.contains(&error.code));
        let has_new_driver = facts.rebooted() || facts.run.repair == RepairKind::ReloadDriver;
        has_new_driver && is_start_up_error && facts.now < facts.started_at + DRIVER_GRACE
    }

    /// A gentle repair must show its own result, and its incident must be over.
    fn by_reading(&self) -> Result<String, Progress> {
        let remnant = self.remnant();
        let sentence = |remnant: &Remnant| format!("The repair ran, but {}.", remnant.why);
        if let Some(remnant) = remnant.as_ref().filter(|remnant| !remnant.may_lag) {
            return Err(not_cured(sentence(remnant)));
        }
        let (is_shown, result) = self.result_shown();
        if !is_shown {
            return Err(self.not_yet(format!("The host does not show that {result}."), true));
        }
        let run = self.facts.run;
        let needs_cuda = run.repair == RepairKind::RestoreDeviceFiles
            || run.arguments.service == Some(Service::FabricManager);
        if let Some(probe) =
            self.probes.iter().find(|probe| needs_cuda && probe.outcome == ProbeOutcome::Fail)
        {
            let may_be_training = self.facts.now < self.until && run.repair == RepairKind::RestartService;
            let failure = not_cured(format!("CUDA does not start. {}", probe.detail));
            return Err(if may_be_training { Progress::Send } else { failure });
        }
        match remnant {
            Some(remnant) => Err(self.not_yet(sentence(&remnant), true)),
            None => Ok(format!("A fresh reading shows that {result}.")),
        }
    }

    /// Whether the host shows what the repair was to bring about, and that in words. Unknown is not shown.
    fn result_shown(&self) -> (bool, &'static str) {
        let Facts { host, run, .. } = *self.facts;
        let (arguments, status) = (&run.arguments, &host.status);
        let surveyed = |test: fn(&Survey) -> bool| status.survey.as_ref().is_some_and(test);
        let is_ready = status.driver.state == DriverState::Ready;
        let daemon = host_daemon(host).filter(|daemon| daemon.answering != Some(false));
        match (run.repair, arguments.service) {
            (RepairKind::RefreshCdi, _) => (
                surveyed(|survey| {
                    !survey.cdi_specs.is_empty()
                        && survey.cdi_specs.iter().all(|spec| spec.missing_files.is_empty())
                }),
                "there is a CDI spec, and every file that one names exists",
            ),
            (RepairKind::RestoreDeviceFiles, _) => (
                surveyed(|survey| survey.driver.missing_device_files.as_ref().is_some_and(Vec::is_empty)),
                "the device files are all there",
            ),
            (RepairKind::SetComputeMode, _) => {
                let mode_of = |pci| host.inventory.cards.iter().find(|card| card.pci == pci)?.compute_mode;
                (
                    is_ready && run.slots.iter().all(|&pci| mode_of(pci) == arguments.compute_mode),
                    "the mode is set",
                )
            }
            (RepairKind::ConfigureMps, _) => (
                daemon.is_some_and(|daemon| runs_as_asked(daemon, arguments)),
                "MPS runs with the new settings",
            ),
            (RepairKind::StopProcess, _) => {
                let is_read = |&pci: &_| status.slot(pci).is_some_and(|slot| slot.processes.is_some());
                (
                    is_ready && run.slots.iter().all(is_read) && named_process(host, arguments).is_none(),
                    "the process has gone",
                )
            }
            (_, Some(Service::Mps)) => (daemon.is_some(), "the MPS daemon answers"),
            (_, Some(Service::FabricManager)) => {
                let has_joined = |slot: &SlotStatus| slot.fabric.is_none_or(|fabric| fabric == Fabric::Ready);
                let is_running = surveyed(|survey| survey.fabric_manager_running == Some(true));
                (
                    is_ready && is_running && status.slots.iter().all(has_joined),
                    "Fabric Manager runs, and no GPU waits for it",
                )
            }
            (_, Some(Service::DevicePlugin)) => (
                surveyed(|survey| {
                    [survey.device_plugin_running, survey.device_plugin_registered] == [Some(true); 2]
                }),
                "the device plugin runs, and has registered",
            ),
            (_, Some(Service::PersistenceDaemon) | None) => (is_ready, "the driver answers"),
        }
    }

    fn remnant(&self) -> Option<Remnant> {
        let Facts { host, run, cases, now, .. } = *self.facts;
        cases.iter().find_map(|case| health::remnant(&host.view(false), case, run.repair, self.probes, now))
    }

    fn not_yet(&self, detail: String, may_lag: bool) -> Progress {
        match may_lag && self.facts.now < self.until {
            true => Progress::Waiting {
                detail: format!("{detail} Waiting for a later reading."),
                until: self.until,
            },
            false => not_cured(detail),
        }
    }
}

/// A memory limit shows only on a server, and there is none until a client comes.
fn runs_as_asked(daemon: &MpsDaemon, arguments: &NewRepair) -> bool {
    let asked = mps_settings(arguments);
    let has_memory_limit = |limit| daemon.servers.iter().all(|server| server.memory_limit_mib == Some(limit));
    daemon.multi_user == asked.multi_user
        && asked.thread_percentage.is_none_or(|share| daemon.default_thread_percentage == Some(share))
        && asked.memory_limit_mib.is_none_or(has_memory_limit)
}
