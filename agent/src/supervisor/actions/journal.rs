//! Remembers the actions that were taken, across crashes and reboots.

use std::collections::VecDeque;

use anyhow::Context;
use gpuward_protocol::agent::{Action, ActionOutcome, Command, Event, Observation};
use gpuward_protocol::{ActionId, BootId};
use serde::{Deserialize, Serialize};

use super::Ending;
use crate::supervisor::agent::Agent;

const FILE: &str = "actions.json";
/// Names the running repair for as long as it has only prepared, with steps that a restart undoes.
const PREPARING: &str = "preparing.json";
/// An older action has long since expired.
const REMEMBERED: usize = 256;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::supervisor) struct Journal {
    /// Oldest first.
    seen: VecDeque<ActionId>,
    unsettled: Option<Unsettled>,
    /// A reboot that has been reported, until its program is run.
    reboot_due: Option<Action>,
}

/// The last action, until its result is in the spool.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unsettled {
    Started {
        id: ActionId,
        boot: BootId,
        reboots: bool,
    },
    /// The result has its key already, so the server stores it once however often it is spooled.
    Finished(Box<Event>),
}

impl Journal {
    /// Reads the journal, and reports the last action, unless it is [interrupted](Self::interrupted).
    pub fn recover(agent: &Agent) -> anyhow::Result<Self> {
        let advice = "cannot tell which actions have run; if no repair is under way, remove the file";
        let mut journal: Self = agent.state.load(FILE).context(advice)?.unwrap_or_default();
        journal.reboot_due.take_if(|action| action.boot != agent.clock.now().boot);
        match journal.unsettled.take() {
            Some(Unsettled::Started { id, boot, reboots: true }) if boot != agent.clock.now().boot => {
                journal.finish(agent, id, Ending::new(ActionOutcome::Done, "The host has rebooted."));
            }
            Some(Unsettled::Finished(event)) => journal.settle(agent, *event),
            interrupted => journal.unsettled = interrupted,
        }
        Ok(journal)
    }

    /// The action that the last run began and did not finish.
    pub(super) fn interrupted(&self) -> Option<ActionId> {
        if let Some(Unsettled::Started { id, .. }) = self.unsettled { Some(id) } else { None }
    }

    /// Forgets the interrupted action if it had only prepared. It has no result, so the server offers it again.
    pub(super) fn forget_unbegun(&mut self, agent: &Agent) {
        let preparing = agent.state.load_or_ignore::<Option<ActionId>>(PREPARING).flatten();
        if let Some(id) = self.interrupted().filter(|&id| Some(id) == preparing) {
            self.seen.retain(|&seen| seen != id);
            self.unsettled = None;
            self.save_if_possible(agent);
        }
    }

    /// Call it before a step that must never run twice, and do not run the step if this fails.
    pub(super) fn begin_for_good(agent: &Agent) -> anyhow::Result<()> {
        agent.state.save(PREPARING, &None::<ActionId>)
    }

    /// Reports a reboot as done, and remembers with the same write that it is still to come.
    pub(super) fn promise_reboot(&mut self, agent: &Agent, action: &Action) {
        self.reboot_due = Some(action.clone());
        self.finish(agent, action.id, Ending::new(ActionOutcome::Done, "The host is rebooting."));
    }

    pub(super) fn settle_reboot(&mut self, agent: &Agent) {
        self.reboot_due = None;
        self.save_if_possible(agent);
    }

    pub(super) fn reboot_due(&self) -> Option<&Action> {
        self.reboot_due.as_ref()
    }

    pub(super) fn last(&self) -> Option<ActionId> {
        self.seen.back().copied()
    }

    pub(super) fn has_seen(&self, id: ActionId) -> bool {
        self.seen.contains(&id)
    }

    pub(super) fn start(&mut self, agent: &Agent, action: &Action) -> anyhow::Result<()> {
        tracing::info!("running action {}: {:?}", action.id, action.command);
        if action.command.repair().is_some() {
            agent.state.save(PREPARING, &Some(action.id))?;
        }
        self.remember(action.id);
        let reboots = matches!(action.command, Command::Reboot { .. });
        self.unsettled = Some(Unsettled::Started { id: action.id, boot: action.boot, reboots });
        agent.state.save(FILE, self)
    }

    pub(super) fn finish(&mut self, agent: &Agent, id: ActionId, ending: Ending) {
        tracing::info!("action {id} ended as {}: {}", ending.outcome, ending.detail);
        self.remember(id);
        let event = agent.event(agent.clock.now(), Observation::Action(ending.into_result(id)));
        self.unsettled = Some(Unsettled::Finished(Box::new(event.clone())));
        self.save_if_possible(agent);
        self.settle(agent, event);
    }

    fn settle(&mut self, agent: &Agent, event: Event) {
        agent.send(event);
        self.unsettled = None;
        self.save_if_possible(agent);
    }

    fn remember(&mut self, id: ActionId) {
        if !self.has_seen(id) {
            self.seen.push_back(id);
        }
        if self.seen.len() > REMEMBERED {
            self.seen.pop_front();
        }
    }

    /// At worst a restart reports the action as interrupted. It is not run again.
    fn save_if_possible(&self, agent: &Agent) {
        if let Err(error) = agent.state.save(FILE, self) {
            tracing::warn!("{error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_format_is_kept;

    #[test]
    fn the_format_of_the_journal_does_not_change() {
        assert_format_is_kept::<Journal>(FILE);
        assert_format_is_kept::<Journal>("actions-rebooting.json");
        assert_format_is_kept::<Option<ActionId>>(PREPARING);
    }
}
