//! A dead man's switch: a URL that is called only while this server could raise an alert.

use std::ops::RangeInclusive;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::api::{Heartbeat, NewHeartbeat};
use utoipa_axum::routes;

use super::destination::{self, Clients};
use super::{Courier, Router};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::Watch;
use crate::http::{Body, Routes};
use crate::text::with_causes;
use crate::work::{About, Work};
use crate::worker::Worker;

const SECONDS: RangeInclusive<i32> = 10..=3600;
const DEFAULT_SECONDS: i32 = 60;
/// Without any one of these, a fault could go untold.
const VITAL: [&str; 3] = [Watch::NAME, Router::NAME, Courier::NAME];
/// Each of them makes a pass every second, or one long pass when a whole fleet goes silent.
const STALLED_AFTER: TimeDelta = TimeDelta::minutes(1);

pub fn routes(routes: &mut Routes) {
    routes.add(Access::ADMINISTRATOR, routes!(get_heartbeat, set_heartbeat, remove_heartbeat));
}

/// Where the heartbeat goes, and what came of the latest
#[utoipa::path(get, path = "/api/v1/heartbeat", tag = "alerts", responses((status = OK, body = Heartbeat)))]
async fn get_heartbeat(State(app): State<App>) -> Result<Json<Heartbeat>> {
    Ok(Json(sqlx::query_as("SELECT * FROM heartbeat").fetch_optional(&app.pool).await?.unwrap_or_default()))
}

/// Set the URL that is called, with `GET`, for as long as alerts can be sent
#[utoipa::path(put, path = "/api/v1/heartbeat", tag = "alerts", request_body = NewHeartbeat,
    responses((status = OK, body = Heartbeat)))]
async fn set_heartbeat(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(new): Body<NewHeartbeat>,
) -> Result<Json<Heartbeat>> {
    let (url, seconds) = (destination::parse(&new.url)?, new.every_seconds.unwrap_or(DEFAULT_SECONDS));
    if !SECONDS.contains(&seconds) {
        let (least, most) = SECONDS.into_inner();
        return Err(Error::invalid(format!("every_seconds must be from {least} to {most}.")));
    }
    let origin = url.origin().ascii_serialization();
    let mut work = Work::begin(&app, &caller).await?;
    let set = sqlx::query_as(
        "INSERT INTO heartbeat (url, destination, every_seconds, next_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (only_row) DO UPDATE
         SET (url, destination, every_seconds, next_at, last_success_at, last_error) = ($1, $2, $3, $4, NULL, NULL)
         RETURNING *",
    );
    let heartbeat =
        set.bind(url.as_str()).bind(&origin).bind(seconds).bind(work.now).fetch_one(work.db()).await?;
    work.audit(About::Server, "heartbeat.set", &format!("Set the heartbeat to {origin}, every {seconds} s"))
        .await?;
    work.commit().await?;
    Ok(Json(heartbeat))
}

/// Stop the heartbeat
#[utoipa::path(delete, path = "/api/v1/heartbeat", tag = "alerts", responses((status = NO_CONTENT)))]
async fn remove_heartbeat(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let removed = sqlx::query_scalar::<_, String>("DELETE FROM heartbeat RETURNING destination");
    if let Some(origin) = removed.fetch_optional(work.db()).await? {
        work.audit(About::Server, "heartbeat.removed", &format!("Stopped the heartbeat to {origin}")).await?;
    }
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

pub struct Pacemaker(Clients);

impl Pacemaker {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(Clients::new()?))
    }

    async fn call(&self, url: &str) -> Result<(), String> {
        let url = destination::parse(url).map_err(|error| error.to_string())?;
        match self.0.to(&url).get(url.as_str()).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("The receiver answered {}.", response.status())),
            // The URL is a secret.
            Err(error) => Err(with_causes(error.without_url())),
        }
    }
}

impl Worker for Pacemaker {
    const NAME: &str = "sending the heartbeat";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn pass(&mut self, app: &App) -> Result<()> {
        let now = app.clock.now();
        if let Some(stalled) =
            VITAL.iter().find(|name| !app.vitals.has_worked_since(name, now - STALLED_AFTER))
        {
            // The call stays due, so a healthy server on the same database makes it.
            let note = sqlx::query(
                "UPDATE heartbeat SET last_error = $2 WHERE next_at <= $1 AND last_error IS DISTINCT FROM $2",
            );
            note.bind(now)
                .bind(format!("Not sent, because {stalled} is not working."))
                .execute(&app.pool)
                .await?;
            return Ok(());
        }
        // One server wins each call, and this write shows that its database still takes them.
        let claim = sqlx::query_scalar::<_, String>(
            "UPDATE heartbeat SET next_at = $1 + make_interval(secs => every_seconds) WHERE next_at <= $1 RETURNING url",
        );
        let Some(url) = claim.bind(now).fetch_optional(&app.pool).await? else { return Ok(()) };
        let error = self.call(&url).await.err();
        let record = sqlx::query(
            "UPDATE heartbeat SET last_error = $3, last_success_at = CASE WHEN $3 IS NULL THEN $2 ELSE last_success_at END
             WHERE url = $1",
        );
        record.bind(&url).bind(now).bind(error).execute(&app.pool).await?;
        Ok(())
    }
}
