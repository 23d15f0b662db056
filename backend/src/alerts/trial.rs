//! The test button. Its message takes its turn like any other, so it breaks no rate.

use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{ChannelKind, ChannelTest, FleetNews, FleetNotice, NoticeKind, ProblemCode};
use tokio::time::{Instant, sleep};
use utoipa_axum::routes;
use uuid::Uuid;

use super::channels;
use super::destination::Clients;
use super::endpoint::Endpoint;
use super::reply::Verdict;
use super::sender::{Letter, Sender};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Path, Routes};
use crate::work::{About, Work};

/// How long it waits for its turn.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

pub fn routes(routes: &mut Routes) {
    routes.add(Access::ADMINISTRATOR, routes!(test_channel));
}

/// Send a test message now, once, and give the receiver's answer
#[utoipa::path(post, path = "/api/v1/channels/{id}/test", tag = "alerts", params(("id" = i64, Path)),
    responses((status = OK, body = ChannelTest)))]
async fn test_channel(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<Json<ChannelTest>> {
    let clients = Clients::new().map_err(anyhow::Error::from)?;
    let endpoint = take_turn(&app, &caller, id).await?;
    let (kind, url) = (NoticeKind::Test, app.site.url.clone());
    let summary = format!("{caller} tested the channel {}. Nothing is wrong.", endpoint.name);
    let notice = FleetNotice { kind, timestamp: app.clock.now(), data: FleetNews { summary }, url };
    let body = serde_json::to_string(&notice).map_err(anyhow::Error::from)?;
    let letter = Letter { message_id: Uuid::new_v4(), kind, host_id: None, body };
    let reply = Sender { app: &app, clients: &clients, endpoint: &endpoint }.send(&letter).await;
    endpoint.end_turn(&mut *app.pool.acquire().await?, app.clock.now(), &reply).await?;
    Ok(Json(ChannelTest { delivered: reply.verdict == Verdict::Accepted, answer: reply.answer }))
}

async fn take_turn(app: &App, caller: &str, id: i64) -> Result<Endpoint> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let mut work = Work::begin(app, caller).await?;
        let (channel, now) = (channels::lock(&mut work, id).await?, work.now);
        if channel.kind == ChannelKind::PowerCycle {
            return Err(Error::conflict("A power-cycle channel is sent nothing but real requests."));
        }
        if let Some(mut endpoint) = Endpoint::if_ready(work.db(), id, now).await? {
            endpoint.begin_turn(work.db(), now).await?;
            work.audit(About::Server, "channel.tested", &format!("Tested the channel {}", channel.name))
                .await?;
            work.commit().await?;
            return Ok(endpoint);
        }
        if Instant::now() >= deadline {
            let ready_at = sqlx::query_scalar("SELECT ready_at FROM channels WHERE id = $1").bind(id);
            let ready_at: Timestamp = ready_at.fetch_one(work.db()).await?;
            let seconds = (ready_at - now).num_seconds() + 1;
            let detail = format!("The receiver's rate allows no request now. Try again in {seconds} s.");
            return Err(Error::new(ProblemCode::TooManyRequests, detail));
        }
        work.commit().await?;
        sleep(POLL).await;
    }
}
