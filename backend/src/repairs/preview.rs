//! A plan as an operator sees it beforehand: who is hit, for how long, and what it does not do. No SQL.

use std::collections::BTreeSet;

use gpuward_diagnosis::health;
use gpuward_protocol::agent::{Command, ComputeMode};
use gpuward_protocol::api::{AffectedProcess, PlannedStep, RepairPreview, StepKind};
use gpuward_protocol::{RepairKind, Service};

use super::arguments::{is_named, mps_clients};
use super::obstacles::obstacle;
use super::plan::{Plan, Situation, gpu_name, holds_slots};
use super::progress::jobs_in_the_way;
use super::stage::Stage;

pub fn of(plan: Plan, situation: &Situation) -> RepairPreview {
    let processes = processes(&plan, situation);
    let node = situation.node.as_ref();
    let jobs: Vec<_> = match node.filter(|_| empties_gpus(&plan)) {
        Some(node) => jobs_in_the_way(node, plan.repair).cloned().collect(),
        None => Vec::new(),
    };
    let owners = jobs.iter().map(|job| job.owner.clone());
    let users: BTreeSet<_> =
        processes.iter().filter_map(|hit| hit.process.user.clone()).chain(owners).collect();
    let steps = plan
        .stages
        .iter()
        .map(|Stage { step, .. }| PlannedStep { kind: step.kind, title: step.title.clone() });
    RepairPreview {
        repair: plan.repair,
        steps: steps.collect(),
        processes,
        jobs,
        users: users.into_iter().collect(),
        outside_holds: node.map(|node| node.outside_holds.clone()).unwrap_or_default(),
        caveats: caveats(&plan, situation),
        expected_seconds: plan.stages.iter().map(expected_seconds).sum(),
        obstacle: obstacle(&plan, situation),
        next: health::rung_above(plan.repair),
        slots: plan.slots,
        arguments: plan.arguments,
    }
}

fn empties_gpus(plan: &Plan) -> bool {
    (plan.has(StepKind::WaitForJobs) || plan.arguments.interrupt_jobs)
        && plan.repair != RepairKind::ConfigureMps
}

fn processes(plan: &Plan, situation: &Situation) -> Vec<AffectedProcess> {
    let host = situation.host;
    let restarts_mps = plan.restarts_mps(host) || plan.arguments.service == Some(Service::Mps);
    let clients: BTreeSet<_> = mps_clients(host).filter(|_| restarts_mps).map(|client| client.pid).collect();
    let slots = plan.slots.iter().filter_map(|&pci| host.status.slot(pci));
    let all = slots.flat_map(|slot| slot.processes.iter().flatten().map(|process| (slot.pci, process)));
    all.filter(|(_, process)| {
        empties_gpus(plan) || is_named(process, &plan.arguments) || clients.contains(&process.pid)
    })
    .map(|(pci, process)| AffectedProcess { pci, process: process.clone() })
    .collect()
}

/// Estimates, not measurements.
fn expected_seconds(stage: &Stage) -> u64 {
    match (&stage.command, stage.step.kind) {
        (Some(Command::DeepProbe { seconds, .. }), _) => u64::from(*seconds) + 5,
        (Some(Command::Probe { gpus, .. }), _) => 5 + gpus.len() as u64,
        (Some(Command::ResetGpu { .. }), _) => 30,
        (Some(Command::ReloadDriver), _) => 60,
        (_, StepKind::Act) => 5,
        (_, StepKind::WaitForBoot) => 300,
        _ => 1,
    }
}

fn caveats(plan: &Plan, situation: &Situation) -> Vec<String> {
    let (host, arguments) = (situation.host, &plan.arguments);
    let (holds, has_scheduler) = (plan.has(StepKind::Hold), situation.node.is_some());
    let is_mps = plan.repair == RepairKind::ConfigureMps;
    let said = [
        (
            holds && !has_scheduler,
            "No scheduler is connected for this host, so the hold is a mark and a notice. It keeps no job away.",
        ),
        (
            holds && has_scheduler && holds_slots(plan.repair, &plan.slots, host),
            "The scheduler does not say which GPU a job has, so the whole node is closed and emptied of GPU jobs.",
        ),
        (
            plan.repair == RepairKind::Drain,
            "Running jobs go on. The hold stays until the host is returned to service.",
        ),
        (plan.repair == RepairKind::StopProcess, "The process loses whatever it has not saved."),
        (
            plan.repair == RepairKind::RefreshCdi,
            "Containers that are running keep the files that they were given.",
        ),
        (plan.repair == RepairKind::SetComputeMode, "The mode lasts until the driver is next loaded."),
        (
            arguments.compute_mode == Some(ComputeMode::Prohibited),
            "No new process can use a GPU in prohibited mode.",
        ),
        (
            is_mps && arguments.multi_user == Some(true),
            "Isolation is not enforced: users share one server, and a fatal fault in one client ends the others on its GPU.",
        ),
        (
            is_mps && arguments.thread_percentage.is_some(),
            "A share for each user is not enforced: the thread limit is for each client, and reserves nothing.",
        ),
        (
            is_mps && arguments.memory_limit_mib.is_some(),
            "A memory limit for each user is not enforced: it is for each client, so more clients get more.",
        ),
        (
            is_mps,
            "The use of MPS is not enforced: in default compute mode a process can go around it and its limits.",
        ),
        (is_mps, "The settings last until the daemon ends."),
        (arguments.service == Some(Service::Mps), "The agent refuses while the daemon has clients."),
        (
            arguments.service == Some(Service::PersistenceDaemon),
            "The survey does not show this daemon, so only the agent's word and a working driver verify it.",
        ),
    ];
    let mut caveats: Vec<_> =
        said.iter().filter(|(applies, _)| *applies).map(|&(_, text)| text.to_owned()).collect();
    let is_probed = plan.repair.is_tested_deeply() || plan.repair == RepairKind::ReloadUvm;
    let partitioned = host
        .inventory
        .cards
        .iter()
        .find(|card| card.mig_enabled == Some(true) && plan.slots.contains(&card.pci));
    caveats.extend(partitioned.filter(|_| is_probed).map(|card| {
        format!(
            "MIG is on for {}, which cannot be probed, so the repair cannot be verified.",
            gpu_name(host, card.pci)
        )
    }));
    let lifted = situation.holds.iter().filter(|_| plan.repair == RepairKind::ReturnToService);
    let lifted: BTreeSet<_> = lifted.map(|hold| (&hold.owner, &hold.reason)).collect();
    caveats
        .extend(lifted.iter().map(|(owner, reason)| format!("A pass lifts the hold of {owner}: {reason}")));
    caveats.extend(situation.node.as_ref().filter(|_| holds).and_then(|node| node.error.clone()));
    if situation.case.as_ref().is_some_and(|case| !case.verdict.trusted) {
        caveats.push("The incident rests on words that a user of the host could have written.".to_owned());
    }
    caveats
}
