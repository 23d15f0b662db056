//! A receiver of Remote Write 1.0 that holds its sender to the specification. As Prometheus does, it refuses
//! a whole request for one sample that is out of order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use gpuward_bench::rig::{TimeSeries, WriteRequest};
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub struct Shelf {
    /// The answer to every write, while there is one.
    pub outage: Option<StatusCode>,
    /// The answers to the next writes that hold samples.
    pub script: VecDeque<StatusCode>,
    pub last_headers: HeaderMap,
    pub empty_writes: usize,
    /// Each series, written as in PromQL, with its times and values.
    pub series: BTreeMap<String, Vec<(i64, f64)>>,
    breaches: Vec<String>,
}

pub struct Store {
    pub url: String,
    shelf: Arc<Mutex<Shelf>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Store {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, shelf) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<_>>::default());
        let router = axum::Router::new().route("/push", post(receive)).with_state(shelf.clone());
        Self {
            url,
            shelf,
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())),
        }
    }

    pub fn shelf(&self) -> MutexGuard<'_, Shelf> {
        let shelf = self.shelf.lock().unwrap();
        assert_eq!(shelf.breaches, [""; 0]);
        shelf
    }

    /// The values of the one series whose name and labels hold `words`.
    pub fn values(&self, words: &str) -> Vec<f64> {
        let shelf = self.shelf();
        let mut found = shelf.series.iter().filter(|(name, _)| name.contains(words));
        let values = found.next().map(|(_, samples)| samples.iter().map(|&(_, value)| value).collect());
        assert_eq!(found.next(), None);
        values.unwrap_or_default()
    }
}

async fn receive(State(shelf): State<Arc<Mutex<Shelf>>>, headers: HeaderMap, body: Bytes) -> Response {
    let mut shelf = shelf.lock().unwrap();
    let request = decode(&headers, &body).map_err(|breach| shelf.breaches.push(breach.to_string()));
    let request = request.unwrap_or_default();
    shelf.last_headers = headers;
    shelf.empty_writes += usize::from(request.is_empty());
    if let Some(status) = shelf.outage.or_else(|| shelf.script.pop_front_if(|_| !request.is_empty())) {
        return (status, [(header::LOCATION, "/push"), (header::RETRY_AFTER, "1")]).into_response();
    }
    let newest = |name| Some(shelf.series.get(name)?.last()?.0);
    if request.iter().any(|(name, samples)| newest(name) >= Some(samples[0].0)) {
        return (StatusCode::BAD_REQUEST, "out of order sample").into_response();
    }
    for (name, samples) in request {
        shelf.series.entry(name).or_default().extend(samples);
    }
    StatusCode::NO_CONTENT.into_response()
}

fn decode(headers: &HeaderMap, body: &[u8]) -> anyhow::Result<BTreeMap<String, Vec<(i64, f64)>>> {
    for (name, start) in [
        ("content-encoding", "snappy"),
        ("content-type", "application/x-protobuf"),
        ("user-agent", "gpuward/"),
        ("x-prometheus-remote-write-version", "0.1.0"),
    ] {
        anyhow::ensure!(
            headers.get(name).is_some_and(|it| it.as_bytes().starts_with(start.as_bytes())),
            "no {name}"
        );
    }
    let mut request = BTreeMap::new();
    for series in WriteRequest::decode(&*snap::raw::Decoder::new().decompress_vec(body)?)?.timeseries {
        let TimeSeries { labels, samples } = &series;
        anyhow::ensure!(
            labels.first().is_some_and(|label| label.name == "__name__")
                && labels.is_sorted_by(|one, next| one.name < next.name)
                && labels.iter().all(|label| !label.value.is_empty())
                && samples.is_sorted_by(|one, next| one.timestamp < next.timestamp)
                && !samples.is_empty(),
            "{series:?} is not well formed"
        );
        let pairs: Vec<_> =
            labels[1..].iter().map(|label| format!("{}={:?}", label.name, label.value)).collect();
        let name = format!("{}{{{}}}", labels[0].value, pairs.join(","));
        request.insert(name, samples.iter().map(|sample| (sample.timestamp, sample.value)).collect());
    }
    let values: usize = request.values().map(Vec::len).sum();
    anyhow::ensure!(values <= 10_000, "one request has {values} values");
    Ok(request)
}
