//! What the dashboard asks, page by page. [`Subject`](super::subjects::Subject) fills in the names in braces.
//!
//! The lists of settings, rollouts and acceptance runs do not grow with the fleet or its history, and are left out.

use gpuward_protocol::api::Change::{self, Automation, Events, Fleet, Incidents, Repairs};

pub struct Query {
    pub path: &'static str,
    /// A JSON pointer to something that a right answer has.
    pub holds: &'static str,
    /// The hints on which it is asked again.
    pub topics: &'static [Change],
}

pub type Page = &'static [Query];

const fn one(path: &'static str, holds: &'static str, topics: &'static [Change]) -> Query {
    Query { path, holds, topics }
}

const fn list(path: &'static str, topics: &'static [Change]) -> Query {
    one(path, "/items/0", topics)
}

/// A list that has, or may have, nothing in it.
const fn empty(path: &'static str, topics: &'static [Change]) -> Query {
    one(path, "/items", topics)
}

pub const EVERY_PAGE: Page =
    &[one("/fleet", "/gpus/total", &[Fleet]), one("/automation", "/limits", &[Automation])];

const OVERVIEW: Page = &[
    one("/fleet/needs", "/incidents/0", &[Incidents, Repairs, Automation]),
    one("/fleet/map", "/labels/0", &[Fleet]),
];
const INCIDENTS: Page = &[list("/incidents?state=open&folded=true&sort=-id", &[Incidents])];
const INCIDENT: Page = &[one("/incidents/{incident}", "/evidence/0", &[Incidents, Repairs, Events])];
const HOSTS: Page = &[
    list("/hosts?sort=state", &[Fleet, Incidents, Automation]),
    one("/facets", "/models/0", &[]),
    list("/labels", &[Fleet]),
];
const GPUS: Page = &[
    list("/gpus?sort=-free", &[Fleet, Incidents]),
    one("/facets", "/models/0", &[]),
    list("/labels", &[Fleet]),
];
const HOST: Page = &[
    one("/hosts/{host}", "/gpu_details/7", Change::ALL),
    list("/hosts/{host}/timeline?limit=15", Change::ALL),
    list("/incidents?host={host}&limit=5", &[Incidents]),
    empty("/incidents?state=open&host={host}", &[Incidents]),
    empty("/maintenance-windows?host={host}", &[Automation]),
];
const GPU: Page = &[
    one("/gpus/{gpu}", "/card", Change::ALL),
    list("/incidents?gpu={gpu}&limit=5", &[Incidents]),
    list("/events?errors=true&gpu={gpu}&limit=15", &[Events]),
    one("/gpus/{gpu}/memory", "", &[Events]),
    empty("/gpus/{gpu}/tests?limit=5", &[Events]),
    list("/hosts/{host}/timeline?topic=change", &[Incidents]),
    one("/gpus/{charted}/series?metric=utilization&points=360&from={1h}", "/points/300/value", &[Incidents]),
    one("/gpus/{charted}/series?metric=memory_used&points=360&from={1h}", "/points/300/value", &[Incidents]),
    one("/gpus/{charted}/series?metric=power&points=360&from={1h}", "/points/300/value", &[Incidents]),
    one("/gpus/{charted}/series?metric=temperature&points=360&from={1h}", "/points/300/value", &[Incidents]),
    one("/gpus/{charted}/series?metric=sm_clock&points=360&from={1h}", "/points/300/value", &[Incidents]),
    one(
        "/gpus/{charted}/peers?metric=utilization&points=360&from={1h}",
        "/series/points/100/value",
        &[Incidents],
    ),
    one(
        "/gpus/{charted}/peers?metric=memory_used&points=360&from={1h}",
        "/series/points/100/value",
        &[Incidents],
    ),
    one("/gpus/{charted}/peers?metric=power&points=360&from={1h}", "/series/points/100/value", &[Incidents]),
    one(
        "/gpus/{charted}/peers?metric=temperature&points=360&from={1h}",
        "/series/points/100/value",
        &[Incidents],
    ),
    one(
        "/gpus/{charted}/peers?metric=sm_clock&points=360&from={1h}",
        "/series/points/100/value",
        &[Incidents],
    ),
];
const ERRORS: Page =
    &[one("/errors?from={7d}", "/tallies/0", &[]), list("/events?errors=true&from={7d}", &[Events])];
const REPAIRS: Page = &[list("/repairs", &[Repairs])];
const JOBS: Page = &[list("/jobs", &[])];
const USAGE: Page = &[
    one("/usage?minutes=10080", "/parts/0", &[]),
    list("/usage/users?minutes=10080&limit=15", &[]),
    list("/usage/jobs?minutes=10080&limit=15", &[]),
];

/// The pages that browsers keep open, and on how many of every 50.
const OPEN: [(Page, usize); 11] = [
    (OVERVIEW, 20),
    (INCIDENTS, 8),
    (INCIDENT, 5),
    (HOSTS, 3),
    (GPUS, 3),
    (HOST, 3),
    (GPU, 2),
    (ERRORS, 2),
    (REPAIRS, 2),
    (JOBS, 1),
    (USAGE, 1),
];

/// The other pages, and the other filters, orders and ranges.
const OTHERS: Page = &[
    one("/fleet/map?group=model&colour=temperature", "/groups/0/tiles/0/value", &[]),
    one("/fleet/map?group=label:asset&colour=power", "/small_groups/0/value", &[]),
    one("/fleet/map?group=driver&colour=memory", "/groups/0/tiles/0/value", &[]),
    one("/fleet/map?from={rack}&to={rack}&colour=utilization", "/groups/0/hosts/0", &[]),
    list("/hosts", &[]),
    list("/hosts?sort=-utilization&label=hall%3Dh1", &[]),
    list("/hosts?sort=model&user={user}", &[]),
    list("/hosts?search={host}", &[]),
    list("/gpus", &[]),
    list("/gpus?sort=state", &[]),
    list("/gpus?sort=model", &[]),
    list("/gpus?sort=-driver", &[]),
    list("/gpus?sort=-temperature&state=working", &[]),
    list("/gpus?user={user}", &[]),
    list("/gpus?min_free_gib=40&sort=-power", &[]),
    list("/gpus?search={serial}", &[]),
    empty("/gpus?missing=true", &[]),
    one("/versions", "/components/0", &[]),
    one("/versions/upgrade?target=535.261.03", "/breakages/0", &[]),
    list("/hosts?target=535.261.03&stage=not_started", &[]),
    list("/compat?cuda=13.0", &[]),
    list("/search?text={host}", &[]),
    list("/search?text={serial}", &[]),
    list("/search?text={user}", &[]),
    one("/gpus/{charted}/series?metric=power&points=360&from={24h}", "/points/100/value", &[]),
    // The longest range on offer that is drawn from samples, and not from rollups.
    one("/gpus/{charted}/series?metric=power&points=360&from={7d}", "/points/300/value", &[]),
    one("/gpus/{charted}/peers?metric=power&points=360&from={7d}", "/series/points/300/value", &[]),
    one("/gpus/{charted}/series?metric=power&points=360&from={30d}", "/points/200/value", &[]),
    one("/gpus/{charted}/peers?metric=power&points=360&from={30d}", "/series/points/200/value", &[]),
    list("/hosts/{host}/timeline?topic=event&limit=15", &[]),
    list("/hosts/{host}/timeline?topic=repair&limit=15", &[]),
    list("/incidents?folded=true&sort=-id", &[]),
    list("/incidents?folded=true&sort=-severity", &[]),
    list("/incidents?state=resolved&folded=true&sort=host", &[]),
    list("/incidents?state=open&sort=-severity", &[]),
    list("/incidents?class=driver&sort=-id", &[]),
    empty("/incidents?kind=driver-hang&sort=-id", &[]),
    one("/errors?from={30d}", "/tallies/0", &[]),
    one("/errors?from={7d}&code=79", "/tallies/0", &[]),
    one("/errors?from={30d}&host={host}", "/tallies/0", &[]),
    one("/errors?from={7d}&search={pid}", "/tallies/0", &[]),
    one("/errors?from={7d}&search=fallen+off", "/tallies/0", &[]),
    one("/errors?from={7d}&search=xid", "/tallies/0", &[]),
    list("/events?from={7d}", &[]),
    list("/events?from={7d}&host={host}", &[]),
    empty("/events?from={30d}&kind=sxid", &[]),
    empty("/events?from={30d}&model=NVIDIA+B200", &[]),
    list("/events?errors=true&from={30d}&code=48", &[]),
    list("/events?errors=true&from={30d}&class=driver", &[]),
    list("/events?errors=true&from={30d}&driver=570.172.08", &[]),
    list("/events?errors=true&from={7d}&search={pid}", &[]),
    list("/events?errors=true&from={7d}&search=fallen+off", &[]),
    list("/events?errors=true&from={7d}&search=xid", &[]),
    one("/repairs/{repair}", "/steps/0", &[]),
    list("/repairs?host={host}", &[]),
    list("/repairs?state=failed", &[]),
    empty("/repairs?state=running", &[]),
    list("/holds", &[]),
    list("/holds?state=released", &[]),
    empty("/outside-holds", &[]),
    empty("/bindings", &[]),
    empty("/automation/decisions?limit=15", &[]),
    list("/audit", &[]),
    list("/audit?host={host}", &[]),
    list("/audit?action=repair&actor=ada", &[]),
    list("/audit?from={24h}", &[]),
    list("/jobs?state=running", &[]),
    list("/jobs?state=ended", &[]),
    list("/jobs?user={user}", &[]),
    empty("/jobs?host={host}", &[]),
    empty("/jobs?kind=pod", &[]),
    list("/jobs?search={user}", &[]),
    empty("/jobs?search=nobody", &[]),
    one("/jobs/{job}", "/gpus/7", &[]),
    one("/jobs/slurm:9000001", "/gpus/255", &[]),
    list("/usage/users?minutes=43200&limit=15", &[]),
    list("/usage/jobs?minutes=43200&limit=15", &[]),
    list("/usage/idle", &[]),
    one("/usage/reliability?minutes=43200", "/by_kind/0", &[]),
    list("/offenders?by=card", &[]),
    list("/offenders?by=slot", &[]),
];

pub fn left_open() -> impl Iterator<Item = Page> {
    // In steps that share no factor with 50, so that each page's browsers are spread over the poll.
    let pages: Vec<_> = OPEN.iter().flat_map(|&(page, count)| std::iter::repeat_n(page, count)).collect();
    (0..).map(move |browser: usize| pages[browser * 13 % pages.len()])
}

pub fn every_query() -> impl Iterator<Item = &'static Query> {
    OPEN.iter().flat_map(|(page, _)| *page).chain(EVERY_PAGE).chain(OTHERS)
}
