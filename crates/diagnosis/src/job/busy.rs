//! "Busy or unavailable", and error 3: a fork, a compute mode or another user's MPS server.

use gpuward_protocol::agent::{Card, ComputeMode, MpsServer, ProbeOutcome};
use gpuward_protocol::{Class, Finding, FindingKind};

use super::{JobFacts, JobProcess, restated};
use crate::catalogue::errors::finding;
use crate::text;

const NOT_INITIALISED: u32 = 3;
const NO_CHILD_SEEN: &str = "No forked child was seen, but one that fails at once can end between two looks.";

/// Error 3, or a framework's own words about a fork.
pub fn not_initialised(mut error: Finding, facts: &JobFacts) -> Finding {
    let fresh_failure = facts.probes.iter().find(|probe| probe.outcome == ProbeOutcome::Fail);
    if let Some(probe) = fresh_failure.filter(|_| error.code == Some(NOT_INITIALISED)) {
        let summary =
            "CUDA could not initialise, and fails in a fresh process too, so a fork is not the cause.";
        let conclusion = Finding {
            class: Class::Driver,
            evidence: vec![format!("In a fresh process: {}", probe.detail)],
            not_checked: "The kernel log was not read.".to_owned(),
            advice: "Run gpuward-agent doctor, which names the first layer that fails.".to_owned(),
            ..finding(FindingKind::ProbeFailed, summary.to_owned())
        };
        return restated(&error, conclusion);
    }
    if facts.probes.iter().any(|probe| probe.outcome == ProbeOutcome::Pass) {
        error.evidence.push("CUDA starts in a fresh process.".to_owned());
    }
    fork(&error, facts).unwrap_or_else(|| Finding { not_checked: NO_CHILD_SEEN.to_owned(), ..error })
}

/// Error 46. What the host forbids comes first, because it would stop a job that never forked.
pub fn unavailable(error: Finding, facts: &JobFacts) -> Finding {
    let cards = facts.cards();
    let in_mode = |mode| cards.iter().copied().filter(move |card| card.compute_mode == Some(mode));
    let exclusive = || in_mode(ComputeMode::ExclusiveProcess);
    let which_gpu = |mut finding: Finding| {
        if cards.len() > 1 {
            finding.not_checked =
                format!("Which of its {} GPUs the job asked for is not known.", cards.len());
        }
        restated(&error, finding)
    };
    let cause = (in_mode(ComputeMode::Prohibited).next().map(prohibited).map(which_gpu))
        .or_else(|| mps_of_another_user(&error, facts))
        .or_else(|| exclusive().find_map(|card| held(card, facts)).map(which_gpu))
        .or_else(|| exclusive().next().map(exclusive_and_free).map(which_gpu));
    if let Some(cause) = cause {
        return cause;
    }

    let modes_are_known = !cards.is_empty() && cards.iter().all(|card| card.compute_mode.is_some());
    let mut finding = fork(&error, facts).unwrap_or(error);
    if modes_are_known {
        finding.evidence.push("Every GPU that the job could use is in default compute mode.".to_owned());
        if finding.kind == FindingKind::DeviceBusy {
            finding.not_checked = NO_CHILD_SEEN.to_owned();
        }
    } else {
        finding.not_checked = "The GPUs' compute modes could not be read.".to_owned();
    }
    finding
}

fn fork(error: &Finding, facts: &JobFacts) -> Option<Finding> {
    let started_cuda = |process: &&JobProcess| process.maps_libcuda && process.holds_uvm;
    let with_cuda = || facts.processes.iter().filter(started_cuda);
    let (child, parent) = with_cuda()
        .filter(|child| child.forked_without_exec)
        .find_map(|child| Some((child, with_cuda().find(|parent| parent.pid == child.parent)?)))?;
    let summary = "The job forked after it had started CUDA, and CUDA cannot work in such a child.";
    let conclusion = Finding {
        evidence: vec![format!(
            "{} was forked from {} with no exec, and both had libcuda mapped and /dev/nvidia-uvm open.",
            child.title(),
            parent.title()
        )],
        not_checked: "Which of the job's processes printed the error is not known.".to_owned(),
        ..finding(FindingKind::ForkAfterInit, summary.to_owned())
    };
    Some(restated(error, conclusion))
}

fn busy(card: &Card, summary: String, advice: String) -> Finding {
    let mode = card.compute_mode.map_or("unknown", ComputeMode::as_str);
    Finding {
        pci: Some(card.pci),
        evidence: vec![format!("The compute mode of GPU {} is {mode}.", card.index)],
        not_checked: "The GPU was looked at just after the job ended, not at the moment of the error."
            .to_owned(),
        advice,
        ..finding(FindingKind::DeviceBusy, summary)
    }
}

fn allow_sharing(card: &Card) -> String {
    format!("ask an administrator to run nvidia-smi -i {} -c DEFAULT", card.index)
}

fn prohibited(card: &Card) -> Finding {
    let summary = format!("The GPU at {} is in prohibited mode, which lets no process use it.", card.pci);
    busy(card, summary, format!("Use another GPU, or {}.", allow_sharing(card)))
}

fn held(card: &Card, facts: &JobFacts) -> Option<Finding> {
    let holders: Vec<_> = facts.others_on(card.pci).into_iter().take(3).map(text::named).collect();
    let is_hidden = facts.slot(card.pci).is_some_and(|slot| {
        slot.in_use && slot.processes.as_ref().is_none_or(|processes| processes.is_empty())
    });
    let holder = match holders.as_slice() {
        [] if is_hidden => "a process that cannot be seen from here".to_owned(),
        [] => return None,
        holders => text::list(holders),
    };
    let summary = format!("The GPU at {} is in exclusive mode, and is held by {holder}.", card.pci);
    let advice = format!(
        "Wait for that process or have its owner end it, use another GPU, or {}.",
        allow_sharing(card)
    );
    Some(busy(card, summary, advice))
}

fn exclusive_and_free(card: &Card) -> Finding {
    let summary = format!(
        "The GPU at {} is in exclusive mode, which admits one process. No other job holds it now: either its \
         holder has left, or two of this job's own processes asked for it.",
        card.pci
    );
    busy(card, summary, format!("Give each process a GPU of its own, or {}.", allow_sharing(card)))
}

pub fn mps_of_another_user(error: &Finding, facts: &JobFacts) -> Option<Finding> {
    let user = facts.user.as_ref()?;
    let daemons = facts.survey()?.mps.iter().flatten().filter(|daemon| !daemon.multi_user);
    let (server, owner) = daemons.flat_map(|daemon| &daemon.servers).find_map(|server| {
        let owner = server.user.as_ref().filter(|owner| *owner != user)?;
        (!serves_only_other_gpus(server, facts)).then_some((server, text::excerpt(owner, 32)))
    })?;
    let summary = format!(
        "The MPS server (pid {}) belongs to {owner}. It serves one user at a time, so this job cannot use the \
         GPU until that user's clients have ended.",
        server.pid
    );
    let clients =
        server.clients.iter().take(3).map(|client| format!("{} is its client.", text::named(client)));
    let conclusion = Finding {
        class: Class::Configuration,
        evidence: clients.collect(),
        not_checked: "Whether the job used this daemon's pipe folder is not known.".to_owned(),
        advice:
            "Wait for those clients, use another GPU, or ask an administrator to share this one with MIG \
                 or with a multi-user MPS server."
                .to_owned(),
        ..finding(FindingKind::MpsUserWaiting, summary)
    };
    Some(restated(error, conclusion))
}

fn serves_only_other_gpus(server: &MpsServer, facts: &JobFacts) -> bool {
    let is_of_server = |pid| pid == server.pid || server.clients.iter().any(|client| client.pid == pid);
    let serves = |pci| facts.others_on(pci).iter().any(|process| is_of_server(process.pid));
    let mut slots = facts.host.iter().flat_map(|host| &host.status.slots);
    slots.any(|slot| serves(slot.pci)) && !facts.cards().iter().any(|card| serves(card.pci))
}
