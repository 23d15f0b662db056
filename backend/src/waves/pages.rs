//! The routes for rollouts.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::api::{
    HostPreview, NewRollout, Page, Resumption, Rollout, RolloutPreview, RolloutState, Turn, TurnState,
};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::control::Record;
use super::plan::Plan;
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::HostRecord;
use crate::http::{Body, HOST_LIST_BYTES, Paging, Path, Query, Routes};
use crate::repairs;
use crate::sql::{Conditions, Select};
use crate::work::Work;

const SELECT: &str = "
    SELECT id, request, wave_size, canary, skip_blocked, state, wave, started_by, started_at, ended_at,
           coalesce(detail, (SELECT detail FROM turns WHERE rollout_id = rollouts.id AND state = 'pending'
                             AND detail IS NOT NULL ORDER BY position LIMIT 1)) AS detail,
           (SELECT jsonb_object_agg(state, number)
            FROM (SELECT state, count(*) AS number FROM turns WHERE rollout_id = rollouts.id GROUP BY state) counts
           ) AS hosts,
           EXISTS (SELECT FROM turns JOIN hosts ON hosts.id = host_id WHERE rollout_id = rollouts.id AND simulated)
               AS simulated
    FROM rollouts WHERE true";

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(preview_rollout))
        .add(Access::OPERATOR, routes!(start_rollout))
        .add(Access::VIEWER, routes!(list_rollouts))
        .add(Access::VIEWER, routes!(get_rollout))
        .add(Access::VIEWER, routes!(list_turns))
        .add(Access::OPERATOR, routes!(cancel_rollout))
        .add(Access::OPERATOR, routes!(resume_rollout));
}

/// What a rollout would do on each host, or why it cannot run there
#[utoipa::path(post, path = "/api/v1/rollouts/preview", tag = "rollouts", params(Paging),
    request_body = NewRollout, responses((status = OK, body = RolloutPreview)))]
async fn preview_rollout(
    State(app): State<App>,
    paging: Paging,
    Body(new): Body<NewRollout, HOST_LIST_BYTES>,
) -> Result<Json<RolloutPreview>> {
    let mut db = app.readers.acquire().await?;
    let plan = Plan::new(&mut db, &new).await?;
    let after = paging.after::<u32>()?.unwrap_or(0);
    let targets = (1_u32..).zip(plan.targets.iter().copied()).filter(|&(position, _)| position > after);
    let page = paging.page_of(targets, |&(position, _)| position)?;
    let mut items = Vec::new();
    for (position, (host, incident_id)) in page.items {
        let host = HostRecord::read(&mut db, host).await?;
        let preview = repairs::preview(&mut db, &host, incident_id, &new.request, app.clock.now()).await?;
        let wave = plan.wave_of(position);
        items.push(HostPreview { host: host.name, simulated: host.simulated, incident_id, wave, preview });
    }
    let hosts = plan.targets.len() as u32;
    Ok(Json(RolloutPreview { hosts, waves: plan.wave_of(hosts), items, next: page.next }))
}

/// Start a repair on many hosts, in waves
#[utoipa::path(post, path = "/api/v1/rollouts", tag = "rollouts", request_body = NewRollout,
    responses((status = CREATED, body = Rollout)))]
async fn start_rollout(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(new): Body<NewRollout, HOST_LIST_BYTES>,
) -> Result<(StatusCode, Json<Rollout>)> {
    let mut work = Work::begin(&app, &caller).await?;
    let plan = Plan::new(work.db(), &new).await?;
    // Wrong arguments are wrong on every host, so one finds them. An obstacle is judged at each host's turn.
    if let Some(&(host, incident)) = plan.targets.first() {
        let host = HostRecord::read(work.db(), host).await?;
        repairs::preview(work.db(), &host, incident, &new.request, app.clock.now()).await?;
    }
    let id = Record::create(&mut work, &new, &plan).await?;
    Ok((StatusCode::CREATED, commit(work, id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RolloutFilter {
    #[param(inline)]
    state: Option<RolloutState>,
}

/// List rollouts, newest first
#[utoipa::path(get, path = "/api/v1/rollouts", tag = "rollouts", params(RolloutFilter, Paging),
    responses((status = OK, body = Page<Rollout>)))]
async fn list_rollouts(
    State(app): State<App>,
    Query(filter): Query<RolloutFilter>,
    paging: Paging,
) -> Result<Json<Page<Rollout>>> {
    let mut select = Select::new(SELECT);
    select.and("state = ?", filter.state).and("id < ?", paging.after::<i64>()?).push(" ORDER BY id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |rollout: &Rollout| rollout.id).await?))
}

/// One rollout
#[utoipa::path(get, path = "/api/v1/rollouts/{id}", tag = "rollouts", params(("id" = i64, Path)),
    responses((status = OK, body = Rollout)))]
async fn get_rollout(State(app): State<App>, Path(id): Path<i64>) -> Result<Json<Rollout>> {
    Ok(Json(find(&mut *app.readers.acquire().await?, id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TurnFilter {
    #[param(inline)]
    state: Option<TurnState>,
}

/// List a rollout's hosts, in the order of their turns
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/hosts", tag = "rollouts",
    params(("id" = i64, Path), TurnFilter, Paging), responses((status = OK, body = Page<Turn>)))]
async fn list_turns(
    State(app): State<App>,
    Path(id): Path<i64>,
    Query(filter): Query<TurnFilter>,
    paging: Paging,
) -> Result<Json<Page<Turn>>> {
    let rollout =
        sqlx::query("SELECT FROM rollouts WHERE id = $1").bind(id).fetch_optional(&app.readers).await?;
    rollout.ok_or_else(|| Error::not_found(format!("rollout {id}")))?;
    let mut select = Select::new(
        "SELECT turns.*, name AS host, simulated FROM turns JOIN hosts ON hosts.id = host_id WHERE true",
    );
    select
        .and("rollout_id = ?", Some(id))
        .and("turns.state = ?", filter.state)
        .and("position > ?", paging.after::<i32>()?)
        .push(" ORDER BY position");
    Ok(Json(paging.fetch(&app.readers, &mut select, |turn: &Turn| turn.position).await?))
}

/// Cancel a rollout. A repair that has begun to change its host runs to its end
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/cancel", tag = "rollouts", params(("id" = i64, Path)),
    responses((status = OK, body = Rollout)))]
async fn cancel_rollout(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Rollout>> {
    let mut work = Work::begin(&app, &caller).await?;
    Record::lock(&mut work, id).await?.cancel(&mut work).await?;
    commit(work, id).await
}

/// Resume a rollout that stopped at a failure
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/resume", tag = "rollouts", params(("id" = i64, Path)),
    request_body = Resumption, responses((status = OK, body = Rollout)))]
async fn resume_rollout(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
    Body(resumption): Body<Resumption>,
) -> Result<Json<Rollout>> {
    let mut work = Work::begin(&app, &caller).await?;
    Record::lock(&mut work, id).await?.resume(&mut work, resumption).await?;
    commit(work, id).await
}

async fn commit(mut work: Work, id: i64) -> Result<Json<Rollout>> {
    let rollout = find(work.db(), id).await?;
    work.commit().await?;
    Ok(Json(rollout))
}

async fn find(db: &mut PgConnection, id: i64) -> Result<Rollout> {
    let rollout = Select::new(SELECT).and("id = ?", Some(id)).build_query_as().fetch_optional(db).await?;
    rollout.ok_or_else(|| Error::not_found(format!("rollout {id}")))
}
