//! Which repair to preview: the recommended one, or any other.

use gpuward_protocol::api::{Decision, DecisionOutcome, IncidentDetail};
use gpuward_protocol::{Class, FindingKind, RepairKind};

use super::preview::preview;
use super::{Subject, in_words};
use crate::prelude::*;
use crate::ui::flow::{draw, show_if, switch};
use crate::ui::form::{SelectField, options_or};
use crate::ui::states::notice;
use crate::ui::tags::Tone;

pub fn for_incident(detail: Memo<IncidentDetail>) -> AnyView {
    let subject = Subject::Incident(detail.read_untracked().incident.id);
    let picked = RwSignal::<String>::default();
    let recommended = move || detail.read().incident.recommended;
    let shown = move || picked.get().parse().ok().or(recommended());
    let title = move || match shown() {
        None => "No repair is recommended".to_owned(),
        Some(repair) if recommended() == Some(repair) => format!("Recommended: {}", in_words(repair)),
        Some(repair) => format!("Your choice: {}", in_words(repair)),
    };
    // No repair of a host cures a program's own fault, or what is no fault of the host. The server refuses them all.
    let is_repairable = move || {
        let incident = &detail.read().incident;
        incident.class != Class::Application
            && !matches!(incident.kind, FindingKind::Threshold | FindingKind::K8sGpuUnschedulable)
    };
    let others = move || {
        view! { <details><summary>"Other repairs"</summary>{menu("The recommended one", picked)}</details> }
    };
    view! {
        <section class="card" class:proposal=move || shown().is_some() data-testid="repair-choice">
            <header><h2>{title}</h2></header>
            <p>{move || detail.read().incident.advice.clone()}</p>
            {preview_of(subject, Box::new(shown))}
            {draw(detail, |detail| decision(&detail.decision))}
            {show_if(is_repairable, others)}
        </section>
    }
}

pub fn for_host(name: String) -> AnyView {
    let picked = RwSignal::<String>::default();
    view! {
        <section class="card" class:proposal=move || !picked.get().is_empty() data-testid="repair-choice">
            <header><h2>"Repair, test or drain"</h2></header>
            {menu("Choose…", picked)}
            {preview_of(Subject::Host(name), Box::new(move || picked.get().parse().ok()))}
        </section>
    }
}

fn menu(default: &'static str, picked: RwSignal<String>) -> AnyView {
    let repairs = RepairKind::ALL.iter().map(|repair| (repair.as_str(), repair.label()));
    let repairs = options_or(default, repairs);
    view! {
        <div class="arguments" data-testid="repair-kinds">
            <SelectField label="Gentlest first. Choosing one only shows what it would do" options=repairs value=picked />
        </div>
    }
}

/// Built afresh for each repair, so that no argument passes from one to another.
fn preview_of(subject: Subject, repair: Box<dyn Fn() -> Option<RepairKind> + Send + Sync>) -> AnyView {
    switch(
        move || repair().map(|repair| repair.to_string()).unwrap_or_default(),
        move |name| name.parse().ok().map(|repair| preview(subject.clone(), repair, None)).into_any(),
    )
}

fn decision(decision: &Decision) -> AnyView {
    let policy = decision.policy.as_ref().map(|name| format!("Policy “{name}”: ")).unwrap_or_default();
    let reason = &decision.reason;
    let ruling = match (decision.outcome, decision.repair) {
        (DecisionOutcome::HeldBack, Some(repair)) => {
            notice(Tone::Active, format!("{policy}gpuward will {} when it can. {reason}", in_words(repair)))
        }
        _ => view! { <small>{policy}{reason.clone()}</small> },
    };
    let holding = match &decision.why_not_held {
        Some(why) => {
            Some(notice(Tone::Warn, format!("No hold was placed, so jobs can still land here. {why}")))
        }
        None => decision.held.then(|| view! { <small>" It was put on hold automatically."</small> }),
    };
    view! { <div data-testid="decision">{ruling}{holding}</div> }
}
