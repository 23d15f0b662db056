//! Who did what, and when.

use gpuward_protocol::api::{AuditEntry, Change};

use crate::data::{Clock, List, Parameter, url};
use crate::pages::ROWS;
use crate::prelude::*;
use crate::ui::filters::{FilterBar, text_filter};
use crate::ui::flow::rows;
use crate::ui::layout::text;
use crate::ui::range::TimeRange;
use crate::ui::states::listed;
use crate::ui::table::Columns;
use crate::ui::{links, time};

const COLUMNS: Columns<6> = Columns(["Time (UTC)", "Who", "Action", "What", "Host", "Incident"]);
const TOPICS: &[Change] = &[Change::Incidents, Change::Repairs, Change::Automation];
const MONTH_IN_MINUTES: i64 = 30 * 24 * 60;

pub fn tab() -> AnyView {
    let [actor, action, host] = ["actor", "action", "host"].map(Parameter::new);
    let (range, clock) = (TimeRange::new(MONTH_IN_MINUTES), Clock::current());
    let path = move || {
        let filters = [("actor", actor.get()), ("action", action.get()), ("host", host.get())];
        range.span.get().narrow(&url::with_query("/audit", &filters), clock)
    };
    let entries = List::<AuditEntry>::get(TOPICS, ROWS, path);
    let row = move |entry: &AuditEntry| row(entry, actor, action);
    let table = move || COLUMNS.table(rows(entries, |entry| entry.id.to_string(), row));
    view! {
        <FilterBar parameters=vec![actor, action, host]>
            {text_filter("Who", actor)}
            {text_filter("Action, such as hold", action)}
            {text_filter("Host’s full name", host)}
            {range.picker()}
        </FilterBar>
        <section class="card audit" data-testid="audit-log">
            {listed(entries, "Nothing in this time matches.", table)}
        </section>
    }
}

fn row(entry: &AuditEntry, actor: Parameter, action: Parameter) -> AnyView {
    COLUMNS.row([
        time::moment(entry.at),
        only(actor, &entry.actor),
        only(action, &entry.action),
        text(&entry.summary),
        entry.host.as_ref().map(|host| links::host(host, entry.simulated)).into_any(),
        entry.incident_id.map(links::incident).into_any(),
    ])
}

/// A value that becomes its column's filter when it is pressed.
fn only(filter: Parameter, value: &str) -> AnyView {
    let own = value.to_owned();
    view! {
        <button type="button" class="only" title=format!("Show only {value}") on:click=move |_| filter.set(&own)>{value}</button>
    }
}
