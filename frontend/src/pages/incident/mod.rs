//! One incident: the verdict and its evidence on one side, and what to do on the other.

mod before_after;
mod outage;
mod storm;
mod timeline;
pub mod triage;
mod verdict;

use gpuward_protocol::IncidentId;
use gpuward_protocol::api::{Change, IncidentDetail};

use crate::data::{Query, url};
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::events::{Within, event_rows};
use crate::ui::flow::{draw, show_if};
use crate::ui::holds::hold_table;
use crate::ui::layout::{Card, note, set_title};
use crate::ui::states::loaded;
use crate::ui::tags::{Tone, tag};
use crate::ui::{links, repair, tags, time};

pub fn page(id: String) -> AnyView {
    let Ok(id) = id.parse::<IncidentId>() else { return super::not_found() };
    set_title(&format!("Incident {id}"));
    let topics = &[Change::Incidents, Change::Repairs, Change::Events];
    loaded(Query::get(topics, move || url::incident(id)), content)
}

fn content(detail: Memo<IncidentDetail>) -> AnyView {
    let id = detail.read_untracked().incident.id;
    let (is_outage, is_storm) =
        (detail.read_untracked().outage.is_some(), detail.read_untracked().storm.is_some());
    let (response, proof) = if is_outage {
        (draw(detail, outage::response), outage::hosts(id))
    } else if is_storm {
        (draw(detail, storm::response), storm::incidents(id))
    } else {
        (repair::of_incident(detail), proof(detail))
    };
    // A repair shows its own hold. One that is left afterwards needs a decision.
    let has_leftover_holds =
        move || detail.with(|it| !it.holds.is_empty() && it.incident.resolved_at.is_some());
    let earlier =
        || view! { <Card title="Earlier cases" class="record">{draw(detail, verdict::earlier)}</Card> };
    // In this order a phone shows the verdict, then the repair, and only then the evidence.
    view! {
        <div class="incident-heading">{draw(detail, heading)}{triage::controls(detail)}</div>
        {show_if(has_leftover_holds, move || holds(detail))}
        <div class="incident-layout">
            <Card title="Verdict" class="verdict">{draw(detail, verdict::verdict)}</Card>
            <div class="stack response">
                {draw(detail, resolution)}
                {response}
                {(!is_outage && !is_storm).then(earlier)}
                {timeline::card(detail)}
            </div>
            <div class="stack proof">{proof}</div>
        </div>
    }
}

fn heading(detail: &IncidentDetail) -> AnyView {
    let incident = &detail.incident;
    let subject = match incident.hosts_under() {
        Some(_) => tags::simulated(incident.simulated),
        None => links::host(&incident.host, incident.simulated),
    };
    view! {
        <header class="subject" data-testid="incident-heading">
            <small><a href="/incidents">"Incidents"</a>" / "{incident.id.to_string()}</small>
            <h1>{incident.title.clone()}</h1>
            <p class="tags">
                <span data-testid="incident-state" role="status">{tags::incident_state(incident.state)}</span>
                {tags::severity(incident.severity)}
                {tag(Tone::Plain, incident.class.words())}
                {subject}
                <small>"since "{time::moment_utc(incident.opened_at)}", "{time::ago(incident.opened_at)}</small>
            </p>
            <p class="tags">{triage::standing(incident)}</p>
        </header>
    }
}

fn proof(detail: Memo<IncidentDetail>) -> AnyView {
    let evidence = move || {
        let rows = event_rows(move || detail.read().evidence.clone(), Within::Incident);
        view! { <Card title="Evidence" aside=time::zone_note()>{rows}</Card> }
    };
    view! {
        {show_if(move || !detail.read().gpus.is_empty(), move || before_after::card(detail))}
        {show_if(move || !detail.read().evidence.is_empty(), evidence)}
    }
}

fn holds(detail: Memo<IncidentDetail>) -> AnyView {
    let why =
        "Closing an incident proves no GPU sound, so its holds stay. Returning to service tests them first.";
    view! {
        <div data-testid="leftover-holds">
            <Card title="Still out of service">{note(why)}{hold_table(move || detail.read().holds.clone())}</Card>
        </div>
    }
}

fn resolution(detail: &IncidentDetail) -> AnyView {
    let incident = &detail.incident;
    let Some(at) = incident.resolved_at else { return ().into_any() };
    let heading = format!("Resolved after {}", format::duration(at - incident.opened_at));
    view! {
        <section class="card resolved">
            <header><h2>{heading}</h2><small>{time::moment_utc(at)}</small></header>
            <p>{incident.resolution.as_deref().map(format::sentence)}</p>
        </section>
    }
}
