//! Taking agents' reports.
//!
//! Nearly every report only says "still here" and brings a sample. Those are written many at a time by
//! the [`Batcher`]. Any other waits at the [`Turnstile`] for a transaction of its own, under its host's lock.

mod admission;
mod batch;
mod eventful;
mod incoming;
mod timeline;
mod turnstile;

use axum::extract::State;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::agent::{Receipt, Report};
use gpuward_protocol::{Stamp, Timestamp};
use utoipa_axum::routes;

pub use batch::Batcher;
pub use timeline::{Boot, Timeline};
pub use turnstile::Turnstile;

use self::batch::Routine;
use self::incoming::Incoming;
use self::turnstile::Lane;
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::hosts::Agent;
use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    routes.add(Access::KnownAgent, routes!(report));
}

/// Report. The answer comes once everything in the report is committed
#[utoipa::path(post, path = "/agent/v1/reports", tag = "agent", request_body = Report,
    responses((status = OK, body = Receipt)))]
async fn report(
    State(app): State<App>,
    Extension(agent): Extension<Agent>,
    Incoming(report): Incoming,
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
    report.check()?;
    app.partitions.prepare(&app.pool, received).await?;
    let lane = Lane::of(&report);
    if let Some(routine) = Routine::of(agent, &report, received)? {
        let is_stored = if lane == Lane::Bulk {
            let _turn = app.turnstile.pass(agent.host_id, lane).await?;
            Box::pin(routine.write_alone(app)).await?
        } else {
            app.batcher.submit(routine).await?
        };
        if is_stored {
            return Ok(Receipt::default());
        }
    }
    let _turn = app.turnstile.pass(agent.host_id, lane).await?;
    // Boxed, since it is large and few reports need it.
    Box::pin(eventful::store(app, agent, report, received)).await
}
