//! What gpuward's agents know of the nodes, and which agent is on which node.

use std::collections::HashMap;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Card, DriverState, DriverStatus, Reach};

/// The agent label that names its node, where the host's own name does not.
pub const NODE_LABEL: &str = "kubernetes-node";

#[derive(Debug, Clone, Default)]
pub struct Host {
    pub name: String,
    pub simulated: bool,
    /// The value of its [`NODE_LABEL`].
    pub node: Option<String>,
    /// `None` while its agent is not reporting.
    pub gpus: Option<HostGpus>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostGpus {
    pub expected: u64,
    pub pci: u64,
    /// `None` where the agent has not asked NVML, or may not.
    pub nvml: Option<u64>,
    pub driver: DriverStatus,
    /// For each answering card in MIG mode, how many instances it has.
    pub mig_instances: Vec<u64>,
}

impl HostGpus {
    /// A GPU that another driver owns, as for a virtual machine, is not Kubernetes' to count.
    pub fn count(
        expected: &[PciAddress],
        slots: &[(PciAddress, Reach)],
        cards: &[Card],
        driver: DriverStatus,
    ) -> Self {
        let is = |pci: PciAddress, reach: Reach| slots.contains(&(pci, reach));
        let slots_where =
            |wanted: fn(Reach) -> bool| slots.iter().filter(|(_, reach)| wanted(*reach)).count() as u64;
        let unasked = driver.state.is_unread() || driver.state == DriverState::NoPermission;
        let mig =
            cards.iter().filter(|card| card.mig_enabled == Some(true) && is(card.pci, Reach::Answering));
        Self {
            expected: expected.iter().filter(|&&pci| !is(pci, Reach::OtherDriver)).count() as u64,
            pci: slots_where(|reach| !matches!(reach, Reach::OtherDriver | Reach::Lost)),
            nvml: (!unasked).then(|| slots_where(|reach| reach == Reach::Answering)),
            mig_instances: mig.map(|card| card.mig_instances.len() as u64).collect(),
            driver,
        }
    }
}

/// For each node, its host: by label, then by name, then by a short name that only one of each has.
pub fn pair<'a>(nodes: &[&str], hosts: &'a [Host]) -> Vec<Option<&'a Host>> {
    let labelled = group(hosts.iter().filter_map(|host| Some((host.node.as_ref()?.to_lowercase(), host))));
    let unlabelled = || hosts.iter().filter(|host| host.node.is_none());
    let named = group(unlabelled().map(|host| (host.name.to_lowercase(), host)));
    let shortened = group(unlabelled().map(|host| (short(&host.name).to_lowercase(), host)));
    let namesakes = group(nodes.iter().map(|node| (short(node).to_owned(), node)));

    let by_short_name = |node: &str| {
        only(&namesakes, short(node))?;
        // Two full names that differ are two machines.
        only(&shortened, short(node)).filter(|host| !(host.name.contains('.') && node.contains('.')))
    };
    let find =
        |node: &&str| only(&labelled, node).or_else(|| only(&named, node)).or_else(|| by_short_name(node));
    nodes.iter().map(find).collect()
}

fn short(name: &str) -> &str {
    name.split_once('.').map_or(name, |(first, _)| first)
}

fn group<T>(items: impl Iterator<Item = (String, T)>) -> HashMap<String, Vec<T>> {
    let mut groups: HashMap<_, Vec<T>> = HashMap::new();
    for (key, item) in items {
        groups.entry(key).or_default().push(item);
    }
    groups
}

fn only<T: Copy>(groups: &HashMap<String, Vec<T>>, key: &str) -> Option<T> {
    match groups.get(key)?[..] {
        [item] => Some(item),
        _ => None,
    }
}
