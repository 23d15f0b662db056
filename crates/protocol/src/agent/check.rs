//! The limits that a parsed report must keep to. One that breaks any is refused whole, and changes nothing.

use super::limits::*;
use super::{Event, Frame, Inventory, Observation, ProbeResult, Process, Report, Status, Survey, Workload};
use crate::json::Unacceptable;
use crate::{BootId, Boottime, PciAddress};

/// A century, which keeps every sum of times far from overflowing.
const LONGEST_UPTIME: Boottime = Boottime(100 * 366 * 24 * 3600 * 1_000_000);

type Result = std::result::Result<(), Unacceptable>;

impl Report {
    pub fn check(&self) -> Result {
        if self.sent.boot == BootId::EARLIER {
            return refuse("does not say which boot it was sent in");
        }
        uptime(self.sent.boottime)?;
        uptime(self.run.started)?;
        number("its sequence", self.sequence)?;
        at_most("events", self.events.len(), EVENTS_PER_REPORT)?;
        at_most("frames", self.frames.len(), FRAMES_PER_REPORT)?;
        self.inventory.iter().try_for_each(inventory)?;
        self.status.iter().try_for_each(status)?;
        self.frames.iter().try_for_each(frame)?;
        self.events.iter().try_for_each(event)
    }
}

fn inventory(inventory: &Inventory) -> Result {
    let Inventory { name, labels, agent_version, operating_system, kernel, versions, cards, .. } = inventory;
    names("its host's name or its agent's version", [name, agent_version])?;
    let versions = [operating_system, kernel, &versions.driver, &versions.nvml, &versions.cuda];
    names("a version", versions.into_iter().flatten())?;
    at_most("labels", labels.len(), LABELS_PER_HOST)?;
    names("a label", labels.keys().chain(labels.values()))?;
    distinct_slots(cards, |card| card.pci)?;
    cards.iter().try_for_each(|card| {
        let texts = [&card.uuid, &card.model, &card.serial, &card.vbios, &card.compute_capability];
        names("a card's UUID, model, serial or version", texts.into_iter().flatten())?;
        let instances = card.mig_instances.iter();
        names("a MIG instance's name", instances.flat_map(|mig| mig.profile.iter().chain([&mig.uuid])))?;
        if card.uuid.as_ref().is_some_and(|uuid| uuid.is_empty() || uuid.starts_with("slot-")) {
            return refuse(format_args!("has no proper UUID for the card in slot {}", card.pci));
        }
        at_most("as a card's index", card.index as usize, i32::MAX as usize)?;
        number("a card's memory", card.memory_mib.unwrap_or_default())
    })
}

fn status(status: &Status) -> Result {
    distinct_slots(&status.slots, |slot| slot.pci)?;
    for slot in &status.slots {
        let processes = slot.processes.as_deref().unwrap_or_default();
        at_most("processes on a GPU", processes.len(), PROCESSES_PER_GPU)?;
        processes.iter().try_for_each(process)?;
        uptime(slot.quiet_since.unwrap_or_default())?;
    }
    status.survey.iter().try_for_each(survey)?;
    let details = status.slots.iter().map(|slot| &slot.detail);
    texts(details.chain([&status.driver.detail, &status.kernel_log_error]).flatten())
}

fn survey(survey: &Survey) -> Result {
    let daemons = survey.mps.as_deref().unwrap_or_default();
    at_most("MPS daemons", daemons.len(), MPS_DAEMONS)?;
    for daemon in daemons {
        at_most("servers of an MPS daemon", daemon.servers.len(), SERVERS_PER_MPS_DAEMON)?;
        daemon
            .servers
            .iter()
            .flat_map(|server| &server.clients)
            .chain(&daemon.waiting)
            .try_for_each(process)?;
    }
    survey.containers.iter().flatten().try_for_each(|container| process(&container.process))?;
    names("the name of an InfiniBand port", survey.infiniband.iter().map(|port| &port.name))
}

fn process(process: &Process) -> Result {
    let Workload { container, container_name, slurm_job, pod } = &process.workload;
    let texts = [&process.name, &process.user, container, container_name, slurm_job, pod];
    names("the name of a process, its user or its job", texts.into_iter().flatten())
}

fn frame(frame: &Frame) -> Result {
    uptime(frame.at.boottime)?;
    distinct_slots(&frame.gpus, |gpu| gpu.pci)?;
    for gpu in &frame.gpus {
        at_most("MIG instances on a GPU", gpu.instances.len(), INSTANCES_PER_GPU)?;
        for sample in gpu.instances.iter().map(|instance| &instance.values).chain([&gpu.values]) {
            at_most("values in a sample", sample.0.len(), VALUES_PER_SAMPLE)?;
        }
    }
    Ok(())
}

fn event(event: &Event) -> Result {
    uptime(event.at.boottime)?;
    number("an event's sequence", event.sequence)?;
    match &event.observation {
        Observation::Kernel(line) => {
            number("a kernel record's sequence", line.sequence.unwrap_or_default())?;
            at_most("lines folded into one", line.folded as usize, u32::MAX as usize)?;
            texts([&line.text])
        }
        Observation::Probe(result) => probe(result),
        Observation::Action(result) => {
            at_most("probes in an action's result", result.probes.len(), SLOTS_PER_HOST)?;
            result.probes.iter().try_for_each(probe)?;
            texts([&result.detail, &result.output])
        }
        Observation::Job(job) => {
            process(&job.process)?;
            at_most("findings about a job", job.findings.len(), FINDINGS_PER_JOB)?;
            job.findings.iter().try_for_each(|finding| {
                texts(finding.evidence.iter().chain([
                    &finding.summary,
                    &finding.not_checked,
                    &finding.advice,
                ]))
            })
        }
        Observation::Loss(loss) => texts([&loss.reason]),
        Observation::AgentStarted { version, .. } => texts([version]),
        Observation::NvmlXid { .. } | Observation::Resumed { .. } | Observation::Paused { .. } => Ok(()),
    }
}

fn probe(result: &ProbeResult) -> Result {
    names("a CUDA error's name", result.error.iter().flat_map(|error| [&error.name, &error.call]))?;
    texts([&result.detail])
}

fn distinct_slots<T>(items: &[T], slot: impl Fn(&T) -> PciAddress) -> Result {
    at_most("GPUs", items.len(), SLOTS_PER_HOST)?;
    let is_repeat = |&(at, pci): &(usize, PciAddress)| items[..at].iter().any(|earlier| slot(earlier) == pci);
    match items.iter().map(&slot).enumerate().find(is_repeat) {
        Some((_, pci)) => refuse(format_args!("lists slot {pci} twice")),
        None => Ok(()),
    }
}

fn names<'a>(what: &str, names: impl IntoIterator<Item = &'a String>) -> Result {
    at_most(format_args!("bytes in {what}"), longest(names), NAME_BYTES)
}

fn texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result {
    at_most("bytes in one text", longest(texts), TEXT_BYTES)
}

fn longest<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(String::len).max().unwrap_or_default()
}

fn at_most(what: impl std::fmt::Display, found: usize, limit: usize) -> Result {
    if found <= limit { Ok(()) } else { refuse(format_args!("has {found} {what}, and the limit is {limit}")) }
}

fn number(what: &str, value: u64) -> Result {
    match i64::try_from(value) {
        Ok(_) => Ok(()),
        Err(_) => refuse(format_args!("gives {value} for {what}, which is out of range")),
    }
}

fn uptime(boottime: Boottime) -> Result {
    match boottime <= LONGEST_UPTIME {
        true => Ok(()),
        false => refuse("has a time that is more than a century after its boot"),
    }
}

fn refuse(fault: impl std::fmt::Display) -> Result {
    Err(Unacceptable(format!("The report {fault}.")))
}
