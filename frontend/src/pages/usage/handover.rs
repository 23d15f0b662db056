//! What the next shift inherits, and what happened during this one.

use gpuward_protocol::api::{
    AuditEntry, Change, Hold, HostHeldOutside, MaintenanceWindow, OutsideHold, Repair, StepState,
};

use super::reliability;
use crate::data::{Clock, List, url};
use crate::pages::{FEW_ROWS, ROWS};
use crate::prelude::*;
use crate::text::Words;
use crate::text::format::{count, sentence};
use crate::ui::flow::{draw, rows};
use crate::ui::incidents::incident_list;
use crate::ui::layout::{Card, dim, text};
use crate::ui::range::TimeRange;
use crate::ui::states::{listed, loaded};
use crate::ui::table::Columns;
use crate::ui::tags::{Tone, tag};
use crate::ui::{links, time};

const HOLDS: Columns<5> = Columns(["Host", "Holds", "Owner", "Age", "Reason"]);
const OUTSIDE: Columns<5> = Columns(["Host", "Held in", "Owner", "Age", "Reason"]);
const REPAIRS: Columns<4> = Columns(["Repair", "Host", "Started by", "Running for"]);
const WINDOWS: Columns<4> = Columns(["Reason", "Covers", "Owner", "Ends (UTC)"]);
const HAPPENED: Columns<4> = Columns(["Time (UTC)", "Who", "Host", "What"]);
const CHANGES: &[Change] = &[Change::Incidents, Change::Repairs];

pub fn tab() -> AnyView {
    let holds = List::<Hold>::get(CHANGES, ROWS, || "/holds".to_owned());
    let outside = List::<HostHeldOutside>::get(&[Change::Fleet], ROWS, || "/outside-holds".to_owned());
    let incidents =
        List::get(&[Change::Incidents], FEW_ROWS, || "/incidents?state=open&sort=-severity".to_owned());
    let repairs = List::<Repair>::get(&[Change::Repairs], FEW_ROWS, || "/repairs?state=running".to_owned());
    let windows = List::<MaintenanceWindow>::get(&[Change::Automation], FEW_ROWS, || {
        "/maintenance-windows?state=active".to_owned()
    });
    let holds =
        listed(holds, "Nothing is held.", move || HOLDS.table(rows(holds, |it| it.id.to_string(), hold)));
    let outside = listed(outside, "Nobody else is known to hold a host in Slurm or Kubernetes.", move || {
        OUTSIDE.table(rows(outside, |it| it.host.clone(), held_outside))
    });
    let repairs = listed(repairs, "No repair is running.", move || {
        REPAIRS.table(rows(repairs, |it| it.id.to_string(), repair))
    });
    let windows = listed(windows, "No maintenance window is open.", move || {
        WINDOWS.table(rows(windows, |it| it.id.to_string(), window))
    });
    view! {
        <div class="stack" data-testid="handover">
            <Card title="Holds, the oldest first" aside=links::link("/repairs?tab=holds", "Manage holds")>
                {holds}{outside}
            </Card>
            <Card title="Running repairs">{repairs}</Card>
            <div class="columns">
                <Card title="Open incidents">{incident_list(incidents, "No incident is open.")}</Card>
                <Card title="Maintenance">{windows}</Card>
            </div>
            {happened()}
        </div>
    }
}

fn happened() -> AnyView {
    let (range, clock) = (TimeRange::new(24 * 60), Clock::current());
    let entries =
        List::<AuditEntry>::get(CHANGES, FEW_ROWS, move || range.span.get().narrow("/audit", clock));
    let table = move || HAPPENED.table(rows(entries, |it| it.id.to_string(), entry));
    view! {
        <Card title="What happened" aside=range.picker()>
            {loaded(reliability::query(range), |record| draw(record, reliability::figures))}
            {listed(entries, "Nothing was recorded in this range.", table)}
        </Card>
    }
}

fn hold(hold: &Hold) -> AnyView {
    HOLDS.row([
        links::host(&hold.host, hold.simulated),
        text(hold.pci.map_or_else(|| "Whole host".to_owned(), |pci| pci.to_string())),
        text(&hold.owner),
        time::elapsed(hold.since, None),
        (sentence(&hold.reason), " ", hold.incident_id.map(links::incident)).into_any(),
    ])
}

fn held_outside(held: &HostHeldOutside) -> AnyView {
    let row = |hold: &OutsideHold| {
        OUTSIDE.row([
            links::host(&held.host, held.simulated),
            (
                held.node.scheduler.words(),
                " ",
                held.node.stale.then(|| tag(Tone::Warn, "May be out of date")),
            )
                .into_any(),
            hold.owner.as_ref().map_or_else(|| tag(Tone::Warn, "No owner named"), text),
            hold.since.map_or_else(|| dim("Not given"), |since| time::elapsed(since, None)),
            text(&hold.reason),
        ])
    };
    held.node.outside_holds.iter().map(row).collect_view()
}

fn repair(repair: &Repair) -> AnyView {
    let step = repair.steps.iter().find(|step| step.state == StepState::Running);
    let page = repair.incident_id.map_or_else(|| url::host(&repair.host), url::incident);
    REPAIRS.row([
        view! { {links::link(page, repair.repair.label())}<p><small>{step.map(|step| step.title.clone())}</small></p> },
        links::host(&repair.host, repair.simulated),
        text(&repair.started_by),
        time::elapsed(repair.started_at, None),
    ])
}

fn window(window: &MaintenanceWindow) -> AnyView {
    WINDOWS.row([
        text(&window.reason),
        text(count(window.hosts_covered, "host")),
        text(&window.created_by),
        time::moment(window.ends_at),
    ])
}

fn entry(entry: &AuditEntry) -> AnyView {
    HAPPENED.row([
        time::moment(entry.at),
        text(&entry.actor),
        entry.host.as_ref().map(|host| links::host(host, entry.simulated)).into_any(),
        (entry.summary.clone(), entry.incident_id.map(|id| (" · ", links::incident(id)))).into_any(),
    ])
}
