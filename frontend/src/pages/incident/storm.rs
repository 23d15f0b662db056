//! Many incidents that came together.

use gpuward_protocol::IncidentId;
use gpuward_protocol::api::{Change, Incident, IncidentDetail, IncidentState};

use crate::data::{List, url};
use crate::pages::FEW_ROWS;
use crate::prelude::*;
use crate::text::format;
use crate::ui::flow::rows;
use crate::ui::layout::{Card, facts, text};
use crate::ui::repair::{self, Subject};
use crate::ui::states::listed;
use crate::ui::table::Columns;
use crate::ui::{links, tags};

const COLUMNS: Columns<4> = Columns(["Host", "Incident", "State", "Repair"]);

pub fn response(detail: &IncidentDetail) -> AnyView {
    let incident = &detail.incident;
    let Some(storm) = detail.storm.as_ref().filter(|_| incident.resolved_at.is_none()) else {
        return ().into_any();
    };
    let shared = if storm.shared.is_empty() {
        text("No label, driver or model")
    } else {
        view! { <ul>{storm.shared.iter().map(|feature| view! { <li>{feature.clone()}</li> }).collect_view()}</ul> }
    };
    let open = format!("{} of {}", format::number(storm.open), format::count(storm.incidents, "incident"));
    let known = vec![
        ("Still open", links::link(format!("/incidents?parent={}", incident.id), open)),
        ("GPUs in them", text(format::number(storm.gpus))),
        ("They share", shared),
        ("Alerts", text("One for the storm, then digests. Each incident keeps its own holds and repairs.")),
    ];
    view! {
        <section class="card proposal" data-testid="storm">
            <header><h2>"Look for one cause"</h2></header>
            {facts(known)}
            <p>{incident.advice.clone()}</p>
        </section>
    }
}

pub fn incidents(storm: IncidentId) -> AnyView {
    let topics = &[Change::Incidents, Change::Repairs];
    let children = List::get(topics, FEW_ROWS, move || format!("/incidents?sort=host&parent={storm}"));
    let table = move || COLUMNS.table(rows(children, |it: &Incident| it.id.to_string(), row));
    let if_empty = "Each has since become part of another storm or of an outage.";
    view! { <Card title="Incidents">{listed(children, if_empty, table)}</Card> }
}

fn row(incident: &Incident) -> AnyView {
    let about = format!("{} · {}", incident.host, incident.title);
    let next = incident.recommended.filter(|_| incident.state == IncidentState::Open);
    COLUMNS.row([
        links::host(&incident.host, incident.simulated),
        view! { <a href=url::incident(incident.id) data-testid="storm-child">{incident.title.clone()}</a> },
        tags::incident_state(incident.state),
        next.map(|next| repair::button(Subject::Incident(incident.id), next, about)).into_any(),
    ])
}
