//! The routes for policies, limits, the stop and the breaker.

use axum::extract::State;
use axum::{Extension, Json};
use gpuward_protocol::IncidentId;
use gpuward_protocol::api::{
    Automation, Change, DecisionOutcome, Halt, Holding, IncidentDecision, Limits, NewStop, Page, Policy,
    Usage,
};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::types::Json as Jsonb;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::checks::{check_limits, check_policies, check_reason};
use super::settings::Settings;
use super::{gate, holding};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Paging, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::work::{About, Work};

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(get_automation))
        .add(Access::VIEWER, routes!(list_decisions))
        .add(Access::ADMINISTRATOR, routes!(set_policies))
        .add(Access::ADMINISTRATOR, routes!(set_limits))
        .add(Access::ADMINISTRATOR, routes!(set_holding))
        .add(Access::OPERATOR, routes!(press_stop, lift_stop))
        .add(Access::OPERATOR, routes!(reset_breaker));
}

async fn overview(db: &mut PgConnection, app: &App) -> Result<Json<Automation>> {
    let Settings { policies, limits, holding, stop, breaker, .. } = Settings::read(db).await?;
    let ledger = gate::ledger(db, app.clock.now()).await?;
    let hosts = ledger.hosts;
    Ok(Json(Automation {
        policies,
        limits,
        holding,
        stop,
        breaker,
        hosts,
        repairs_running: Usage { used: ledger.running, limit: limits.fleet_at_once.of(hosts) },
        repairs_in_last_hour: Usage { used: ledger.last_hour, limit: limits.fleet_per_hour.of(hosts) },
        hosts_held: Usage { used: ledger.held.len() as u32, limit: limits.held.of(hosts) },
    }))
}

async fn commit(mut work: Work) -> Result<Json<Automation>> {
    let app = work.app.clone();
    let overview = overview(work.db(), &app).await?;
    work.changed(Change::Automation);
    work.commit().await?;
    Ok(overview)
}

/// The audit log keeps the whole of a setting, so that it shows what was in force at any time.
fn as_json(setting: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(setting).map_err(anyhow::Error::from)?)
}

/// The policies, the limits and how much of them is used, the stop and the breaker
#[utoipa::path(get, path = "/api/v1/automation", tag = "automation",
    responses((status = OK, body = Automation)))]
async fn get_automation(State(app): State<App>) -> Result<Json<Automation>> {
    overview(&mut *app.readers.acquire().await?, &app).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    #[param(inline)]
    outcome: Option<DecisionOutcome>,
}

/// List what policies and holding have decided about open incidents, newest first
#[utoipa::path(get, path = "/api/v1/automation/decisions", tag = "automation", params(Filter, Paging),
    responses((status = OK, body = Page<IncidentDecision>)))]
async fn list_decisions(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<IncidentDecision>>> {
    let mut select = Select::new(
        "SELECT decisions.*, title, name AS host, simulated
         FROM decisions JOIN incidents ON incidents.id = incident_id JOIN hosts ON hosts.id = host_id
         WHERE resolved_at IS NULL",
    );
    select
        .and("outcome = ?", filter.outcome)
        .and("incident_id < ?", paging.after::<IncidentId>()?)
        .push(" ORDER BY incident_id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |item: &IncidentDecision| item.incident_id).await?))
}

/// Replace the policies. They apply to the incidents that are open already, too
#[utoipa::path(put, path = "/api/v1/automation/policies", tag = "automation", request_body = Vec<Policy>,
    responses((status = OK, body = Automation)))]
async fn set_policies(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(policies): Body<Vec<Policy>>,
) -> Result<Json<Automation>> {
    check_policies(&policies)?;
    let mut work = Work::begin(&app, &caller).await?;
    sqlx::query("UPDATE automation SET policies = $1").bind(Jsonb(&policies)).execute(work.db()).await?;
    work.audit(About::Server, "policies.set", &format!("Set the policies: {}", as_json(&policies)?)).await?;
    commit(work).await
}

/// Replace the limits. One that is left out takes its default
#[utoipa::path(put, path = "/api/v1/automation/limits", tag = "automation", request_body = Limits,
    responses((status = OK, body = Automation)))]
async fn set_limits(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(limits): Body<Limits>,
) -> Result<Json<Automation>> {
    check_limits(&limits)?;
    let mut work = Work::begin(&app, &caller).await?;
    sqlx::query("UPDATE automation SET limits = $1").bind(Jsonb(limits)).execute(work.db()).await?;
    work.audit(About::Server, "limits.set", &format!("Set the limits: {}", as_json(&limits)?)).await?;
    commit(work).await
}

/// Choose whether a critical fault is held at once
#[utoipa::path(put, path = "/api/v1/automation/holding", tag = "automation", request_body = Holding,
    responses((status = OK, body = Automation)))]
async fn set_holding(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(Holding { enabled }): Body<Holding>,
) -> Result<Json<Automation>> {
    let mut work = Work::begin(&app, &caller).await?;
    holding::choose(&mut work, enabled).await?;
    commit(work).await
}

/// Press the global stop. Pressing it again also stops the repairs that people have started since
#[utoipa::path(post, path = "/api/v1/automation/stop", tag = "automation", request_body = NewStop,
    responses((status = OK, body = Automation)))]
async fn press_stop(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(NewStop { reason }): Body<NewStop>,
) -> Result<Json<Automation>> {
    let reason = check_reason(&reason)?.to_owned();
    let mut work = Work::begin(&app, &caller).await?;
    let stop = Halt { by: caller, since: work.now, reason };
    sqlx::query("UPDATE automation SET stop = $1").bind(Jsonb(&stop)).execute(work.db()).await?;
    work.audit(About::Server, "stop.pressed", &super::settings::stopped(&stop)).await?;
    commit(work).await
}

/// Lift the global stop
#[utoipa::path(delete, path = "/api/v1/automation/stop", tag = "automation",
    responses((status = OK, body = Automation)))]
async fn lift_stop(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
) -> Result<Json<Automation>> {
    let mut work = Work::begin(&app, &caller).await?;
    Settings::lock(&mut work).await?.stop.ok_or_else(|| Error::conflict("The global stop is not on."))?;
    sqlx::query("UPDATE automation SET stop = NULL").execute(work.db()).await?;
    work.audit(About::Server, "stop.lifted", "Lifted the global stop").await?;
    commit(work).await
}

/// Reset the breaker. The repairs that it held back then start, within the limits
#[utoipa::path(delete, path = "/api/v1/automation/breaker", tag = "automation",
    responses((status = OK, body = Automation)))]
async fn reset_breaker(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
) -> Result<Json<Automation>> {
    let mut work = Work::begin(&app, &caller).await?;
    Settings::lock(&mut work)
        .await?
        .breaker
        .ok_or_else(|| Error::conflict("The breaker has not tripped."))?;
    let reset = sqlx::query("UPDATE automation SET breaker = NULL, breaker_reset_at = $1");
    reset.bind(work.now).execute(work.db()).await?;
    work.audit(About::Server, "breaker.reset", "Reset the breaker").await?;
    commit(work).await
}
