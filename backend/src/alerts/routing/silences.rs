//! Silences that match many incidents, and keeping each open incident's `silence_id` true to them.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::api::{Change, NewSilence, Page, Silence};
use gpuward_protocol::{IncidentId, Timestamp};
use serde::Deserialize;
use sqlx::AssertSqlSafe;
use sqlx::types::Json as Jsonb;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, HOST_LIST_BYTES, Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::work::{About, Work};
use crate::{hosts, incidents};

/// A silence that is longer than this is forgotten before it ends.
const LONGEST: TimeDelta = TimeDelta::days(30);
const REASON_CHARS: usize = 1000;

/// The open incidents whose `silence_id` is not the `due` one at the time `$1`.
const STALE: &str = "
    SELECT incidents.id, due.id AS due FROM incidents JOIN hosts ON hosts.id = host_id
    LEFT JOIN LATERAL (
        SELECT id FROM silences_over($1, host_id, hosts.labels, incidents.kind, incidents.code, incidents.class)
        ORDER BY ends_at DESC, id LIMIT 1
    ) due ON true
    WHERE resolved_at IS NULL AND silence_id IS DISTINCT FROM due.id";

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(list_silences))
        .add(Access::OPERATOR, routes!(create_silence))
        .add(Access::OPERATOR, routes!(end_silence));
}

/// Whether [`apply`] has anything to do, as when a silence has run out or a host has been relabelled.
pub(super) async fn are_stale(app: &App) -> Result<bool> {
    let query = format!(
        "SELECT (EXISTS (SELECT FROM silences WHERE ends_at > $1) OR EXISTS (SELECT FROM incidents WHERE silence_id IS NOT NULL))
                AND EXISTS ({STALE})"
    );
    Ok(sqlx::query_scalar(AssertSqlSafe(query)).bind(app.clock.now()).fetch_one(&app.pool).await?)
}

/// Those that no silence matches any more become news, which is put off if a window or a policy still mutes them.
///
/// A busy row is left for the router's next pass.
pub(super) async fn apply(work: &mut Work) -> Result<()> {
    let update = format!(
        "WITH stale AS ({STALE} FOR NO KEY UPDATE OF incidents SKIP LOCKED), judged AS (
             SELECT id, due, due IS NULL AND silenced_until IS NULL
                    AND host_id NOT IN (SELECT host_id FROM covered_hosts WHERE starts_at <= $1 AND $1 < ends_at)
                    AND id NOT IN (SELECT incident_id FROM decisions WHERE outcome = 'observed') AS is_news
             FROM stale JOIN incidents USING (id))
         UPDATE incidents
         SET silence_id = due, unsilenced_at = CASE WHEN due IS NULL THEN $1 ELSE unsilenced_at END,
             raised_at = CASE WHEN is_news THEN $1 ELSE raised_at END,
             put_off_until = CASE WHEN due IS NULL AND NOT is_news THEN $1 END,
             unsettled = unsettled OR is_news OR parent_id IS NOT NULL
         FROM judged WHERE incidents.id = judged.id"
    );
    let updated = sqlx::query(AssertSqlSafe(update)).bind(work.now).execute(work.db()).await?;
    if updated.rows_affected() > 0 {
        work.changed(Change::Incidents);
    }
    Ok(())
}

/// The same for one incident that is about to be announced.
pub(super) async fn apply_to(work: &mut Work, id: IncidentId) -> Result<()> {
    let update = format!(
        "UPDATE incidents
         SET silence_id = due, unsilenced_at = CASE WHEN due IS NULL THEN $1 ELSE unsilenced_at END,
             unsettled = unsettled OR parent_id IS NOT NULL
         FROM ({STALE} AND incidents.id = $2) stale WHERE incidents.id = stale.id"
    );
    sqlx::query(AssertSqlSafe(update)).bind(work.now).bind(id).execute(work.db()).await?;
    Ok(())
}

/// A parent shows as silenced while all of its open children are.
pub(super) async fn apply_to_parent(work: &mut Work, id: IncidentId) -> Result<()> {
    let update = sqlx::query(
        "UPDATE incidents SET silence_id = due
         FROM (SELECT CASE WHEN every(silence_id IS NOT NULL) THEN max(silence_id) END AS due
               FROM incidents WHERE parent_id = $1 AND resolved_at IS NULL) children
         WHERE id = $1 AND silence_id IS DISTINCT FROM due",
    );
    if update.bind(id).execute(work.db()).await?.rows_affected() > 0 {
        work.changed(Change::Incidents);
    }
    Ok(())
}

fn select(now: Timestamp) -> Select {
    let mut select = Select::new(
        "SELECT * FROM (
             SELECT *, jsonb_build_object('labels', labels,
                           'names', ARRAY(SELECT name FROM hosts WHERE id = ANY(host_ids) ORDER BY name)) AS hosts,
                    (SELECT count(*) FROM incidents WHERE silence_id = silences.id AND host_id IS NOT NULL) AS incidents,
                    ends_at > ",
    );
    select.push_bind(now).push(" AS active FROM silences) silences WHERE true");
    select
}

async fn find(work: &mut Work, id: i64) -> Result<Silence> {
    let silence = select(work.now).and("id = ?", Some(id)).build_query_as().fetch_optional(work.db()).await?;
    silence.ok_or_else(|| Error::not_found(format!("silence {id}")))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only those that are in force, or with `false` those that have ended.
    active: Option<bool>,
}

/// List silences, newest first
#[utoipa::path(get, path = "/api/v1/silences", tag = "alerts", params(Filter, Paging),
    responses((status = OK, body = Page<Silence>)))]
async fn list_silences(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Silence>>> {
    let mut select = select(app.clock.now());
    select.and("active = ?", filter.active).and("id < ?", paging.after::<i64>()?).push(" ORDER BY id DESC");
    Ok(Json(paging.fetch(&app.pool, &mut select, |silence: &Silence| silence.id).await?))
}

/// Send no notice of the incidents that match, except that of their end. Repairs and holds go on
#[utoipa::path(post, path = "/api/v1/silences", tag = "alerts", request_body = NewSilence,
    responses((status = CREATED, body = Silence)))]
async fn create_silence(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(new): Body<NewSilence, HOST_LIST_BYTES>,
) -> Result<(StatusCode, Json<Silence>)> {
    let reason = incidents::prose("a reason", &new.reason, REASON_CHARS)?;
    let mut work = Work::begin(&app, &caller).await?;
    if new.ends_at <= work.now || new.ends_at - work.now > LONGEST {
        return Err(Error::invalid(format!("ends_at must be within the next {} days.", LONGEST.num_days())));
    }
    if !new.hosts.is_empty() {
        // A misspelt name or label would mute nothing, and nobody would know until the pages came.
        hosts::select(work.db(), &new.hosts).await?;
    } else if (new.kind, new.code, new.class) == (None, None, None) {
        return Err(Error::invalid("That would mute every alert. Give hosts, a kind, a code or a class."));
    }
    let id = sqlx::query_scalar(
        "INSERT INTO silences (host_ids, labels, kind, code, class, reason, created_by, created_at, ends_at)
         VALUES (ARRAY(SELECT id FROM hosts WHERE name = ANY($1) AND retired_at IS NULL), $2, $3, $4, $5, $6, $7, $8, $9)
         RETURNING id",
    )
    .bind(&new.hosts.names)
    .bind(Jsonb(&new.hosts.labels))
    .bind(new.kind)
    .bind(new.code.map(i64::from))
    .bind(new.class)
    .bind(reason)
    .bind(&caller)
    .bind(work.now)
    .bind(new.ends_at)
    .fetch_one(work.db())
    .await?;
    let summary = format!(
        "Added silence {id} for {}, until {}: {reason}",
        scope(&new),
        new.ends_at.format("%F %R UTC")
    );
    Ok((StatusCode::CREATED, commit(work, id, "silence.added", &summary).await?))
}

fn scope(new: &NewSilence) -> String {
    let labels = new.hosts.labels.iter().map(|(name, value)| format!("{name}={value}"));
    let fault = [
        new.kind.map(|kind| format!("kind {kind}")),
        new.code.map(|code| format!("code {code}")),
        new.class.map(|class| format!("class {class}")),
    ];
    let parts = new.hosts.names.iter().cloned().chain(labels).chain(fault.into_iter().flatten());
    parts.collect::<Vec<_>>().join(", ")
}

/// End a silence early. What it muted and is still open is announced
#[utoipa::path(post, path = "/api/v1/silences/{id}/end", tag = "alerts", params(("id" = i64, Path)),
    responses((status = OK, body = Silence)))]
async fn end_silence(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Silence>> {
    let mut work = Work::begin(&app, &caller).await?;
    find(&mut work, id).await?;
    let end = sqlx::query(
        "UPDATE silences SET ends_at = $2, ended_by = $3 WHERE id = $1 AND ends_at > $2 AND ended_by IS NULL",
    );
    if end.bind(id).bind(work.now).bind(&caller).execute(work.db()).await?.rows_affected() == 0 {
        return Err(Error::conflict("The silence has already ended."));
    }
    commit(work, id, "silence.ended", &format!("Ended silence {id} early")).await
}

async fn commit(mut work: Work, id: i64, action: &str, summary: &str) -> Result<Json<Silence>> {
    apply(&mut work).await?;
    work.audit(About::Server, action, summary).await?;
    work.changed(Change::Incidents);
    let silence = find(&mut work, id).await?;
    work.commit().await?;
    Ok(Json(silence))
}
