//! The hours that were lost and why, how long repairs took, and what came back.

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, FaultRecord, Reliability};

use super::{WEEK, export, fault, figure, hours, within};
use crate::data::{Query, url};
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::flow::draw;
use crate::ui::layout::{Card, note, text};
use crate::ui::range::TimeRange;
use crate::ui::states::{empty, loaded};
use crate::ui::table::Columns;
use crate::ui::{links, tags};

const COLUMNS: Columns<7> =
    Columns(["Fault", "Opened", "Still open", "Resolved", "Median repair", "Longest", "Relapses"]);

pub fn tab() -> AnyView {
    let range = TimeRange::new(WEEK);
    let fleet = Query::get(&[], move || within("/usage", range));
    view! {
        <div class="filters">{range.picker()}</div>
        <Card title="Hours lost, by cause" aside=export("accounts", Some(range))>
            {loaded(fleet, |fleet| (draw(fleet, hours::summary), draw(fleet, hours::losses)).into_any())}
        </Card>
        <Card title="Time to repair, and relapses" aside=export("faults", Some(range))>
            {loaded(query(range), |record| (draw(record, figures), draw(record, by_kind)).into_any())}
            {note("A repair is timed from the fault to its resolution. A relapse is the same fault in the same place within 7 days of a verified repair. Applications’ faults do not count.")}
        </Card>
    }
}

pub fn query(range: TimeRange) -> Query<Reliability> {
    Query::get(&[Change::Incidents, Change::Repairs], move || within("/usage/reliability", range))
}

pub fn figures(record: &Reliability) -> AnyView {
    let all = &record.all;
    let figures = [
        figure(format::number(all.opened), "Incidents opened"),
        figure(format::number(all.resolved), "Resolved"),
        figure(took(all.median_repair_seconds), "Median time to repair"),
        figure(format::number(record.repairs_succeeded), "Repairs verified"),
        figure(format::number(record.repairs_failed), "Repairs failed"),
        figure(format::number(all.relapses), "Relapses"),
    ];
    let simulated = all.simulated.then(|| view! { <small>"This includes simulated hosts."</small> });
    view! { <dl class="figures" data-testid="reliability">{figures}</dl>{simulated} }
}

fn took(seconds: Option<f64>) -> String {
    seconds.map_or_else(|| "–".to_owned(), |seconds| format::duration(TimeDelta::seconds(seconds as i64)))
}

fn by_kind(record: &Reliability) -> AnyView {
    if record.by_kind.is_empty() {
        return empty("No fault began or ended in this range.");
    }
    view! { <div data-testid="faults">{COLUMNS.table(record.by_kind.iter().map(row).collect_view())}</div> }
}

fn row(it: &FaultRecord) -> AnyView {
    let latest = it.relapsed.iter().map(|&id| links::link(url::incident(id), format!("#{id}")));
    COLUMNS.row([
        view! {
            {it.kind.map(|kind| fault(kind, it.code))}" "
            <small>{it.class.map(Words::words)}</small>" "{tags::simulated(it.simulated)}
        },
        text(format::number(it.opened)),
        text(format::number(it.still_open)),
        text(format::number(it.resolved)),
        text(took(it.median_repair_seconds)),
        text(took(it.longest_repair_seconds)),
        view! { {format::number(it.relapses)}" "<small class="tags">{latest.collect_view()}</small> },
    ])
}
