//! Who is hurt: the processes that a fault struck, and the jobs that they are part of.

use gpuward_protocol::agent::{Process, Status, Workload};
use gpuward_protocol::{PciAddress, Timestamp};

use super::HostView;
use super::grouping::BURST;
use super::rank::Role;
use super::signal::Signal;
use crate::text::{excerpt, list, named};

/// The most processes that a signal remembers, and that a verdict lists.
const MOST: usize = 32;
/// The most jobs that a summary names.
const NAMED: usize = 4;

/// The processes on a slot, or on every slot. Those that a fault ended are only in the status before.
pub fn occupants(host: &HostView, pci: Option<PciAddress>) -> Vec<Process> {
    let mut found = Vec::new();
    add(&mut found, listed(host, pci).cloned());
    found
}

fn listed<'a>(host: &HostView<'a>, pci: Option<PciAddress>) -> impl Iterator<Item = &'a Process> {
    let slots = host.previous.into_iter().chain([host.status]).flat_map(|status: &Status| &status.slots);
    slots
        .filter(move |slot| pci.is_none_or(|pci| slot.pci == pci))
        .flat_map(|slot| slot.processes.iter().flatten())
}

/// Fills in an event's victims. It comes with the process that its line names, if any.
pub fn trace(host: &HostView, mut signal: Signal, now: Timestamp) -> Signal {
    if signal.boot != host.boot || signal.is_hearsay() {
        return signal;
    }
    for named in &mut signal.affected {
        if let Some(known) = listed(host, signal.slot).find(|known| known.pid == named.pid) {
            *named = Process { name: known.name.clone().or(named.name.take()), ..known.clone() };
        }
    }
    // The status says nothing of who was there when a line of a backlog was written.
    let present = if now - signal.first <= BURST { occupants(host, signal.slot) } else { Vec::new() };
    // A program's fault ends only that program, and must not be put down to its neighbours.
    let is_one_users = present.iter().all(|process| process.user == present[0].user);
    if signal.fault.role() != Role::Application || (signal.affected.is_empty() && is_one_users) {
        add(&mut signal.affected, present);
    }
    signal
}

/// Adds those that are not there yet, as far as there is room.
pub fn add(known: &mut Vec<Process>, more: impl IntoIterator<Item = Process>) {
    for process in more {
        match known.iter().position(|one| one.pid == process.pid) {
            Some(index) if known[index].user.is_none() && process.user.is_some() => known[index] = process,
            None if known.len() < MOST => known.push(process),
            _ => {}
        }
    }
}

/// The victims of a case that touches these slots. A symptom that shows elsewhere hurts nobody by itself.
pub fn of_case(signals: &[Signal], lead: &Signal, slots: &[PciAddress]) -> Vec<Process> {
    let counts = |signal: &&Signal| match signal.slot {
        Some(pci) => slots.contains(&pci) || signal.fault.role() == Role::Application,
        None => lead.slot.is_none() || signal.fault.is_like(lead.fault),
    };
    let mut affected = Vec::new();
    add(&mut affected, signals.iter().filter(counts).flat_map(|signal| signal.affected.iter().cloned()));
    affected
}

/// "Slurm job 4411 (user user07) and pod ml/train-0".
pub fn names(affected: &[Process]) -> Option<String> {
    let (jobs, others): (Vec<_>, Vec<_>) =
        affected.iter().partition(|process| process.workload != Workload::default());
    let mut names = Vec::new();
    for name in jobs.into_iter().chain(others).map(name) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if names.len() > NAMED {
        names.truncate(NAMED);
        names.push("others".to_owned());
    }
    (!names.is_empty()).then(|| list(&names))
}

fn name(process: &Process) -> String {
    let user = process.user.as_deref();
    let owner = user.map(|user| format!(" (user {})", excerpt(user, 32))).unwrap_or_default();
    match &process.workload {
        Workload { slurm_job: Some(job), .. } => format!("Slurm job {}{owner}", excerpt(job, 32)),
        // A pod's user is its image's choice, and its namespace says whose it is.
        Workload { pod: Some(pod), .. } => format!("pod {}", excerpt(pod, 100)),
        Workload { container: Some(id), .. } => format!("container {}{owner}", excerpt(id, 32)),
        _ => named(process),
    }
}
