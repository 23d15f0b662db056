//! One node's counts, and the first layer at which they break.

use std::collections::BTreeSet;

use gpuward_protocol::agent::DriverState;
use gpuward_protocol::api::{DaemonPod, GpuNode, GpuResource, NodeCounts, NodeLayer, PendingCause};

use super::resources::{MIG_PREFIX, WHOLE_GPU};
use super::{Daemon, Host, HostGpus, Node, hosts};
use crate::text::excerpt;

/// A node has GPUs if it has one of these labels, other than as `false` or `0`.
const PRESENCE_LABELS: [&str; 5] = [
    "nvidia.com/gpu.present",
    COUNT_LABEL,
    "cloud.google.com/gke-accelerator",
    "feature.node.kubernetes.io/pci-0302_10de.present",
    "feature.node.kubernetes.io/pci-10de.present",
];
const COUNT_LABEL: &str = "nvidia.com/gpu.count";
const REPLICA_LABELS: [&str; 2] =
    ["nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu"];
const MOST_LABELS: usize = 64;
const MOST_TAINTS: usize = 32;

/// A node that has GPUs, or should.
#[derive(Debug, Clone)]
pub struct Assessed {
    pub node: Node,
    pub(super) host: Option<Host>,
    pub(super) fault: Option<Fault>,
}

#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub layer: NodeLayer,
    pub cause: PendingCause,
    pub words: String,
}

/// The GPU nodes among `nodes`: the broken ones first, then by name.
pub fn assess(nodes: Vec<Node>, hosts: &[Host]) -> Vec<Assessed> {
    let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
    let paired = hosts::pair(&names, hosts);
    let mut assessed: Vec<_> = (nodes.into_iter().zip(paired))
        .map(|(node, host)| Assessed { node, host: host.cloned(), fault: None })
        .filter(Assessed::has_gpus)
        .collect();
    for node in &mut assessed {
        node.fault = node.fault_on_host().or_else(|| node.fault_in_kubernetes());
    }
    assessed.sort_by_cached_key(|assessed| (!assessed.is_broken(), assessed.node.name.clone()));
    assessed
}

impl Assessed {
    pub fn is_broken(&self) -> bool {
        self.fault.is_some()
    }

    pub fn report(&self) -> GpuNode {
        let node = &self.node;
        let names: BTreeSet<_> =
            node.capacity.gpus().chain(node.requested.gpus()).map(|(name, _)| name).collect();
        let resource = |name: &str| GpuResource {
            name: name.to_owned(),
            advertised: node.capacity.of(name),
            allocatable: node.allocatable.of(name),
            requested: node.requested.of(name),
        };
        let about_gpus =
            |key: &str| ["nvidia", "gpu", "accelerator", "10de"].iter().any(|word| key.contains(word));
        let labels = node.labels.iter().filter(|(key, _)| about_gpus(key)).take(MOST_LABELS);
        GpuNode {
            name: node.name.clone(),
            host: self.host.as_ref().map(|host| host.name.clone()),
            simulated: self.host.as_ref().is_some_and(|host| host.simulated),
            counts: self.counts(),
            resources: names.into_iter().map(resource).collect(),
            broken: self.fault.as_ref().map(|fault| fault.layer),
            summary: self.summary(),
            ready: node.ready,
            cordoned: node.cordoned,
            taints: node.taints.iter().take(MOST_TAINTS).map(ToString::to_string).collect(),
            // The API server bounds each key and value.
            labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
            device_plugin: node.device_plugin.as_ref().map(|daemon| daemon.status.clone()),
            driver_installer: node.driver_installer.as_ref().map(|daemon| daemon.status.clone()),
        }
    }

    pub(super) fn counts(&self) -> NodeCounts {
        let (gpus, allocatable) = (self.gpus(), self.node.allocatable.gpu_total());
        // A driver that runs from a container has its library where the agent may not look.
        let hidden = |gpus: &&HostGpus| gpus.driver.state == DriverState::NoLibrary && allocatable > 0;
        NodeCounts {
            expected: gpus.map(|gpus| gpus.expected),
            pci: gpus.map(|gpus| gpus.pci),
            nvml: gpus.filter(|gpus| !hidden(gpus)).and_then(|gpus| gpus.nvml),
            advertised: self.node.capacity.gpu_total(),
            allocatable,
            requested: self.node.requested.gpu_total(),
        }
    }

    /// Whether it hands out `resource`, or might if it were mended.
    pub(super) fn deals_in(&self, resource: &str) -> bool {
        let capacity = &self.node.capacity;
        if capacity.gpu_total() > 0 {
            return capacity.of(resource) > 0 && !(resource == WHOLE_GPU && self.withdrawn() > 0);
        }
        let once_did = capacity.gpus().any(|(name, _)| name == resource);
        self.is_broken() && (resource == WHOLE_GPU || once_did || self.has_mig() || self.replicas() > 1)
    }

    /// How much of `resource` would be allocatable if it were mended. With nothing to go by, any amount.
    pub(super) fn when_mended(&self, resource: &str) -> u64 {
        let (counts, allocatable) = (self.counts(), self.node.allocatable.of(resource));
        let expected = counts.expected.unwrap_or_default().saturating_mul(self.replicas());
        match expected.max(self.due().unwrap_or_default()).max(counts.advertised) {
            _ if !self.is_broken() => allocatable,
            0 => u64::MAX,
            whole => allocatable.saturating_add(whole.saturating_sub(counts.allocatable)),
        }
    }

    fn gpus(&self) -> Option<&HostGpus> {
        self.host.as_ref()?.gpus.as_ref()
    }

    fn has_gpus(&self) -> bool {
        let says_so = |key: &&str| self.node.label(key).is_some_and(|value| !matches!(value, "false" | "0"));
        self.node.capacity.gpus().next().is_some()
            || self.gpus().is_some_and(|gpus| gpus.expected > 0)
            || PRESENCE_LABELS.iter().any(says_so)
    }

    fn has_mig(&self) -> bool {
        self.gpus().is_some_and(|gpus| !gpus.mig_instances.is_empty())
            || self.node.capacity.gpus().any(|(name, amount)| name.starts_with(MIG_PREFIX) && amount > 0)
    }

    fn replicas(&self) -> u64 {
        REPLICA_LABELS.iter().find_map(|key| self.node.label(key)?.parse().ok()).unwrap_or(1).max(1)
    }

    /// Whether its GPUs are meant to reach pods in some other way than through a device plugin.
    fn needs_no_plugin(&self) -> bool {
        let says = |key, wanted: fn(&str) -> bool| self.node.label(key).is_some_and(wanted);
        self.node.dynamic_allocation
            || says("nvidia.com/gpu.workload.config", |config| config.starts_with("vm-"))
            || says("nvidia.com/gpu.deploy.device-plugin", |deploy| deploy == "false")
            || says("nvidia.com/gpu.deploy.operands", |deploy| deploy == "false")
    }

    /// The fewest devices that a working plugin would advertise, where there is a count to go by.
    fn due(&self) -> Option<u64> {
        let Some((cards, gpus)) = self.counts().nvml.zip(self.gpus()) else {
            let labelled: u64 = self.node.label(COUNT_LABEL)?.parse().ok()?;
            return (!self.has_mig()).then(|| labelled.saturating_mul(self.replicas()));
        };
        if gpus.mig_instances.is_empty() {
            return Some(cards.saturating_mul(self.replicas()));
        }
        // Under the strategy `none`, a card counts once however it is divided.
        let by_instance = matches!(self.node.label("nvidia.com/mig.strategy"), Some("single" | "mixed"));
        let devices = gpus.mig_instances.iter().map(|&count| if by_instance { count } else { count.min(1) });
        Some(cards.saturating_sub(gpus.mig_instances.len() as u64) + devices.sum::<u64>())
    }

    /// Whole GPUs that now go by another name. The kubelet keeps the old one in its capacity for a while.
    fn withdrawn(&self) -> u64 {
        let allocatable = &self.node.allocatable;
        let replaced = || self.due().is_some_and(|due| allocatable.gpu_total() >= due.max(1));
        if allocatable.of(WHOLE_GPU) == 0 && replaced() { self.node.capacity.of(WHOLE_GPU) } else { 0 }
    }

    fn fault_on_host(&self) -> Option<Fault> {
        let HostGpus { expected, pci, driver, .. } = self.gpus()?;
        if pci < expected {
            let words = format!("The PCI bus has {pci} of the {expected} GPUs expected.");
            return Some(Fault { layer: NodeLayer::Pci, cause: PendingCause::Pci, words });
        }
        let nvml = self.counts().nvml.filter(|nvml| nvml < pci)?;
        let mut words = format!("NVML answers for {nvml} of the {pci} GPUs on the PCI bus.");
        if let Some(detail) = driver.detail.as_deref() {
            words += &format!(" The agent says: {}.", excerpt(detail, 200).trim_end_matches('.'));
        }
        if let Some(installer) = failing(&self.node.driver_installer) {
            words += &format!(" The driver installer is in {}.", installer.state);
        }
        Some(Fault { layer: NodeLayer::Nvml, cause: PendingCause::Driver, words })
    }

    fn fault_in_kubernetes(&self) -> Option<Fault> {
        let NodeCounts { nvml, advertised, allocatable, .. } = self.counts();
        let plugin = match &self.node.device_plugin {
            Some(Daemon { status, .. }) if status.healthy => "The device plugin is running.".to_owned(),
            Some(Daemon { status, .. }) => format!("The device plugin is in {}.", status.state),
            None => "No device plugin pod was found on the node.".to_owned(),
        };
        let due = self.due();
        let (layer, shortfall) = if advertised == 0 && self.needs_no_plugin() {
            return None;
        } else if advertised < due.unwrap_or(1) {
            let shortfall = match (nvml, due) {
                (Some(nvml), Some(due)) if nvml == due => {
                    format!("Kubernetes is offered {advertised} of the {nvml} GPUs that NVML sees.")
                }
                (_, Some(due)) => format!(
                    "Kubernetes is offered {advertised} of the {due} GPU devices that the node should have."
                ),
                (_, None) => "Kubernetes is offered none of the node's GPUs.".to_owned(),
            };
            (NodeLayer::Advertised, shortfall)
        } else if allocatable < advertised - self.withdrawn() {
            (
                NodeLayer::Allocatable,
                format!("Kubernetes can allocate {allocatable} of the {advertised} advertised."),
            )
        } else {
            return None;
        };

        if let Some(installer) = failing(&self.node.driver_installer).filter(|_| nvml.is_none()) {
            let words = format!("{shortfall} The driver installer is in {}.", installer.state);
            return Some(Fault { layer, cause: PendingCause::Driver, words });
        }
        // When a plugin goes away, the kubelet marks all its devices unhealthy before it drops them.
        let plugin_runs =
            self.node.device_plugin.as_ref().map_or(allocatable > 0, |daemon| daemon.status.healthy);
        Some(if layer == NodeLayer::Allocatable && plugin_runs {
            let words = format!("{shortfall} The device plugin has marked the rest unhealthy.");
            Fault { layer, cause: PendingCause::UnhealthyDevices, words }
        } else {
            Fault { layer, cause: PendingCause::DevicePlugin, words: format!("{shortfall} {plugin}") }
        })
    }

    fn summary(&self) -> String {
        let NodeCounts { nvml, advertised, allocatable, requested, .. } = self.counts();
        let counts = match &self.fault {
            Some(fault) => fault.words.clone(),
            None if advertised == 0 && self.needs_no_plugin() => {
                "Its GPUs are not meant for a device plugin.".to_owned()
            }
            None if advertised == 0 => "It has no GPU or MIG instance to advertise.".to_owned(),
            None if self.has_mig() || nvml.is_some_and(|nvml| advertised > nvml) => {
                format!(
                    "Its GPUs are divided or shared, and pods request {requested} of the {allocatable} parts."
                )
            }
            None => format!("Pods request {requested} of the {allocatable} allocatable."),
        };
        let unseen = match &self.host {
            None => " No agent is known on it, so PCI and NVML were not checked.",
            Some(Host { gpus: None, .. }) => " Its agent is not reporting, so PCI and NVML were not checked.",
            Some(_) if nvml.is_none() => " Its agent cannot ask NVML at present.",
            Some(_) => "",
        };
        counts + unseen
    }
}

fn failing(daemon: &Option<Daemon>) -> Option<&DaemonPod> {
    daemon.as_ref().map(|daemon| &daemon.status).filter(|status| !status.healthy)
}
