//! A repair's steps, as they happen and afterwards.

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{Origin, Repair, RepairState, Role, Step, StepKind, StepState};

use super::in_words;
use crate::data::{Clock, Operation};
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::button::Destructive;
use crate::ui::flow::{draw, show_if};
use crate::ui::states::{notice, outcome};
use crate::ui::tags::Tone;
use crate::ui::{tags, time};

/// A card with its steps, which can cancel it, or power-cycle a host that did not come back.
pub fn progress(repair: Memo<Repair>) -> AnyView {
    let is_running = move || repair.read().state == RepairState::Running;
    let operation = Operation::new();
    let cancel = move || {
        let question =
            "Cancel this repair? If it has begun to act, that action finishes and the hold stays.".to_owned();
        Destructive { label: "Cancel the repair", role: Role::Operator, question, operation }
            .posting(format!("/repairs/{}/cancel", repair.read().id))
    };
    let power_cycle = move || {
        let repair = repair.read();
        let question =
            format!("Cut the power of {} and restore it? Whatever still runs there ends.", repair.host);
        Destructive { label: "Power-cycle the host", role: Role::Operator, question, operation }
            .posting(format!("/repairs/{}/power-cycle", repair.id))
    };
    view! {
        <section class="card" class:proposal=is_running data-testid="repair">
            {draw(repair, steps)}
            <p class="controls">
                {show_if(is_running, cancel)}
                {show_if(move || repair.read().host_not_back, power_cycle)}
            </p>
            {outcome(operation)}
        </section>
    }
}

fn steps(repair: &Repair) -> AnyView {
    let origin = match repair.origin {
        Origin::Person | Origin::Policy => "",
        Origin::Rollout => " in a rollout",
        Origin::Ladder => " after a gentler repair failed",
    };
    let conclusion = repair.conclusion.as_ref().map(|conclusion| {
        let tone = if repair.state == RepairState::Failed { Tone::Bad } else { Tone::Plain };
        let next = repair.next.map(|next| format!(" The next step is to {}.", in_words(next)));
        notice(tone, format!("{conclusion}{}", next.unwrap_or_default()))
    });
    view! {
        <header>
            <div>
                <h2>{repair.repair.label()}</h2>
                <small>"Started by "{repair.started_by.clone()}{origin}", "{time::moment_utc(repair.started_at)}</small>
            </div>
            <span data-testid="repair-state" data-state=repair.state.as_str() role="status">
                {tags::repair_state(repair.state)}
            </span>
        </header>
        <ol class="steps">{repair.steps.iter().map(|it| step(it, test_length(repair, it))).collect_view()}</ol>
        {conclusion}
    }
}

/// How long the deep probe runs for, while this step is waiting for it.
fn test_length(repair: &Repair, step: &Step) -> Option<TimeDelta> {
    let is_testing =
        repair.repair.is_tested_deeply() && (step.kind, step.state) == (StepKind::Verify, StepState::Running);
    repair.arguments.test_seconds.filter(|_| is_testing).map(|seconds| TimeDelta::seconds(seconds.into()))
}

/// Such as `22 s of 60 s`. A test that overruns shows only how long it has taken.
fn share_of_test(from: Timestamp, length: TimeDelta) -> AnyView {
    let clock = Clock::current();
    (move || match clock.now() - from {
        gone if gone > length => format::duration(gone),
        gone if length.num_seconds() <= 600 => {
            format!("{} s of {} s", gone.num_seconds().max(0), length.num_seconds())
        }
        gone => format!("{} of {}", format::duration(gone), format::duration(length)),
    })
    .into_any()
}

fn step(step: &Step, test: Option<TimeDelta>) -> AnyView {
    let label = if step.kind == StepKind::SaveEvidence { "Saved evidence" } else { "Output" };
    let output = step.output.clone().filter(|output| !output.is_empty());
    let output = output.map(|output| {
        view! { <details><summary>{label}</summary><pre tabindex="0">{output}</pre></details> }
    });
    let took = step.started_at.map(|from| match test {
        Some(length) => (", ", share_of_test(from, length)),
        None => (", ", time::elapsed(from, step.ended_at)),
    });
    view! {
        <li data-testid="repair-step" data-kind=step.kind.as_str() data-state=step.state.as_str()>
            <div>
                <p>{step.title.clone()}</p>
                {step.detail.clone().map(|detail| view! { <small>{detail}</small> })}
                {output}
            </div>
            <small>{step.state.words()}{took}</small>
        </li>
    }
}
