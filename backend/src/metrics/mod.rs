//! What Prometheus scrapes: this server's own metrics, and each host's GPU metrics as a target of its own.

mod fleet;
mod host;
mod meters;
mod process;
mod targets;

use std::io::Write;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use gpuward_diagnosis::exposition::CONTENT_TYPE;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
use tokio::time::timeout;
use utoipa_axum::routes;

pub use meters::Meters;
pub use targets::host_labels;

use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Routes, accepts};
use crate::telemetry::RemoteStore;

/// Half of the time that Prometheus gives a scrape by default.
const DATABASE_WAIT: Duration = Duration::from_secs(5);

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(get_server_metrics))
        .add(Access::VIEWER, routes!(host::get_host_metrics))
        .add(Access::VIEWER, routes!(targets::list_scrape_targets));
}

/// This server's own metrics and the fleet's counts, in Prometheus's text format
#[utoipa::path(get, path = "/metrics", tag = "metrics", responses((status = OK, body = str)))]
async fn get_server_metrics(State(app): State<App>, request: HeaderMap) -> Result<Response> {
    let snapshot = Snapshot::default();
    process::measure(&app, &snapshot)?;
    let reading = timeout(DATABASE_WAIT, read_database(&app, &snapshot)).await;
    let reading = reading.unwrap_or_else(|late| Err(Error::Internal(late.into())));
    let is_whole = reading.inspect_err(|error| tracing::warn!("/metrics lacks some counts: {error}")).is_ok();
    let help = "Whether this scrape has everything that is read from the database.";
    snapshot.gauge("gpuward_scrape_complete", help, Some(u8::from(is_whole).into()))?;
    let mut families = [app.meters.gather(), snapshot.0.gather()].concat();
    families.extend(app.remote.iter().flat_map(RemoteStore::counters));
    Ok(page(&request, TextEncoder::new().encode_to_string(&families)?))
}

/// When this fails, the server's own metrics are wanted most.
async fn read_database(app: &App, snapshot: &Snapshot) -> Result<()> {
    fleet::measure(app, snapshot).await?;
    if app.remote.is_some() {
        let (lag, bytes) = RemoteStore::measure_queue(app).await?;
        let help = "How long the oldest unsent frame has waited.";
        snapshot.gauge("gpuward_remote_lag_seconds", help, Some(lag.as_seconds_f64().max(0.0)))?;
        let help = "The queue's size on the database's disk.";
        snapshot.gauge("gpuward_remote_queue_bytes", help, Some(bytes as f64))?;
    }
    Ok(())
}

/// The metrics that are read afresh for one scrape, so that none can outlive its cause.
#[derive(Default)]
struct Snapshot(Registry);

impl Snapshot {
    fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(gauges.clone()))?;
        Ok(gauges)
    }

    /// What could not be read is left out.
    fn gauge(&self, name: &str, help: &str, value: Option<f64>) -> Result<()> {
        let gauges = self.gauges(name, help, &[])?;
        if let Some(value) = value {
            gauges.with_label_values::<&str>(&[]).set(value);
        }
        Ok(())
    }
}

impl From<prometheus::Error> for Error {
    fn from(error: prometheus::Error) -> Self {
        Self::Internal(error.into())
    }
}

/// A page is mostly the same labels over and over, so the cheapest compression saves nearly all of it.
fn page(request: &HeaderMap, text: String) -> Response {
    let headers = [(header::CONTENT_TYPE, CONTENT_TYPE), (header::VARY, "accept-encoding")];
    let encodings = request.get(header::ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    match encodings.filter(|encodings| accepts(encodings, "gzip")).and_then(|_| gzip(&text).ok()) {
        Some(packed) => (headers, [(header::CONTENT_ENCODING, "gzip")], packed).into_response(),
        None => (headers, text).into_response(),
    }
}

fn gzip(text: &str) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}
