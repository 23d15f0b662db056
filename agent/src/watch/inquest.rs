//! What follows a job's end: gathers the facts, says what they mean and reports it.

use std::env;
use std::time::Duration;

use gpuward_diagnosis::explain::unquoted;
use gpuward_diagnosis::job::{HostFacts, JobFacts, diagnose};
use gpuward_protocol::agent::{DriverState, ProbeLevel, ProbeOutcome, ProbeResult, Reach};
use gpuward_protocol::{Finding, FindingKind};
use tokio::time::Instant;

use super::following::Seen;
use super::job::Ending;
use super::output::Heard;
use super::report::{JobSocket, Message};
use super::say;
use crate::clock::Clock;
use crate::explain::heading;
use crate::linux::{Roots, SystemClock};
use crate::probe::ProbeRequest;
use crate::probe::child::{self, Children, Settings};
use crate::procfs::Procfs;
use crate::{glance, runtime};

const FRESH_TRIES: usize = 3;

pub struct Inquest {
    pub ending: Ending,
    pub seen: Seen,
    pub timeout: Duration,
    pub socket: JobSocket,
    pub roots: Roots,
}

impl Inquest {
    pub fn hold(self, heard: Heard) {
        let facts = self.facts(heard);
        let findings = diagnose(&facts);
        if findings.is_empty() {
            return;
        }
        let ending = self.ending.to_string();
        let paragraphs: String = findings.iter().map(|finding| format!("\n\n{}", render(finding))).collect();
        say(&format!("the job ended with {ending}.{paragraphs}"));
        // Any line of the job's output can hold a secret.
        let findings = findings.into_iter().map(|finding| unquoted(finding, &facts.errors)).collect();
        let message = Message { name: self.seen.name, ending: Some(ending), findings };
        if let Err(error) = self.socket.send(message) {
            say(&format!("this was not reported to the local agent: {error}"));
        }
    }

    fn facts(&self, heard: Heard) -> JobFacts {
        let failed = self.ending.is_failure();
        let mut facts = JobFacts {
            failed,
            errors: if failed { heard.errors() } else { Vec::new() },
            processes: self.seen.processes.clone(),
            stalls: self.seen.stalls(),
            visible_devices: env::var("CUDA_VISIBLE_DEVICES").ok(),
            cuda_version: env::var("CUDA_VERSION").ok(),
            ..JobFacts::default()
        };
        // A failure that has nothing to do with a GPU costs no time.
        if failed && (!facts.errors.is_empty() || facts.used_cuda()) {
            facts.user = Procfs::new(Roots::default().proc_root).user(std::process::id());
            let _ = runtime::block_on(self.look_at_host(&mut facts));
        }
        facts
    }

    async fn look_at_host(&self, facts: &mut JobFacts) {
        let began = Instant::now();
        let glance::Glance { inventory, status, .. } = glance::within(&self.roots, self.timeout / 2).await;
        let asleep = SystemClock::new(&self.roots.proc_root).map(|clock| clock.time_asleep());
        // A probe would only join a driver that hangs.
        let hangs = status.driver.state == DriverState::Hung
            || status.slots.iter().any(|slot| slot.reach == Reach::Hung);
        facts.host =
            Some(HostFacts { inventory, status, asleep_seconds: asleep.unwrap_or_default().as_secs() });

        let children = Children::default();
        for request in if hangs { Vec::new() } else { probes(facts) } {
            let Some(deadline) = self.timeout.checked_sub(began.elapsed()) else { break };
            // In the job's own environment, so that it meets what the job met.
            let result = child::run(request, Settings { deadline, whole_host: false }, &children).await;
            // Our own deadline may have been all but spent, which says nothing about the driver.
            let outcome = if result.timed_out { ProbeOutcome::Inconclusive } else { result.outcome };
            facts.probes.push(ProbeResult { outcome, ..result });
        }
    }
}

/// What fresh processes should try. Only a GPU that is empty is given a context.
fn probes(facts: &JobFacts) -> Vec<ProbeRequest> {
    let met = |kind| facts.errors.iter().any(|error| error.kind == kind);
    let empty: Vec<_> =
        facts.cards().iter().map(|card| card.pci).filter(|&pci| facts.is_empty(pci)).collect();
    let on_empty = |level| empty.iter().map(move |&pci| ProbeRequest { level, pci: Some(pci) });
    let init = ProbeRequest { level: ProbeLevel::Init, pci: None };

    if met(FindingKind::CudaUnknownError) {
        let tries: Vec<_> = if empty.is_empty() { vec![init] } else { on_empty(ProbeLevel::Quick).collect() };
        tries.iter().copied().cycle().take(tries.len().max(FRESH_TRIES)).collect()
    } else if met(FindingKind::OutOfMemory) || met(FindingKind::MemoryFragmented) {
        on_empty(ProbeLevel::Memory).collect()
    } else if facts
        .errors
        .iter()
        .any(|error| error.kind == FindingKind::ForkAfterInit && error.code.is_some())
    {
        vec![init]
    } else {
        Vec::new()
    }
}

fn render(finding: &Finding) -> String {
    let mut lines = vec![heading(finding), finding.summary.clone()];
    lines.extend(finding.evidence.iter().map(|line| format!("- {line}")));
    if !finding.not_checked.is_empty() {
        lines.push(format!("Not checked: {}", finding.not_checked));
    }
    lines.push(finding.advice.clone());
    lines.join("\n  ")
}
