//! Containers whose CUDA cannot run here, and containers that have lost their GPUs.

use gpuward_protocol::agent::{Card, Container, DriverVersions, Inventory, Status, Survey};
use gpuward_protocol::api::Fit;
use gpuward_protocol::{Class, FindingKind, Severity};

use super::{Concern, Words, quoted, some_of};
use crate::compat::{CudaVersion, Dotted, Line, Requirement, by_architecture, by_driver};
use crate::text::{excerpt, named};

/// NVIDIA's own monitors are built on the newest CUDA images, and use only NVML.
const MONITORS: [&str; 3] = ["nvidia-", "dcgm-exporter", "gpu-feature-dis"];

pub(super) fn concerns(survey: &Survey, inventory: &Inventory, status: &Status) -> Vec<Concern> {
    let containers = survey.containers.as_deref().unwrap_or_default();
    let judged =
        containers.iter().filter(|container| !is_a_monitor(container) && !is_on_a_gpu(container, status));
    let mut concerns: Vec<Concern> = Vec::new();
    for concern in judged.filter_map(|container| cannot_run(container, inventory)) {
        match concerns.iter_mut().find(|known| known.subject == concern.subject) {
            Some(known) => known.affected.extend(concern.affected),
            None => concerns.push(concern),
        }
    }
    concerns.extend(lost_devices(containers));
    concerns
}

/// Whether a container is one of NVIDIA's own, which never starts CUDA.
pub fn is_a_monitor(container: &Container) -> bool {
    container.process.name.as_ref().is_some_and(|name| MONITORS.iter().any(|start| name.starts_with(start)))
}

/// A program may bring a CUDA of its own, as PyTorch's wheels do. What runs on a GPU evidently can.
fn is_on_a_gpu(container: &Container, status: &Status) -> bool {
    let mut processes = status.slots.iter().flat_map(|slot| slot.processes.iter().flatten());
    processes.any(|process| process.workload.container.as_ref() == Some(&container.id))
}

/// What another driver would mean for a container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outlook {
    NoWorse,
    /// Its CUDA version or its host's cards are not known.
    Unknown,
    Breaks {
        cuda: CudaVersion,
        reason: String,
    },
}

pub fn outlook(container: &Container, inventory: &Inventory, target: &DriverVersions) -> Outlook {
    let requirement = container.requires.as_deref().and_then(Requirement::parse);
    let cuda = stated_cuda(container).or_else(|| requirement.as_ref()?.cuda());
    let Some(cuda) = cuda.filter(|_| !inventory.cards.is_empty()) else { return Outlook::Unknown };
    let (now, requirement) = (&inventory.versions, requirement.as_ref());
    let on_card = |card| {
        let cannot_run = |versions| obstacle(cuda, container, requirement, versions, card);
        let is_refused = |versions| requirement.is_some_and(|it| it.is_met(versions, card) == Some(false));
        match cannot_run(target) {
            Some((_, reason)) if cannot_run(now).is_none() => Some(reason),
            // One that runs in spite of its requirement was started with the check turned off.
            _ => (is_refused(target) && !is_refused(now)).then(|| {
                "The driver does not meet the image's NVIDIA_REQUIRE_CUDA, so NVIDIA's container runtime \
                 would refuse to start it."
                    .to_owned()
            }),
        }
    };
    // Which cards it was given is not known, so one that would fail is enough.
    inventory
        .cards
        .iter()
        .find_map(on_card)
        .map_or(Outlook::NoWorse, |reason| Outlook::Breaks { cuda, reason })
}

fn stated_cuda(container: &Container) -> Option<CudaVersion> {
    container.cuda_version.as_deref()?.parse().ok()
}

fn cannot_run(container: &Container, inventory: &Inventory) -> Option<Concern> {
    let requirement = container.requires.as_deref().and_then(Requirement::parse);
    let stated = stated_cuda(container);
    let cuda = stated.or_else(|| requirement.as_ref()?.cuda())?;
    // Which cards it was given is not known, so one that would do is enough.
    let on_each = inventory
        .cards
        .iter()
        .map(|card| obstacle(cuda, container, requirement.as_ref(), &inventory.versions, card));
    let (kind, reason) = on_each.collect::<Option<Vec<_>>>()?.into_iter().min()?;

    let source = container.cuda_version_source.as_deref().filter(|_| stated.is_some());
    let mut evidence = vec![
        format!("Its image has CUDA {cuda}, by {}", quoted(source.unwrap_or("NVIDIA_REQUIRE_CUDA"))),
        format!("Its first process is {}", named(&container.process)),
        match &container.compat_version {
            Some(version) => {
                format!("It has the forward-compatibility libraries of driver {}", quoted(version))
            }
            None => "It has no forward-compatibility libraries".to_owned(),
        },
    ];
    evidence
        .extend(container.requires.as_ref().map(|text| format!("NVIDIA_REQUIRE_CUDA={}", excerpt(text, 80))));
    let (culprit, advice) = match kind {
        FindingKind::DriverTooOld => (
            "driver",
            "Use an image with an older CUDA, or upgrade the host's driver. On a data-centre \
             card with a listed branch, the cuda-compat package in the image also does.",
        ),
        _ => ("cards", "Use an image with an older CUDA, or a host with newer cards."),
    };
    let words = Words {
        summary: format!("The CUDA in {} cannot run on this host. {reason}", name(container)),
        evidence,
        not_checked: "Whether its programs use the image's toolkit or bring their own, as Python wheels do.",
        advice,
    };
    Some(Concern {
        finding: words.finding(kind, Class::Configuration),
        severity: Severity::Info,
        title: format!("CUDA {cuda} in {} is too new for the {culprit}", name(container)),
        // A container that keeps failing comes back with a new id each time.
        subject: format!(
            "CUDA {cuda} in {}",
            container.process.workload.pod.as_deref().unwrap_or("a container")
        ),
        affected: vec![container.process.clone()],
    })
}

fn obstacle(
    cuda: CudaVersion,
    container: &Container,
    requirement: Option<&Requirement>,
    versions: &DriverVersions,
    card: &Card,
) -> Option<(FindingKind, String)> {
    if let Some(verdict) = by_architecture(cuda, card).filter(|verdict| verdict.fit == Fit::CannotRun) {
        return Some((FindingKind::ArchUnsupported, verdict.reason));
    }
    let verdict = by_driver(cuda, versions, Some(card));
    let version = |text: &Option<String>| text.as_deref().and_then(Dotted::parse);
    let has_compat_libraries = version(&container.compat_version) > version(&versions.driver);
    let runs = match verdict.fit {
        Fit::Runs | Fit::RunsWithLimits | Fit::Unknown => true,
        Fit::NeedsCompatLibraries => has_compat_libraries,
        // An image knows better than our table which branches its own libraries support.
        Fit::CannotRun => {
            has_compat_libraries
                && card.model.as_deref().map(Line::of) != Some(Line::Consumer)
                && requirement.is_some_and(|requirement| requirement.is_met(versions, card) != Some(false))
        }
    };
    (!runs).then_some((FindingKind::DriverTooOld, verdict.reason))
}

/// One reload of systemd cuts off every container at once, so they are one concern.
fn lost_devices(containers: &[Container]) -> Option<Concern> {
    let lost: Vec<_> = containers.iter().filter(|container| container.lost_devices).collect();
    let names = some_of(lost.iter().map(|container| name(container)));
    let title = match lost.len() {
        0 => return None,
        1 => "A container has lost its GPUs".to_owned(),
        count => format!("{count} containers have lost their GPUs"),
    };
    let why = |container: &&Container| {
        let reason = container.lost_because.as_deref().unwrap_or("it may not open its device files");
        format!("In {}: {}", name(container), quoted(reason))
    };
    let words = Words {
        summary: format!(
            "The GPU device files in {names} can no longer be opened. Work that has them open \
             goes on, and every new process fails."
        ),
        evidence: lost.iter().map(why).collect(),
        not_checked: "What took them away. It is usually systemctl daemon-reload or an update of the \
                      container.",
        advice: "Recreate each container. To prevent it, give containers their GPUs through CDI or \
                 with --device.",
    };
    let are_users_own = lost.iter().all(|container| container.in_user_slice);
    Some(Concern {
        finding: words.finding(FindingKind::ContainerLostGpu, Class::Configuration),
        severity: if are_users_own { Severity::Info } else { Severity::Warning },
        title,
        subject: "containers".to_owned(),
        affected: lost.iter().map(|container| container.process.clone()).collect(),
    })
}

fn name(container: &Container) -> String {
    match &container.process.workload.pod {
        Some(pod) => format!("pod {}", quoted(pod)),
        None => format!("container {}", quoted(&container.id)),
    }
}
