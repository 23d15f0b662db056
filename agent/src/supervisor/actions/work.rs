//! One repair as it goes: its steps, what they printed, and what must be put back afterwards.

use std::fmt::Display;

use gpuward_protocol::agent::ActionOutcome;

use super::undo::{Promises, Undo};
use super::{Ending, Journal};
use crate::supervisor::agent::Agent;
use crate::supervisor::holds::Raised;
use crate::supervisor::surveying;
use crate::system::{MpsRequest, Step, Unsearched};

/// Why a repair did not reach its end, in whole sentences.
#[derive(Debug)]
pub(super) enum Halt {
    Refused(String),
    Failed(String),
}

impl From<Unsearched> for Halt {
    fn from(cause: Unsearched) -> Self {
        Self::Refused(format!("The agent cannot tell what is running: {cause}."))
    }
}

/// What a repair did, in whole sentences.
pub(super) type Outcome = Result<String, Halt>;

pub(super) fn refuse<T>(reason: impl Into<String>) -> Result<T, Halt> {
    Err(Halt::Refused(reason.into()))
}

/// For `map_err`: says what did not happen, and then why.
pub(super) fn failed(what: impl Display) -> impl FnOnce(String) -> Halt {
    move |cause| Halt::Failed(format!("{what}: {cause}."))
}

pub(super) struct Work<'a> {
    pub agent: &'a Agent,
    pub(super) promises: Promises,
    /// Whether its steps are only those that a restart undoes, after which the repair may start over.
    pub is_preparing: bool,
    has_begun_for_good: bool,
    transcript: String,
    has_changed: bool,
    sampler_stopped: Option<Raised<'a>>,
    _under_way: Raised<'a>,
}

impl<'a> Work<'a> {
    pub fn new(agent: &'a Agent, promises: Promises) -> Self {
        let _under_way = agent.holds.begin_repair();
        Self {
            agent,
            promises,
            is_preparing: false,
            has_begun_for_good: false,
            transcript: String::new(),
            has_changed: false,
            sampler_stopped: None,
            _under_way,
        }
    }

    /// Lets go of the agent's own handles until the end.
    pub async fn stop_sampler(&mut self) -> Result<(), Halt> {
        let stopped = self.agent.holds.stop_sampler().await;
        let stopped = stopped.or_else(|cause| refuse(format!("The driver cannot be freed: {cause}.")))?;
        self.sampler_stopped = Some(stopped);
        Ok(())
    }

    pub async fn perform(&mut self, step: Step<'_>) -> Result<String, String> {
        let only_looks = matches!(
            step,
            Step::TellMps { request: MpsRequest::GetThreads | MpsRequest::GetMemory { .. }, .. }
        );
        if !(only_looks || self.is_preparing || self.has_begun_for_good) {
            let recorded = Journal::begin_for_good(self.agent);
            recorded.map_err(|error| {
                format!("the agent cannot record it, and so might run it twice: {error:#}")
            })?;
            self.has_begun_for_good = true;
        }
        self.has_changed |= !only_looks;
        let performed = self.agent.system.perform(step).await;
        self.transcript.push_str(&performed.transcript);
        performed.result
    }

    /// Call it before the change, which must not be made if this fails.
    pub fn promise(&mut self, undo: Undo) -> Result<(), Halt> {
        let saved = self.promises.add(self.agent, undo);
        saved.or_else(|error| {
            refuse(format!("The agent cannot record what it would have to restore: {error:#}."))
        })
    }

    /// Restores what was promised, however the repair went, and then lets the sampler return.
    pub async fn end(mut self, outcome: Outcome) -> Ending {
        let (outcome, detail) = match outcome {
            Ok(detail) => (ActionOutcome::Done, detail),
            Err(Halt::Refused(detail)) if !self.has_changed => (ActionOutcome::Refused, detail),
            Err(Halt::Refused(detail) | Halt::Failed(detail)) => (ActionOutcome::Failed, detail),
        };
        self.restore_after(outcome, detail).await
    }

    pub async fn restore_after(&mut self, mut outcome: ActionOutcome, mut detail: String) -> Ending {
        if outcome == ActionOutcome::Refused {
            self.promises.withdraw(self.agent, |_| true);
        }
        self.is_preparing = true;
        let (restored, lost) = self.restore().await;
        if !restored.is_empty() {
            detail.push_str(&format!(" Restored: {}.", restored.join(", ")));
        }
        if !lost.is_empty() {
            detail.push_str(&format!(" Not restored: {}.", lost.join("; ")));
            outcome = if outcome == ActionOutcome::Done { ActionOutcome::Failed } else { outcome };
        }
        if self.has_changed {
            // The server judges the result by the status that comes with it.
            surveying::afresh(self.agent).await;
        }
        Ending { output: std::mem::take(&mut self.transcript), ..Ending::new(outcome, detail) }
    }
}
