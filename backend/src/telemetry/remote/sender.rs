//! Emptying the queue into the store. No connection to the database is held while the store is asked.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use chrono::TimeDelta;
use futures_util::{StreamExt, stream};
use gpuward_protocol::Timestamp;
use reqwest::StatusCode;
use tokio::sync::Notify;

use super::client::{Failure, WRITE_TIMEOUT};
use super::meters::Loss;
use super::queue::{self, Lane, Unsent};
use super::{RemoteStore, write};
use crate::app::App;
use crate::error::Result;
use crate::steady;
use crate::worker::Worker;

const LANES_AT_ONCE: usize = 8;
/// How long a lane with a backlog is sent from, before the next has its turn.
const TURN: Duration = Duration::from_secs(2);
/// It outlasts a turn that ends with two slow requests, so it needs no renewing.
const LEASE: TimeDelta = TimeDelta::seconds(3 * WRITE_TIMEOUT.as_secs().cast_signed());
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Sender {
    /// Whether the store took the last request. Until it has, only empty ones are sent.
    is_open: bool,
    backoff: Duration,
    pause: Option<(Timestamp, String)>,
}

impl Worker for Sender {
    const NAME: &str = "sending telemetry";
    const PERIOD: Duration = Duration::from_secs(2);

    async fn pass(&mut self, app: &App) -> Result<()> {
        let Some(store) = &app.remote else { return Ok(()) };
        let now = app.clock.now();
        let lanes = queue::waiting(&app.pool).await?;
        self.pause.take_if(|(until, _)| *until <= now);
        if self.pause.is_none() {
            self.send(app, store, &lanes).await?;
        }
        // After sending, so that the servers' own downtime loses nothing.
        for lane in lanes.iter().filter(|lane| lane.oldest < now - store.keep_unsent) {
            let cutoff = steady::expiry_time(app, &app.pool).await? - store.keep_unsent;
            let values = lane.expire(&app.pool, cutoff).await?;
            store.meters.count_lost(Loss::Expired, values, &"they waited longer than --keep-unsent");
        }
        store.meters.log_losses(now);
        self.pause.as_ref().map_or(Ok(()), |(_, reason)| Err(anyhow!("{reason}").into()))
    }

    fn nudge(app: &App) -> Option<&Notify> {
        app.remote.as_ref().map(|store| &store.backlog)
    }
}

impl Sender {
    async fn send(&mut self, app: &App, store: &RemoteStore, lanes: &[Lane]) -> Result<()> {
        let round =
            Round { app, store, has_failed: AtomicBool::new(false), has_sent: AtomicBool::new(false) };
        let mut failure = None;
        if !self.is_open {
            failure =
                store.write(write::encode(&store.site, &[])?).await.err().filter(Failure::is_the_stores);
        }
        if failure.is_none() {
            let turns: Vec<_> = lanes.iter().map(|&lane| round.take_turn(lane)).collect();
            for outcome in stream::iter(turns).buffer_unordered(LANES_AT_ONCE).collect::<Vec<_>>().await {
                failure = failure.or(outcome?);
            }
        }
        self.is_open = failure.is_none();
        if self.is_open || round.has_sent.into_inner() {
            self.backoff = Duration::ZERO;
        }
        if let Some(failure) = failure {
            self.backoff = (2 * self.backoff).clamp(Self::PERIOD / 2, LONGEST_BACKOFF);
            let wait = self.backoff.max(failure.retry_after().min(LONGEST_RETRY_AFTER));
            self.pause = Some((app.clock.now() + wait, failure.to_string()));
        }
        Ok(())
    }
}

/// One pass over the lanes. It begins no request once the store has failed.
struct Round<'a> {
    app: &'a App,
    store: &'a RemoteStore,
    has_failed: AtomicBool,
    has_sent: AtomicBool,
}

impl Round<'_> {
    async fn take_turn(&self, lane: Lane) -> Result<Option<Failure>> {
        if self.has_failed.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let Some(lease) = lane.lease(&self.app.pool, self.app.clock.now(), LEASE).await? else {
            return Ok(None);
        };
        let outcome = self.drain(lane).await;
        lane.release(&self.app.pool, lease).await?;
        outcome
    }

    async fn drain(&self, lane: Lane) -> Result<Option<Failure>> {
        let began = Instant::now();
        loop {
            let mut in_order = lane.head(&self.app.pool).await?;
            let has_more = in_order.first().is_some_and(|frame| frame.has_more);
            // Some stores refuse a whole request for one late sample, so those travel apart.
            let late = in_order.split_off(in_order.partition_point(|frame| !frame.is_late));
            for frames in [in_order, late] {
                if let Some(failure) = self.deliver(lane, frames).await? {
                    self.has_failed.store(true, Ordering::Relaxed);
                    return Ok(Some(failure));
                }
            }
            if !has_more || self.has_failed.load(Ordering::Relaxed) {
                return Ok(None);
            }
            if began.elapsed() > TURN {
                self.store.backlog.notify_one();
                return Ok(None);
            }
        }
    }

    /// Sends one request, and gives its failure if others would meet the same.
    async fn deliver(&self, lane: Lane, frames: Vec<Unsent>) -> Result<Option<Failure>> {
        let Some(is_late) = frames.first().map(|frame| frame.is_late) else { return Ok(None) };
        let ids: Vec<_> = frames.iter().map(|frame| frame.id).collect();
        let values = frames.iter().map(|frame| i64::from(frame.size)).sum();
        let site = self.store.site.clone();
        let encoding = tokio::task::spawn_blocking(move || write::encode(&site, &frames));
        let failure = self.store.write(encoding.await.map_err(anyhow::Error::from)??).await.err();
        match &failure {
            Some(outage) if outage.may_retry() => return Ok(failure),
            Some(refusal) => self.store.meters.count_lost(Loss::Refused, values, refusal),
            None => {
                self.has_sent.store(true, Ordering::Relaxed);
                self.store.meters.count_sent(values);
            }
        }
        lane.remove(&self.app.pool, is_late, &ids).await?;
        Ok(failure.filter(Failure::is_the_stores))
    }
}

impl RemoteStore {
    async fn write(&self, body: Vec<u8>) -> Result<(), Failure> {
        let outcome = self.client.write(body).await;
        self.meters.count_request("write", &outcome);
        outcome
    }
}

impl Failure {
    /// The protocol forbids sending again after any 4xx but 429.
    fn may_retry(&self) -> bool {
        match self {
            Self::Refused { status, .. } => {
                !status.is_client_error() || *status == StatusCode::TOO_MANY_REQUESTS
            }
            Self::Unanswered(_) => true,
        }
    }

    /// Whether it says that the store is down, busy or shut to us, and nothing about the samples.
    fn is_the_stores(&self) -> bool {
        !matches!(self, Self::Refused { status, .. } if matches!(status.as_u16(), 400 | 409 | 413 | 422))
    }

    fn retry_after(&self) -> Duration {
        match self {
            Self::Refused { retry_after: Some(wait), .. } => *wait,
            _ => Duration::ZERO,
        }
    }
}
