//! What the dashboard's list of incidents does: it follows the hints, and fetches again at its own pace.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::SystemTime;

use anyhow::Result;
use futures_util::FutureExt;
use gpuward_protocol::api::{Change, Incident, Page};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep};

use super::stopwatch::Sighting;
use crate::rig::Api;

const LIST: &str = "/api/v1/incidents?state=open&folded=true&sort=-id&limit=100";

/// Its pace depends on how many `gpus` the fleet has.
pub async fn watch(api: Api, gpus: u64, sightings: UnboundedSender<Sighting>) -> Result<Infallible> {
    let hinted = Notify::new();
    let following = api.follow(|topic| {
        if topic == Change::Incidents {
            hinted.notify_one();
        }
    });
    tokio::select! {
        failure = following => failure,
        failure = fetch(&api, &hinted, gpus, sightings) => failure,
    }
}

async fn fetch(
    api: &Api,
    hinted: &Notify,
    gpus: u64,
    sightings: UnboundedSender<Sighting>,
) -> Result<Infallible> {
    let (opened, mut seen) = (Instant::now(), HashSet::new());
    loop {
        hinted.notified().await;
        sleep(Change::Incidents.wait(gpus, opened.elapsed()).unwrap_or(Change::POLL)).await;
        // This fetch answers every hint so far.
        hinted.notified().now_or_never();
        let page: Page<Incident> = api.get(LIST).await?;
        let at = SystemTime::now();
        for incident in page.items.into_iter().filter(|incident| seen.insert(incident.id)) {
            sightings.send(Sighting { incident: incident.id, host: incident.host, at })?;
        }
    }
}
