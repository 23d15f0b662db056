//! A stand-in for Slack, Discord, Teams or PagerDuty on loopback, which enforces that service's limits.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use chrono::TimeDelta;
use gpuward::Clock;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::ChannelKind::{self, Discord, PagerDuty, Slack, Teams};
use gpuward_protocol::api::{CreatedChannel, Delivery};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::rules::{self, Check, require};
use crate::support::Api;

pub const KINDS: [ChannelKind; 4] = [Slack, Discord, Teams, PagerDuty];
pub const TOKEN: &str = "t0ken-in-the-path";
pub const ROUTING_KEY: &str = "R0UTINGKEYR0UTINGKEYR0UTINGKEY00";
/// Discord names no rate. This is the one that the stand-in tells in its headers.
const DISCORD_BUCKET: (usize, TimeDelta) = (5, TimeDelta::milliseconds(2500));

#[derive(Clone, Copy)]
pub enum Trouble {
    /// A 429 that asks for 40 s, in the service's own way.
    Throttle,
    /// With a body that quotes the request's secrets.
    Status(u16),
    Hang,
}

struct Ledger {
    kind: ChannelKind,
    clock: Clock,
    script: VecDeque<Trouble>,
    requests: Vec<Timestamp>,
    closed_until: Timestamp,
    posted: Vec<Value>,
    broken_rules: Vec<String>,
}

pub struct Service {
    pub kind: ChannelKind,
    pub url: String,
    /// The channel's path in the API.
    pub channel: String,
    ledger: Arc<Mutex<Ledger>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Service {
    /// Starts one, with a channel that hears of these topics.
    pub async fn subscribe(api: &Api, clock: &Clock, kind: ChannelKind, topics: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let ledger = Arc::new(Mutex::new(Ledger {
            kind,
            clock: clock.clone(),
            script: VecDeque::new(),
            requests: Vec::new(),
            closed_until: Timestamp::UNIX_EPOCH,
            posted: Vec::new(),
            broken_rules: Vec::new(),
        }));
        let router = axum::Router::new().fallback(receive).with_state(ledger.clone());
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
        let (name, url) = (format!("{kind} at {address}"), format!("http://{address}/hooks/{TOKEN}"));
        let key = (kind == PagerDuty).then_some(ROUTING_KEY);
        let new = json!({"name": name, "kind": kind, "url": url, "routing_key": key, "topics": topics});
        let created: CreatedChannel = api.post("/api/v1/channels", new).await.json();
        assert_eq!(created.secret, None);
        Self {
            kind,
            url,
            channel: format!("/api/v1/channels/{}", created.channel.id),
            ledger,
            _server: server,
        }
    }

    pub fn will(&self, troubles: &[Trouble]) {
        self.ledger.lock().unwrap().script.extend(troubles);
    }

    pub fn requests(&self) -> usize {
        self.ledger.lock().unwrap().requests.len()
    }

    /// What its users have seen. It fails if any request has broken a rule.
    pub fn posted(&self) -> Vec<Value> {
        let ledger = self.ledger.lock().unwrap();
        assert!(ledger.broken_rules.is_empty(), "{}: {:?}", self.kind, ledger.broken_rules);
        ledger.posted.clone()
    }

    /// Newest first.
    pub async fn log(&self, api: &Api) -> Vec<Delivery> {
        api.list(&format!("{}/deliveries", self.channel)).await
    }
}

async fn receive(
    State(ledger): State<Arc<Mutex<Ledger>>>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let response = ledger.lock().unwrap().answer(&uri, &headers, body);
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl Ledger {
    fn answer(&mut self, uri: &Uri, headers: &HeaderMap, body: Value) -> Option<Response> {
        let now = self.clock.now();
        self.requests.push(now);
        if let Err(rule) = self.check_rate(now) {
            self.broken_rules.push(rule);
            return Some(self.throttle(now));
        }
        if let Err(rule) = self.check_form(uri, headers, &body) {
            self.broken_rules.push(rule);
            return Some((StatusCode::BAD_REQUEST, "invalid_payload").into_response());
        }
        match self.script.pop_front() {
            Some(Trouble::Hang) => None,
            Some(Trouble::Throttle) => Some(self.throttle(now)),
            Some(Trouble::Status(status)) => {
                let words = format!("no_service at {uri} for {}", body["routing_key"]);
                Some((StatusCode::from_u16(status).unwrap(), words).into_response())
            }
            None => {
                self.posted.push(body);
                Some(self.accept(now))
            }
        }
    }

    fn within(&self, now: Timestamp, span: TimeDelta) -> usize {
        self.requests.iter().filter(|&&at| now - at < span).count()
    }

    fn check_rate(&self, now: Timestamp) -> Check {
        require(now >= self.closed_until, "a request came before the time that was asked for")?;
        let within = |seconds| self.within(now, TimeDelta::seconds(seconds));
        match self.kind {
            Slack => require(within(1) <= 1, "more than 1 a second"),
            Teams => require(within(1) <= 4 && within(300) <= 25, "more than 4 a second or 25 in 300 s"),
            PagerDuty => require(within(60) <= 120, "more than 120 a minute"),
            _ => Ok(()),
        }
    }

    fn check_form(&self, uri: &Uri, headers: &HeaderMap, body: &Value) -> Check {
        match self.kind {
            Slack => rules::slack(body),
            Discord => {
                require(uri.query() == Some("wait=true"), "without wait, a loss is silent")?;
                require(headers.contains_key("user-agent"), "no User-Agent").and(rules::discord(body))
            }
            Teams => {
                require(!headers.contains_key("authorization"), "an auth header").and(rules::teams(body))
            }
            _ => rules::pagerduty(body),
        }
    }

    fn throttle(&mut self, now: Timestamp) -> Response {
        let status = StatusCode::TOO_MANY_REQUESTS;
        match self.kind {
            Slack | Teams => {
                self.closed_until = now + TimeDelta::seconds(40);
                (status, [("retry-after", "40")]).into_response()
            }
            Discord => {
                self.closed_until = now + TimeDelta::milliseconds(40_750);
                (status, [("retry-after", "40")], Json(json!({"retry_after": 40.75}))).into_response()
            }
            _ => status.into_response(),
        }
    }

    fn accept(&mut self, now: Timestamp) -> Response {
        match self.kind {
            Slack => "ok".into_response(),
            Discord => {
                let (size, span) = DISCORD_BUCKET;
                let remaining = size.saturating_sub(self.within(now, span));
                if remaining == 0 {
                    self.closed_until = now + span;
                }
                let headers = [
                    ("x-ratelimit-remaining", remaining.to_string()),
                    ("x-ratelimit-reset-after", span.as_seconds_f64().to_string()),
                ];
                (headers, Json(json!({"id": "1"}))).into_response()
            }
            _ => StatusCode::ACCEPTED.into_response(),
        }
    }
}
