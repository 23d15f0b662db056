//! Maintenance windows.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{Change, MaintenanceWindow, NewMaintenanceWindow, Page, WindowState};
use serde::Deserialize;
use sqlx::types::Json as Jsonb;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::checks::check_reason;
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts;
use crate::http::{Body, HOST_LIST_BYTES, Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::text::count;
use crate::work::{About, Work};

/// A window that is longer than this is a host that nobody watches.
const LONGEST: TimeDelta = TimeDelta::days(31);

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(list_maintenance_windows))
        .add(Access::OPERATOR, routes!(plan_maintenance_window))
        .add(Access::OPERATOR, routes!(end_maintenance_window));
}

fn select(now: Timestamp) -> Select {
    let mut select = Select::new(
        "SELECT * FROM (
             SELECT windows.*,
                    CASE WHEN ends_at <= now THEN 'ended' WHEN starts_at <= now THEN 'active' ELSE 'planned' END AS state,
                    jsonb_build_object('labels', labels,
                        'names', ARRAY(SELECT name FROM hosts WHERE id = ANY(host_ids) ORDER BY name)) AS hosts,
                    (SELECT count(*) FROM covered_hosts WHERE window_id = windows.id) AS hosts_covered
             FROM maintenance_windows windows, (SELECT ",
    );
    select.push_bind(now).push(" AS now) clock) windows WHERE true");
    select
}

async fn find(work: &mut Work, id: i64) -> Result<MaintenanceWindow> {
    let window = select(work.now).and("id = ?", Some(id)).build_query_as().fetch_optional(work.db()).await?;
    window.ok_or_else(|| Error::not_found(format!("maintenance window {id}")))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    #[param(inline)]
    state: Option<WindowState>,
    /// The name of a host that it covers.
    host: Option<String>,
}

/// List maintenance windows, newest first
#[utoipa::path(get, path = "/api/v1/maintenance-windows", tag = "automation", params(Filter, Paging),
    responses((status = OK, body = Page<MaintenanceWindow>)))]
async fn list_maintenance_windows(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<MaintenanceWindow>>> {
    let mut select = select(app.clock.now());
    select
        .and("state = ?", filter.state)
        .and(
            "id IN (SELECT window_id FROM covered_hosts JOIN hosts ON hosts.id = host_id WHERE name = ?)",
            filter.host,
        )
        .and("id < ?", paging.after::<i64>()?)
        .push(" ORDER BY id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |window: &MaintenanceWindow| window.id).await?))
}

/// Plan a maintenance window
#[utoipa::path(post, path = "/api/v1/maintenance-windows", tag = "automation",
    request_body = NewMaintenanceWindow, responses((status = CREATED, body = MaintenanceWindow)))]
async fn plan_maintenance_window(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(new): Body<NewMaintenanceWindow, HOST_LIST_BYTES>,
) -> Result<(StatusCode, Json<MaintenanceWindow>)> {
    let mut work = Work::begin(&app, &caller).await?;
    let starts_at = new.starts_at.map_or(work.now, |start| start.max(work.now));
    let reason = check_reason(&new.reason)?;
    if reason.is_empty() {
        return Err(Error::invalid("Give a reason, so that others know why these hosts are muted."));
    } else if new.ends_at <= starts_at {
        return Err(Error::invalid("The window must end after it starts, and in the future."));
    } else if new.ends_at - starts_at > LONGEST {
        return Err(Error::invalid(format!("A window lasts at most {} days.", LONGEST.num_days())));
    }
    // A misspelt name or label would mute nothing, and nobody would know until the pages came.
    hosts::select(work.db(), &new.hosts).await?;
    let id = sqlx::query_scalar(
        "INSERT INTO maintenance_windows (host_ids, labels, starts_at, ends_at, reason, keep_sampling, created_by)
         VALUES (ARRAY(SELECT id FROM hosts WHERE name = ANY($1) AND retired_at IS NULL), $2, $3, $4, $5, $6, $7) RETURNING id",
    )
    .bind(&new.hosts.names)
    .bind(Jsonb(&new.hosts.labels))
    .bind(starts_at)
    .bind(new.ends_at)
    .bind(reason)
    .bind(new.keep_sampling)
    .bind(&caller)
    .fetch_one(work.db())
    .await?;
    let window = find(&mut work, id).await?;
    let (hosts, end) =
        (count(window.hosts_covered as usize, "host", "hosts"), new.ends_at.format("%F %R UTC"));
    let summary = format!("Planned maintenance window {id} for {hosts}, until {end}: {reason}");
    work.audit(About::Server, "window.planned", &summary).await?;
    work.changed(Change::Automation);
    work.commit().await?;
    Ok((StatusCode::CREATED, Json(window)))
}

/// End a maintenance window early, or call it off
#[utoipa::path(post, path = "/api/v1/maintenance-windows/{id}/end", tag = "automation",
    params(("id" = i64, Path)), responses((status = OK, body = MaintenanceWindow)))]
async fn end_maintenance_window(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<MaintenanceWindow>> {
    let mut work = Work::begin(&app, &caller).await?;
    let ended = sqlx::query(
        "UPDATE maintenance_windows SET starts_at = least(starts_at, $2), ends_at = $2, ended_by = $3
         WHERE id = $1 AND ends_at > $2",
    )
    .bind(id)
    .bind(work.now)
    .bind(&caller)
    .execute(work.db())
    .await?;
    let window = find(&mut work, id).await?;
    if ended.rows_affected() == 0 {
        return Err(Error::conflict("The window has already ended."));
    }
    work.audit(About::Server, "window.ended", &format!("Ended maintenance window {id} early")).await?;
    work.changed(Change::Automation);
    work.commit().await?;
    Ok(Json(window))
}
