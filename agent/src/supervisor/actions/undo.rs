//! What a repair has taken away and must put back. Each promise is on disk before its change is made, and is
//! harmless to keep twice, so a crash at any point loses nothing.

use std::fmt;
use std::time::Duration;

use gpuward_protocol::BootId;
use gpuward_protocol::agent::ComputeMode;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::work::Work;
use super::{mps, services};
use crate::supervisor::agent::Agent;
use crate::system::{DaemonKind, Module, Step};

const FILE: &str = "undo.json";
/// A card that has just been reset, or a program that a crashed agent left running, can need a moment.
const ATTEMPTS: u32 = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Undo {
    Module(Module),
    Persistence {
        uuid: String,
    },
    ComputeMode {
        uuid: String,
        mode: ComputeMode,
    },
    Unit(String),
    /// The kubelet may have started it in mid-repair, when it could not see every GPU.
    Pod(DaemonKind),
    Mps(mps::Setup),
}

impl fmt::Display for Undo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Module(module) => f.write_str(module.name()),
            Self::Persistence { .. } => f.write_str("persistence mode"),
            Self::ComputeMode { .. } => f.write_str("the compute mode"),
            Self::Unit(unit) => f.write_str(unit),
            Self::Pod(kind) => write!(f, "{kind} (through its pod)"),
            Self::Mps(_) => DaemonKind::Mps.fmt(f),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Promises {
    /// A reboot restores everything by itself.
    boot: BootId,
    /// Kept from the last to the first.
    owed: Vec<Undo>,
}

impl Promises {
    pub fn none(agent: &Agent) -> Self {
        Self { boot: agent.clock.now().boot, owed: Vec::new() }
    }

    /// What an earlier run of the agent still owes.
    pub fn left_over(agent: &Agent) -> anyhow::Result<Option<Self>> {
        let saved: Option<Self> = agent.state.load(FILE).inspect_err(|error| {
            tracing::warn!("whatever the last repair stopped cannot be restored: {error:#}");
        })?;
        Ok(saved.filter(|saved| saved.boot == agent.clock.now().boot && !saved.owed.is_empty()))
    }

    pub fn add(&mut self, agent: &Agent, undo: Undo) -> anyhow::Result<()> {
        if self.owed.contains(&undo) {
            return Ok(());
        }
        self.owed.push(undo);
        agent.state.save(FILE, self).inspect_err(|_| drop(self.owed.pop()))
    }

    /// For what the repair has put back by itself, or has replaced for good.
    pub fn withdraw(&mut self, agent: &Agent, is_settled: impl Fn(&Undo) -> bool) {
        let before = self.owed.len();
        self.owed.retain(|undo| !is_settled(undo));
        if self.owed.len() < before
            && let Err(error) = agent.state.save(FILE, self)
        {
            tracing::warn!("a restart would restore something twice: {error:#}");
        }
    }
}

impl Work<'_> {
    /// Keeps every promise that it can, and names those that it kept and those that it could not.
    pub(super) async fn restore(&mut self) -> (Vec<String>, Vec<String>) {
        let (mut restored, mut lost) = (Vec::new(), Vec::new());
        while let Some(undo) = self.promises.owed.last().cloned() {
            let mut result = self.keep(&undo).await;
            // Once one is lost the host is unwell, and waiting on each of the rest would take too long.
            for _ in 1..ATTEMPTS {
                if result.is_err() && lost.is_empty() {
                    sleep(BETWEEN_ATTEMPTS).await;
                    result = self.keep(&undo).await;
                }
            }
            match result {
                Ok(()) => restored.push(undo.to_string()),
                Err(cause) => lost.push(format!("{undo}, because {cause}")),
            }
            self.promises.withdraw(self.agent, |owed| *owed == undo);
        }
        restored.dedup();
        lost.dedup();
        (restored, lost)
    }

    async fn keep(&mut self, undo: &Undo) -> Result<(), String> {
        let step = match undo {
            Undo::Module(module) => Step::Load(*module),
            Undo::Persistence { uuid } => Step::SetPersistence { uuid, enabled: true },
            Undo::ComputeMode { uuid, mode } => Step::SetComputeMode { uuid, mode: *mode },
            Undo::Unit(unit) => Step::StartUnit(unit),
            Undo::Pod(kind) => return services::end_in_pods(self, *kind).await,
            Undo::Mps(setup) => return mps::bring_up(self, setup).await,
        };
        self.perform(step).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_format_is_kept;

    #[test]
    fn the_format_of_promises_does_not_change() {
        assert_format_is_kept::<Promises>(FILE);
    }
}
