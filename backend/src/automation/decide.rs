//! What to do about one fault. No SQL and no clock: the live path and a rehearsal both end here.

use gpuward_protocol::api::{Decision, DecisionOutcome, Origin, Policy, PolicyMode, RepairState};
use gpuward_protocol::{Class, RepairKind, Severity};
use serde::Deserialize;

use super::faults::Fault;
use super::gate::IN_MAINTENANCE;
use super::limits::Ledger;
use super::settings::Settings;

/// How often one repair may fail for an incident before it is left to a person.
const TRIES: usize = 2;

/// What has been done about a fault and on its host.
#[derive(Debug, Clone, Default, sqlx::FromRow)]
pub struct Past {
    /// Its repairs, oldest first.
    #[sqlx(json)]
    pub attempts: Vec<Attempt>,
    pub host_is_under_repair: bool,
    /// Whether it has ever had a hold. One that a person released is not placed again.
    /// One that went with a policy's cancelled repair does not count, since that says nothing of the GPU.
    pub was_held: bool,
    pub held_by_setting: bool,
    /// Someone who holds the host for some other reason, in gpuward or in its scheduler.
    pub holder: Option<String>,
    /// Why its repair could not start a moment ago.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Attempt {
    pub repair: RepairKind,
    pub state: RepairState,
    pub origin: Origin,
    /// The rung that its failure calls for, if it showed that one might help.
    pub next: Option<RepairKind>,
}

/// A decision, and what is yet to be done for it to be true.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ruling {
    pub decision: Decision,
    pub start: Option<RepairKind>,
    pub hold: bool,
}

/// What a policy makes of a fault's repair.
enum Course {
    Observe,
    Ask(String),
    HoldBack(RepairKind, String),
    Start(RepairKind),
    Started(RepairKind),
}

pub fn decide(fault: &Fault, past: &Past, settings: &Settings, ledger: &Ledger) -> Ruling {
    let policy = fault.policy(&settings.policies);
    let course = match policy {
        None => Course::Ask(unmatched().reason),
        Some(policy) => match policy.mode {
            PolicyMode::Observe => Course::Observe,
            PolicyMode::Ask => Course::Ask("The policy asks a person first.".to_owned()),
            PolicyMode::Automatic => automatic(policy, fault, past, settings, ledger),
        },
    };
    // A repair places a hold of its own.
    let wants_hold = matches!(course, Course::Ask(_) | Course::HoldBack(..))
        && settings.holding == Some(true)
        && !past.was_held
        && is_worth_holding(fault);
    let why_not_held = wants_hold.then(|| {
        paused(fault, settings)
            .or_else(|| ledger.refuses_hold(&settings.limits, fault.host_id).map(|limit| limit.to_string()))
    });
    let hold = why_not_held == Some(None);
    let start = if let Course::Start(repair) = course { Some(repair) } else { None };
    let (outcome, repair, reason) = match course {
        Course::Observe => (DecisionOutcome::Observed, None, "The policy only observes.".to_owned()),
        Course::Ask(reason) => (DecisionOutcome::Asked, None, reason),
        Course::HoldBack(repair, reason) => (DecisionOutcome::HeldBack, Some(repair), reason),
        Course::Start(repair) | Course::Started(repair) => {
            (DecisionOutcome::Started, Some(repair), format!("The policy allows {repair} unasked."))
        }
    };
    let decision = Decision {
        policy: policy.map(|policy| policy.name.clone()),
        outcome,
        reason,
        repair,
        held: hold || past.held_by_setting,
        why_not_held: why_not_held.flatten(),
    };
    Ruling { decision, start, hold }
}

pub fn unmatched() -> Decision {
    Decision {
        policy: None,
        outcome: DecisionOutcome::Asked,
        reason: "No policy matches, so a person decides.".to_owned(),
        repair: None,
        held: false,
        why_not_held: None,
    }
}

/// Whether no policy can run it: it ends someone's work, or changes how users share a card.
pub const fn needs_person(repair: RepairKind) -> bool {
    use RepairKind::{ConfigureMps, ReturnToService, SetComputeMode, StopProcess, TestGpus};
    matches!(repair, StopProcess | ConfigureMps | SetComputeMode | ReturnToService | TestGpus)
}

fn is_worth_holding(fault: &Fault) -> bool {
    fault.severity == Severity::Critical
        && matches!(fault.class, Class::Hardware | Class::Driver)
        && fault.doubt().is_none()
}

fn paused(fault: &Fault, settings: &Settings) -> Option<String> {
    settings.halted().or_else(|| fault.muted.then(|| IN_MAINTENANCE.to_owned()))
}

fn automatic(policy: &Policy, fault: &Fault, past: &Past, settings: &Settings, ledger: &Ledger) -> Course {
    let ask = |reason: &str| Course::Ask(reason.to_owned());
    match past.attempts.last() {
        Some(last) if last.state == RepairState::Failed => {
            if last.next.is_none() {
                return ask("Its repair failed in a way that another would not mend, so a person decides.");
            }
        }
        Some(last) if last.state == RepairState::Cancelled => {
            return ask("Its repair was cancelled, so a person decides.");
        }
        Some(last) if last.origin == Origin::Policy => return Course::Started(last.repair),
        Some(_) => return ask("A person has taken it on."),
        None => {}
    }
    if let Some(doubt) = fault.doubt() {
        return ask(doubt);
    }
    let Some(repair) = fault.recommended else { return ask("No repair is recommended.") };
    if needs_person(repair) {
        return Course::Ask(format!("Only a person can start {repair}."));
    }
    if policy.up_to < Some(repair) {
        return Course::Ask(format!("It needs {repair}, which is harsher than the policy allows."));
    }
    if past.attempts.iter().filter(|attempt| attempt.repair == repair).count() >= TRIES {
        return Course::Ask(format!("It has had {repair} {TRIES} times, so a person decides."));
    }
    let limit = || {
        let limits = &settings.limits;
        let reached = ledger.refuses_repair(limits, repair, fault.host_id, fault.rack());
        reached.or_else(|| ledger.refuses_hold(limits, fault.host_id)).map(|limit| limit.to_string())
    };
    let delay = paused(fault, settings)
        .or_else(|| past.host_is_under_repair.then(|| "Another repair is running on the host.".to_owned()))
        .or_else(|| past.holder.as_ref().map(|holder| format!("{holder} holds the host.")))
        .or_else(|| past.obstacle.clone())
        .or_else(limit);
    delay.map_or(Course::Start(repair), |reason| Course::HoldBack(repair, reason))
}
