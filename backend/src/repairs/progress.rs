//! Whether a repair's running step is over. No SQL.

use chrono::TimeDelta;
use gpuward_diagnosis::health::Case;
use gpuward_protocol::agent::{ActionOutcome, ActionResult, Command, DriverState, Fabric, Reach, SlotStatus};
use gpuward_protocol::api::{SchedulerJob, SchedulerNode, StepKind};
use gpuward_protocol::{RepairKind, Timestamp};

use super::Run;
use super::arguments::mps_clients;
use super::plan::gpu_name;
use super::stage::{Sent, Stage};
use super::verify::verify;
use crate::hosts::HostRecord;

const CLOSING_DEADLINE: TimeDelta = TimeDelta::minutes(10);
const ACTION_DEADLINE: TimeDelta = TimeDelta::minutes(10);
const JOBS_DEADLINE: TimeDelta = TimeDelta::hours(4);
const BOOT_DEADLINE: TimeDelta = TimeDelta::minutes(20);
/// How long after its agent starts a host gets to load its driver.
pub const DRIVER_GRACE: TimeDelta = TimeDelta::minutes(5);
/// A routine report, or a reading of a node that has not changed, causes no review.
const POLL: TimeDelta = TimeDelta::seconds(10);
const CLOSING_POLL: TimeDelta = TimeDelta::seconds(2);
/// How many jobs a step names.
const NAMED: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// Look again when the host reports a change, and at `until`.
    Waiting {
        detail: String,
        until: Timestamp,
    },
    /// Send the step's request. Only a command that merely looks is ever sent twice.
    Send,
    Done(String),
    Failed(Failure, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// The repair was tried, and the host is no better. Only this leads up the ladder.
    NotCured,
    HostNotBack,
    /// A refusal, a job, silence or a check that went wrong, none of which says anything of the GPU.
    Hindered,
}

pub struct Facts<'a> {
    pub run: &'a Run,
    pub host: &'a HostRecord,
    pub node: Option<&'a SchedulerNode>,
    /// The incidents that it must cure.
    pub cases: &'a [Case],
    /// The result of what the repair sent last.
    pub result: Option<&'a ActionResult>,
    /// Why nothing may be changed now.
    pub veto: Option<&'a str>,
    /// Why the deep results, though they passed, are not good enough.
    pub shortfall: Option<&'a str>,
    /// When the step began.
    pub started_at: Timestamp,
    pub now: Timestamp,
}

pub fn judge(stage: &Stage, facts: &Facts) -> Progress {
    let is_reboot = stage.sent.is_some() && facts.run.repair == RepairKind::Reboot;
    match (stage.step.kind, stage.sent) {
        (StepKind::Hold, _) => wait_for_closing(facts),
        (StepKind::Release, _) => Progress::Done(stage.step.detail.clone().unwrap_or_default()),
        (StepKind::WaitForBoot, _) => wait_for_boot(facts),
        (StepKind::Verify, None) => Progress::Send,
        (StepKind::Verify, Some(sent)) => await_proof(stage, sent, facts),
        (StepKind::Act | StepKind::PowerCycle, _) if facts.rebooted() && is_reboot => {
            Progress::Done("The host rebooted.".into())
        }
        _ if facts.rebooted() => {
            hindered("The host rebooted meanwhile, so what this repair was meant for is gone.")
        }
        (StepKind::WaitForJobs, _) => {
            facts.wait_for_jobs().unwrap_or_else(|| Progress::Done(emptiness(facts)))
        }
        (StepKind::SaveEvidence, None) => Progress::Send,
        (StepKind::Act | StepKind::PowerCycle, None) => recheck(stage, facts),
        (StepKind::PowerCycle, Some(_)) => {
            Progress::Done("The request to the site's webhook is queued.".into())
        }
        (StepKind::Act, Some(Sent { action: None, .. })) => {
            Progress::Done("Slurm is being asked to reboot it.".into())
        }
        (StepKind::SaveEvidence | StepKind::Act, Some(sent)) => await_result(stage, sent, facts),
    }
}

pub fn hindered(detail: impl Into<String>) -> Progress {
    Progress::Failed(Failure::Hindered, detail.into())
}

/// Waits until `patience` after `from`, and then fails.
fn wait(now: Timestamp, from: Timestamp, patience: TimeDelta, detail: String, failure: &str) -> Progress {
    let until = from + patience;
    match (now < until, patience.num_minutes()) {
        (true, _) => Progress::Waiting { detail, until },
        (false, minutes @ ..120) => hindered(format!("{failure} within {minutes} minutes.")),
        (false, _) => hindered(format!("{failure} within {} hours.", patience.num_hours())),
    }
}

impl Facts<'_> {
    /// Whether the host has booted since the repair began.
    pub fn rebooted(&self) -> bool {
        self.host.boot() != self.run.boot
    }

    fn poll(&self, every: TimeDelta, patience: TimeDelta, detail: String, failure: &str) -> Progress {
        match wait(self.now, self.started_at, patience, detail.clone(), failure) {
            Progress::Waiting { detail, until } => {
                Progress::Waiting { detail, until: until.min(self.now + every) }
            }
            Progress::Failed(kind, failure) => Progress::Failed(kind, format!("{failure} {detail}")),
            other => other,
        }
    }

    /// `None` once nothing runs, and the scheduler will start nothing.
    fn wait_for_jobs(&self) -> Option<Progress> {
        let host = self.host;
        let slots = self.run.slots.iter().filter_map(|&pci| host.status.slot(pci));
        let mut busy: Vec<_> = match self.run.repair {
            RepairKind::ConfigureMps => {
                mps_clients(host).take(NAMED).map(|client| format!("MPS, by pid {}", client.pid)).collect()
            }
            _ => slots.filter(|slot| slot.in_use).map(|slot| gpu_name(host, slot.pci)).collect(),
        };
        let jobs: Vec<_> = self.node.iter().flat_map(|node| jobs_in_the_way(node, self.run.repair)).collect();
        busy.extend(jobs.iter().take(NAMED).map(|job| match &job.stays_because {
            Some(why) => format!("job {} of {} ({why})", job.id, job.owner),
            None => format!("job {} of {}", job.id, job.owner),
        }));
        busy.extend((jobs.len() > NAMED).then(|| format!("{} more", jobs.len() - NAMED)));
        let is_unread = host.status.driver.state.is_unread();
        let detail = if !host.is_reporting(self.now) || is_unread {
            "Waiting for the host to say what runs on it.".to_owned()
        } else if !busy.is_empty() {
            let paused =
                self.veto.map(|veto| format!(" No pod is evicted for now. {veto}")).unwrap_or_default();
            format!("Still in use: {}. Nothing will be killed.{paused}", busy.join(", "))
        } else {
            not_closed(self.node?)?
        };
        Some(self.poll(POLL, JOBS_DEADLINE, detail, "The jobs did not end"))
    }
}

/// A scheduler does not say which GPU a job has, and a reboot ends even those that have none.
pub fn jobs_in_the_way(node: &SchedulerNode, repair: RepairKind) -> impl Iterator<Item = &SchedulerJob> {
    node.jobs.iter().filter(move |job| match repair {
        RepairKind::Reboot => true,
        RepairKind::ConfigureMps => false,
        _ => job.uses_gpus,
    })
}

fn not_closed(node: &SchedulerNode) -> Option<String> {
    let error = node.error.as_deref().unwrap_or_default();
    let detail = format!("Waiting for {} to close {} to new jobs. {error}", node.scheduler, node.node);
    (!node.closed).then(|| detail.trim_end().to_owned())
}

fn wait_for_closing(facts: &Facts) -> Progress {
    let until = match facts.run.repair {
        RepairKind::Drain => "Held until it is returned to service.",
        _ => "Held until the repair is verified.",
    };
    match facts.node.map(|node| (node, not_closed(node))) {
        None => Progress::Done(until.to_owned()),
        Some((node, None)) => Progress::Done(format!("{until} In {}, it takes no new job.", node.scheduler)),
        Some((_, Some(detail))) => {
            facts.poll(CLOSING_POLL, CLOSING_DEADLINE, detail, "The node was not closed")
        }
    }
}

fn emptiness(facts: &Facts) -> String {
    let mut slots = facts.run.slots.iter().filter_map(|&pci| facts.host.status.slot(pci));
    match slots.all(|slot| slot.processes.is_some()) {
        true => "Nothing is running.".to_owned(),
        false => "Nothing is known to be running. The agent checks again before it acts.".to_owned(),
    }
}

/// What made it safe to act must still hold, however long ago that was seen.
fn recheck(stage: &Stage, facts: &Facts) -> Progress {
    let is_reporting = facts.host.is_reporting(facts.now);
    match (facts.veto, stage.step.kind) {
        (Some(veto), _) => Progress::Waiting { detail: veto.to_owned(), until: facts.now + POLL },
        (None, StepKind::PowerCycle) if is_reporting => {
            hindered("The host is reporting again, so its power stays on.")
        }
        (None, StepKind::PowerCycle) => Progress::Send,
        _ if facts.run.has(StepKind::WaitForJobs) => facts.wait_for_jobs().unwrap_or(Progress::Send),
        _ if is_reporting => Progress::Send,
        _ => facts.poll(
            POLL,
            ACTION_DEADLINE,
            "Nothing is run on a silent host.".into(),
            "The host did not report",
        ),
    }
}

fn await_result(stage: &Stage, sent: Sent, facts: &Facts) -> Progress {
    let Some(ActionResult { outcome, detail, .. }) = facts.result else {
        return wait(
            facts.now,
            sent.at,
            ACTION_DEADLINE,
            "Waiting for the agent.".into(),
            "The agent gave no result",
        );
    };
    // A reboot that was not carried out says nothing of what one would cure.
    let is_tried = stage.changes_host() && facts.run.repair != RepairKind::Reboot;
    match outcome {
        ActionOutcome::Done => Progress::Done(detail.clone()),
        ActionOutcome::Failed if is_tried => Progress::Failed(Failure::NotCured, detail.clone()),
        ActionOutcome::Interrupted if is_tried => {
            Progress::Done(format!("{detail} The verification will tell."))
        }
        ActionOutcome::Interrupted if !stage.changes_host() && facts.now < sent.at + ACTION_DEADLINE => {
            Progress::Send
        }
        _ => hindered(detail),
    }
}

fn await_proof(stage: &Stage, sent: Sent, facts: &Facts) -> Progress {
    let (length, detail) = match stage.command {
        Some(Command::DeepProbe { seconds, .. }) => (seconds, format!("The test takes about {seconds} s.")),
        _ => (0, "Waiting for the agent.".to_owned()),
    };
    let length = TimeDelta::seconds(length.into());
    // It leaves time for a test that was cut short to run once more.
    let patience = ACTION_DEADLINE + length * 2;
    match facts.result {
        _ if facts.host.boot() != sent.boot => hindered("The host rebooted while it was being verified."),
        None => wait(facts.now, sent.at, patience, detail, "The agent gave no result"),
        Some(result) => match result.outcome {
            ActionOutcome::Done => verify(result, sent.at + length, facts),
            ActionOutcome::Interrupted if facts.now + length < sent.at + patience => Progress::Send,
            _ => hindered(&result.detail),
        },
    }
}

fn wait_for_boot(facts: &Facts) -> Progress {
    let host = facts.host;
    let deadline = facts.started_at + BOOT_DEADLINE;
    let Some(liveness) = host.liveness.as_ref().filter(|_| facts.rebooted()) else {
        let minutes = BOOT_DEADLINE.num_minutes();
        return match facts.result {
            // The agent answers before it calls the reboot program, and again if that fails.
            Some(result) if result.outcome != ActionOutcome::Done => hindered(&result.detail),
            _ if facts.now < deadline => {
                Progress::Waiting { detail: "Waiting for the host to boot.".into(), until: deadline }
            }
            _ if host.is_reporting(facts.now) => {
                hindered(format!("The host is still up after {minutes} minutes."))
            }
            _ => Progress::Failed(
                Failure::HostNotBack,
                format!("The host did not come back within {minutes} minutes."),
            ),
        };
    };
    let is_starting = |slot: &SlotStatus| {
        slot.reach == Reach::NotAsked || matches!(slot.fabric, Some(Fabric::NotStarted | Fabric::InProgress))
    };
    let any_is_starting = facts.run.slots.iter().filter_map(|&pci| host.status.slot(pci)).any(is_starting);
    let is_ready = host.status.driver.state == DriverState::Ready;
    let until = liveness.run_started_at().min(deadline) + DRIVER_GRACE;
    if (any_is_starting || !is_ready) && facts.now < until {
        Progress::Waiting { detail: "The host is back. Waiting for its driver.".into(), until }
    } else if is_ready {
        Progress::Done("The host is back, and its driver answers.".into())
    } else {
        let cause = host.status.driver.detail.as_deref().unwrap_or_default();
        let detail = format!("The host is back, but its driver does not answer. {cause}");
        Progress::Failed(failure_shown_by(host), detail.trim_end().to_owned())
    }
}

/// A status that shows no cure counts against the repair only if the agent could look.
pub fn failure_shown_by(host: &HostRecord) -> Failure {
    match host.status.driver.state {
        state if state.is_unread() || state == DriverState::NoPermission => Failure::Hindered,
        _ => Failure::NotCured,
    }
}
