//! Previewing and starting a repair, for an incident or for a host.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::api::{NewRepair, Origin, Repair, RepairPreview};
use gpuward_protocol::{IncidentId, RepairId, Timestamp};
use sqlx::PgConnection;
use utoipa_axum::routes;

use super::obstacles::obstacle;
use super::plan::{Plan, Situation};
use super::{Run, holds, pages};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::{self, HostRecord};
use crate::http::{Body, Path, Query, Routes};
use crate::work::Work;
use crate::{incidents, schedulers};

pub(super) fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(preview_repair))
        .add(Access::OPERATOR, routes!(start_repair))
        .add(Access::VIEWER, routes!(preview_host_repair))
        .add(Access::OPERATOR, routes!(start_host_repair));
}

async fn situation<'a>(
    db: &mut PgConnection,
    host: &'a HostRecord,
    incident: Option<IncidentId>,
    now: Timestamp,
) -> Result<Situation<'a>> {
    let running =
        sqlx::query_scalar("SELECT EXISTS (SELECT FROM repairs WHERE host_id = $1 AND state = 'running')");
    Ok(Situation {
        host,
        case: match incident {
            Some(incident) => Some(incidents::case(db, incident).await?),
            None => None,
        },
        node: schedulers::node_of(db, host.id, now).await?,
        unsought_in: schedulers::unsought_in(db, host.id, now).await?,
        holds: holds::on_host(db, host.id).await?,
        reboots_through_scheduler: schedulers::reboots(db, host.id).await?,
        is_under_repair: running.bind(host.id).fetch_one(db).await?,
        now,
    })
}

pub async fn preview(
    db: &mut PgConnection,
    host: &HostRecord,
    incident: Option<IncidentId>,
    request: &NewRepair,
    now: Timestamp,
) -> Result<RepairPreview> {
    let situation = situation(db, host, incident, now).await?;
    Ok(super::preview::of(Plan::new(request, &situation)?, &situation))
}

/// An obstacle is a conflict. The caller holds the host's lock, has asked `automation::admit` unless it acts
/// for a person, and then reviews the host.
pub async fn start(
    work: &mut Work,
    host: &HostRecord,
    incident: Option<IncidentId>,
    request: &NewRepair,
    origin: Origin,
) -> Result<RepairId> {
    let now = work.now;
    let situation = situation(work.db(), host, incident, now).await?;
    let plan = Plan::new(request, &situation)?;
    if let Some(obstacle) = obstacle(&plan, &situation) {
        return Err(Error::conflict(obstacle));
    }
    if origin == Origin::Policy && situation.case.is_some_and(|case| !case.verdict.trusted) {
        return Err(Error::conflict(
            "Nothing vouches for this incident, so only a person can start its repair.",
        ));
    }
    Run::create(work, host, incident, plan, origin).await
}

/// The caller holds the host's lock, and then reviews the host.
pub async fn cancel(work: &mut Work, host: &HostRecord, id: RepairId) -> Result<()> {
    let run = Run::running_on(work, host.id).await?.filter(|run| run.id == id);
    run.ok_or_else(|| Error::conflict("The repair has already ended."))?.cancel(work).await
}

async fn start_for_person(
    mut work: Work,
    host: &HostRecord,
    incident: Option<IncidentId>,
    request: &NewRepair,
) -> Result<(StatusCode, Json<Repair>)> {
    let id = start(&mut work, host, incident, request, Origin::Person).await?;
    hosts::review(&mut work, host, &[]).await?;
    let repair = pages::find(work.db(), id).await?;
    work.commit().await?;
    Ok((StatusCode::CREATED, Json(repair)))
}

/// What a repair of an incident would do, or why it cannot run
#[utoipa::path(get, path = "/api/v1/incidents/{id}/repairs/preview", tag = "repairs",
    params(("id" = i64, Path), NewRepair), responses((status = OK, body = RepairPreview)))]
async fn preview_repair(
    State(app): State<App>,
    Path(incident): Path<IncidentId>,
    Query(request): Query<NewRepair>,
) -> Result<Json<RepairPreview>> {
    let mut db = app.pool.acquire().await?;
    let host = incidents::host_of(&mut db, incident).await?;
    let host = HostRecord::read(&mut db, host).await?;
    Ok(Json(preview(&mut db, &host, Some(incident), &request, app.clock.now()).await?))
}

/// Start a repair of an incident: the recommended one, unless another is named
#[utoipa::path(post, path = "/api/v1/incidents/{id}/repairs", tag = "repairs", params(("id" = i64, Path)),
    request_body = NewRepair, responses((status = CREATED, body = Repair)))]
async fn start_repair(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(incident): Path<IncidentId>,
    Body(request): Body<NewRepair>,
) -> Result<(StatusCode, Json<Repair>)> {
    let mut work = Work::begin(&app, &caller).await?;
    let host = incidents::host_of(work.db(), incident).await?;
    let host = HostRecord::lock(&mut work, host).await?;
    start_for_person(work, &host, Some(incident), &request).await
}

/// What a repair of a host would do, or why it cannot run
#[utoipa::path(get, path = "/api/v1/hosts/{name}/repairs/preview", tag = "repairs",
    params(("name" = String, Path), NewRepair), responses((status = OK, body = RepairPreview)))]
async fn preview_host_repair(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(request): Query<NewRepair>,
) -> Result<Json<RepairPreview>> {
    let mut db = app.pool.acquire().await?;
    let host = sqlx::query_scalar("SELECT id FROM hosts WHERE name = $1 AND retired_at IS NULL").bind(&name);
    let host = host
        .fetch_optional(&mut *db)
        .await?
        .ok_or_else(|| Error::not_found(format!("host called {name}")))?;
    let host = HostRecord::read(&mut db, host).await?;
    Ok(Json(preview(&mut db, &host, None, &request, app.clock.now()).await?))
}

/// Start a repair of a host, with no incident
#[utoipa::path(post, path = "/api/v1/hosts/{name}/repairs", tag = "repairs", params(("name" = String, Path)),
    request_body = NewRepair, responses((status = CREATED, body = Repair)))]
async fn start_host_repair(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(name): Path<String>,
    Body(request): Body<NewRepair>,
) -> Result<(StatusCode, Json<Repair>)> {
    let mut work = Work::begin(&app, &caller).await?;
    let host = hosts::lock_named(&mut work, &name).await?;
    start_for_person(work, &host, None, &request).await
}
