//! The limits that a report must keep to. One that breaks any is refused whole, and changes nothing.

use std::collections::HashSet;

use gpuward_protocol::agent::limits::*;
use gpuward_protocol::agent::{Event, Frame, Inventory, Observation, Report, Status};
use gpuward_protocol::{BootId, Boottime, PciAddress};

use crate::error::{Error, Result};

/// A century, which keeps every sum of times far from overflowing.
const LONGEST_UPTIME: Boottime = Boottime(100 * 366 * 24 * 3600 * 1_000_000);

pub fn check(report: &Report) -> Result<()> {
    if report.sent.boot == BootId::EARLIER {
        return Err(Error::invalid("The report does not say which boot it was sent in."));
    }
    uptime(report.sent.boottime)?;
    uptime(report.run.started)?;
    number("its sequence", report.sequence)?;
    at_most("events", report.events.len(), EVENTS_PER_REPORT)?;
    at_most("frames", report.frames.len(), FRAMES_PER_REPORT)?;
    report.inventory.iter().try_for_each(inventory)?;
    report.status.iter().try_for_each(status)?;
    report.frames.iter().try_for_each(frame)?;
    report.events.iter().try_for_each(event)
}

fn inventory(inventory: &Inventory) -> Result<()> {
    at_most("bytes in its host's name", inventory.name.len(), NAME_BYTES)?;
    at_most("labels", inventory.labels.len(), LABELS_PER_HOST)?;
    for (key, value) in &inventory.labels {
        at_most("bytes in a label", key.len().max(value.len()), NAME_BYTES)?;
    }
    distinct_slots(inventory.cards.iter().map(|card| card.pci))?;
    for card in &inventory.cards {
        for text in [&card.uuid, &card.model, &card.serial, &card.vbios].into_iter().flatten() {
            at_most("bytes in a card's UUID, model, serial or VBIOS", text.len(), NAME_BYTES)?;
        }
        if card.uuid.as_ref().is_some_and(|uuid| uuid.is_empty() || uuid.starts_with("slot-")) {
            return Err(Error::invalid(format!("The card in slot {} has no proper UUID.", card.pci)));
        }
        at_most("as a card's index", card.index as usize, i32::MAX as usize)?;
        number("a card's memory", card.memory_mib.unwrap_or_default())?;
    }
    Ok(())
}

fn status(status: &Status) -> Result<()> {
    distinct_slots(status.slots.iter().map(|slot| slot.pci))?;
    for slot in &status.slots {
        at_most("processes on a GPU", slot.processes.as_ref().map_or(0, Vec::len), PROCESSES_PER_GPU)?;
        uptime(slot.quiet_since.unwrap_or_default())?;
    }
    let slot_details = status.slots.iter().map(|slot| &slot.detail);
    slot_details
        .chain([&status.driver.detail, &status.kernel_log_error])
        .flatten()
        .try_for_each(|detail| text(detail))
}

fn frame(frame: &Frame) -> Result<()> {
    uptime(frame.at.boottime)?;
    distinct_slots(frame.gpus.iter().map(|gpu| gpu.pci))?;
    for gpu in &frame.gpus {
        at_most("MIG instances on a GPU", gpu.instances.len(), INSTANCES_PER_GPU)?;
        for sample in gpu.instances.iter().map(|instance| &instance.values).chain([&gpu.values]) {
            at_most("values in a sample", sample.0.len(), VALUES_PER_SAMPLE)?;
        }
    }
    Ok(())
}

fn event(event: &Event) -> Result<()> {
    uptime(event.at.boottime)?;
    number("an event's sequence", event.sequence)?;
    match &event.observation {
        Observation::Kernel(line) => {
            number("a kernel record's sequence", line.sequence.unwrap_or_default())?;
            text(&line.text)
        }
        Observation::Probe(probe) => text(&probe.detail),
        Observation::Action(result) => {
            at_most("probes in an action's result", result.probes.len(), SLOTS_PER_HOST)?;
            text(&result.detail).and(text(&result.output))
        }
        Observation::Job(job) => {
            at_most("findings about a job", job.findings.len(), FINDINGS_PER_JOB)?;
            job.findings.iter().try_for_each(|finding| text(&finding.summary).and(text(&finding.advice)))
        }
        Observation::Loss(loss) => text(&loss.reason),
        Observation::AgentStarted { version, .. } => text(version),
        Observation::NvmlXid { .. } | Observation::Resumed { .. } | Observation::Paused { .. } => Ok(()),
    }
}

fn distinct_slots(slots: impl ExactSizeIterator<Item = PciAddress>) -> Result<()> {
    at_most("GPUs", slots.len(), SLOTS_PER_HOST)?;
    let mut seen = HashSet::new();
    match slots.into_iter().find(|&pci| !seen.insert(pci)) {
        Some(pci) => Err(Error::invalid(format!("The report lists slot {pci} twice."))),
        None => Ok(()),
    }
}

fn text(text: &str) -> Result<()> {
    at_most("bytes in one text", text.len(), TEXT_BYTES)
}

fn at_most(what: &str, found: usize, limit: usize) -> Result<()> {
    match found <= limit {
        true => Ok(()),
        false => Err(Error::invalid(format!("The report has {found} {what}, and the limit is {limit}."))),
    }
}

fn number(what: &str, value: u64) -> Result<()> {
    match i64::try_from(value) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::invalid(format!("The report gives {value} for {what}, which is out of range."))),
    }
}

fn uptime(boottime: Boottime) -> Result<()> {
    match boottime <= LONGEST_UPTIME {
        true => Ok(()),
        false => Err(Error::invalid("The report has a time that is more than a century after its boot.")),
    }
}
