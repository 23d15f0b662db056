//! Incidents, with each outage and storm standing for the hosts in it.

use gpuward_protocol::api::{Change, Fleet, Incident, IncidentFilter, IncidentState, Role};
use gpuward_protocol::{Class, FindingKind, IncidentId, Severity};

use super::ROWS;
use super::incident::triage::{assignee_names, standing};
use crate::data::url::{self, with_query};
use crate::data::{Client, Failure, List, Operation, Parameter};
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::button::Button;
use crate::ui::filters::{FilterBar, button_filter, select_filter, text_filter};
use crate::ui::flow::{rows, switch};
use crate::ui::form::{options, options_or};
use crate::ui::layout::PageHeading;
use crate::ui::selection::Selection;
use crate::ui::states::{listed, outcome};
use crate::ui::table::{Columns, Sort};
use crate::ui::tags::Tone;
use crate::ui::{links, tags, time};

const COLUMNS: Columns<5> = Columns(["Severity", "Incident", "Host", "State", "Began"]);
/// A name cannot begin with a space, so this is nobody's.
const NOBODY: &str = " nobody";

pub fn badge(fleet: &Fleet) -> (i64, Tone) {
    let open = &fleet.incidents;
    (open.critical + open.warning, if open.critical > 0 { Tone::Bad } else { Tone::Warn })
}

pub fn page() -> AnyView {
    let all =
        ["state", "severity", "class", "kind", "host", "assignee", "parent", "silence"].map(Parameter::new);
    let [state, severity, class, kind, host, assignee, parent, silence] = all;
    let sort = Sort::new(&[("Began", "-id"), ("Severity", "-severity"), ("Host", "host")]);
    let incidents = List::<Incident>::get(&[Change::Incidents], ROWS, move || {
        let everything = state.get().as_deref() == Some("all");
        let is_nobody = assignee.get().as_deref() == Some(NOBODY);
        // A parent need not match a filter that its children do.
        let is_folded = [severity, class, kind, host, parent, silence].iter().all(|it| it.get().is_none())
            && (is_nobody || assignee.get().is_none());
        let parameters = [
            ("state", (!everything).then(|| state.parsed().unwrap_or(IncidentFilter::Open).to_string())),
            ("severity", severity.get()),
            ("class", class.get()),
            ("kind", kind.get()),
            ("host", host.get()),
            if is_nobody { ("assigned", Some("false".to_owned())) } else { ("assignee", assignee.get()) },
            ("parent", parent.get()),
            ("silence", silence.get()),
            ("folded", is_folded.then(|| "true".to_owned())),
            ("sort", Some(sort.get())),
        ];
        with_query("/incidents", &parameters)
    });
    let states =
        options([("", "Open"), ("repairing", "Repairing"), ("resolved", "Resolved"), ("all", "All")]);
    let severities =
        options_or("Any severity", Severity::ALL.iter().rev().map(|it| (it.as_str(), it.words())));
    let classes = options_or("Any cause", Class::ALL.iter().map(|it| (it.as_str(), it.words())));
    let kinds = options_or("Any kind", FindingKind::ALL.iter().map(|it| (it.as_str(), it.as_str())));
    let within = move || {
        let of_parent = |id| view! { <p>"The incidents that are part of "{links::incident(id)}"."</p> };
        let of_silence = |id| view! { <p>"The incidents that "{links::link("/silences", format!("silence {id}"))}" mutes."</p> };
        parent.parsed::<IncidentId>().map(of_parent).or_else(|| silence.parsed::<i64>().map(of_silence))
    };
    view! {
        <PageHeading title="Incidents"><a class="button" href="/silences" data-testid="silences">"Silences"</a></PageHeading>
        <div class="incident-filters">
            <FilterBar parameters=all.to_vec()>
                {button_filter("State", state, states)}
                {text_filter("Host’s full name", host)}
                {select_filter("Severity", severity, severities)}
                {select_filter("Cause", class, classes)}
                {select_filter("Kind", kind, kinds)}
                {assignee_filter(assignee)}
            </FilterBar>
        </div>
        <section class="card incident-table">
            {within}
            {listed(incidents, "There are no such incidents.", move || table(incidents, sort))}
        </section>
    }
}

fn assignee_filter(assignee: Parameter) -> AnyView {
    let names = assignee_names(move || assignee.get().filter(|name| name != NOBODY));
    switch(
        move || names.read().join("\n"),
        move |_| {
            let mut choices = options([("", "Any assignee"), (NOBODY, "Not assigned")]);
            choices.extend(names.read().iter().map(|name| (name.clone(), name.clone())));
            select_filter("Assignee", assignee, choices)
        },
    )
}

fn table(incidents: List<Incident>, sort: Sort) -> AnyView {
    let key = |incident: &Incident| incident.id.to_string();
    let selection =
        Selection::new(move || incidents.listing.items().iter().map(|item| key(item.as_type())).collect());
    let operation = Operation::new();
    let acknowledge = move || {
        let button = Button::new("Acknowledge").class("primary").testid("acknowledge-selected");
        let on_click = move || operation.run(|client| acknowledge_all(client, selection.keys()));
        button.needs(Role::Operator).running(operation).on_click(on_click)
    };
    let rows = rows(incidents, key, move |incident| row(incident, selection));
    view! {
        {COLUMNS.head().sorted(sort).selecting(selection).table(rows)}
        {selection.bar("incident", acknowledge)}
        {outcome(operation)}
    }
}

async fn acknowledge_all(client: Client, ids: Vec<String>) -> Result<(), Failure> {
    for id in ids {
        client.command(format!("/incidents/{id}/acknowledgement")).await?;
    }
    Ok(())
}

fn row(incident: &Incident, selection: Selection) -> AnyView {
    let next = incident.recommended.filter(|_| incident.state == IncidentState::Open);
    let title = view! {
        <a href=url::incident(incident.id) data-testid="incident-row" data-kind=incident.kind.as_str()>
            <b>{incident.title.clone()}</b>
        </a>
        <small class="parts">
            <span>{incident.class.words()}</span>
            {next.map(|repair| view! { <span>"Recommended: "{repair.label()}</span> })}
            {incident.parent_id.map(|parent| view! { <span>"Part of "{links::incident(parent)}</span> })}
        </small>
    };
    let host = match incident.hosts_under() {
        Some(hosts) => {
            let each = format!("/incidents?state=all&parent={}", incident.id);
            let link = view! { <a href=each data-testid="unfold">{format::count(hosts, "host")}</a> };
            view! { <span class="host-name">{link}" "{tags::simulated(incident.simulated)}</span> }
        }
        None => links::host(&incident.host, incident.simulated),
    };
    let state = view! { <span class="tags" data-testid="standing">{tags::incident_state(incident.state)}{standing(incident)}</span> };
    COLUMNS.selectable_row(
        selection.checkbox(incident.id.to_string(), &incident.title),
        [tags::severity(incident.severity), title, host, state, time::ago(incident.opened_at)],
    )
}
