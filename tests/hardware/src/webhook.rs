//! A webhook receiver on loopback.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use gpuward_protocol::Severity;
use gpuward_protocol::api::{ChannelKind, CreatedChannel, NewChannel, Notice, Topic};
use tokio::net::TcpListener;

use crate::api::Api;

#[derive(Clone, Default)]
pub struct Receiver(Arc<Mutex<Vec<(Instant, Notice)>>>);

impl Receiver {
    /// Starts listening, and asks the server for every incident, however mild.
    pub async fn subscribe(api: &Api) -> Result<Self> {
        let receiver = Self::default();
        let notices = Arc::clone(&receiver.0);
        let keep = async move |Json(notice)| {
            notices.lock().unwrap_or_else(PoisonError::into_inner).push((Instant::now(), notice));
        };
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let channel = NewChannel {
            name: "hardware check".to_owned(),
            kind: ChannelKind::Webhook,
            url: Some(format!("http://{}/", listener.local_addr()?)),
            topics: Some(vec![Topic::Incidents]),
            min_severity: Some(Severity::Info),
            ..NewChannel::default()
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(keep))).into_future());
        api.post::<CreatedChannel>("channels", &channel).await?;
        Ok(receiver)
    }

    /// Each with the time that it arrived.
    pub fn notices(&self) -> Vec<(Instant, Notice)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
