//! The routes for channels.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::api::{Channel, ChannelKind, CreatedChannel, NewChannel, Page};
use sqlx::types::Json as Jsonb;
use utoipa_axum::routes;

use super::settings::{Address, Filters};
use super::{deliveries, disabling, trial, webhook};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Paging, Path, Routes};
use crate::signals::Signal;
use crate::sql::{Conditions, Select};
use crate::text::check_name;
use crate::work::{About, Work};

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::ADMINISTRATOR, routes!(list_channels, create_channel))
        .add(Access::ADMINISTRATOR, routes!(get_channel, change_channel, delete_channel))
        .add(Access::ADMINISTRATOR, routes!(enable_channel))
        .add(Access::ADMINISTRATOR, routes!(rotate_secret));
    trial::routes(routes);
    deliveries::routes(routes);
}

/// List channels
#[utoipa::path(get, path = "/api/v1/channels", tag = "alerts", params(Paging),
    responses((status = OK, body = Page<Channel>)))]
async fn list_channels(State(app): State<App>, paging: Paging) -> Result<Json<Page<Channel>>> {
    let mut select = Select::new("SELECT * FROM channels WHERE true");
    select.and("id > ?", paging.after::<i64>()?).push(" ORDER BY id");
    Ok(Json(paging.fetch(&app.pool, &mut select, |channel: &Channel| channel.id).await?))
}

/// Get a channel
#[utoipa::path(get, path = "/api/v1/channels/{id}", tag = "alerts", params(("id" = i64, Path)),
    responses((status = OK, body = Channel)))]
async fn get_channel(State(app): State<App>, Path(id): Path<i64>) -> Result<Json<Channel>> {
    let channel = sqlx::query_as("SELECT * FROM channels WHERE id = $1").bind(id).fetch_optional(&app.pool);
    channel.await?.map(Json).ok_or_else(|| Error::not_found(format!("channel {id}")))
}

/// Add a channel. It hears of what happens from now on
#[utoipa::path(post, path = "/api/v1/channels", tag = "alerts", request_body = NewChannel,
    responses((status = CREATED, body = CreatedChannel)))]
async fn create_channel(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(new): Body<NewChannel>,
) -> Result<(StatusCode, Json<CreatedChannel>)> {
    let name = new.name.trim();
    check_name("channel's name", name)?;
    let (address, filters) = (Address::of(&new, None)?, Filters::of(&new)?);
    let signing_key: [u8; 32] = rand::random();
    let mut work = Work::begin(&app, &caller).await?;
    let channel: Channel = sqlx::query_as(
        "INSERT INTO channels (name, kind, url, peers, routing_key, destination, signing_key, topics,
                               min_severity, classes, labels, remind_minutes)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) ON CONFLICT DO NOTHING RETURNING *",
    )
    .bind(name)
    .bind(new.kind)
    .bind(address.url)
    .bind(address.peers)
    .bind(address.routing_key)
    .bind(address.destination)
    .bind(signing_key)
    .bind(filters.topics)
    .bind(filters.min_severity)
    .bind(filters.classes)
    .bind(Jsonb(filters.labels))
    .bind(filters.remind_minutes)
    .fetch_optional(work.db())
    .await?
    .ok_or_else(|| match new.kind {
        ChannelKind::PowerCycle => Error::conflict(format!(
            "There is already a power-cycle channel, or another called {name}. Remove that one first."
        )),
        _ => name_taken(name),
    })?;
    let summary = format!("Added the channel {name}, to {}", channel.destination);
    work.audit(About::Server, "channel.added", &summary).await?;
    work.commit().await?;
    let secret = new.kind.is_signed().then(|| webhook::secret_of(&signing_key));
    Ok((StatusCode::CREATED, Json(CreatedChannel { channel, secret })))
}

/// Replace a channel's name and filters, and its URL or key if one is given, which also enables it
#[utoipa::path(put, path = "/api/v1/channels/{id}", tag = "alerts", params(("id" = i64, Path)),
    request_body = NewChannel, responses((status = OK, body = Channel)))]
async fn change_channel(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
    Body(new): Body<NewChannel>,
) -> Result<Json<Channel>> {
    let name = new.name.trim();
    check_name("channel's name", name)?;
    let mut work = Work::begin(&app, &caller).await?;
    let old = lock(&mut work, id).await?;
    if new.kind != old.kind {
        return Err(Error::conflict(format!("Its kind is {}, and cannot change. Add another.", old.kind)));
    }
    let filters = Filters::of(&new)?;
    if Address::is_given(&new) {
        readdress(&mut work, id, &new).await?;
        if old.disabled_reason.is_some() {
            disabling::enable(&mut work, id).await?;
        }
    }
    let channel: Channel = sqlx::query_as(
        "UPDATE channels SET (name, topics, min_severity, classes, labels, remind_minutes) = ($2, $3, $4, $5, $6, $7)
         WHERE id = $1 RETURNING *",
    )
    .bind(id)
    .bind(name)
    .bind(filters.topics)
    .bind(filters.min_severity)
    .bind(filters.classes)
    .bind(Jsonb(filters.labels))
    .bind(filters.remind_minutes)
    .fetch_one(work.db())
    .await
    .map_err(|error| match error.as_database_error() {
        Some(cause) if cause.is_unique_violation() => name_taken(name),
        _ => error.into(),
    })?;
    let edits = edits(&old, &channel, Address::is_given(&new));
    if !edits.is_empty() {
        let summary = format!("Changed the channel {}: {}", old.name, edits.join("; "));
        work.audit(About::Server, "channel.changed", &summary).await?;
        work.commit().await?;
    }
    Ok(Json(channel))
}

/// What the old receiver said does not bind a new one, so whatever waits is due at once.
async fn readdress(work: &mut Work, id: i64, new: &NewChannel) -> Result<()> {
    let old_url = sqlx::query_scalar("SELECT url FROM channels WHERE id = $1").bind(id);
    let old_url: String = old_url.fetch_one(work.db()).await?;
    let address = Address::of(new, Some(&old_url))?;
    sqlx::query(
        "WITH due AS (
             UPDATE deliveries SET next_attempt_at = $6
             WHERE channel_id = $1 AND state = 'pending' AND NOT is_claimed)
         UPDATE channels SET (url, peers, routing_key, destination) = ($2, $3, $4, $5),
             ready_at = CASE WHEN url = $2 THEN ready_at ELSE $6 END,
             refreshed_at = DEFAULT, last_error = NULL
         WHERE id = $1",
    )
    .bind(id)
    .bind(address.url)
    .bind(address.peers)
    .bind(address.routing_key)
    .bind(address.destination)
    .bind(work.now)
    .execute(work.db())
    .await?;
    work.signal(Signal::Outbox);
    Ok(())
}

fn edits(old: &Channel, new: &Channel, is_readdressed: bool) -> Vec<String> {
    let settings = |channel: &Channel| {
        [
            ("name", serde_json::json!(channel.name)),
            ("topics", serde_json::json!(channel.topics)),
            ("min_severity", serde_json::json!(channel.min_severity)),
            ("classes", serde_json::json!(channel.classes)),
            ("labels", serde_json::json!(channel.labels)),
            ("remind_minutes", serde_json::json!(channel.remind_minutes)),
        ]
    };
    let changed = settings(old).into_iter().zip(settings(new)).filter(|(was, is)| was != is);
    let changed = changed.map(|((name, was), (_, is))| format!("{name} from {was} to {is}"));
    changed.chain(is_readdressed.then(|| format!("a new URL or key, to {}", new.destination))).collect()
}

/// Enable a channel that its receiver had disabled, and send what it has missed
#[utoipa::path(post, path = "/api/v1/channels/{id}/enable", tag = "alerts", params(("id" = i64, Path)),
    responses((status = OK, body = Channel)))]
async fn enable_channel(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<Channel>> {
    let mut work = Work::begin(&app, &caller).await?;
    let mut channel = lock(&mut work, id).await?;
    if channel.disabled_reason.take().is_some() {
        channel.last_error = None;
        disabling::enable(&mut work, id).await?;
        work.audit(About::Server, "channel.enabled", &format!("Enabled the channel {}", channel.name))
            .await?;
    }
    work.commit().await?;
    Ok(Json(channel))
}

/// Make a new signing secret. For a day, requests are signed with the one before it too
#[utoipa::path(post, path = "/api/v1/channels/{id}/secret", tag = "alerts", params(("id" = i64, Path)),
    responses((status = OK, body = CreatedChannel)))]
async fn rotate_secret(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<CreatedChannel>> {
    let mut work = Work::begin(&app, &caller).await?;
    let channel = lock(&mut work, id).await?;
    if !channel.kind.is_signed() {
        return Err(Error::conflict("Only a webhook has a signing secret. Replace this one's URL or key."));
    }
    let signing_key: [u8; 32] = rand::random();
    let rotate = sqlx::query(
        "UPDATE channels SET old_signing_key = signing_key, signing_key = $2, rotated_at = $3 WHERE id = $1",
    );
    rotate.bind(id).bind(signing_key).bind(work.now).execute(work.db()).await?;
    let summary = format!("Made a new signing secret for the channel {}", channel.name);
    work.audit(About::Server, "channel.secret_rotated", &summary).await?;
    work.commit().await?;
    Ok(Json(CreatedChannel { channel, secret: Some(webhook::secret_of(&signing_key)) }))
}

/// Remove a channel, with any notices that wait for it
#[utoipa::path(delete, path = "/api/v1/channels/{id}", tag = "alerts", params(("id" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_channel(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let name: String = sqlx::query_scalar("DELETE FROM channels WHERE id = $1 RETURNING name")
        .bind(id)
        .fetch_optional(work.db())
        .await?
        .ok_or_else(|| Error::not_found(format!("channel {id}")))?;
    work.audit(About::Server, "channel.removed", &format!("Removed the channel {name}")).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn lock(work: &mut Work, id: i64) -> Result<Channel> {
    let channel = sqlx::query_as("SELECT * FROM channels WHERE id = $1 FOR NO KEY UPDATE").bind(id);
    channel.fetch_optional(work.db()).await?.ok_or_else(|| Error::not_found(format!("channel {id}")))
}

fn name_taken(name: &str) -> Error {
    Error::conflict(format!("There is already a channel called {name}."))
}
