//! Taking agents' reports.
//!
//! Nearly every report only says "still here" and brings a sample. Those are written many at a time by
//! the [`Batcher`]. Any other gets a transaction of its own, under its host's lock.

mod admission;
mod batch;
mod eventful;
mod timeline;
mod validate;

use axum::extract::State;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::agent::limits::REPORT_BYTES;
use gpuward_protocol::agent::{Receipt, Report};
use gpuward_protocol::{Stamp, Timestamp};
use utoipa_axum::routes;

pub use batch::Batcher;
pub use eventful::Turnstile;
pub use timeline::Timeline;

use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::hosts::Agent;
use crate::http::{Body, Routes};
use crate::telemetry::FrameRow;

pub fn routes(routes: &mut Routes) {
    routes.add(Access::Agent, routes!(report));
}

/// Report. The answer comes once everything in the report is committed
#[utoipa::path(post, path = "/agent/v1/reports", tag = "agent", request_body = Report,
    responses((status = OK, body = Receipt)))]
async fn report(
    State(app): State<App>,
    Extension(agent): Extension<Agent>,
    Body(report): Body<Report, REPORT_BYTES>,
) -> Result<Json<Receipt>> {
    let (received, age) = (app.clock.now(), age_when_sent(&report));
    let stored = store(&app, &agent, report, received).await;
    app.meters.count_report(&stored);
    if let (Ok(_), Some(age)) = (&stored, age) {
        app.meters.observe_ingest_lag(app.clock.now() - received + age);
    }
    stored.map(Json)
}

/// How long its oldest event had waited, or else its newest sample. Older samples can be a fault's history.
fn age_when_sent(report: &Report) -> Option<TimeDelta> {
    let age = |at: &Stamp| (at.boot == report.sent.boot).then(|| report.sent.boottime.since(at.boottime));
    let oldest_event = report.events.iter().filter_map(|event| age(&event.at)).max();
    let newest_sample = || report.frames.iter().filter_map(|frame| age(&frame.at)).min();
    TimeDelta::from_std(oldest_event.or_else(newest_sample)?).ok()
}

async fn store(app: &App, agent: &Agent, report: Report, received: Timestamp) -> Result<Receipt> {
    validate::check(&report)?;
    app.partitions.prepare(&app.pool, received).await?;
    if let Some(timeline) = routine_timeline(agent, &report, received) {
        let frames = FrameRow::new(agent.host_id, &timeline, &report.frames)?;
        if app.batcher.submit(agent.host_id, &report, received, frames).await? {
            return Ok(Receipt::default());
        }
    }
    eventful::store(app, agent.host_id, report, received).await
}

/// The timeline of a report that changes nothing but liveness and telemetry. Any other has none.
fn routine_timeline(agent: &Agent, report: &Report, received: Timestamp) -> Option<Timeline> {
    let booted_at = agent.booted_at?;
    let timeline = Timeline::new(report.sent, received, [(report.sent.boot, booted_at)].into());
    let is_routine = agent.settled
        && (agent.run_id, agent.boot_id) == (Some(report.run.id), Some(report.sent.boot))
        && timeline.booted_at() == booted_at
        && report.inventory.is_none()
        && report.status.is_none()
        && report.events.is_empty()
        && !report.stopping
        && report.frames.iter().all(|frame| frame.at.boot == report.sent.boot);
    is_routine.then_some(timeline)
}
