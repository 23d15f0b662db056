//! The routes that start, show and cancel acceptance runs.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::agent::Deep;
use gpuward_protocol::api::{Acceptance, Candidate, CandidateState, Change, NewAcceptance, Page};
use serde::Deserialize;
use sqlx::PgExecutor;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::matrix;
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts;
use crate::http::{Body, HOST_LIST_BYTES, Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::text::{check_name, count};
use crate::work::{About, Work};

const SELECT: &str = "
    SELECT acceptances.*, tally.*,
           CASE WHEN cancelled_by IS NOT NULL THEN 'cancelled'
                WHEN ended_at IS NOT NULL THEN 'finished' ELSE 'running' END AS state
    FROM acceptances, LATERAL (
        SELECT jsonb_object_agg(state, count) AS hosts, bool_or(simulated) AS simulated FROM (
            SELECT state, count(*), bool_or(simulated) AS simulated
            FROM candidates JOIN hosts ON hosts.id = host_id WHERE acceptance_id = acceptances.id GROUP BY state
        ) states
    ) tally WHERE true";

/// While a host is being tested, its detail is its repair's running step.
pub const SELECT_CANDIDATES: &str = r#"
    SELECT position, hosts.name AS host, simulated, candidates.state, repair_id, gpus,
           coalesce(detail, step ->> 'detail', step ->> 'title') AS detail,
           EXISTS (SELECT FROM holds WHERE holds.host_id = hosts.id AND released_at IS NULL) AS held
    FROM candidates JOIN hosts ON hosts.id = host_id LEFT JOIN repairs ON repairs.id = repair_id,
         jsonb_path_query_first(steps, '$[*] ? (@.state == "running")') step
    WHERE true"#;

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::OPERATOR, routes!(start_acceptance))
        .add(Access::VIEWER, routes!(list_acceptances))
        .add(Access::VIEWER, routes!(get_acceptance))
        .add(Access::VIEWER, routes!(list_candidates))
        .add(Access::OPERATOR, routes!(cancel_acceptance));
}

pub async fn find(db: impl PgExecutor<'_>, id: i64) -> Result<Acceptance> {
    let run = Select::new(SELECT).and("id = ?", Some(id)).build_query_as().fetch_optional(db).await?;
    run.ok_or_else(|| Error::not_found(format!("acceptance run {id}")))
}

/// Start an acceptance run. Each host is held, and tested once its jobs have ended
#[utoipa::path(post, path = "/api/v1/acceptances", tag = "history", request_body = NewAcceptance,
    responses((status = CREATED, body = Acceptance)))]
async fn start_acceptance(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(request): Body<NewAcceptance, HOST_LIST_BYTES>,
) -> Result<(StatusCode, Json<Acceptance>)> {
    request.name.iter().try_for_each(|name| check_name("name", name))?;
    let seconds = request.test_seconds.unwrap_or(Deep::DEFAULT_SECONDS);
    if !Deep::SECONDS.contains(&seconds) {
        let (least, most) = (Deep::SECONDS.start(), Deep::SECONDS.end());
        return Err(Error::invalid(format!("`test_seconds` must be from {least} to {most}.")));
    }
    let mut work = Work::begin(&app, &caller).await?;
    let hosts = hosts::select(work.db(), &request.hosts).await?;
    let id = sqlx::query_scalar(
        "WITH run AS (
             INSERT INTO acceptances (name, test_seconds, started_by, started_at) VALUES ($1, $2, $3, $4) RETURNING id
         ), entered AS (
             INSERT INTO candidates (acceptance_id, position, host_id)
             SELECT id, position, host FROM run, unnest($5::bigint[]) WITH ORDINALITY AS chosen (host, position)
         )
         SELECT id FROM run",
    )
    .bind(&request.name)
    .bind(seconds.cast_signed())
    .bind(&caller)
    .bind(work.now)
    .bind(hosts.iter().map(|host| host.0).collect::<Vec<_>>())
    .fetch_one(work.db())
    .await?;
    let summary =
        format!("Started acceptance run {id}: {seconds} s on {}", count(hosts.len(), "host", "hosts"));
    work.audit(About::Server, "acceptance.started", &summary).await?;
    work.changed(Change::Repairs);
    let run = find(work.db(), id).await?;
    work.commit().await?;
    Ok((StatusCode::CREATED, Json(run)))
}

/// List acceptance runs, newest first
#[utoipa::path(get, path = "/api/v1/acceptances", tag = "history", params(Paging),
    responses((status = OK, body = Page<Acceptance>)))]
async fn list_acceptances(State(app): State<App>, paging: Paging) -> Result<Json<Page<Acceptance>>> {
    let mut select = Select::new(SELECT);
    select.and("id < ?", paging.after::<i64>()?).push(" ORDER BY id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |run: &Acceptance| run.id).await?))
}

/// One acceptance run
#[utoipa::path(get, path = "/api/v1/acceptances/{id}", tag = "history", params(("id" = i64, Path)),
    responses((status = OK, body = Acceptance)))]
async fn get_acceptance(State(app): State<App>, Path(id): Path<i64>) -> Result<Json<Acceptance>> {
    Ok(Json(find(&app.readers, id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    #[param(inline)]
    state: Option<CandidateState>,
}

/// The matrix of an acceptance run: a row for each host, by name
#[utoipa::path(get, path = "/api/v1/acceptances/{id}/hosts", tag = "history",
    params(("id" = i64, Path), Filter, Paging), responses((status = OK, body = Page<Candidate>)))]
async fn list_candidates(
    State(app): State<App>,
    Path(id): Path<i64>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Candidate>>> {
    let mut select = Select::new(SELECT_CANDIDATES);
    select
        .and("acceptance_id = ?", Some(find(&app.readers, id).await?.id))
        .and("candidates.state = ?", filter.state)
        .and("position > ?", paging.after::<i32>()?)
        .push(" ORDER BY position");
    let mut page = paging.fetch(&app.readers, &mut select, |row: &Candidate| row.position).await?;
    for row in &mut page.items {
        row.cells = matrix::cells(&row.gpus);
    }
    Ok(Json(page))
}

/// Cancel an acceptance run. Hosts that have finished keep their results, and those that failed stay held
#[utoipa::path(post, path = "/api/v1/acceptances/{id}/cancel", tag = "history", params(("id" = i64, Path)),
    responses((status = OK, body = Acceptance)))]
async fn cancel_acceptance(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Acceptance>> {
    let mut work = Work::begin(&app, &caller).await?;
    let cancel = sqlx::query(
        "UPDATE acceptances SET cancelled_by = $2 WHERE id = $1 AND cancelled_by IS NULL AND ended_at IS NULL",
    );
    let was_running = cancel.bind(id).bind(&caller).execute(work.db()).await?.rows_affected() > 0;
    let run = find(work.db(), id).await?;
    if !was_running {
        return Err(Error::conflict(format!("The run is {} already.", run.state)));
    }
    work.audit(About::Server, "acceptance.cancelled", &format!("Cancelled acceptance run {id}")).await?;
    work.changed(Change::Repairs);
    work.commit().await?;
    Ok(Json(run))
}
