//! The hours before a demo host was first switched on.

use std::time::Duration;

use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::{Frame, SlotSample};

use crate::machine::{Machine, State};
use crate::model::Build;
use crate::voice::Voice;

pub const SPAN: Duration = Duration::from_secs(3 * 3600);
/// Any sparser, and charts would show a gap between each sample and the next.
const STEP: Duration = Duration::from_secs(20);
/// One host in so many has had a job crash, and one a corrected PCIe error.
const ONE_IN: u32 = 16;

pub struct Past {
    /// The machine as it was when its past began.
    state: State,
    end: Timestamp,
}

impl Past {
    /// Brings a new machine's energy counters up to now, and leaves a few old lines in its kernel log.
    pub fn invent(machine: &Machine) -> Self {
        let build = &machine.build;
        machine.change(|state, now| {
            let past = Self { state: state.clone(), end: now };
            for at in moments(now) {
                for gpu in 0..build.gpus {
                    state.meter(build.model, gpu, state.job(build, gpu, at).as_ref(), at);
                }
            }
            log_mishap(build, state, now);
            past
        })
    }

    /// The samples that an agent would have taken.
    pub fn frames(self, build: &Build) -> impl Iterator<Item = Frame> {
        let Self { mut state, end } = self;
        moments(end).map(move |at| {
            let sample = |gpu| SlotSample::new(build.pci(gpu), state.measure(build, gpu, at).sample);
            let gpus = (0..build.gpus).map(sample).collect();
            Frame { at: state.stamp(at), gpus }
        })
    }
}

fn moments(end: Timestamp) -> impl Iterator<Item = Timestamp> {
    (1..=SPAN.div_duration_f64(STEP) as u32).rev().map(move |steps| end - STEP * steps)
}

fn log_mishap(build: &Build, state: &mut State, now: Timestamp) {
    let mishap = build.seed.of("mishap");
    let at = now - SPAN.mul_f64(mishap.of("when").between(0.5, 1.0));
    let gpu = mishap.of("where").below(build.gpus.into()) as u32;
    let voice = Voice { build, gpu, job: state.job(build, gpu, at) };
    let lines = match build.number % ONE_IN {
        3 if voice.job.is_some() => vec![voice.page_fault(), voice.channel_stopped()],
        10 => vec![voice.corrected_pcie_error()],
        _ => Vec::new(),
    };
    state.log.extend(lines.into_iter().map(|line| (at, line)));
}
