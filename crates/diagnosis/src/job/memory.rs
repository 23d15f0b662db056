//! Tells a lack of memory from fragmentation, by what a fresh process could allocate.

use std::cmp::Reverse;

use gpuward_protocol::agent::{FreeMemory, Measured};
use gpuward_protocol::{Class, Finding, FindingKind, PciAddress};

use super::JobFacts;
use crate::text::named;

const HOLDERS_NAMED: usize = 4;
const AFTERWARDS: &str = "The GPU was looked at after the job had ended and its memory was freed. That shows \
                          what other processes and the driver hold, but neither the job's own peak nor \
                          fragmentation within its allocator.";

pub fn explain(mut error: Finding, facts: &JobFacts) -> Finding {
    if facts.host.is_none() {
        return error;
    }
    error.not_checked = AFTERWARDS.to_owned();
    let cards = facts.cards();
    let mut is_shared = false;
    for card in &cards {
        let holders = holders(card.pci, facts);
        is_shared |= !holders.is_empty();
        error.evidence.extend(holders);
    }
    let measured: Vec<_> = measurements(facts).collect();
    error.evidence.extend(measured.iter().map(|(pci, memory)| {
        format!(
            "On the GPU at {pci}, a fresh process found {} of {} MiB free, and allocated {} MiB in one block.",
            memory.free_mib, memory.total_mib, memory.largest_block_mib
        )
    }));
    if measured.len() < cards.len() || cards.is_empty() {
        error.not_checked += " The largest free block is measured only on a GPU that is known to be empty.";
    }
    if error.kind == FindingKind::MemoryFragmented {
        return error;
    }

    if let Some((pci, memory)) = measured.iter().find(|(_, memory)| is_fragmented(memory)) {
        error.kind = FindingKind::MemoryFragmented;
        (error.class, error.pci) = (Class::Driver, Some(*pci));
        error.summary = format!(
            "The GPU at {pci} has {} MiB free, but even a fresh process gets no block larger than {} MiB.",
            memory.free_mib, memory.largest_block_mib
        );
        error.advice =
            "Check that no limit on virtual memory (ulimit -v) is set. Otherwise have the GPU reset \
                        or its driver reloaded."
                .to_owned();
    } else if is_shared {
        error.summary += " Other processes hold memory on a GPU that it could use.";
        error.advice =
            "Use a GPU that is free, wait for those processes, or use a smaller batch or model.".into();
    } else if !measured.is_empty() && measured.len() == cards.len() {
        error.summary += " No other process holds any, and the GPU's free memory is not fragmented.";
        error.advice = "Use a smaller batch or model, lower precision, or a GPU with more memory.".to_owned();
    }
    error
}

/// A healthy driver gives nearly all of the free memory in one block.
fn is_fragmented(memory: &FreeMemory) -> bool {
    memory.largest_block_mib < memory.free_mib / 2
}

fn measurements(facts: &JobFacts) -> impl Iterator<Item = (PciAddress, FreeMemory)> {
    facts.probes.iter().filter_map(|probe| match probe.measured.as_deref()? {
        Measured::Memory(memory) => Some((probe.pci?, *memory)),
        _ => None,
    })
}

fn holders(pci: PciAddress, facts: &JobFacts) -> Vec<String> {
    let mut others = facts.others_on(pci);
    others.sort_by_key(|process| Reverse(process.memory_mib));
    let lines = others.into_iter().take(HOLDERS_NAMED).map(|process| {
        let amount = process.memory_mib.map_or_else(|| "memory".to_owned(), |mib| format!("{mib} MiB"));
        format!("{} holds {amount} on the GPU at {pci}.", named(process))
    });
    lines.collect()
}
