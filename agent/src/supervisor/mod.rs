//! The role that watches a host and speaks for it. It never loads NVML or CUDA, so it goes on reporting
//! when the driver hangs.
//!
//! It is six loops over one [`Agent`], all in the caller's task:
//!
//! | Loop | Job |
//! |---|---|
//! | `sampling` | Keeps a sampler running, and feeds its readings to the view |
//! | `kernel` | Turns kernel lines and NVML's Xids into events |
//! | `surveying` | Keeps the survey of MPS, containers and the driver's files fresh |
//! | `probing` | Runs the probes that are due |
//! | `actions` | Takes the server's actions, one at a time |
//! | `reporting` | Enrols, and delivers the view and the spool |

mod actions;
mod agent;
mod backoff;
mod bounds;
mod delivery;
mod flood;
mod history;
mod holds;
pub(crate) mod identity;
mod kernel;
mod load;
mod mps;
mod probing;
mod reporting;
mod restating;
mod sampling;
mod schedule;
mod surveying;
#[cfg(test)]
mod tests;
pub(crate) mod usage;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuward_diagnosis::exposition;
use gpuward_protocol::agent::{DriverState, Frame, JobReport, Observation, Reach, limits};
use gpuward_protocol::{Boottime, PciAddress, RepairKind};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;

use self::agent::Agent;
use self::identity::Identity;
use self::reporting::Reporter;
pub(crate) use self::view::View;
use crate::clock::Clock;
use crate::launcher::Launcher;
use crate::spool::Spool;
use crate::state::StateDir;
use crate::system::System;
use crate::uplink::Uplink;

/// How much of the past is kept at full rate, to be sent when a fault comes.
pub const HISTORY: Duration = Duration::from_secs(600);
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The first report waits this long for the sampler.
const FIRST_ANSWER: Duration = Duration::from_secs(2);
/// How long a stop waits for a repair that is under way, and then for the last report.
const REPAIR_GRACE: Duration = Duration::from_secs(60);
const FAREWELL: Duration = Duration::from_secs(3);
/// A fault has this long to reach the server before hundreds of samples are written behind it.
const HEAD_START: Duration = Duration::from_millis(250);
const QUEUED_XIDS: usize = 256;

#[derive(Clone)]
pub struct Settings {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// Needed only until the host has enrolled.
    pub join_token: Option<String>,
    pub allowed_repairs: Vec<RepairKind>,
    pub history: Duration,
    pub simulated: bool,
}

/// The repairs that a host can allow. The others change nothing on it.
pub fn repairs_of_a_host() -> impl Iterator<Item = RepairKind> {
    RepairKind::ALL.iter().copied().filter(|repair| repair.changes_host())
}

/// Everything outside the supervisor. The simulator and the tests bring their own.
pub struct Surroundings {
    pub clock: Arc<dyn Clock>,
    pub system: Arc<dyn System>,
    pub launcher: Arc<dyn Launcher>,
    pub uplink: Arc<dyn Uplink>,
    pub state: StateDir,
    pub spool: Spool,
}

/// One run of the agent.
pub struct Supervisor {
    agent: Agent,
    identity: Identity,
    journal: actions::Journal,
}

impl Supervisor {
    /// Takes over the state folder, which the caller must have to itself.
    pub fn new(settings: Settings, surroundings: Surroundings) -> anyhow::Result<Self> {
        let now = surroundings.clock.now();
        let (identity, start) = Identity::begin_run(&surroundings.state, now, settings.join_token.is_some())?;
        let agent = Agent::new(settings, surroundings, start.run);
        agent.emit(Observation::AgentStarted {
            version: VERSION.to_owned(),
            first_of_boot: start.first_of_boot,
        });
        let journal = actions::Journal::recover(&agent)?;
        Ok(Self { agent, identity, journal })
    }

    /// Runs until `stop`, and fails only if the server refuses this host's first enrolment.
    pub async fn run(&self, stop: CancellationToken) -> anyhow::Result<()> {
        let agent = &self.agent;
        let mut reporter = Reporter::new(agent, self.identity.clone());
        let (xid_sender, xid_receiver) = mpsc::channel(QUEUED_XIDS);
        let mut kernel = kernel::Watcher::new(agent, xid_receiver);
        let stopping = async {
            stop.cancelled().await;
            let _ = timeout(REPAIR_GRACE, agent.holds.no_repair()).await;
        };
        tokio::select! {
            biased;
            () = stopping => {}
            never = kernel.run() => match never {},
            never = surveying::run(agent) => match never {},
            // Before the first sampler starts, which an unfinished repair must be able to prevent.
            never = actions::run(agent, self.journal.clone()) => match never {},
            never = sampling::run(agent, &xid_sender) => match never {},
            never = probing::run(agent) => match never {},
            never = beat(agent) => match never {},
            never = spool_histories(agent) => match never {},
            refusal = reporter.run() => return Err(refusal),
        }
        kernel.finish();
        if agent.history().is_owed() {
            agent.spool_history();
        }
        agent.spool_latest_frame();
        let _ = timeout(FAREWELL, reporter.farewell()).await;
        Ok(())
    }

    /// Lets go of the driver for a time, and returns once no child of the agent holds it.
    pub async fn pause(&self, duration: Duration) -> Result<(), String> {
        holds::pause(&self.agent, duration).await
    }

    /// Ends a pause early, and says whether there was one.
    pub fn resume(&self) -> bool {
        holds::resume(&self.agent)
    }

    /// Whether the server took the last report.
    pub fn is_accepted(&self) -> bool {
        self.agent.accepted.borrow().is_some()
    }

    pub fn is_repairing(&self) -> bool {
        futures_util::FutureExt::now_or_never(self.agent.holds.no_repair()).is_none()
    }

    /// The GPUs about which NVML does not answer.
    pub fn hung_gpus(&self) -> Vec<PciAddress> {
        let status = self.agent.view().status();
        let all_hang = status.driver.state == DriverState::Hung;
        status
            .slots
            .iter()
            .filter(|slot| all_hang || slot.reach == Reach::Hung)
            .map(|slot| slot.pci)
            .collect()
    }

    /// The GPUs' metrics, as Prometheus takes them.
    pub fn metrics(&self) -> String {
        let (settings, view) = (&self.agent.settings, self.agent.view());
        exposition::render(&exposition::Host {
            name: &settings.name,
            simulated: settings.simulated,
            driver_version: view.versions().driver.as_deref(),
            cards: view.cards(),
            status: Some(&view.status()),
            samples: &view.fresh_samples(self.agent.clock.now().boottime),
        })
    }

    /// Spools what `watch` found wrong with a job, cut to size. The caller vouches for whose job it is.
    pub fn report_job(&self, report: JobReport) {
        self.agent.emit(Observation::Job(bounds::job(report)));
    }

    /// Gives a simulated host a past: a GPU has been quiet since then, if the first reading finds it so.
    pub fn assume_quiet_since(&self, pci: PciAddress, since: Boottime) {
        self.agent.update(|view| view.set_quiet_from(pci, since));
    }

    /// Gives a simulated host a past: spools these frames, and waits until the server has them.
    pub async fn backfill(&self, frames: impl Iterator<Item = Frame>) {
        for frame in frames {
            self.agent.spool().push_frame(frame);
        }
        self.agent.report_due.notify_one();
        self.agent.delivered(Spool::is_empty).await;
    }

    /// Waits until the server has acknowledged a report and the start-up probes have run.
    pub async fn settled(&self) {
        self.agent.credential().await;
        self.agent.observe(|view| self.agent.schedule().is_under_way(view)).await;
    }
}

/// Keeps the minutes before each fault, once the fault itself is on its way.
async fn spool_histories(agent: &Agent) -> std::convert::Infallible {
    loop {
        agent.history_due.notified().await;
        tokio::time::sleep(HEAD_START).await;
        agent.spool_history();
    }
}

/// Makes the regular reports.
async fn beat(agent: &Agent) -> std::convert::Infallible {
    let _ = timeout(FIRST_ANSWER, agent.observe(View::has_answer)).await;
    agent.ready_to_report.cancel();
    let mut ticks = interval(limits::REPORT_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        agent.notice_resume();
        agent.scan_bus();
        agent.report_now();
    }
}
