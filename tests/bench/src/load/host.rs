//! One made-up host: its samples, and its reports.

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use gpuward_agent::uplink::{Client, Failure, Uplink};
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use gpuward_protocol::agent::{Enrolment, Event, Frame, Inventory, Observation, ProbeResult, Report, Run};
use gpuward_protocol::{HostId, Timestamp};
use gpuward_simulator::Sketch;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::news::{self, News, Progress};
use super::noise;

pub const GPUS: u32 = 8;
/// How late an agent's timer can be.
const JITTER_MICROSECONDS: i64 = 4_000;

/// Eight H100s, each with the 44 metrics that such a card has: all but a fan's speed and a vGPU licence.
pub struct Host {
    /// Once it has enrolled.
    pub id: Option<HostId>,
    pub credential: String,
    pub run: Run,
    sketch: Sketch,
    chance: SmallRng,
    energy_errors: [i64; GPUS as usize],
    news: News,
    reports_made: u64,
    events_made: u64,
    /// What the server's status shows. With none, it lacks the inventory too.
    told: Option<Vec<Option<Progress>>>,
}

/// The hosts from `sim-00001` on.
pub fn hosts(seed: u64, count: u32) -> Vec<Host> {
    (1..=count).map(|number| Host::new(seed, number)).collect()
}

/// How many values a frame holds.
pub fn values_in(frame: &Frame) -> u64 {
    frame.gpus.iter().map(|gpu| gpu.values.iter().count() as u64).sum()
}

impl Host {
    /// Hosts are numbered from 1.
    pub fn new(seed: u64, number: u32) -> Self {
        let now = Utc::now();
        let sketch = Sketch::new(seed, number, GPUS, now);
        let mut chance = SmallRng::seed_from_u64(seed.rotate_left(32) ^ u64::from(number));
        Self {
            id: None,
            credential: Uuid::new_v4().to_string(),
            run: Run { id: Uuid::new_v4(), started: sketch.stamp(now).boottime },
            news: News::new(&sketch, chance.random(), now),
            sketch,
            chance,
            energy_errors: Default::default(),
            reports_made: 0,
            events_made: 0,
            told: None,
        }
    }

    pub fn name(&self) -> String {
        self.sketch.name()
    }

    pub fn inventory(&self) -> Inventory {
        self.sketch.inventory()
    }

    /// The samples that were due at a time in the last 45 days. Calls must come in order of time.
    pub fn frame(&mut self, due: Timestamp) -> Frame {
        let at = due + TimeDelta::microseconds(self.chance.random_range(0..JITTER_MICROSECONDS));
        let mut gpus = self.sketch.samples(at);
        for (gpu, energy_error) in gpus.iter_mut().zip(&mut self.energy_errors) {
            noise::add(&mut gpu.values, energy_error, &mut self.chance);
        }
        Frame { at: self.sketch.stamp(at), gpus }
    }

    /// A frame for every 10 s from one time until just before another.
    pub fn frames(&mut self, from: Timestamp, to: Timestamp) -> Vec<Frame> {
        let times = std::iter::successors(Some(from), |&at| Some(at + REPORT_INTERVAL));
        times.take_while(|&at| at < to).map(|at| self.frame(at)).collect()
    }

    pub fn event(&mut self, at: Timestamp, observation: Observation) -> Event {
        self.events_made += 1;
        Event { spool: self.run.id, sequence: self.events_made, at: self.sketch.stamp(at), observation }
    }

    /// Does nothing if it has enrolled before.
    pub async fn enrol(&mut self, client: &Client, join_token: &str) -> Result<HostId> {
        if let Some(id) = self.id {
            return Ok(id);
        }
        let enrolment = Enrolment { name: self.name(), credential: self.credential.clone(), simulated: true };
        Ok(*self.id.insert(client.enrol(join_token, &enrolment).await?.host_id))
    }

    /// Sends one report, with the inventory and the status if the server lacks them. Says whether it had a status.
    pub async fn send(
        &mut self,
        client: &Client,
        frames: Vec<Frame>,
        events: Vec<Event>,
    ) -> Result<bool, Failure> {
        let now = Utc::now();
        let (told, progress) = (self.told.take(), self.news.follow(&self.sketch, now));
        self.reports_made += 1;
        let report = Report {
            sent: self.sketch.stamp(now),
            run: self.run,
            sequence: self.reports_made,
            inventory: told.is_none().then(|| self.inventory()),
            status: (told.as_ref() != Some(&progress)).then(|| news::status(&self.sketch, &progress, now)),
            frames,
            events,
            stopping: false,
        };
        let receipt = client.report(&self.credential, &report).await?;
        self.told = (!receipt.wants_state).then_some(progress);
        Ok(report.status.is_some())
    }

    pub(super) fn due_probes(&mut self) -> Vec<ProbeResult> {
        self.news.probes(Utc::now())
    }
}
