//! A webhook receiver on loopback, which checks signatures with the official library.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use gpuward_protocol::api::{CreatedChannel, Notice, NoticeKind};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use standardwebhooks::{Webhook, WebhookError};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, eventually};

#[derive(Default)]
struct Inbox {
    requests: Vec<(HeaderMap, Bytes)>,
    /// The answers to the next requests. After them it answers 200.
    script: VecDeque<Response>,
}

pub struct Receiver {
    pub channel: CreatedChannel,
    inbox: Arc<Mutex<Inbox>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    /// Starts one, and makes a channel for it that hears of incidents.
    pub async fn subscribe(api: &Api) -> Self {
        Self::subscribe_with(api, json!({"topics": ["incidents"]})).await
    }

    /// The same, for a channel with these settings.
    pub async fn subscribe_with(api: &Api, settings: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let inbox = Arc::<Mutex<Inbox>>::default();
        let router = axum::Router::new().fallback(receive).with_state(inbox.clone());
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
        let mut channel = json!({"name": address.to_string(), "kind": "webhook", "url": format!("http://{address}/secret-path")});
        channel.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        Self { channel: api.post("/api/v1/channels", channel).await.json(), inbox, _server: server }
    }

    pub fn will_answer(&self, response: impl IntoResponse) {
        self.inbox.lock().unwrap().script.push_back(response.into_response());
    }

    /// The id and the body of each request so far. All have been verified.
    pub fn bodies<T: DeserializeOwned>(&self) -> Vec<(String, T)> {
        let verifier = Webhook::new(self.channel.secret.as_ref().unwrap()).unwrap();
        let inbox = self.inbox.lock().unwrap();
        let verified = inbox.requests.iter().map(|(headers, body)| {
            let header = |name: &str| headers[name].to_str().unwrap();
            match verifier.verify(body, headers) {
                // The library reads the real clock, and the test has moved the server's.
                Err(WebhookError::FutureTimestampError) => {
                    let sent_at = header("webhook-timestamp").parse().unwrap();
                    let signature = verifier.sign(header("webhook-id"), sent_at, body).unwrap();
                    assert_eq!(signature, header("webhook-signature"));
                }
                verdict => verdict.expect("a good signature"),
            }
            (header("webhook-id").to_owned(), serde_json::from_slice(body).unwrap())
        });
        verified.collect()
    }

    pub fn notices(&self) -> Vec<(String, Notice)> {
        self.bodies()
    }

    /// Waits for a notice of this kind.
    pub async fn first_of<T: DeserializeOwned>(&self, kind: NoticeKind) -> T {
        let body = eventually(kind.as_str(), async || {
            self.bodies::<Value>().into_iter().find(|(_, body)| body["type"] == kind.as_str())
        });
        serde_json::from_value(body.await.1).unwrap()
    }

    /// Drops the requests so far.
    pub fn forget(&self) {
        self.inbox.lock().unwrap().requests.clear();
    }

    pub fn requests(&self) -> usize {
        self.inbox.lock().unwrap().requests.len()
    }

    pub async fn wait_for(&self, count: usize) -> Vec<(String, Notice)> {
        eventually(&format!("{count} webhooks arrive"), async || {
            (self.requests() >= count).then(|| self.notices())
        })
        .await
    }
}

async fn receive(State(inbox): State<Arc<Mutex<Inbox>>>, headers: HeaderMap, body: Bytes) -> Response {
    let mut inbox = inbox.lock().unwrap();
    inbox.requests.push((headers, body));
    inbox.script.pop_front().unwrap_or_default()
}
