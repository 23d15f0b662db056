//! What the dashboard's list of incidents does: it follows the hints, and fetches again at its own pace.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::SystemTime;

use anyhow::Result;
use futures_util::FutureExt;
use gpuward_protocol::api::{Change, Incident, Page};
use reqwest::Method;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep};

use super::stopwatch::Sighting;
use crate::rig::Api;

const LIST: &str = "/api/v1/incidents?state=open&folded=true&sort=-id&limit=100";

/// Its pace depends on how many `gpus` the fleet has.
pub async fn watch(api: Api, gpus: u64, sightings: UnboundedSender<Sighting>) -> Result<Infallible> {
    let hinted = Notify::new();
    tokio::select! {
        failure = follow(&api, &hinted) => failure,
        failure = fetch(&api, &hinted, gpus, sightings) => failure,
    }
}

async fn follow(api: &Api, hinted: &Notify) -> Result<Infallible> {
    // The server ends a stream now and then, and a browser opens another.
    loop {
        let mut stream = Api::succeed(api.request(Method::GET, "/api/v1/changes")).await?;
        let mut text = String::new();
        while let Some(chunk) = stream.chunk().await? {
            text.push_str(str::from_utf8(&chunk)?);
            let lines: String = text.drain(..text.rfind('\n').unwrap_or_default()).collect();
            let mut hints = lines.lines().filter_map(|line| line.strip_prefix("data:"));
            if hints.any(|hint| hint.trim() == Change::Incidents.as_str()) {
                hinted.notify_one();
            }
        }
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
