//! When a real agent has more to say than samples: a changed status, or the result of a routine probe.

use chrono::TimeDelta;
use gpuward_protocol::agent::{ProbeLevel, ProbeOutcome, ProbeResult, Status, UnderLoad};
use gpuward_protocol::{PciAddress, Timestamp};
use gpuward_simulator::Sketch;

// These are the agent's paces.
const INIT_EVERY: TimeDelta = TimeDelta::minutes(5);
const QUICK_EVERY: TimeDelta = TimeDelta::minutes(30);
const UNDER_LOAD_AFTER: TimeDelta = TimeDelta::seconds(20);
const CLOCK_KNOWN_AFTER: TimeDelta = TimeDelta::seconds(200);
const MEMORY_REFRESH: TimeDelta = TimeDelta::minutes(1);
const MEMORY_STEP_MIB: u64 = 256;

/// One job in so many never stops changing its memory by enough to be restated.
const RESTLESS_ONE_IN: u64 = 10;

/// What an agent remembers of its host's work.
pub struct News {
    slots: Vec<Slot>,
    /// From 0 to 1: where this host is in each cycle, so that hosts do not keep step.
    phase: f64,
    init_due: Timestamp,
}

struct Slot {
    pci: PciAddress,
    job: Option<u64>,
    since: Timestamp,
    quick_due: Timestamp,
}

/// A job as a status shows it. A status is sent when any of these changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    job: u64,
    stage: Stage,
    extra_mib: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Starting,
    Loaded,
    UnderLoad,
    ClockKnown,
}

impl News {
    /// Of an agent that has been running for a long time.
    pub fn new(sketch: &Sketch, phase: f64, now: Timestamp) -> Self {
        let part_of = |cycle: TimeDelta| TimeDelta::seconds((cycle.as_seconds_f64() * phase) as i64);
        let (since, quick_due) = (now - CLOCK_KNOWN_AFTER, now + part_of(QUICK_EVERY));
        let slots = sketch.jobs(now).map(|(pci, job)| Slot { pci, job, since, quick_due }).collect();
        Self { slots, phase, init_due: now + part_of(INIT_EVERY) }
    }

    /// Notes the jobs that have begun or ended, and says how far each has come.
    pub fn follow(&mut self, sketch: &Sketch, now: Timestamp) -> Vec<Option<Progress>> {
        let refreshes = (now.timestamp() as f64 / MEMORY_REFRESH.as_seconds_f64() + self.phase) as u64;
        let follow = |(slot, (_, job)): (&mut Slot, (PciAddress, Option<u64>))| {
            if slot.job != job {
                (slot.job, slot.since, slot.quick_due) = (job, now, now);
            }
            let stage = match now - slot.since {
                age if age >= CLOCK_KNOWN_AFTER => Stage::ClockKnown,
                age if age >= UNDER_LOAD_AFTER => Stage::UnderLoad,
                age if !age.is_zero() => Stage::Loaded,
                _ => Stage::Starting,
            };
            let is_restless = job?.is_multiple_of(RESTLESS_ONE_IN);
            Some(Progress {
                job: job?,
                stage,
                extra_mib: if is_restless { refreshes % 4 * MEMORY_STEP_MIB } else { 0 },
            })
        };
        self.slots.iter_mut().zip(sketch.jobs(now)).map(follow).collect()
    }

    /// The results of the probes that have come due.
    pub fn probes(&mut self, now: Timestamp) -> Vec<ProbeResult> {
        let passed = |level, pci, detail: &str| ProbeResult {
            duration_ms: 300,
            ..ProbeResult::new(level, pci, ProbeOutcome::Pass, detail.to_owned())
        };
        let mut results = Vec::new();
        if self.init_due <= now {
            self.init_due = now + INIT_EVERY;
            results.push(passed(ProbeLevel::Init, None, "CUDA started, and counted every GPU."));
        }
        for slot in self.slots.iter_mut().filter(|slot| slot.job.is_none() && slot.quick_due <= now) {
            slot.quick_due = now + QUICK_EVERY;
            results.push(passed(ProbeLevel::Quick, Some(slot.pci), "A kernel gave the known answer."));
        }
        results
    }
}

pub fn status(sketch: &Sketch, progress: &[Option<Progress>], now: Timestamp) -> Status {
    let mut status = sketch.status(now);
    for (slot, progress) in status.slots.iter_mut().zip(progress) {
        let Some(Progress { stage, extra_mib, .. }) = *progress else { continue };
        for mib in slot.processes.iter_mut().flatten().filter_map(|process| process.memory_mib.as_mut()) {
            *mib = if stage == Stage::Starting { *mib / 8 } else { *mib + extra_mib };
        }
        slot.under_load = (stage >= Stage::UnderLoad).then(|| UnderLoad {
            pcie_width: Some(16),
            pcie_replays_per_minute: Some(0),
            nvlink_errors_per_minute: Some(0),
            throttled_by: Vec::new(),
            sm_clock_mhz: (stage == Stage::ClockKnown).then_some(1980),
        });
    }
    status
}
