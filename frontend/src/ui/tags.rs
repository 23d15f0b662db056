//! Small labels. Colour only ever repeats what their words say.

use gpuward_protocol::Severity;
use gpuward_protocol::agent::{DriverState, ProbeOutcome};
use gpuward_protocol::api::{DeliveryState, Gpu, GpuState, Host, IncidentState, RepairState};

use crate::prelude::*;
use crate::text::Words;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Active,
    Warn,
    Bad,
}

impl Tone {
    pub const fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Active => "active",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }
}

pub fn tag(tone: Tone, text: impl ToString) -> AnyView {
    view! { <span class=format!("tag {}", tone.class())>{text.to_string()}</span> }
}

pub fn simulated(is_simulated: bool) -> AnyView {
    is_simulated.then(|| view! { <span class="tag simulated">"simulated"</span> }).into_any()
}

pub fn severity(severity: Severity) -> AnyView {
    let tone = match severity {
        Severity::Info => Tone::Plain,
        Severity::Warning => Tone::Warn,
        Severity::Critical => Tone::Bad,
    };
    tag(tone, severity.words())
}

pub fn incident_state(state: IncidentState) -> AnyView {
    let tone = match state {
        IncidentState::Open => Tone::Plain,
        IncidentState::Repairing => Tone::Active,
        IncidentState::Resolved => Tone::Good,
    };
    tag(tone, state.words())
}

pub fn repair_state(state: RepairState) -> AnyView {
    let tone = match state {
        RepairState::Running => Tone::Active,
        RepairState::Succeeded => Tone::Good,
        RepairState::Failed => Tone::Bad,
        RepairState::Cancelled => Tone::Plain,
    };
    tag(tone, state.words())
}

pub fn delivery_state(state: DeliveryState) -> AnyView {
    let tone = match state {
        DeliveryState::Pending => Tone::Active,
        DeliveryState::Delivered => Tone::Good,
        DeliveryState::Abandoned => Tone::Bad,
        DeliveryState::Withdrawn => Tone::Plain,
    };
    tag(tone, state.words())
}

pub fn probe_outcome(outcome: ProbeOutcome) -> AnyView {
    let tone = match outcome {
        ProbeOutcome::Pass => Tone::Good,
        ProbeOutcome::Fail => Tone::Bad,
        ProbeOutcome::Skipped | ProbeOutcome::Unsupported | ProbeOutcome::Inconclusive => Tone::Plain,
    };
    tag(tone, outcome.words())
}

pub fn reporting(host: &Host) -> AnyView {
    if host.reporting { tag(Tone::Plain, "Reporting") } else { tag(Tone::Warn, "Not reporting") }
}

/// What a silent host last said of its driver is not shown as if it were still so.
pub fn driver(host: &Host) -> AnyView {
    let state = host.driver.state;
    match state {
        _ if !host.reporting => tag(Tone::Plain, "Unknown"),
        _ if state == DriverState::Ready || state.is_unread() => tag(Tone::Plain, state.words()),
        _ => tag(Tone::Bad, state.words()),
    }
}

/// A square in the state's colour, with the mark that the style sheet gives it.
pub fn swatch(state: GpuState) -> AnyView {
    view! { <i class="cell" data-state=state.as_str() aria-hidden="true"></i> }
}

fn gpu_state(state: GpuState) -> AnyView {
    view! { <span class="gpu-state">{swatch(state)}{state.words()}</span> }
}

pub fn labels(host: &Host) -> AnyView {
    let labels = host.labels.iter().map(|(name, value)| tag(Tone::Plain, format!("{name}={value}")));
    view! { <span class="tags">{labels.collect_view()}</span> }
}

/// Its state, and the reason for it where that is a fact of its own.
pub fn gpu_condition(gpu: &Gpu) -> AnyView {
    let missing = gpu.missing.then(|| tag(Tone::Bad, "Missing"));
    let held = gpu.held.then(|| tag(Tone::Warn, "Held"));
    view! { <span class="tags">{gpu_state(gpu.state)}{missing}{held}</span> }
}
