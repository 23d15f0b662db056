//! What this process has done since it started. No label takes its value from a caller.

use std::time::{Duration, SystemTime};

use axum::extract::MatchedPath;
use axum::http::{Method, StatusCode};
use chrono::TimeDelta;
use gpuward_protocol::api::ProblemCode;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

use crate::error::{Error, Result};

const METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
const REQUEST_SECONDS: [f64; 9] = [0.002, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];
const LAG_SECONDS: [f64; 9] = [0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 3600.0, 86400.0];

pub struct Meters {
    pub(super) started: SystemTime,
    registry: Registry,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
    reports: IntCounterVec,
    events: IntCounterVec,
    ingest_lag: Histogram,
    passes: IntCounterVec,
    failures: IntCounterVec,
    worker_seconds: CounterVec,
}

impl Meters {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counters = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let request_seconds =
            HistogramOpts::new("gpuward_http_request_duration_seconds", "Time to the start of an answer.");
        let ingest_lag = HistogramOpts::new(
            "gpuward_ingest_lag_seconds",
            "Age of a report's oldest event, or else of its newest sample, once it is stored.",
        );
        let worker_seconds =
            Opts::new("gpuward_worker_busy_seconds_total", "Time spent in passes of background work.");
        let meters = Self {
            started: SystemTime::now(),
            requests: counters(
                "gpuward_http_requests_total",
                "Requests answered.",
                &["method", "route", "status"],
            )?,
            request_seconds: register(
                &registry,
                HistogramVec::new(request_seconds.buckets(REQUEST_SECONDS.into()), &["route"]),
            )?,
            reports: counters(
                "gpuward_reports_total",
                "Agents' reports, by what became of them.",
                &["outcome"],
            )?,
            events: counters("gpuward_events_total", "Events stored for the first time.", &[])?,
            ingest_lag: register(&registry, Histogram::with_opts(ingest_lag.buckets(LAG_SECONDS.into())))?,
            passes: counters("gpuward_worker_passes_total", "Passes of background work.", &["worker"])?,
            failures: counters(
                "gpuward_worker_failures_total",
                "Passes of background work that failed.",
                &["worker"],
            )?,
            worker_seconds: register(&registry, CounterVec::new(worker_seconds, &["worker"]))?,
            registry,
        };
        // A rate misses the first step of a counter that was not there at zero.
        for outcome in ["stored", "refused", "failed"] {
            meters.reports.with_label_values(&[outcome]).reset();
        }
        meters.count_events(0);
        Ok(meters)
    }

    pub(super) fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }

    pub fn count_report<T>(&self, result: &Result<T>) {
        let outcome = match result {
            Ok(_) => "stored",
            Err(Error::Refused(code, _)) if *code != ProblemCode::Unavailable => "refused",
            Err(_) => "failed",
        };
        self.reports.with_label_values(&[outcome]).inc();
    }

    pub fn count_events(&self, count: usize) {
        self.events.with_label_values::<&str>(&[]).inc_by(count as u64);
    }

    pub fn observe_ingest_lag(&self, lag: TimeDelta) {
        self.ingest_lag.observe(lag.as_seconds_f64().max(0.0));
    }

    pub fn count_pass(&self, worker: &'static str, took: Duration, failed: bool) {
        self.passes.with_label_values(&[worker]).inc();
        self.failures.with_label_values(&[worker]).inc_by(failed.into());
        self.worker_seconds.with_label_values(&[worker]).inc_by(took.as_secs_f64());
    }

    /// A route is counted under its pattern. The dashboard's files and unknown paths are all `other`.
    pub fn count_request(
        &self,
        method: &Method,
        route: Option<&MatchedPath>,
        status: StatusCode,
        took: Duration,
    ) {
        let method = METHODS.into_iter().find(|&known| method == known).unwrap_or("other");
        let route = route.map_or("other", MatchedPath::as_str);
        self.requests.with_label_values(&[method, route, status.as_str()]).inc();
        self.request_seconds.with_label_values(&[route]).observe(took.as_secs_f64());
    }
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    made: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = made?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
