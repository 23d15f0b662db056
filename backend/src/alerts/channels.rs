//! The routes for channels.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::Severity;
use gpuward_protocol::api::{Channel, ChannelKind, CreatedChannel, Delivery, NewChannel, Page, Topic};
use utoipa_axum::routes;

use super::{destination, webhook};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Paging, Path, Routes};
use crate::sql::{Conditions, Select};
use crate::text::check_name;
use crate::work::{About, Work};

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::ADMINISTRATOR, routes!(list_channels, create_channel))
        .add(Access::ADMINISTRATOR, routes!(delete_channel))
        .add(Access::ADMINISTRATOR, routes!(list_deliveries));
}

/// List channels
#[utoipa::path(get, path = "/api/v1/channels", tag = "alerts", params(Paging),
    responses((status = OK, body = Page<Channel>)))]
async fn list_channels(State(app): State<App>, paging: Paging) -> Result<Json<Page<Channel>>> {
    let mut select = Select::new("SELECT * FROM channels WHERE true");
    select.and("id > ?", paging.after::<i64>()?).push(" ORDER BY id");
    Ok(Json(paging.fetch(&app.pool, &mut select, |channel: &Channel| channel.id).await?))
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
    let url = destination::parse(new.url.as_deref().unwrap_or_default())?;
    let topics = topics_of(&new)?;
    let signing_key: [u8; 32] = rand::random();
    let mut work = Work::begin(&app, &caller).await?;
    let channel: Channel = sqlx::query_as(
        "INSERT INTO channels (name, kind, url, destination, signing_key, min_severity, topics, classes, labels, remind_minutes)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING RETURNING *",
    )
    .bind(name)
    .bind(new.kind)
    .bind(url.as_str())
    .bind(url.origin().ascii_serialization())
    .bind(signing_key)
    .bind(new.min_severity.unwrap_or(Severity::Warning))
    .bind(topics)
    .bind(&new.classes)
    .bind(sqlx::types::Json(&new.labels))
    .bind(new.remind_minutes)
    .fetch_optional(work.db())
    .await?
    .ok_or_else(|| match new.kind {
        ChannelKind::PowerCycle => Error::conflict(format!(
            "There is already a power-cycle channel, or another called {name}. Remove that one first."
        )),
        _ => Error::conflict(format!("There is already a channel called {name}.")),
    })?;
    work.audit(
        About::Server,
        "channel.added",
        &format!("Added the channel {name}, to {}", channel.destination),
    )
    .await?;
    work.commit().await?;
    Ok((
        StatusCode::CREATED,
        Json(CreatedChannel { channel, secret: Some(webhook::secret_of(&signing_key)) }),
    ))
}

fn topics_of(new: &NewChannel) -> Result<Vec<Topic>> {
    match (new.kind, new.topics.as_deref()) {
        (ChannelKind::Webhook, None) => Ok(vec![Topic::Incidents, Topic::Attention]),
        (ChannelKind::Webhook, Some([])) => Err(Error::invalid(
            "A channel with no topics would hear nothing. Name one, or leave `topics` out.",
        )),
        (ChannelKind::Webhook, Some(topics)) => {
            Ok(Topic::ALL.iter().copied().filter(|topic| topics.contains(topic)).collect())
        }
        (ChannelKind::PowerCycle, None | Some([])) => Ok(Vec::new()),
        (_, _) => Err(Error::invalid("A power-cycle channel hears of nothing else. Leave `topics` out.")),
    }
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

/// List a channel's deliveries, newest first
#[utoipa::path(get, path = "/api/v1/channels/{id}/deliveries", tag = "alerts", params(("id" = i64, Path), Paging),
    responses((status = OK, body = Page<Delivery>)))]
async fn list_deliveries(
    State(app): State<App>,
    Path(id): Path<i64>,
    paging: Paging,
) -> Result<Json<Page<Delivery>>> {
    let channel =
        sqlx::query("SELECT FROM channels WHERE id = $1").bind(id).fetch_optional(&app.pool).await?;
    channel.ok_or_else(|| Error::not_found(format!("channel {id}")))?;
    let mut select = Select::new(
        "SELECT *, (SELECT name FROM hosts WHERE id = host_id) AS host FROM deliveries WHERE true",
    );
    select.and("channel_id = ?", Some(id)).and("id < ?", paging.after::<i64>()?).push(" ORDER BY id DESC");
    Ok(Json(paging.fetch(&app.pool, &mut select, |delivery: &Delivery| delivery.id).await?))
}
