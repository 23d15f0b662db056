//! What became of the samples, for Prometheus and for the log.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, Opts};

use super::client::Failure;
use super::{RemoteStore, queue};
use crate::app::App;
use crate::error::Result;

const LOG_EVERY: TimeDelta = TimeDelta::minutes(1);

pub enum Loss {
    Refused,
    Expired,
}

pub struct Meters {
    values: IntCounterVec,
    requests: IntCounterVec,
    unlogged: Mutex<Unlogged>,
}

#[derive(Default)]
struct Unlogged {
    values: i64,
    last_reason: String,
    quiet_until: Timestamp,
}

impl Meters {
    pub fn new() -> prometheus::Result<Self> {
        let values =
            Opts::new("gpuward_remote_values_total", "Values that left the queue, by what became of them.");
        let values = IntCounterVec::new(values, &["outcome"])?;
        // A rate misses the first step of a counter that was not there at zero.
        for outcome in ["sent", "refused", "expired"] {
            values.with_label_values(&[outcome]).reset();
        }
        let requests =
            Opts::new("gpuward_remote_requests_total", "Requests to the remote store, by its answer.");
        let requests = IntCounterVec::new(requests, &["api", "outcome"])?;
        Ok(Self { values, requests, unlogged: Mutex::default() })
    }

    pub fn count_request<T>(&self, api: &str, outcome: &Result<T, Failure>) {
        let outcome = match outcome {
            Ok(_) => "ok",
            Err(Failure::Refused { status, .. }) => status.as_str(),
            Err(Failure::Unanswered(_)) => "unanswered",
        };
        self.requests.with_label_values(&[api, outcome]).inc();
    }

    pub fn count_sent(&self, values: i64) {
        self.values.with_label_values(&["sent"]).inc_by(values.unsigned_abs());
    }

    pub fn count_lost(&self, loss: Loss, values: i64, reason: &impl Display) {
        let outcome = match loss {
            Loss::Refused => "refused",
            Loss::Expired => "expired",
        };
        self.values.with_label_values(&[outcome]).inc_by(values.unsigned_abs());
        if values > 0 {
            let mut unlogged = self.unlogged.lock().unwrap_or_else(PoisonError::into_inner);
            unlogged.values += values;
            unlogged.last_reason = reason.to_string();
        }
    }

    pub fn log_losses(&self, now: Timestamp) {
        let mut unlogged = self.unlogged.lock().unwrap_or_else(PoisonError::into_inner);
        if unlogged.values > 0 && unlogged.quiet_until <= now {
            tracing::warn!(
                "dropped {} values of telemetry, the last because {}",
                unlogged.values,
                unlogged.last_reason
            );
            *unlogged = Unlogged { quiet_until: now + LOG_EVERY, ..Unlogged::default() };
        }
    }
}

impl RemoteStore {
    /// Its part of the server's own metrics.
    pub fn counters(&self) -> Vec<MetricFamily> {
        let families = [self.meters.values.collect(), self.meters.requests.collect()];
        families.into_iter().flatten().filter(|family| !family.get_metric().is_empty()).collect()
    }

    /// How long the oldest unsent frame has waited, and the queue's bytes on disk.
    pub async fn measure_queue(app: &App) -> Result<(TimeDelta, i64)> {
        let now = app.clock.now();
        let oldest = queue::waiting(&app.readers).await?.first().map_or(now, |lane| lane.oldest);
        let size = sqlx::query_scalar("SELECT pg_total_relation_size('remote_queue')");
        Ok((now - oldest, size.fetch_one(&app.readers).await?))
    }
}
