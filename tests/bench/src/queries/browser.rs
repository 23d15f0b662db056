//! What the dashboard does with a page: it fetches on hints and on a timer. Every answer is timed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::join_all;
use gpuward_protocol::api::Change;
use reqwest::Method;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::pages::{EVERY_PAGE, Page, Query};
use super::subjects::Subject;
use crate::rig::{Api, Figures, Spread};

#[derive(Default)]
pub struct Stopwatch(Mutex<BTreeMap<&'static str, Record>>);

#[derive(Default)]
struct Record {
    times: Vec<Duration>,
    failure: Option<anyhow::Error>,
}

impl Stopwatch {
    pub async fn ask(&self, api: &Api, query: &Query, subject: &Subject) {
        let answer = async {
            let request = api.request(Method::GET, &subject.complete(query.path));
            let began = Instant::now();
            let body = Api::succeed(request).await?.bytes().await?;
            let took = began.elapsed();
            let answer: Value = serde_json::from_slice(&body)?;
            ensure!(
                answer.pointer(query.holds).is_some_and(|part| !part.is_null()),
                "the answer lacks {}",
                query.holds
            );
            Ok(took)
        };
        let answer = answer.await;
        let mut records = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let record = records.entry(query.path).or_default();
        match answer {
            Ok(took) => record.times.push(took),
            Err(failure) => record.failure = Some(failure),
        }
    }

    pub fn figures(&self, target: Duration) -> Figures {
        let (mut figures, mut all) = (Figures::default(), Vec::new());
        for (path, Record { times, failure }) in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter()
        {
            let spread: Spread = times.iter().copied().collect();
            match failure {
                Some(failure) => figures.target(false, format!("{path}: {failure:#}")),
                None => figures.target(spread.percentile(95) < target, format!("{path}: {spread}")),
            }
            all.extend(times);
        }
        figures
            .note(format!("All queries: {} (target for each: p95 under {target:?})", Spread::from_iter(all)));
        figures
    }
}

/// Returns only if the stream of hints fails.
pub async fn watch(
    api: Api,
    page: Page,
    subject: Subject,
    gpus: i64,
    stopwatch: Arc<Stopwatch>,
) -> Result<()> {
    let opened = Instant::now();
    let queries: Vec<_> = EVERY_PAGE.iter().chain(page).map(|query| (query, Notify::new())).collect();
    let hinted: Vec<_> = Change::ALL.iter().map(|_| Notify::new()).collect();
    let (api, subject, stopwatch, queries) = (&api, &subject, &stopwatch, &queries);

    let fetching = join_all(queries.iter().map(|(query, due)| async move {
        loop {
            due.notified().await;
            stopwatch.ask(api, query, subject).await;
        }
    }));
    let beating = join_all(Change::ALL.iter().zip(&hinted).map(|(topic, hinted)| async move {
        loop {
            hinted.notified().await;
            let Some(wait) = topic.wait(gpus.unsigned_abs(), opened.elapsed()) else { continue };
            sleep(wait).await;
            // This fetch answers for the hints that came meanwhile.
            hinted.notified().now_or_never();
            queries
                .iter()
                .filter(|(query, _)| query.topics.contains(topic))
                .for_each(|(_, due)| due.notify_one());
        }
    }));
    let polling = async {
        loop {
            queries.iter().for_each(|(_, due)| due.notify_one());
            sleep(Change::POLL).await;
        }
    };
    let following = api.follow(|topic| {
        hinted[topic as usize].notify_one();
        if topic == Change::Incidents {
            hinted[Change::Fleet as usize].notify_one();
        }
    });
    tokio::select! {
        Err(failure) = following => Err(failure),
        _ = async { tokio::join!(fetching, beating, polling) } => Ok(()),
    }
}
