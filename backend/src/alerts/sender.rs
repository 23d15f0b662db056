//! One attempt to send a notice, in the form that the channel's service takes.

use std::time::Duration;

use futures_util::future::join_all;
use gpuward_protocol::HostId;
use gpuward_protocol::api::{ChannelKind, NoticeKind};
use reqwest::{RequestBuilder, header};
use url::Url;
use uuid::Uuid;

use super::destination::{Clients, TIMEOUT};
use super::endpoint::Endpoint;
use super::message::Message;
use super::reply::{Reply, Secrets, Verdict};
use super::services::alertmanager::{self, Alert};
use super::services::{discord, pagerduty, slack, teams};
use super::webhook;
use crate::app::App;
use crate::clock::Clock;
use crate::error::{Error, Result};

const ALERTS_PER_REQUEST: usize = 500;
/// A dead instance of a cluster holds up each request to the others by this much.
const ALERTMANAGER_TIMEOUT: Duration = Duration::from_secs(5);
/// A jump of the clock must not cut off an answer that is on its way.
const AFTER_A_JUMP: Duration = Duration::from_secs(1);

/// A notice as the outbox keeps it.
#[derive(sqlx::FromRow)]
pub struct Letter {
    pub message_id: Uuid,
    pub kind: NoticeKind,
    pub host_id: Option<HostId>,
    pub body: String,
}

impl Letter {
    /// The same at every attempt.
    pub fn id(&self) -> String {
        format!("msg_{}", self.message_id.simple())
    }
}

pub struct Sender<'a> {
    pub app: &'a App,
    pub clients: &'a Clients,
    pub endpoint: &'a Endpoint,
}

impl Sender<'_> {
    pub async fn send(&self, letter: &Letter) -> Reply {
        self.try_send(letter).await.unwrap_or_else(unsent)
    }

    /// Sends Alertmanager all that is firing or has just ended.
    pub async fn refresh(&self) -> Reply {
        let alerts = alertmanager::current(self.app, self.endpoint.id);
        async { self.post_to_cluster(&alerts.await?).await }.await.unwrap_or_else(unsent)
    }

    async fn try_send(&self, letter: &Letter) -> Result<Reply> {
        let Self { app, endpoint, .. } = *self;
        let message = || Message::read(letter).map_err(anyhow::Error::from);
        let url = Url::parse(&endpoint.url).map_err(anyhow::Error::from)?;
        let request = match endpoint.kind {
            ChannelKind::Webhook | ChannelKind::PowerCycle => {
                let (request, now) = (self.post(&url).body(letter.body.clone()), app.clock.now());
                webhook::signed(request, &endpoint.signing_keys(now), &letter.id(), now, &letter.body)
            }
            ChannelKind::Slack => self.post(&url).json(&slack::render(&message()?)),
            ChannelKind::Discord => {
                self.post(&discord::waiting(url.clone())).json(&discord::render(&message()?))
            }
            ChannelKind::Teams => self.post(&url).json(&teams::render(&message()?)),
            ChannelKind::PagerDuty => {
                let routing_key = endpoint.routing_key.as_deref().unwrap_or_default();
                self.post(&url).json(&pagerduty::render(&message()?, routing_key, endpoint.namespace))
            }
            ChannelKind::Alertmanager => {
                let message = message()?;
                let alerts = alertmanager::apply(app, endpoint.id, &message).await?;
                return self.post_to_cluster(&alerts).await;
            }
        };
        Ok(self.exchange(&url, request).await)
    }

    /// One instance is enough for a page, and the next refresh reaches those that were down.
    async fn post_to_cluster(&self, alerts: &[Alert]) -> Result<Reply> {
        let urls = [&self.endpoint.url].into_iter().chain(&self.endpoint.peers).map(|url| Url::parse(url));
        let urls: Vec<_> = urls.collect::<Result<_, _>>().map_err(anyhow::Error::from)?;
        let mut replies = join_all(urls.iter().map(|url| self.post_to_instance(url, alerts))).await;
        if replies.len() == 1 {
            return Ok(replies.remove(0));
        }
        let answers = urls.iter().zip(&replies);
        let answers =
            answers.map(|(url, reply)| format!("{}: {}", url.origin().ascii_serialization(), reply.answer));
        let with = |verdict| replies.iter().filter(|reply| reply.verdict == verdict).count();
        let verdict = match with(Verdict::Accepted) {
            0 if with(Verdict::Refused) == replies.len() => Verdict::Refused,
            0 => Verdict::Failed { may_have_acted: true },
            accepted if accepted < replies.len() => Verdict::PartlyAccepted,
            _ => Verdict::Accepted,
        };
        // No instance may silence the others by asking for a pause.
        let pause = replies.iter().map(|reply| reply.pause).min().flatten();
        Ok(Reply { verdict, answer: answers.collect::<Vec<_>>().join(" "), pause })
    }

    async fn post_to_instance(&self, url: &Url, alerts: &[Alert]) -> Reply {
        let target = alertmanager::alerts_url(url.clone());
        let mut reply =
            Reply { verdict: Verdict::Accepted, answer: "Nothing is firing.".into(), pause: None };
        for batch in alerts.chunks(ALERTS_PER_REQUEST) {
            reply = self.exchange(url, self.post(&target).timeout(ALERTMANAGER_TIMEOUT).json(batch)).await;
            if reply.verdict != Verdict::Accepted {
                break;
            }
        }
        reply
    }

    fn post(&self, url: &Url) -> RequestBuilder {
        self.clients.to(url).post(url.clone()).header(header::CONTENT_TYPE, "application/json")
    }

    async fn exchange(&self, url: &Url, request: RequestBuilder) -> Reply {
        let secrets = Secrets::of(url, self.endpoint.routing_key.as_deref());
        let outcome = tokio::select! {
            outcome = request.send() => outcome,
            () = jumps_past_timeout(&self.app.clock) => return Reply::too_late(),
        };
        match outcome {
            Ok(response) => Reply::read(response, self.endpoint.kind, &secrets, self.app.clock.now()).await,
            Err(error) => Reply::failure(error),
        }
    }
}

/// The client's own time-out knows only the system's clock.
async fn jumps_past_timeout(clock: &Clock) {
    let (mut jumps, deadline) = (clock.jumps(), clock.now() + TIMEOUT);
    while jumps.changed().await.is_ok() && clock.now() < deadline {}
    tokio::time::sleep(AFTER_A_JUMP).await;
}

fn unsent(cause: Error) -> Reply {
    let verdict = Verdict::Failed { may_have_acted: false };
    Reply { verdict, answer: format!("It could not be sent: {cause}."), pause: None }
}
