//! Why a pod that wants GPUs has no node, in words.

use std::collections::{BTreeMap, BTreeSet};

use gpuward_protocol::api::{PendingCause, PendingPod};
use gpuward_protocol::{Class, Finding, FindingKind};

use super::fit::{self, Obstacle};
use super::resources::in_words;
use super::{Assessed, Pod, Ruling};
use crate::text::{abridged, excerpt, list};

/// How many nodes, names or taints a finding spells out.
const NAMED: usize = 3;
const MESSAGE_CHARS: usize = 1000;

pub fn explain(pod: &Pod, nodes: &[Assessed]) -> PendingPod {
    let mut trial = Trial { pod, nodes: BTreeMap::new() };
    for node in nodes {
        trial.nodes.entry(fit::obstacle(pod, node)).or_default().push(node);
    }
    let (cause, summary) = trial.verdict();
    let (class, advice) = remedy(cause);
    PendingPod {
        pod: pod.name.clone(),
        since: pod.created,
        wants: fit::wants(pod).map(|(name, wanted)| (name.to_owned(), wanted)).collect(),
        cause,
        finding: Finding {
            kind: FindingKind::K8sGpuUnschedulable,
            code: None,
            pci: None,
            class,
            summary,
            evidence: trial.evidence(),
            not_checked: trial.not_checked(),
            advice: advice.to_owned(),
        },
    }
}

/// A pod, and the GPU nodes by what keeps it off them.
struct Trial<'a> {
    pod: &'a Pod,
    nodes: BTreeMap<Obstacle, Vec<&'a Assessed>>,
}

impl Trial<'_> {
    fn verdict(&self) -> (PendingCause, String) {
        let pod = self.pod;
        match &pod.ruling {
            Ruling::Awaited => {
                let scheduler = excerpt(&pod.scheduler, 100);
                return (
                    PendingCause::NotConsidered,
                    format!("Its scheduler, {scheduler}, has not ruled on it."),
                );
            }
            Ruling::Gated(gates) => {
                let gates = some_of(gates.iter().cloned());
                return (PendingCause::NotConsidered, format!("A scheduling gate holds it back: {gates}."));
            }
            Ruling::Refused { nominated: Some(node), .. } => {
                return (PendingCause::Full, format!("It waits for pods of lower priority to leave {node}."));
            }
            Ruling::Refused { .. } => {}
        }
        let Some((&obstacle, nodes)) = self.nodes.first_key_value() else {
            return (PendingCause::NoGpuNodes, "No node of the cluster has a GPU.".to_owned());
        };
        let names = names(nodes);
        let wants = some_of(fit::wants(pod).map(|(name, wanted)| in_words(name, wanted)));
        match obstacle {
            Obstacle::None => (
                PendingCause::Other,
                format!("There is room for it on {names}, so GPUs are not what it waits for."),
            ),
            Obstacle::Unusable(cause) | Obstacle::UnusableAndBusy(cause) => {
                (cause, format!("It wants {wants} and could run on {names}, but {}.", trouble(cause)))
            }
            Obstacle::OtherResource => {
                let lacking = nodes.iter().flat_map(|node| fit::lacking(pod, node));
                let lacking = some_of(lacking.map(|(name, wanted)| in_words(name, wanted)));
                (
                    PendingCause::OtherResource,
                    format!("GPUs are free on {names}, but not the {lacking} that it also wants."),
                )
            }
            Obstacle::Busy => self.crowding(),
            Obstacle::Tainted => {
                let taints = nodes.iter().flat_map(|node| fit::deliberate_taints(pod, node));
                let taints = some_of(taints.map(ToString::to_string));
                (
                    PendingCause::Taint,
                    format!("Every node that could hold it has a taint that it does not tolerate: {taints}."),
                )
            }
            Obstacle::TooSmall => {
                let most = |name| nodes.iter().map(|node| node.when_mended(name)).max().unwrap_or_default();
                let most = some_of(fit::wants(pod).map(|(name, _)| in_words(name, most(name))));
                (
                    PendingCause::TooLarge,
                    format!("It wants {wants}, and no node that it may use has more than {most}."),
                )
            }
            Obstacle::Renamed => {
                let offered = nodes.iter().flat_map(|node| node.node.allocatable.gpus());
                let offered =
                    some_of(offered.filter(|&(_, amount)| amount > 0).map(|(name, _)| name.to_owned()));
                let offered = if offered.is_empty() { "no GPU resource" } else { &offered };
                (
                    PendingCause::Renamed,
                    format!("It wants {wants}, but the nodes that it may use offer {offered}."),
                )
            }
            Obstacle::NotSelected => {
                let asked = excerpt(&pod.placement.in_words(), 300);
                (
                    PendingCause::Selector,
                    format!("No GPU node matches its node selector and affinity: {asked}."),
                )
            }
        }
    }

    /// Tells a full cluster from a fragmented one, over the nodes that would take the pod if they had room.
    fn crowding(&self) -> (PendingCause, String) {
        let pod = self.pod;
        let open: Vec<_> = [Obstacle::Busy, Obstacle::TooSmall]
            .iter()
            .flat_map(|obstacle| self.nodes.get(obstacle).into_iter().flatten())
            .filter(|node| {
                fit::closed(pod, node).is_none() && fit::deliberate_taints(pod, node).next().is_none()
            })
            .collect();
        let free = |name| open.iter().map(move |open| open.node.free(name));
        let in_all = |name| free(name).fold(0, u64::saturating_add);
        let wants = some_of(fit::wants(pod).map(|(name, wanted)| in_words(name, wanted)));
        let total = list(&fit::wants(pod).map(|(name, _)| in_all(name).to_string()).collect::<Vec<_>>());
        let state = format!("it wants {wants}, and the nodes that it may use have {total} free");
        if fit::wants(pod).all(|(name, wanted)| in_all(name) >= wanted) {
            let most = fit::wants(pod).flat_map(|(name, _)| free(name)).max().unwrap_or_default();
            (
                PendingCause::Fragmented,
                format!("The cluster is fragmented: {state}, but at most {most} on any one."),
            )
        } else {
            (PendingCause::Full, format!("The cluster is full: {state}."))
        }
    }

    fn evidence(&self) -> Vec<String> {
        let mut evidence = Vec::new();
        if let Ruling::Refused { message, .. } = &self.pod.ruling {
            evidence.push(format!("The scheduler says: {}", excerpt(message, MESSAGE_CHARS)));
        }
        for node in self.nodes.values().take(1).flatten().take(NAMED) {
            evidence.extend(about(node));
        }
        evidence.extend(
            self.nodes
                .iter()
                .map(|(&obstacle, nodes)| format!("On {}, {}.", names(nodes), standing(obstacle))),
        );
        evidence
    }

    fn not_checked(&self) -> String {
        let rules = "Affinity between pods, topology spread, volumes, host ports, resource claims and the \
                     scheduler's own plugins were not judged.";
        let nearest = self.nodes.values().take(1).flatten();
        let unseen: Vec<_> = nearest.copied().filter(|node| node.counts().nvml.is_none()).collect();
        if unseen.is_empty() {
            rules.to_owned()
        } else {
            format!("No agent reports on the driver of {}. {rules}", names(&unseen))
        }
    }
}

/// A node's counts, its fault, and the last words of the daemons that may know why.
fn about(assessed: &Assessed) -> Vec<String> {
    let (node, counts) = (&assessed.node, assessed.counts());
    let known = |count: Option<u64>| count.map_or_else(|| "unknown".to_owned(), |count| count.to_string());
    let mut lines = vec![format!(
        "{}: expected {}, PCI {}, NVML {}, advertised {}, allocatable {}, requested {}.",
        node.name,
        known(counts.expected),
        known(counts.pci),
        known(counts.nvml),
        counts.advertised,
        counts.allocatable,
        counts.requested,
    )];
    if let Some(fault) = &assessed.fault {
        lines.push(format!("{}: {}", node.name, fault.words));
        for daemon in [&node.driver_installer, &node.device_plugin].into_iter().flatten() {
            lines.extend(
                daemon.status.log.last().map(|line| format!("{} last logged: {line}", daemon.status.pod)),
            );
        }
    }
    lines
}

fn names(nodes: &[&Assessed]) -> String {
    some_of(nodes.iter().map(|assessed| assessed.node.name.clone()))
}

/// "a, b, c and 5 more", with none twice.
fn some_of(items: impl Iterator<Item = String>) -> String {
    abridged(items.collect::<BTreeSet<_>>(), NAMED)
}

fn standing(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::None => "there is room for it",
        Obstacle::Unusable(cause) => trouble(cause),
        Obstacle::UnusableAndBusy(cause) => return format!("too few GPUs are free, and {}", trouble(cause)),
        Obstacle::OtherResource => "GPUs are free, and something else that it wants is not",
        Obstacle::Busy => "too few GPUs are free",
        Obstacle::Tainted => "there is a taint that it does not tolerate",
        Obstacle::TooSmall => "there are fewer GPUs than it wants",
        Obstacle::Renamed => "the resource that it wants is not offered",
        Obstacle::NotSelected => "its node selector or affinity does not match",
    }
    .to_owned()
}

/// What makes a node unusable.
fn trouble(cause: PendingCause) -> &'static str {
    match cause {
        PendingCause::Pci => "GPUs are missing from the PCI bus",
        PendingCause::Driver => "the driver is not serving every GPU",
        PendingCause::DevicePlugin => "the device plugin is not offering every GPU",
        PendingCause::UnhealthyDevices => "the device plugin has marked GPUs unhealthy",
        PendingCause::Cordoned => "a cordon keeps new pods off",
        _ => "the kubelet is not ready",
    }
}

fn remedy(cause: PendingCause) -> (Class, &'static str) {
    match cause {
        PendingCause::Pci => (
            Class::Hardware,
            "See the host's incident. A GPU that is still missing after a power cycle needs reseating or replacing.",
        ),
        PendingCause::Driver => (
            Class::Driver,
            "Read the driver installer's log and the host's incidents. Once NVML lists every GPU, restart the device plugin's pod.",
        ),
        PendingCause::DevicePlugin => (
            Class::Configuration,
            "Read the device plugin's log. Check that its DaemonSet selects and tolerates the node, and that it runs under the nvidia container runtime.",
        ),
        PendingCause::UnhealthyDevices => (
            Class::Unknown,
            "Find the Xid in the device plugin's log or the host's events, and deal with it. Then restart the plugin's pod: it never marks a GPU healthy again by itself.",
        ),
        PendingCause::Renamed => (
            Class::Configuration,
            "Request a name that the nodes offer, or change the device plugin's MIG strategy or sharing settings.",
        ),
        PendingCause::Taint => (
            Class::Configuration,
            "Give the pod a toleration if it is meant to run there, or remove the taint.",
        ),
        PendingCause::Selector => {
            (Class::Configuration, "Compare the pod's node selector and affinity with the GPU nodes' labels.")
        }
        PendingCause::Cordoned => (
            Class::Configuration,
            "Find out why the node was cordoned, and uncordon it when that work is done.",
        ),
        PendingCause::NotReady => {
            (Class::Unknown, "Check the node's conditions, its kubelet and its network.")
        }
        PendingCause::OtherResource => {
            (Class::Configuration, "Lower that request, or move pods that need no GPU off the GPU nodes.")
        }
        PendingCause::Full => (
            Class::Configuration,
            "Wait for other pods to end, free GPUs that are held and idle, or add nodes.",
        ),
        PendingCause::Fragmented => (
            Class::Configuration,
            "Move small pods together or split this one. The scheduler's MostAllocated scoring keeps whole nodes free.",
        ),
        PendingCause::TooLarge => (
            Class::Application,
            "A pod runs on one node. Ask for fewer GPUs, or split the work over several pods.",
        ),
        PendingCause::NoGpuNodes => (
            Class::Configuration,
            "Add a GPU node, or check the autoscaler. If a node does have GPUs, install the device plugin and gpuward's agent on it.",
        ),
        PendingCause::NotConsidered => (
            Class::Configuration,
            "Check the queue or controller that owns the gate, or that the pod's scheduler is running.",
        ),
        PendingCause::Other => {
            (Class::Unknown, "Read the scheduler's message, which names the rule that it applied.")
        }
    }
}
