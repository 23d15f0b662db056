//! The delivery log: reading it, sending a notice again, and forgetting the old.

use axum::extract::State;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{Change, Channel, Delivery, DeliveryState, Page, Retried};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::channels;
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Paging, Path, Query, Routes};
use crate::signals::Signal;
use crate::sql::{Conditions, Select};
use crate::text::count;
use crate::work::{About, Work};

const KEPT_FOR: TimeDelta = TimeDelta::days(30);
const PRUNED_AT_ONCE: i64 = 5000;

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::ADMINISTRATOR, routes!(list_deliveries))
        .add(Access::ADMINISTRATOR, routes!(retry_delivery))
        .add(Access::ADMINISTRATOR, routes!(retry_channel));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    #[param(inline)]
    state: Option<DeliveryState>,
}

/// List a channel's deliveries, newest first
#[utoipa::path(get, path = "/api/v1/channels/{id}/deliveries", tag = "alerts",
    params(("id" = i64, Path), Filter, Paging), responses((status = OK, body = Page<Delivery>)))]
async fn list_deliveries(
    State(app): State<App>,
    Path(id): Path<i64>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Delivery>>> {
    let channel =
        sqlx::query("SELECT FROM channels WHERE id = $1").bind(id).fetch_optional(&app.pool).await?;
    channel.ok_or_else(|| Error::not_found(format!("channel {id}")))?;
    let mut select = Select::new(
        "SELECT *, (SELECT name FROM hosts WHERE id = host_id) AS host FROM deliveries WHERE true",
    );
    select.and("channel_id = ?", Some(id)).and("state = ?", filter.state);
    select.and("id < ?", paging.after::<i64>()?).push(" ORDER BY id DESC");
    Ok(Json(paging.fetch(&app.pool, &mut select, |delivery: &Delivery| delivery.id).await?))
}

/// Send a notice that was given up, or that waits for its next attempt, as soon as the receiver's rate allows
#[utoipa::path(post, path = "/api/v1/deliveries/{id}/retry", tag = "alerts", params(("id" = i64, Path)),
    responses((status = OK, body = Retried)))]
async fn retry_delivery(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Retried>> {
    let mut work = Work::begin(&app, &caller).await?;
    let (channel, state, is_claimed, expires): (i64, DeliveryState, bool, bool) = sqlx::query_as(
        "SELECT channel_id, state, is_claimed, expires_at IS NOT NULL FROM deliveries WHERE id = $1",
    )
    .bind(id)
    .fetch_optional(work.db())
    .await?
    .ok_or_else(|| Error::not_found(format!("delivery {id}")))?;
    let channel = channels::lock(&mut work, channel).await?;
    if make_due(&mut work, &channel, Some(id)).await? == 0 {
        return Err(Error::conflict(match state {
            DeliveryState::Delivered => "It has been delivered.",
            _ if expires => "A power cycle is never repeated. Ask for a new one.",
            DeliveryState::Withdrawn => "It has been withdrawn.",
            _ if is_claimed => "It is being sent now.",
            _ => "A later notice about the same thing has been sent, and this one would contradict it.",
        }));
    }
    let sequels = match last_word_after(&mut work, id).await? {
        Some(last) => make_due(&mut work, &channel, Some(last)).await?,
        None => 0,
    };
    work.commit().await?;
    Ok(Json(Retried { deliveries: 1 + sequels }))
}

/// The latest notice about the same thing, if that was given up too. Without it an opening would page for ever,
/// and an old release would put a held host back to work.
async fn last_word_after(work: &mut Work, id: i64) -> Result<Option<i64>> {
    let last = sqlx::query_scalar(
        "SELECT id FROM (
             SELECT later.id, later.state FROM deliveries stuck
             JOIN deliveries later ON later.channel_id = stuck.channel_id AND later.id > stuck.id
             WHERE stuck.id = $1
               AND (later.incident_id = stuck.incident_id AND later.kind LIKE 'incident.%' AND stuck.kind LIKE 'incident.%'
                    OR later.host_id = stuck.host_id AND later.kind LIKE 'hold.%' AND stuck.kind LIKE 'hold.%')
             ORDER BY later.id DESC LIMIT 1) latest
         WHERE state = 'abandoned'",
    );
    Ok(last.bind(id).fetch_optional(work.db()).await?)
}

/// Retry each of a channel's notices that can be
#[utoipa::path(post, path = "/api/v1/channels/{id}/retry", tag = "alerts", params(("id" = i64, Path)),
    responses((status = OK, body = Retried)))]
async fn retry_channel(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Retried>> {
    let mut work = Work::begin(&app, &caller).await?;
    let channel = channels::lock(&mut work, id).await?;
    let deliveries = make_due(&mut work, &channel, None).await?;
    work.commit().await?;
    Ok(Json(Retried { deliveries }))
}

/// Leaves out a notice that has been overtaken: an opening after its end would page for ever.
async fn make_due(work: &mut Work, channel: &Channel, only: Option<i64>) -> Result<i64> {
    if channel.disabled_reason.is_some() {
        return Err(Error::conflict("The channel is disabled. Enable it, or replace its URL."));
    }
    let due = sqlx::query(
        "UPDATE deliveries stuck SET state = 'pending', failures = 0, next_attempt_at = $3
         WHERE channel_id = $1 AND ($2::bigint IS NULL OR id = $2)
           AND state IN ('pending', 'abandoned') AND NOT is_claimed AND expires_at IS NULL
           AND NOT EXISTS (
               SELECT FROM deliveries later
               WHERE later.channel_id = $1 AND later.id > stuck.id AND later.incident_id = stuck.incident_id
                 AND later.kind LIKE 'incident.%' AND stuck.kind LIKE 'incident.%'
                 AND (later.state = 'delivered' OR later.is_claimed))
           AND NOT EXISTS (
               SELECT FROM deliveries later
               WHERE later.channel_id = $1 AND later.id > stuck.id AND later.host_id = stuck.host_id
                 AND later.kind LIKE 'hold.%' AND stuck.kind LIKE 'hold.%'
                 AND (later.state = 'delivered' OR later.is_claimed))",
    );
    let due = due.bind(channel.id).bind(only).bind(work.now).execute(work.db()).await?.rows_affected();
    if due > 0 {
        let summary = format!("Retried {} to {}", count(due as usize, "notice", "notices"), channel.name);
        work.audit(About::Server, "notice.retried", &summary).await?;
        work.signal(Signal::Outbox);
        work.changed(Change::Incidents);
    }
    Ok(due as i64)
}

/// Gives when to do it again. An open incident's notices stay, however old.
pub async fn prune(app: &App) -> Result<Timestamp> {
    let now = app.clock.now();
    let pruned = sqlx::query(
        "DELETE FROM deliveries WHERE id IN (
             SELECT id FROM deliveries WHERE created_at < $1
               AND (state <> 'pending' OR channel_id IN (SELECT id FROM channels WHERE disabled_reason IS NOT NULL))
               AND NOT EXISTS (SELECT FROM incidents WHERE incidents.id = incident_id AND resolved_at IS NULL)
             LIMIT $2 FOR UPDATE SKIP LOCKED)",
    );
    let before = crate::steady::expiry_time(app, &app.pool).await? - KEPT_FOR;
    let pruned = pruned.bind(before).bind(PRUNED_AT_ONCE).execute(&app.pool).await?.rows_affected();
    Ok(if pruned < PRUNED_AT_ONCE as u64 { now + TimeDelta::hours(1) } else { now })
}
