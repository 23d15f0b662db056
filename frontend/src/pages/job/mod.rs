//! One job across its hosts: whether a GPU holds it back, and what has hit it.

mod history;
pub mod list;

use gpuward_protocol::api::{
    Change, DeviationKind, Job, JobDetail, JobGpu, JobIncident, JobKind, JobState, JobVerdict,
};
use gpuward_protocol::{ThrottleReason, Unit};

use super::usage::{gpu_hours, user};
use crate::data::{Parameter, Query, url};
use crate::prelude::*;
use crate::text::format::{self, rfc3339};
use crate::text::{Words, gpu_name};
use crate::ui::flow::{draw, rows, show_if};
use crate::ui::layout::{Card, dim, note, set_title, text};
use crate::ui::states::{empty, loaded};
use crate::ui::table::Columns;
use crate::ui::tags::{self, Tone, tag};
use crate::ui::{links, time};

const GPUS: Columns<8> = Columns([
    "GPU",
    "Utilisation",
    "SM clock",
    "Memory clock",
    "Power",
    "Temperature",
    "PCIe link",
    "Throttled because",
]);
const INCIDENTS: Columns<4> = Columns(["Incident", "Host", "Opened (UTC)", "State"]);

pub fn link(id: i64, kind: JobKind, name: &str) -> AnyView {
    links::link(url::job(&id.to_string()), kind.title(name))
}

pub fn page(id: String) -> AnyView {
    set_title("Job");
    // Zooming in on the charts moves the comparison to the end of what they show.
    let to = Parameter::new("to");
    let path = move || url::with_query(&url::job(&id), &[("at", to.parsed().map(rfc3339))]);
    loaded(Query::get(&[Change::Incidents], path), content)
}

fn content(detail: Memo<JobDetail>) -> AnyView {
    let side_by_side = move || {
        let gpus = rows(move || detail.read().gpus.clone(), |gpu| gpu.id.clone(), gpu_row);
        view! {
            <Card title="Its GPUs side by side" aside=draw(detail, compared)>
                <div class="side-by-side" data-testid="job-gpus">{GPUS.table(gpus)}</div>
                {draw(detail, left_out)}
            </Card>
            {history::card(detail)}
        }
    };
    view! {
        {draw(detail, heading)}
        {draw(detail, verdict)}
        {show_if(move || !detail.read().gpus.is_empty(), side_by_side)}
        <Card title="Incidents that hit it">{draw(detail, incidents)}</Card>
    }
}

fn state(job: &Job) -> AnyView {
    match job.state {
        JobState::Running => tag(Tone::Active, "Running"),
        JobState::Unknown => tag(Tone::Warn, "No word from its hosts"),
        JobState::Ended => tag(Tone::Plain, "Ended"),
    }
}

fn size(job: &Job) -> Option<String> {
    Some(format!("{} on {}", format::count(job.gpus?, "GPU"), format::count(job.hosts?, "host")))
}

fn heading(JobDetail { job, .. }: &JobDetail) -> AnyView {
    let title = job.kind.title(&job.name);
    set_title(&title);
    let hours =
        format!("{} GPU-hours working, {} idle", gpu_hours(job.working_hours), gpu_hours(job.idle_hours));
    view! {
        <header class="subject" data-testid="job">
            <small><a href="/jobs">"Jobs"</a>" / "{job.name.clone()}</small>
            <h1>{title}</h1>
            <p class="tags">
                {state(job)}{tags::simulated(job.simulated)}
                <small class="parts">
                    <span>{user(job.user.as_ref())}</span>
                    {size(job).map(|size| view! { <span>{size}</span> })}
                    <span>"from "{time::moment_utc(job.started_at)}", for "{time::elapsed(job.started_at, job.ended_at)}</span>
                    <span>{hours}</span>
                </small>
            </p>
        </header>
    }
}

fn verdict(detail: &JobDetail) -> AnyView {
    let tone = match detail.verdict {
        JobVerdict::Outlier => Tone::Warn,
        JobVerdict::NoHardwareOutlier => Tone::Good,
        JobVerdict::TooLittleData => Tone::Plain,
    };
    view! {
        <section class=format!("card job-verdict {}", tone.class()) data-testid="job-verdict">
            <h2>{detail.title.clone()}</h2>
            <p>{detail.summary.clone()}</p>
        </section>
    }
}

fn compared(detail: &JobDetail) -> AnyView {
    view! { <small>"Medians from "{time::moment(detail.from)}" to "{time::moment_utc(detail.to)}</small> }
}

fn left_out(detail: &JobDetail) -> AnyView {
    let (shown, all) = (detail.gpus.len(), format::count(detail.gpu_count, "GPU"));
    (shown < detail.gpu_count)
        .then(|| note(format!("These are {shown} of its {all}, with outliers first.")))
        .into_any()
}

fn gpu_row(gpu: &JobGpu) -> AnyView {
    let readings = &gpu.readings;
    let reading = |value: Option<f64>, unit| {
        value.map_or_else(|| dim(format::UNKNOWN), |it| text(format::quantity(it, unit)))
    };
    let marked = |kind, cell: AnyView| match gpu.deviations.iter().find(|it| it.kind == kind) {
        Some(deviation) => view! { <mark title=format!("It {}", deviation.summary)>{cell}</mark> },
        None => cell,
    };
    let standing = match &gpu.not_judged {
        Some(why) => Some(tag(Tone::Plain, format!("Not compared: {why}"))),
        None => (!gpu.deviations.is_empty()).then(|| tag(Tone::Warn, "Outlier")),
    };
    GPUS.row([
        view! {
            {links::link(url::gpu(&gpu.id), gpu_name(gpu.index, gpu.pci))}" of "{links::host(&gpu.host, false)}{standing}
        },
        reading(readings.utilization_percent, Unit::Percent),
        marked(DeviationKind::Clock, reading(readings.sm_clock_mhz, Unit::Megahertz)),
        reading(readings.memory_clock_mhz, Unit::Megahertz),
        reading(readings.power_watts, Unit::Watts),
        reading(readings.temperature_celsius, Unit::Celsius),
        marked(
            DeviationKind::LinkWidth,
            readings.pcie_width.map_or_else(|| dim(format::UNKNOWN), |width| text(format!("x{}", width as u32))),
        ),
        marked(DeviationKind::Slowdown, throttling(readings.throttled_by.as_deref())),
    ])
}

fn throttling(reasons: Option<&[ThrottleReason]>) -> AnyView {
    match reasons {
        None => dim(format::UNKNOWN),
        Some([]) => dim("not throttled"),
        Some(reasons) => text(reasons.iter().map(|reason| reason.words()).collect::<Vec<_>>().join("; ")),
    }
}

fn incidents(detail: &JobDetail) -> AnyView {
    let row = |it: &JobIncident| {
        INCIDENTS.row([
            (tags::severity(it.severity), " ", links::link(url::incident(it.id), &it.title)).into_any(),
            links::host(&it.host, false),
            time::moment(it.opened_at),
            text(if it.resolved_at.is_some() { "Resolved" } else { "Open" }),
        ])
    };
    match detail.incidents.as_slice() {
        [] => empty("No incident on its GPUs is on record."),
        all => {
            view! { <div data-testid="job-incidents">{INCIDENTS.table(all.iter().map(row).collect_view())}</div> }
        }
    }
}
