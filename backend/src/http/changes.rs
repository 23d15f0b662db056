//! Live updates for browsers: hints to fetch again, as server-sent events.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, stream};
use gpuward_protocol::api::Change;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;
use tokio_util::task::AbortOnDropHandle;
use utoipa_axum::routes;

use super::Routes;
use crate::access::{self, Access};
use crate::app::App;

/// A storm of changes costs a browser no more than one round of hints in this time.
const PACE: Duration = Duration::from_millis(150);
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
async fn follow_changes(State(app): State<App>, headers: HeaderMap) -> impl IntoResponse {
    let ended = tokio::time::timeout(LIFETIME, app.stop.clone().cancelled_owned());
    let events = stream::iter(Change::ALL.iter().copied())
        .chain(paced(app.signals.changes()))
        .map(|change| Ok::<_, Infallible>(Event::default().data(change.as_str())))
        // In a task of its own, so that a client that stops reading cannot stall it with a connection in hand.
        .take_until(AbortOnDropHandle::new(tokio::spawn(access::lapsed(app.clone(), headers))))
        .take_until(ended);
    // The header stops nginx from holding events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
}

fn paced(changes: Receiver<Change>) -> impl Stream<Item = Change> {
    let rounds = stream::unfold((changes, Duration::ZERO), async |(mut changes, pause)| {
        tokio::time::sleep(pause).await;
        let mut round = BTreeSet::new();
        match changes.recv().await {
            Ok(change) => round.extend([change]),
            Err(_) => round.extend(Change::ALL),
        }
        loop {
            match changes.try_recv() {
                Ok(change) => round.extend([change]),
                Err(TryRecvError::Lagged(_)) => round.extend(Change::ALL),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        Some((stream::iter(round), (changes, PACE)))
    });
    rounds.flatten()
}
