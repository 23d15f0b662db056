//! Handing actions to agents, and taking their results.

use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::agent::limits::ACTION_POLL;
use gpuward_protocol::agent::{Action, ActionPoll, ActionResult, Command, Observation};
use gpuward_protocol::{ActionId, BootId, HostId, RepairId};
use sqlx::types::Json as Jsonb;
use tokio::sync::Notify;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::events::NewEvent;
use crate::hosts::{Agent, HostRecord};
use crate::http::{Query, Routes};
use crate::signals::Signal;
use crate::sql::{Conditions, Select};
use crate::work::Work;
use crate::worker::Worker;

/// An action that an agent gets later than this is refused: what made it safe may no longer hold.
const VALID_FOR: TimeDelta = TimeDelta::minutes(5);

pub fn routes(routes: &mut Routes) {
    routes.add(Access::KnownAgent, routes!(poll_for_action));
}

/// Offers an action outside any repair, unless a repair's own is on offer. Says whether it did.
pub async fn offer(work: &mut Work, host: &HostRecord, command: Command) -> Result<bool> {
    let is_taken = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM actions WHERE host_id = $1 AND offered AND repair_id IS NOT NULL)",
    );
    if is_taken.bind(host.id).fetch_one(work.db()).await? {
        return Ok(false);
    }
    send(work, host, None, host.boot(), command).await.map(|_| true)
}

pub(super) async fn send(
    work: &mut Work,
    host: &HostRecord,
    repair: Option<RepairId>,
    boot: BootId,
    command: Command,
) -> Result<ActionId> {
    let expires = host.liveness.as_ref().map(|liveness| liveness.boottime_at(work.now + VALID_FOR));
    let action = Action { id: ActionId(Uuid::new_v4()), boot, expires: expires.unwrap_or_default(), command };
    withdraw(work, host.id, None).await?;
    sqlx::query("INSERT INTO actions (id, host_id, repair_id, action) VALUES ($1, $2, $3, $4)")
        .bind(action.id)
        .bind(host.id)
        .bind(repair)
        .bind(Jsonb(&action))
        .execute(work.db())
        .await?;
    work.signal(Signal::ActionFor(host.id));
    Ok(action.id)
}

/// Takes back the action on offer, or only one repair's.
pub(super) async fn withdraw(work: &mut Work, host: HostId, of: Option<RepairId>) -> Result<()> {
    let mut update = Select::new("UPDATE actions SET offered = false WHERE offered");
    update.and("host_id = ?", Some(host)).and("repair_id = ?", of).build().execute(work.db()).await?;
    Ok(())
}

pub(super) async fn result_of(work: &mut Work, action: ActionId) -> Result<Option<ActionResult>> {
    let query = sqlx::query_scalar::<_, Option<Jsonb<_>>>("SELECT result FROM actions WHERE id = $1");
    Ok(query.bind(action).fetch_one(work.db()).await?.map(|result| result.0))
}

/// Stores the results among `news`. A host can answer only its own actions, and only once, except that a
/// reboot which was reported as done may yet fail.
pub async fn record_results(work: &mut Work, host: HostId, news: &[NewEvent<'_>]) -> Result<()> {
    for event in news {
        let Observation::Action(result) = event.sighting.observation else { continue };
        sqlx::query(
            "UPDATE actions SET result = $3, offered = false
             WHERE id = $1 AND host_id = $2
               AND (result IS NULL OR result ->> 'outcome' = 'done' AND $3 ->> 'outcome' = 'failed')",
        )
        .bind(result.id)
        .bind(host)
        .bind(Jsonb(result))
        .execute(work.db())
        .await?;
    }
    Ok(())
}

/// Wait for the next action
#[utoipa::path(get, path = "/agent/v1/actions", tag = "agent", params(ActionPoll),
    responses((status = OK, body = Action), (status = NO_CONTENT, description = "There is none yet")))]
async fn poll_for_action(
    State(app): State<App>,
    Extension(agent): Extension<Agent>,
    Query(poll): Query<ActionPoll>,
) -> Result<Response> {
    let mut doorbell = app.signals.doorbells.of(agent.host_id);
    let deadline = tokio::time::Instant::now() + ACTION_POLL;
    loop {
        // Boxed, since thousands of polls wait and few get this far.
        if doorbell.borrow_and_update().is_news(poll.except)
            && let Some(action) = Box::pin(on_offer(&app, &agent, &poll)).await?
        {
            return Ok(Json(action).into_response());
        }
        let rung = app.stop.run_until_cancelled(tokio::time::timeout_at(deadline, doorbell.changed())).await;
        if !matches!(rung, Some(Ok(Ok(())))) {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
    }
}

async fn on_offer(app: &App, agent: &Agent, poll: &ActionPoll) -> Result<Option<Action>> {
    Agent::authenticate(app, agent.credential_hash.clone()).await?;
    let action = sqlx::query_scalar::<_, Jsonb<Action>>(
        "SELECT action FROM actions JOIN liveness USING (host_id)
         WHERE host_id = $1 AND offered AND run_id = $2 AND id IS DISTINCT FROM $3",
    );
    let action = action.bind(agent.host_id).bind(poll.run).bind(poll.except);
    Ok(action.fetch_optional(&app.pool).await?.map(|action| action.0))
}

/// The timer behind the signal of a new action: one query on behalf of every poll.
pub struct Dispatcher;

impl Worker for Dispatcher {
    const NAME: &str = "offering actions";
    const PERIOD: Duration = Duration::from_secs(5);

    fn nudge(app: &App) -> Option<&Notify> {
        Some(&app.signals.gap)
    }

    async fn pass(&mut self, app: &App) -> Result<()> {
        let read_at = Instant::now();
        let offered = sqlx::query_as("SELECT host_id, id FROM actions WHERE offered");
        app.signals.doorbells.correct(&offered.fetch_all(&app.pool).await?.into_iter().collect(), read_at);
        Ok(())
    }
}
