//! Reading and cancelling repairs.

use axum::extract::State;
use axum::{Extension, Json};
use gpuward_protocol::api::{Origin, Page, Repair, RepairState};
use gpuward_protocol::{IncidentId, RepairId, RepairKind};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::{self, HostRecord};
use crate::http::{Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::work::Work;

const SELECT: &str = "SELECT repairs.*, hosts.name AS host, simulated FROM repairs JOIN hosts ON hosts.id = host_id WHERE true";

pub(super) fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(list_repairs))
        .add(Access::VIEWER, routes!(get_repair))
        .add(Access::OPERATOR, routes!(cancel_repair));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// A host's name.
    host: Option<String>,
    state: Option<RepairState>,
    repair: Option<RepairKind>,
    origin: Option<Origin>,
}

/// List repairs, newest first
#[utoipa::path(get, path = "/api/v1/repairs", tag = "repairs", params(Filter, Paging),
    responses((status = OK, body = Page<Repair>)))]
async fn list_repairs(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Repair>>> {
    let mut select = Select::new(SELECT);
    select
        .and("hosts.name = ?", filter.host)
        .and("state = ?", filter.state)
        .and("repair = ?", filter.repair)
        .and("origin = ?", filter.origin)
        .and("repairs.id < ?", paging.after::<RepairId>()?)
        .push(" ORDER BY repairs.id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |repair: &Repair| repair.id).await?))
}

/// One repair, with its steps
#[utoipa::path(get, path = "/api/v1/repairs/{id}", tag = "repairs", params(("id" = i64, Path)),
    responses((status = OK, body = Repair)))]
async fn get_repair(State(app): State<App>, Path(id): Path<RepairId>) -> Result<Json<Repair>> {
    Ok(Json(find(&mut *app.readers.acquire().await?, id).await?))
}

/// Cancel a repair. An action that the agent has begun runs to its end
#[utoipa::path(post, path = "/api/v1/repairs/{id}/cancel", tag = "repairs", params(("id" = i64, Path)),
    responses((status = OK, body = Repair)))]
async fn cancel_repair(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<RepairId>,
) -> Result<Json<Repair>> {
    let mut work = Work::begin(&app, &caller).await?;
    let host = lock_host_of(&mut work, id).await?;
    super::cancel(&mut work, &host, id).await?;
    hosts::review(&mut work, &host, &[]).await?;
    let repair = find(work.db(), id).await?;
    work.commit().await?;
    Ok(Json(repair))
}

pub(super) async fn lock_host_of(work: &mut Work, id: RepairId) -> Result<HostRecord> {
    let host = sqlx::query_scalar("SELECT host_id FROM repairs WHERE id = $1").bind(id);
    let host =
        host.fetch_optional(work.db()).await?.ok_or_else(|| Error::not_found(format!("repair {id}")))?;
    HostRecord::lock(work, host).await
}

pub(super) async fn find(db: &mut PgConnection, id: RepairId) -> Result<Repair> {
    let repair =
        Select::new(SELECT).and("repairs.id = ?", Some(id)).build_query_as().fetch_optional(db).await?;
    repair.ok_or_else(|| Error::not_found(format!("repair {id}")))
}

pub async fn of_incident(db: &mut PgConnection, incident: IncidentId) -> Result<Vec<Repair>> {
    let mut select = Select::new(SELECT);
    select.and("incident_id = ?", Some(incident)).push(" ORDER BY repairs.id DESC");
    Ok(select.build_query_as().fetch_all(db).await?)
}
