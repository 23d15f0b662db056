//! Which reports get a transaction first, when more come than the database can take.
//!
//! Each lane has connections of its own, and together they leave a third of the pool for people, alerts and
//! routine reports. So a fault is stored at once while a whole fleet returns from an outage.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use gpuward_protocol::HostId;
use gpuward_protocol::agent::{Event, Observation, ProbeOutcome, Report};
use gpuward_protocol::api::ProblemCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::database::CONNECTION_WAIT;
use crate::error::{Error, Result};

/// A report with more is a flood or a backlog.
const FEW_EVENTS: usize = 64;
const FEW_FRAMES: usize = 8;
const LIVE_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// A fault that has just happened, or an answer that a repair waits for.
    Urgent,
    Ordinary,
    Bulk,
}

impl Lane {
    pub fn of(report: &Report) -> Self {
        let is_live = |event: &&Event| {
            event.at.boot == report.sent.boot && report.sent.boottime.since(event.at.boottime) < LIVE_FOR
        };
        if report.events.len() > FEW_EVENTS {
            Self::Bulk
        } else if report.events.iter().filter(is_live).any(|event| is_pressing(&event.observation)) {
            Self::Urgent
        } else if report.frames.len() > FEW_FRAMES {
            Self::Bulk
        } else {
            Self::Ordinary
        }
    }
}

fn is_pressing(observation: &Observation) -> bool {
    match observation {
        Observation::Kernel(_) | Observation::NvmlXid { .. } | Observation::Action(_) => true,
        Observation::Probe(result) => result.outcome == ProbeOutcome::Fail,
        _ => false,
    }
}

pub struct Turnstile {
    urgent: Queue,
    ordinary: Queue,
    bulk: Queue,
    /// One turn for each host, or its reports could fill a lane with waiting for its own lock.
    hosts: Mutex<HashMap<HostId, Arc<Semaphore>>>,
}

struct Queue {
    length: usize,
    places: Semaphore,
    turns: Semaphore,
}

pub struct Turn<'a> {
    _of_host: OwnedSemaphorePermit,
    _of_lane: SemaphorePermit<'a>,
}

impl Default for Turnstile {
    /// The queues are short, because an agent sends nothing newer while its report waits.
    fn default() -> Self {
        let queue =
            |length, turns| Queue { length, places: Semaphore::new(length), turns: Semaphore::new(turns) };
        Self { urgent: queue(512, 3), ordinary: queue(512, 5), bulk: queue(32, 2), hosts: Mutex::default() }
    }
}

impl Turnstile {
    pub async fn pass(&self, host: HostId, lane: Lane) -> Result<Turn<'_>> {
        let turn = tokio::time::timeout(CONNECTION_WAIT, self.wait(host, lane)).await.ok().flatten();
        turn.ok_or_else(|| Error::new(ProblemCode::Unavailable, "The server is busy. Try again shortly."))
    }

    /// How many reports wait in each lane.
    pub fn queued(&self) -> [(&'static str, usize); 3] {
        [("urgent", &self.urgent), ("ordinary", &self.ordinary), ("bulk", &self.bulk)]
            .map(|(lane, queue)| (lane, queue.length - queue.places.available_permits()))
    }

    async fn wait(&self, host: HostId, lane: Lane) -> Option<Turn<'_>> {
        let queue = match lane {
            Lane::Urgent => &self.urgent,
            Lane::Ordinary => &self.ordinary,
            Lane::Bulk => &self.bulk,
        };
        let _place = queue.places.try_acquire().ok()?;
        let of_host = self.of_host(host).acquire_owned().await.ok()?;
        Some(Turn { _of_host: of_host, _of_lane: queue.turns.acquire().await.ok()? })
    }

    fn of_host(&self, host: HostId) -> Arc<Semaphore> {
        let mut hosts = self.hosts.lock().unwrap_or_else(PoisonError::into_inner);
        hosts.entry(host).or_insert_with(|| Arc::new(Semaphore::new(1))).clone()
    }
}
