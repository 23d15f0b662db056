//! The routes for jobs.

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, Utc};
use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::Process;
use gpuward_protocol::api::{Job, JobDetail, JobIncident, JobKind, JobState, Page};
use serde::Deserialize;
use sqlx::PgPool;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{comparison, search};
use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::FRESH_FOR;
use crate::http::{Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_jobs)).add(Access::VIEWER, routes!(get_job));
}

fn select(now: Timestamp) -> Select {
    let mut select = Select::new(
        "SELECT id, key, kind, name, owner AS user, simulated, started_at, state, gpus, hosts, working_hours, idle_hours,
                CASE WHEN state <> 'running' THEN greatest(last_seen_at, last_use_at) END AS ended_at
         FROM jobs, LATERAL (
             SELECT nullif(count(DISTINCT gpu_id), 0) AS gpus, nullif(count(DISTINCT host_id), 0) AS hosts,
                    max(coalesce(until, last_report_at)) AS last_use_at,
                    CASE WHEN bool_or(until IS NULL AND last_report_at > ",
    );
    select.push_bind(now - FRESH_FOR).push(
        ") THEN 'running' WHEN bool_or(until IS NULL) THEN 'unknown' ELSE 'ended' END AS state
             FROM uses JOIN liveness USING (host_id) WHERE job_id = jobs.id
         ) uses, LATERAL (
             SELECT coalesce(sum(working), 0) / 3600 AS working_hours, coalesce(sum(idle), 0) / 3600 AS idle_hours
             FROM ledger_jobs WHERE job_id = jobs.id AND daily
         ) hours WHERE true",
    );
    select
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// A user's name, or a namespace.
    user: Option<String>,
    /// A host's name. It finds the jobs whose samples are still kept.
    host: Option<String>,
    #[param(inline)]
    state: Option<JobState>,
    #[param(inline)]
    kind: Option<JobKind>,
    /// A job's whole name or its user's or, among the latest 50,000 jobs, part of one.
    search: Option<String>,
}

/// List jobs, newest first
#[utoipa::path(get, path = "/api/v1/jobs", tag = "usage", params(Filter, Paging),
    responses((status = OK, body = Page<Job>)))]
async fn list_jobs(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Job>>> {
    let now = app.clock.now();
    let mut select = select(now);
    // These spare working out the state of jobs that cannot be in it.
    match filter.state {
        Some(JobState::Running) => select.push(" AND id IN (SELECT job_id FROM uses WHERE until IS NULL)"),
        Some(JobState::Unknown) => select.and(
            "id IN (SELECT job_id FROM uses JOIN liveness USING (host_id) WHERE until IS NULL AND last_report_at <= ?)",
            Some(now - FRESH_FOR),
        ),
        Some(JobState::Ended) => {
            select.push(" AND NOT EXISTS (SELECT FROM uses WHERE job_id = jobs.id AND until IS NULL)")
        }
        None => &mut select,
    };
    if let Some(text) = &filter.search {
        select.push(" AND id = ANY(ARRAY(SELECT id FROM (SELECT * FROM jobs ORDER BY id DESC LIMIT ");
        select
            .push_bind(search::RECENT)
            .push(") recent WHERE strpos(lower(concat_ws(' ', name, owner)), lower(");
        select.push_bind(text).push(")) > 0 UNION ALL SELECT id FROM jobs WHERE owner = ").push_bind(text);
        select.push(" OR key = ANY(").push_bind(search::keys_named(text)).push(")))");
    }
    select
        .and("state = ?", filter.state)
        .and("owner = ?", filter.user)
        .and("kind = ?", filter.kind)
        .and(
            "id IN (SELECT job_id FROM uses JOIN hosts ON hosts.id = host_id WHERE hosts.name = ?)",
            filter.host,
        )
        .and("id < ?", paging.after::<i64>()?)
        .push(" ORDER BY id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |job: &Job| job.id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Moment {
    /// Compare its GPUs over the five minutes before this. By default, over its latest five.
    at: Option<DateTime<Utc>>,
}

/// One job, with its GPUs side by side and the outlier among them
#[utoipa::path(get, path = "/api/v1/jobs/{id}", tag = "usage",
    params(("id" = String, Path, description = "Its `id`, or for the latest of a name `slurm:JOB`, \
        `pod:NAMESPACE/NAME`, `container:ID` or `process:HOST:USER:NAME`"), Moment),
    responses((status = OK, body = JobDetail)))]
async fn get_job(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(moment): Query<Moment>,
) -> Result<Json<JobDetail>> {
    #[derive(sqlx::FromRow)]
    struct Row {
        #[sqlx(flatten)]
        job: Job,
        key: String,
    }
    let now = app.clock.now();
    let mut select = select(now);
    match id.parse::<i64>() {
        Ok(id) => select.and("id = ?", Some(id)),
        Err(_) => select.and("id = (SELECT max(id) FROM jobs WHERE key = ? GROUP BY key)", Some(id.clone())),
    };
    let row = select.build_query_as().fetch_optional(&app.readers).await?;
    let Row { job, key } = row.ok_or_else(|| Error::not_found(format!("job {id}")))?;
    let end = job.ended_at.unwrap_or(now);
    let to = moment.at.map_or(end, |at| at.max(job.started_at).min(end));
    let incidents = incidents(&app.readers, job.id, &key).await?;
    Ok(Json(comparison::detail(&app, job, to, incidents).await?))
}

/// A fault can be dated a little after the last report that showed the job, since it ends the job or the reports.
async fn incidents(pool: &PgPool, job: i64, key: &str) -> Result<Vec<JobIncident>> {
    #[derive(sqlx::FromRow)]
    struct Row {
        #[sqlx(flatten)]
        incident: JobIncident,
        is_applications: bool,
        #[sqlx(json)]
        affected: Vec<Process>,
    }
    let rows: Vec<Row> = sqlx::query_as(
        "SELECT incidents.id, name AS host, severity, title, opened_at, resolved_at, affected,
                class = 'application' AS is_applications
         FROM incidents JOIN hosts ON hosts.id = host_id
         WHERE incidents.id IN (
             SELECT incidents.id FROM uses JOIN incidents USING (host_id)
             WHERE job_id = $1 AND (pci = ANY(slots) OR slots = '{}' AND (diagnosed OR gpu_id = ANY(gpu_ids)))
               AND (until IS NULL OR opened_at <= until + $2) AND (resolved_at IS NULL OR resolved_at > since)
         )
         ORDER BY opened_at DESC, incidents.id DESC LIMIT 200",
    )
    .bind(job)
    .bind(FRESH_FOR)
    .fetch_all(pool)
    .await?;
    // A program's own fault does not touch those that share its GPU.
    let hit_it = |row: &Row| {
        !row.is_applications || row.affected.iter().any(|process| process.job_key(&row.incident.host) == key)
    };
    Ok(rows.into_iter().filter(hit_it).map(|row| row.incident).collect())
}
