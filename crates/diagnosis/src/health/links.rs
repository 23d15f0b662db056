//! NVLinks that are down, and the NVSwitch fabric that they form.

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::Fabric;

use super::HostView;
use super::fault::Fault;

/// What is wrong with the links, each with its place and the readings that show it. It is all normal while they train.
pub fn faults(host: &HostView) -> Vec<(Fault, Option<PciAddress>, String)> {
    let mut faults = Vec::new();
    if host.is_ready() && lacks_manager(host) == Some(true) {
        faults.push((Fault::FabricManagerDown, None, String::new()));
    }
    for pci in host.slots() {
        let found = [outside_fabric(host, pci), links_down(host, pci)].into_iter().flatten();
        faults.extend(found.map(|(fault, readings)| (fault, Some(pci), readings)));
    }
    faults
}

/// Whether the readings show that a fault is over. One that is absent shows nothing.
pub fn is_over(host: &HostView, fault: Fault, pci: Option<PciAddress>) -> bool {
    match (fault, pci.and_then(|pci| host.answering(pci))) {
        (Fault::FabricManagerDown, _) => host.is_ready() && lacks_manager(host) == Some(false),
        (Fault::FabricNotReady, Some(slot)) => slot.fabric == Some(Fabric::Ready),
        (Fault::NvlinksDown { links }, Some(slot)) => {
            is_partitioned(host, slot.pci) || slot.nvlinks_active.is_some_and(|active| active >= links)
        }
        _ => false,
    }
}

/// A virtual machine's fabric is managed from outside it, so GPUs that have joined one outweigh the survey.
fn lacks_manager(host: &HostView) -> Option<bool> {
    let survey = host.status.survey.as_ref()?;
    let has_joined = |pci| host.answering(pci).is_none_or(|slot| slot.fabric == Some(Fabric::Ready));
    if !survey.has_nvswitch || host.slots().into_iter().all(has_joined) {
        return Some(false);
    }
    survey.fabric_manager_running.map(|running| !running)
}

fn outside_fabric(host: &HostView, pci: PciAddress) -> Option<(Fault, String)> {
    let progress = match host.answering(pci)?.fabric? {
        Fabric::Ready | Fabric::Unknown => return None,
        Fabric::NotStarted => "its registration has not started",
        Fabric::InProgress => "its registration has not finished",
        Fabric::Failed => "its registration failed",
    };
    Some((Fault::FabricNotReady, progress.to_owned()))
}

fn links_down(host: &HostView, pci: PciAddress) -> Option<(Fault, String)> {
    let slot = host.answering(pci).filter(|_| !is_partitioned(host, pci))?;
    let (active, seen) = (slot.nvlinks_active?, slot.nvlinks_seen_active.unwrap_or(0));
    let is_switched =
        slot.fabric.is_some() || host.status.survey.as_ref().is_some_and(|all| all.has_nvswitch);
    // Bridges join cards in pairs, and a host may bridge only some of them.
    let is_wired = is_switched || active.max(seen) > 0;
    let peers = host.same_model(pci).filter_map(|peer| host.answering(peer)?.nvlinks_active);
    let links = seen.max(peers.max().filter(|_| is_wired).unwrap_or(0));
    let standard = if links == seen { "it had" } else { "its peers have" };
    (active < links)
        .then(|| (Fault::NvlinksDown { links }, format!("{active} active, where {standard} {links}")))
}

/// MIG turns a card's NVLinks off.
fn is_partitioned(host: &HostView, pci: PciAddress) -> bool {
    host.card(pci).is_some_and(|card| card.mig_enabled == Some(true))
}
