//! Reads what the status says about a host's health: what is wrong now, and what no longer is.

use chrono::TimeDelta;
use gpuward_protocol::agent::{DriverState, Reach, SlotStatus};
use gpuward_protocol::{PciAddress, RecoveryAction, Timestamp};

use super::fault::Fault;
use super::load::Busy;
use super::rank::Role;
use super::signal::Signal;
use super::{HostView, links, surveyed, victims};

/// A workstation can sleep through a long weekend.
pub const LONGEST_SLEEP: TimeDelta = TimeDelta::days(4);

/// Everything that is wrong now.
pub fn present(host: &HostView, now: Timestamp) -> Vec<Signal> {
    if let Some(since) = host.silent_since {
        let fault =
            if host.may_sleep() && now < since + LONGEST_SLEEP { Fault::Asleep } else { Fault::Silent };
        return vec![Signal::new(fault, None, host.boot, since).hitting(victims::occupants(host, None))];
    }
    if host.status.driver.state.is_unread() {
        return Vec::new();
    }
    let signal = |fault, slot, detail: Option<&str>| {
        Signal::new(fault, slot, host.boot, now).quoting(detail).hitting(victims::occupants(host, slot))
    };
    let mut signals = Vec::new();
    signals.extend(
        driver_fault(host, now).map(|fault| signal(fault, None, host.status.driver.detail.as_deref())),
    );
    for pci in host.slots() {
        let slot = host.status.slot(pci);
        if let Some(why) = absence(host, pci) {
            signals.push(signal(
                Fault::Missing { once_listed: host.index(pci).is_some() },
                Some(pci),
                Some(why),
            ));
        } else if let Some(slot) = slot {
            signals.extend(slot_faults(slot).map(|fault| signal(fault, Some(pci), slot.detail.as_deref())));
        }
        let under_load = Busy::at(host, pci).into_iter().flat_map(Busy::faults);
        signals.extend(under_load.map(|(fault, readings)| signal(fault, Some(pci), Some(&readings))));
    }
    if now >= host.links_trained_by() {
        let faults = links::faults(host).into_iter();
        signals.extend(faults.map(|(fault, slot, readings)| signal(fault, slot, Some(&readings))));
    }
    signals.extend(surveyed::present(host, now));
    signals
}

/// When to assess again though no case asks for it, because the status shows something that is normal only for now.
pub fn next_look(host: &HostView, now: Timestamp) -> Option<Timestamp> {
    let ends_of_grace = [host.grace_ends(), host.links_trained_by()].into_iter();
    ends_of_grace.filter(|&end| end > now && present(host, end).len() > present(host, now).len()).min()
}

fn driver_fault(host: &HostView, now: Timestamp) -> Option<Fault> {
    let state = host.status.driver.state;
    let once_worked = !host.working_slots().is_empty();
    let has_device = host.status.slots.iter().any(|slot| slot.reach != Reach::OtherDriver);
    let is_down = match state {
        DriverState::Hung => return Some(Fault::Hang),
        // With no device left, the missing cards are the fault.
        DriverState::NoLibrary | DriverState::NotLoaded => has_device,
        DriverState::VersionMismatch | DriverState::Failed => has_device || once_worked,
        DriverState::Ready | DriverState::NoPermission => false,
        DriverState::Starting | DriverState::Paused | DriverState::Unknown => false,
    };
    let may_be_loading = now < host.grace_ends() && state != DriverState::VersionMismatch;
    is_down.then_some(if may_be_loading {
        Fault::DriverLoading
    } else {
        Fault::DriverDown { state, once_worked }
    })
}

/// How it shows that a GPU is missing, if it is.
pub fn absence(host: &HostView, pci: PciAddress) -> Option<&'static str> {
    use DriverState::{NoLibrary, NotLoaded, Ready};
    match host.status.slot(pci).map(|slot| slot.reach) {
        Some(Reach::Lost) => Some("NVML says that it has fallen off the bus"),
        Some(Reach::Unlisted) if host.expects(pci) => Some("it is on the PCI bus, but NVML does not list it"),
        None if matches!(host.status.driver.state, Ready | NotLoaded | NoLibrary) => {
            Some("it is not on the PCI bus")
        }
        _ => None,
    }
}

/// What the driver says is wrong with a GPU that is there.
pub fn slot_faults(slot: &SlotStatus) -> impl Iterator<Item = Fault> {
    [
        (slot.reach == Reach::Hung).then_some(Fault::Hang),
        (slot.reach == Reach::Failing).then_some(Fault::Unreadable),
        (slot.remap_failed == Some(true)).then_some(Fault::RemapFailed),
        (slot.remap_pending == Some(true)).then_some(Fault::RemapPending),
        slot.ecc_uncorrected.is_some_and(|count| count > 0).then_some(Fault::EccErrors),
        slot.recovery_action
            .filter(|&action| action != RecoveryAction::None)
            .map(|action| Fault::Recovery { action }),
    ]
    .into_iter()
    .flatten()
}

/// Whether the status shows that a condition which is no longer [`present`] has gone. A reading that is absent shows nothing.
pub fn has_gone(host: &HostView, signal: &Signal, now: Timestamp) -> bool {
    match signal.fault {
        Fault::Silent | Fault::Asleep => host.silent_since.is_none(),
        Fault::Concern { .. } => surveyed::would_show(host, signal, now),
        Fault::NvlinksDown { .. } | Fault::FabricNotReady | Fault::FabricManagerDown => {
            links::is_over(host, signal.fault, signal.slot)
        }
        fault if fault.role() == Role::Degraded => {
            signal.slot.and_then(|pci| Busy::at(host, pci)).is_some_and(|gpu| gpu.is_rid_of(fault))
        }
        _ => driver_no_longer_reports(host, signal),
    }
}

fn driver_no_longer_reports(host: &HostView, signal: &Signal) -> bool {
    let Some(pci) = signal.slot else { return host.is_ready() };
    let Some(slot) = host.answering(pci) else { return false };
    let is_read = match signal.fault {
        Fault::RemapFailed => slot.remap_failed.is_some(),
        Fault::RemapPending => slot.remap_pending.is_some(),
        Fault::EccErrors => slot.ecc_uncorrected.is_some(),
        Fault::Recovery { .. } => slot.recovery_action.is_some(),
        _ => true,
    };
    // A boot can bring a card or a mode that has no such reading.
    (is_read || signal.boot != host.boot) && !slot_faults(slot).any(|fault| fault == signal.fault)
}
