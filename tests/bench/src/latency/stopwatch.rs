//! Causes faults and clicks in turn, and times what comes of each.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use gpuward_protocol::IncidentId;
use gpuward_protocol::api::{Incident, NewRepair, Page, Repair, RepairState, Resolution};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::subject::{REPAIR, Subject};
use super::{browser, receiver};
use crate::load::GPUS;
use crate::rig::{Figures, Programs, Server, Spread, eventually, say};

/// Enough that a host's repair has ended before its next turn.
const SUBJECTS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);
/// Each round begins up to this much late, so that the rounds do not keep step with any timer.
const JITTER: Duration = Duration::from_millis(400);

pub struct Stopwatch<'a> {
    server: &'a Server,
    subjects: Vec<Subject>,
    webhooks: UnboundedReceiver<Sighting>,
    browser: UnboundedReceiver<Sighting>,

    to_webhook: Vec<Duration>,
    to_browser: Vec<Duration>,
    to_action: Vec<Duration>,
    _observers: JoinSet<()>,
}

/// The first news of an incident.
pub struct Sighting {
    pub incident: IncidentId,
    pub host: String,
    pub at: SystemTime,
}

impl<'a> Stopwatch<'a> {
    /// The dashboard's pace depends on how many `other_gpus` the fleet has.
    pub async fn start(programs: &Programs, server: &'a Server, other_gpus: u32) -> Result<Self> {
        let subjects =
            try_join_all((0..SUBJECTS).map(|number| Subject::start(programs, server, number))).await?;
        let gpus = u64::from(other_gpus + SUBJECTS as u32 * GPUS);

        let ((to_webhooks, webhooks), (to_browser, browser)) = (unbounded_channel(), unbounded_channel());
        let receiving = receiver::subscribe(&server.api, to_webhooks).await?;
        let watching = browser::watch(server.api.another()?, gpus, to_browser);
        let mut observers = JoinSet::new();
        observers.spawn(async { say(format!("the webhook's receiver stopped: {:?}", receiving.await)) });
        observers.spawn(async { say(format!("the browser stopped: {:?}", watching.await)) });
        Ok(Self {
            server,
            subjects,
            webhooks,
            browser,
            to_webhook: Vec::new(),
            to_browser: Vec::new(),
            to_action: Vec::new(),
            _observers: observers,
        })
    }

    /// With a `span`, the samples are spread over it and none begins after it. A failure ends them, as a miss.
    pub async fn measure(&mut self, samples: u32, span: Option<Duration>, target: Duration) -> Figures {
        let (mut figures, began) = (Figures::default(), Instant::now());
        for round in (0..samples).take_while(|_| span.is_none_or(|span| began.elapsed() < span)) {
            sleep_until(began + span.unwrap_or_default() * round / samples).await;
            if let Err(error) = self.round(round as usize).await {
                figures.target(false, format!("sample {} of {samples} failed: {error:#}", round + 1));
                break;
            }
            if (round + 1).is_multiple_of(50) {
                say(format!("{} of {samples} alerts and clicks have been timed", round + 1));
            }
        }
        for (path, times) in [
            ("kernel line to webhook", &mut self.to_webhook),
            ("kernel line to browser", &mut self.to_browser),
            ("click to action", &mut self.to_action),
        ] {
            let spread = Spread::from_iter(times.drain(..));
            figures
                .target(spread.percentile(99) < target, format!("{path}: {spread} (p99 under {target:?})"));
        }
        figures
    }

    async fn round(&mut self, round: usize) -> Result<()> {
        sleep(JITTER.mul_f64(rand::random())).await;
        let incident = self.time_alert(round % SUBJECTS).await?;
        self.put_behind(incident).await?;
        self.time_click((round + SUBJECTS / 2) % SUBJECTS).await
    }

    async fn time_alert(&mut self, subject: usize) -> Result<IncidentId> {
        let subject = &mut self.subjects[subject];
        let logged = subject.fail()?;
        let told = first_of(&mut self.webhooks, &subject.name).await.context("no webhook came")?;
        let shown = first_of(&mut self.browser, &subject.name).await.context("the browser showed nothing")?;
        ensure!(told.incident == shown.incident, "one line opened two incidents");
        self.to_webhook.push(told.at.duration_since(logged)?);
        self.to_browser.push(shown.at.duration_since(logged)?);
        Ok(told.incident)
    }

    /// Closes an incident and makes it old news, so that the next is not folded into a storm with it.
    async fn put_behind(&self, incident: IncidentId) -> Result<()> {
        let resolution = Resolution { reason: "It has been timed.".to_owned() };
        self.server
            .api
            .post::<Incident>(&format!("/api/v1/incidents/{incident}/resolve"), &resolution)
            .await?;
        let age = sqlx::query("UPDATE incidents SET raised_at = raised_at - interval '1 hour' WHERE id = $1");
        age.bind(incident.0).execute(&self.server.sql).await?;
        Ok(())
    }

    async fn time_click(&mut self, subject: usize) -> Result<()> {
        let (api, subject) = (&self.server.api, &self.subjects[subject]);
        let last = eventually("a host's last repair has ended", PATIENCE, async || {
            let mut page: Page<Repair> =
                api.get(&format!("/api/v1/repairs?host={}&limit=1", subject.name)).await?;
            Ok(Some(page.items.pop()).filter(|last| last.iter().all(|repair| repair.ended_at.is_some())))
        });
        if let Some(last) = last.await? {
            ensure!(last.state == RepairState::Succeeded, "a repair failed: {:?}", last.conclusion);
        }
        let repair = NewRepair { repair: Some(REPAIR), ..NewRepair::default() };
        let clicked = SystemTime::now();
        api.post::<Repair>(&format!("/api/v1/hosts/{}/repairs", subject.name), &repair).await?;
        let started = async || Ok(subject.action_started()?.duration_since(clicked).ok());
        self.to_action.push(eventually("a repair's program starts", PATIENCE, started).await?);
        Ok(())
    }
}

async fn first_of(sightings: &mut UnboundedReceiver<Sighting>, host: &str) -> Option<Sighting> {
    let wanted = async {
        loop {
            let sighting = sightings.recv().await?;
            if sighting.host == host {
                return Some(sighting);
            }
        }
    };
    timeout(PATIENCE, wanted).await.ok()?
}
