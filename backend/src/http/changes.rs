//! Live updates for browsers: hints to fetch again, as server-sent events.
//!
//! A stream holds one flag for each topic and no queue. So a browser that stops reading keeps nobody waiting,
//! and costs only its connection's buffers.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::stream::{self, BoxStream, StreamExt};
use gpuward_protocol::api::{Change, ProblemCode};
use tokio_util::task::AbortOnDropHandle;
use utoipa_axum::routes;

use super::Routes;
use crate::access::{self, Access};
use crate::app::App;
use crate::error::{Error, Result};

const MOST_STREAMS: usize = 2000;
/// The browser then connects again, which spreads browsers over servers that have come since.
const LIFETIME: Duration = Duration::from_secs(15 * 60);

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(follow_changes));
}

/// Follow changes
///
/// The data of each event is a `Change`. The stream starts with all of them, since anything may have
/// changed while the caller was away. It ends when the caller's session or token does.
#[utoipa::path(get, path = "/api/v1/changes", tag = "fleet",
    responses((status = OK, content_type = "text/event-stream", body = str)))]
async fn follow_changes(State(app): State<App>, headers: HeaderMap) -> Result<impl IntoResponse> {
    if app.signals.followers() >= MOST_STREAMS {
        let detail =
            format!("This server has {MOST_STREAMS} streams open already. Poll, or try again later.");
        return Err(Error::new(ProblemCode::Unavailable, detail));
    }
    let ended = tokio::time::timeout(LIFETIME, app.stop.clone().cancelled_owned());
    let events = stream::iter(Change::ALL.iter().copied())
        .chain(stream::select_all(Change::ALL.iter().map(|&topic| paced(&app, topic))))
        .map(|change| Ok::<_, Infallible>(Event::default().data(change.as_str())))
        // In a task of its own, so that a client that stops reading cannot stall it with a connection in hand.
        .take_until(AbortOnDropHandle::new(tokio::spawn(access::lapsed(app.clone(), headers))))
        .take_until(ended);
    // The header stops nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())))
}

/// Each topic has its own pace, so that those that never rest in a large fleet delay no incident.
fn paced(app: &App, topic: Change) -> BoxStream<'static, Change> {
    let pace = Duration::from_millis(if topic.is_urgent() { 50 } else { 250 });
    let hints = stream::unfold((app.signals.changes(topic), None), move |(mut changes, resume)| async move {
        if let Some(resume) = resume {
            tokio::time::sleep_until(resume).await;
        }
        changes.changed().await.ok()?;
        Some((topic, (changes, Some(tokio::time::Instant::now() + pace))))
    });
    hints.boxed()
}
