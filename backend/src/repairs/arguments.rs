//! A repair's arguments: which are valid, and what the incident and the host say of those left out. No SQL.

use gpuward_diagnosis::health::Case;
use gpuward_protocol::agent::{ComputeMode, Deep, MpsDaemon, Process};
use gpuward_protocol::api::NewRepair;
use gpuward_protocol::{FindingKind, MpsSettings, RepairKind};

use crate::error::{Error, Result};
use crate::hosts::HostRecord;

const REASON_CHARS: usize = 500;

/// The request with its defaults filled in. What is still missing then is an obstacle.
pub fn complete(
    request: &NewRepair,
    repair: RepairKind,
    host: &HostRecord,
    case: Option<&Case>,
) -> Result<NewRepair> {
    check(request, repair)?;
    let reason = request.reason.as_deref().map(|reason| reason.trim().to_owned());
    let mut all = NewRepair { repair: Some(repair), reason, ..request.clone() };
    let target = case.map(Case::target).unwrap_or_default();
    match repair {
        RepairKind::StopProcess if all.pid.is_none() => {
            (all.pid, all.start_ticks) =
                target.holder.map_or((None, None), |it| (Some(it.pid), it.start_ticks));
        }
        RepairKind::RestartService => all.service = all.service.or(target.service),
        RepairKind::SetComputeMode => {
            all.pci = all.pci.or(target.pci);
            all.compute_mode.get_or_insert(ComputeMode::Default);
        }
        // What the caller does not mention stays as it is, but a user who waits needs a shared server.
        RepairKind::ConfigureMps => {
            let daemon = host_daemon(host);
            let someone_waits = case.is_some_and(|case| case.verdict.kind == FindingKind::MpsUserWaiting);
            all.multi_user.get_or_insert(someone_waits || daemon.is_some_and(|daemon| daemon.multi_user));
            let threads = daemon.and_then(|daemon| daemon.default_thread_percentage);
            all.thread_percentage =
                all.thread_percentage.or(threads.filter(|&share| (1..100).contains(&share)));
            let memory = daemon.and_then(|daemon| daemon.servers.first()?.memory_limit_mib);
            all.memory_limit_mib = all.memory_limit_mib.or(memory.filter(|&limit| limit > 0));
        }
        _ => {}
    }
    if repair.is_tested_deeply() {
        all.test_seconds.get_or_insert(Deep::DEFAULT_SECONDS);
    }
    Ok(all)
}

/// `reason`, `keep_pods`, `test_seconds` and `up_to` suit any repair, since they pass to the rungs that follow it.
fn check(request: &NewRepair, repair: RepairKind) -> Result<()> {
    use RepairKind::{ConfigureMps, Reboot, ResetGpu, RestartService, SetComputeMode, StopProcess, TestGpus};
    if request.interrupt_jobs && !matches!(repair, Reboot | ConfigureMps) {
        return Err(Error::invalid(
            "Only reboot and configure-mps can interrupt jobs. Leave interrupt_jobs out.",
        ));
    }
    let arguments = [
        ("pci", request.pci.is_some(), &[ResetGpu, SetComputeMode, TestGpus][..]),
        ("pid", request.pid.is_some(), &[StopProcess]),
        ("start_ticks", request.start_ticks.is_some(), &[StopProcess]),
        ("service", request.service.is_some(), &[RestartService]),
        ("compute_mode", request.compute_mode.is_some(), &[SetComputeMode]),
        ("multi_user", request.multi_user.is_some(), &[ConfigureMps]),
        ("thread_percentage", request.thread_percentage.is_some(), &[ConfigureMps]),
        ("memory_limit_mib", request.memory_limit_mib.is_some(), &[ConfigureMps]),
    ];
    if let Some((name, ..)) = arguments.iter().find(|(_, given, takers)| *given && !takers.contains(&repair))
    {
        return Err(Error::invalid(format!("The repair {repair} takes no {name}. Leave it out.")));
    }
    let is_unfit = |reason: &str| {
        reason.trim().is_empty()
            || reason.chars().count() > REASON_CHARS
            || reason.chars().any(char::is_control)
    };
    let mistake = if request.reason.as_deref().is_some_and(is_unfit) {
        format!("A reason is one line, of up to {REASON_CHARS} characters.")
    } else if request.test_seconds.is_some_and(|seconds| !Deep::SECONDS.contains(&seconds)) {
        format!("test_seconds must be from {} to {}.", Deep::SECONDS.start(), Deep::SECONDS.end())
    } else if request.thread_percentage.is_some_and(|share| !(1..=100).contains(&share)) {
        "thread_percentage must be from 1 to 100.".to_owned()
    } else if request.memory_limit_mib == Some(0) {
        "memory_limit_mib must be at least 1.".to_owned()
    } else if request.pid.is_some() != request.start_ticks.is_some() {
        "Give both pid and start_ticks, as the host's page lists them: a pid alone may pass to another process."
            .to_owned()
    } else {
        return Ok(());
    };
    Err(Error::invalid(mistake))
}

pub fn mps_settings(arguments: &NewRepair) -> MpsSettings {
    MpsSettings {
        multi_user: arguments.multi_user.unwrap_or_default(),
        thread_percentage: arguments.thread_percentage,
        memory_limit_mib: arguments.memory_limit_mib,
    }
}

/// The MPS daemon that the host itself runs. Anyone can start another.
pub fn host_daemon(host: &HostRecord) -> Option<&MpsDaemon> {
    host.status.survey.as_ref()?.mps.iter().flatten().find(|daemon| daemon.owned_by_host)
}

/// Those whom a restart of that daemon would hit: its clients, and the processes that wait to be.
pub fn mps_clients(host: &HostRecord) -> impl Iterator<Item = &Process> {
    let daemon = host_daemon(host).into_iter();
    daemon.flat_map(|daemon| daemon.servers.iter().flat_map(|server| &server.clients).chain(&daemon.waiting))
}

/// The process that the arguments name, while it is on a GPU or is a client of MPS.
pub fn named_process<'a>(host: &'a HostRecord, arguments: &NewRepair) -> Option<&'a Process> {
    let on_gpus = host.status.slots.iter().flat_map(|slot| slot.processes.iter().flatten());
    let daemons = host.status.survey.iter().flat_map(|survey| survey.mps.iter().flatten());
    let clients = daemons.flat_map(|daemon| &daemon.servers).flat_map(|server| &server.clients);
    on_gpus.chain(clients).find(|process| is_named(process, arguments))
}

pub fn is_named(process: &Process, arguments: &NewRepair) -> bool {
    (Some(process.pid), process.start_ticks) == (arguments.pid, arguments.start_ticks)
}
