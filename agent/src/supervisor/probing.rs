//! Runs probes, and believes a failure only when fresh processes repeat it.

use std::convert::Infallible;
use std::time::Duration;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Observation, ProbeOutcome, ProbeResult, limits};
use tokio::time::sleep;

use super::agent::Agent;
use super::schedule::{is_open_to_routine_probe, may_probe};
use super::view::View;
use crate::probe::ProbeRequest;
use crate::text::clip;

pub(super) const ATTEMPTS: u32 = 3;
pub(super) const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);
/// How long a scheduled probe may go on once a pause or an action wants the driver.
const GRACE: Duration = Duration::from_secs(5);

pub(super) async fn run(agent: &Agent) -> Infallible {
    loop {
        let mut due = None;
        agent
            .observe(|view| {
                due = agent.schedule().next(view).filter(|_| !agent.holds.wants_no_probe());
                due.is_some()
            })
            .await;
        let Some(request) = due else { continue };
        if is_allocated(agent, request).await {
            let skipped = request.result(ProbeOutcome::Skipped, "A scheduler has given this GPU to a job.");
            agent.schedule().record(request.pci, &skipped);
            continue;
        }
        let _turn = agent.holds.probe_turn().await;
        let is_welcome = |view: &View| {
            let is_open = request.pci.is_none_or(|pci| is_open_to_routine_probe(view, pci));
            is_open && may_probe(view) && !agent.holds.wants_no_probe()
        };
        let ousted = async {
            agent.holds.probe_must_leave().await;
            sleep(GRACE).await;
        };
        let result = tokio::select! {
            result = confirm(agent, request, is_welcome) => result,
            () = ousted => None,
        };
        let Some(result) = result else { continue };
        let repeated = agent.schedule().last_outcome(request.pci) == Some(result.outcome);
        match result.outcome {
            ProbeOutcome::Skipped => agent.schedule().record(request.pci, &result),
            ProbeOutcome::Unsupported if repeated => agent.schedule().record(request.pci, &result),
            _ => announce(agent, request, &result),
        }
    }
}

/// Whether a scheduler may have given the probe's GPU to a job, which may open it at any moment.
async fn is_allocated(agent: &Agent, request: ProbeRequest) -> bool {
    let Some(card) = request.pci.and_then(|pci| agent.view().card(pci).cloned()) else { return false };
    let Ok(allocated) = agent.system.allocated_gpus().await else { return true };
    allocated.contains(&card.index.to_string()) || card.uuid.is_some_and(|uuid| allocated.contains(&uuid))
}

/// Runs a probe until it does not fail, or has failed every attempt. The caller holds the turn.
/// Gives `None` if the probe stopped being welcome first, as when a job has started.
pub(super) async fn confirm(
    agent: &Agent,
    request: ProbeRequest,
    is_welcome: impl Fn(&View) -> bool,
) -> Option<ProbeResult> {
    let mut attempts = 0;
    loop {
        if !is_welcome(&agent.view()) {
            return None;
        }
        attempts += 1;
        let visit = request.pci.map(|pci| Visit::begin(agent, pci));
        let result = agent.launcher.probe(request).await;
        drop(visit);
        if result.outcome != ProbeOutcome::Fail || attempts == ATTEMPTS {
            return Some(ProbeResult {
                attempts,
                detail: clip(&result.detail, limits::TEXT_BYTES),
                ..result
            });
        }
        sleep(BETWEEN_ATTEMPTS).await;
    }
}

/// Sends a result as an event, and plans the next probe from it.
pub(super) fn announce(agent: &Agent, request: ProbeRequest, result: &ProbeResult) {
    let was_failing = agent.schedule().last_outcome(request.pci) == Some(ProbeOutcome::Fail);
    agent.schedule().record(request.pci, result);
    agent.emit(Observation::Probe(result.clone()));
    if result.outcome == ProbeOutcome::Fail && !was_failing {
        tracing::warn!("the {} probe failed: {}", result.level, result.detail);
        agent.keep_history();
        agent.survey_due.notify_one();
    }
}

/// While it lives, the view does not take a GPU's use for a job.
pub(super) struct Visit<'a> {
    agent: &'a Agent,
    pci: PciAddress,
}

impl<'a> Visit<'a> {
    pub fn begin(agent: &'a Agent, pci: PciAddress) -> Self {
        agent.update(|view| view.begin_probe(pci));
        Self { agent, pci }
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.agent.update(|view| view.end_probe(self.pci));
    }
}
