//! What a host's agent cannot see or do.

use gpuward_protocol::RepairKind;
use gpuward_protocol::agent::{DriverState, Fabric, ProbeOutcome, Reach};

use super::HostView;
use super::wording::driver_trouble;
use crate::text::{excerpt, list};

const DETAIL_CHARS: usize = 200;

/// What this host's agent cannot see or do, a sentence each.
pub fn limitations(host: &HostView) -> Vec<String> {
    [
        kernel_log(host),
        driver(host),
        no_gpu(host),
        other_driver(host),
        newer_agent(host),
        hidden_processes(host),
        cuda(host),
        repairs(host),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn kernel_log(host: &HostView) -> Option<String> {
    let why = host.status.kernel_log_error.as_deref();
    why.map(|why| explained("The kernel log cannot be read, so some faults will be missed", Some(why)))
}

fn driver(host: &HostView) -> Option<String> {
    (!matches!(host.status.driver.state, DriverState::Ready | DriverState::Starting))
        .then(|| driver_sentence(host))
}

fn no_gpu(host: &HostView) -> Option<String> {
    let has_looked = !host.status.driver.state.is_unread();
    (has_looked && host.status.slots.is_empty()).then(|| "No NVIDIA GPU was found on this host.".to_owned())
}

fn other_driver(host: &HostView) -> Option<String> {
    let owned = host.status.slots.iter().filter(|slot| slot.reach == Reach::OtherDriver);
    let slots: Vec<_> = owned.map(|slot| slot.pci).collect();
    (!slots.is_empty())
        .then(|| format!("Another driver owns {}, which cannot be monitored.", host.name(&slots)))
}

fn newer_agent(host: &HostView) -> Option<String> {
    let slots = host.status.slots.iter();
    let strange = slots.filter(|slot| slot.reach == Reach::Unknown || slot.fabric == Some(Fabric::Unknown));
    let slots: Vec<_> = strange.map(|slot| slot.pci).collect();
    (!slots.is_empty()).then(|| format!("Only a newer server knows the state of {}.", host.name(&slots)))
}

fn hidden_processes(host: &HostView) -> Option<String> {
    let answering = host.status.slots.iter().filter(|slot| slot.reach == Reach::Answering);
    let hidden =
        answering.filter(|slot| slot.processes.as_ref().is_none_or(|list| list.is_empty() && slot.in_use));
    let slots: Vec<_> = hidden.map(|slot| slot.pci).collect();
    (!slots.is_empty()).then(|| format!("The agent cannot see the processes on {}.", host.name(&slots)))
}

fn cuda(host: &HostView) -> Option<String> {
    let unsupported =
        host.probes_of_this_boot().find(|probe| probe.result.outcome == ProbeOutcome::Unsupported)?;
    let result = &unsupported.result;
    let place = result.pci.map_or_else(|| "this host".to_owned(), |pci| host.name(&[pci]));
    Some(explained(&format!("The {} probe cannot run on {place}", result.level), Some(&result.detail)))
}

fn repairs(host: &HostView) -> Option<String> {
    let names = RepairKind::ALL.iter().filter(|repair| repair.changes_host()).map(ToString::to_string);
    let barred: Vec<_> =
        names.clone().filter(|name| !host.inventory.allowed_repairs.contains(name)).collect();
    let what = match barred.len() {
        0 => return None,
        count if count == names.count() => "repairs".to_owned(),
        _ => list(&barred),
    };
    Some(format!("This host does not allow {what}. The agent's --allow-repairs option changes that."))
}

pub(super) fn driver_sentence(host: &HostView) -> String {
    let driver = &host.status.driver;
    explained(&format!("The NVIDIA driver{}", driver_trouble(driver.state)), driver.detail.as_deref())
}

fn explained(statement: &str, why: Option<&str>) -> String {
    match why.map(|why| excerpt(why, DETAIL_CHARS)).filter(|why| !why.is_empty()) {
        Some(why) => format!("{statement}: {}.", why.trim_end_matches('.')),
        None => format!("{statement}."),
    }
}
