//! Kubernetes: reading one cluster, and setting its nodes beside gpuward's hosts.
//!
//! Each server reads the cluster for itself, and keeps the last good reading. Only `shortfalls` stores anything.
//! Changing the cluster is opt-in and apart from that: `acting` does it for `schedulers`.

mod acting;
mod client;
mod daemons;
mod hosts;
mod objects;
mod pages;
mod reading;
mod shortfalls;
mod taints;
mod tenants;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};

pub use acting::Acting;
pub use client::KubernetesOptions;
pub use pages::routes;

use crate::app::App;
use client::Client;
use reading::Reading;

/// The least time between readings, however many people are looking.
const LEAST_REST: Duration = Duration::from_secs(5);
/// A large or struggling cluster rests for this many times as long as it took to read.
const REST_FACTOR: u32 = 4;
/// How often the cluster is read while nobody is looking.
const UNWATCHED_PERIOD: Duration = Duration::from_secs(300);
/// A request that finds the next reading this overdue waits a moment for it.
const OVERDUE: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_secs(3);

pub struct Cluster {
    client: Client,
    latest: watch::Sender<Latest>,
    wanted: Notify,
}

#[derive(Clone, Default)]
struct Latest {
    /// The last reading that was whole.
    reading: Option<Arc<Reading>>,
    /// Why the last attempt failed.
    error: Option<String>,
    /// When the next may begin.
    rested_at: Option<Instant>,
}

impl Cluster {
    /// The cluster that the options name, if any. It is not contacted yet, so it need not be up.
    pub async fn configured(options: &KubernetesOptions) -> anyhow::Result<Option<Self>> {
        let client = Client::configured(options).await?;
        Ok(client.map(|client| Self { client, latest: watch::Sender::default(), wanted: Notify::new() }))
    }

    /// What is known now. Asking also has the cluster read again, once it has rested.
    async fn look(&self) -> Latest {
        self.wanted.notify_one();
        let is_recent = |latest: &Latest| latest.rested_at.is_some_and(|at| at.elapsed() < OVERDUE);
        let _ = timeout(MOMENT, self.latest.subscribe().wait_for(is_recent)).await;
        self.latest.borrow().clone()
    }

    fn publish(&self, outcome: anyhow::Result<Reading>, rested_at: Instant) {
        self.latest.send_modify(|latest| {
            match (&outcome, &latest.error) {
                (Err(error), None) => {
                    tracing::warn!("reading Kubernetes failed, and will be tried again: {error:#}")
                }
                (Ok(_), Some(_)) => tracing::info!("reading Kubernetes works again"),
                _ => {}
            }
            latest.rested_at = Some(rested_at);
            latest.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
            if let Ok(reading) = outcome {
                latest.reading = Some(Arc::new(reading));
            }
        });
    }
}

/// Keeps the reading fresh for as long as the server runs.
pub async fn follow(cluster: Arc<Cluster>, app: App) {
    loop {
        let began = Instant::now();
        let outcome = Reading::take(&cluster.client, &app).await;
        let rested_at = Instant::now() + LEAST_REST.max(began.elapsed() * REST_FACTOR);
        if let Ok(reading) = &outcome
            && let Err(error) = shortfalls::track(&app, reading).await
        {
            tracing::warn!("cannot keep the incidents of Kubernetes' nodes up to date: {error}");
        }
        cluster.publish(outcome, rested_at);
        sleep_until(rested_at).await;
        let _ = timeout(UNWATCHED_PERIOD, cluster.wanted.notified()).await;
    }
}
