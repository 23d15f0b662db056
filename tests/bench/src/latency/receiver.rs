//! A webhook's receiver on loopback.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use gpuward_protocol::api::{CreatedChannel, NewChannel, Notice, NoticeKind, Topic};
use standardwebhooks::Webhook;
use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedSender;

use super::stopwatch::Sighting;
use crate::rig::Api;

/// Makes a channel, and gives its receiver to run. Only a well-signed first notice counts as a sighting.
pub async fn subscribe(
    api: &Api,
    sightings: UnboundedSender<Sighting>,
) -> Result<impl Future<Output = std::io::Result<()>> + use<>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let channel = NewChannel {
        name: "stopwatch".to_owned(),
        url: Some(format!("http://{}/", listener.local_addr()?)),
        topics: Some(vec![Topic::Incidents]),
        ..NewChannel::default()
    };
    let created: CreatedChannel = api.post("/api/v1/channels", &channel).await?;
    let verifier = Arc::new(Webhook::new(&created.secret.unwrap_or_default())?);
    let receive = async move |headers: HeaderMap, body: Bytes| {
        let at = SystemTime::now();
        let notice = verifier.verify(&body, &headers).ok().and_then(|()| serde_json::from_slice(&body).ok());
        match notice {
            Some(Notice { kind: NoticeKind::Opened, data, .. }) => {
                // It fails only once the stopwatch has gone.
                let _ = sightings.send(Sighting { incident: data.id, host: data.host, at });
                StatusCode::OK
            }
            Some(_) => StatusCode::OK,
            None => StatusCode::BAD_REQUEST,
        }
    };
    Ok(axum::serve(listener, axum::Router::new().fallback(receive)).into_future())
}
