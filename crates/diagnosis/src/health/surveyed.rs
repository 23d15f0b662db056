//! The survey's concerns, as conditions that last for as long as it shows them.

use std::collections::BTreeSet;

use gpuward_protocol::{FindingKind, Timestamp};

use super::HostView;
use super::fault::Fault;
use super::signal::{Signal, Told};
use crate::survey::{Concern, concerns, mps_subject};

/// What is normal until the driver has loaded.
const WHILE_BOOTING: [FindingKind; 3] =
    [FindingKind::DeviceFilesMissing, FindingKind::DriverNotLoaded, FindingKind::CdiStale];

pub fn present(host: &HostView, now: Timestamp) -> Vec<Signal> {
    let is_due =
        |concern: &Concern| now >= host.grace_ends() || !WHILE_BOOTING.contains(&concern.finding.kind);
    let signal = |Concern { finding, severity, title, subject, affected }| {
        let fault = Fault::Concern { what: finding.kind, class: finding.class, severity };
        let told = Told::new(subject, &title, &finding);
        let ports =
            if finding.kind == FindingKind::InfinibandLink { troubled_ports(host) } else { BTreeSet::new() };
        Signal { told, ports, ..Signal::new(fault, None, host.boot, now).hitting(affected) }
    };
    concerns(host.inventory, host.status).into_iter().filter(is_due).map(signal).collect()
}

/// Whether the survey would show this concern if it were still there. What it could not read proves nothing.
pub fn would_show(host: &HostView, signal: &Signal, now: Timestamp) -> bool {
    let is_fresh = host.silent_since.is_none() && !host.status.driver.state.is_unread();
    let Some(survey) = host.status.survey.as_ref().filter(|_| is_fresh) else { return false };
    let (driver, kind) = (&survey.driver, signal.fault.kind());
    match kind {
        _ if now < host.grace_ends() && WHILE_BOOTING.contains(&kind) => false,
        FindingKind::DeviceFilesMissing => driver.missing_device_files.is_some(),
        FindingKind::DriverLibraryMismatch => {
            driver.loaded_version.is_some() && driver.library_version.is_some()
        }
        FindingKind::DriverNotLoaded => driver.loaded_version.is_some(),
        FindingKind::MpsError => survey.mps.is_some(),
        FindingKind::MpsUserWaiting => survey.mps.as_ref().is_some_and(|daemons| {
            let own = daemons.iter().find(|daemon| mps_subject(daemon) == signal.told.subject);
            own.is_none_or(|daemon| daemon.answering != Some(false))
        }),
        FindingKind::ContainerLostGpu => survey.containers.is_some(),
        FindingKind::DriverTooOld | FindingKind::ArchUnsupported => {
            survey.containers.is_some() && host.inventory.versions.driver.is_some()
        }
        // After a reboot a dead port looks like one that never had a cable, so it must be seen to work.
        FindingKind::InfinibandLink => signal
            .ports
            .iter()
            .all(|name| survey.infiniband.iter().any(|port| port.name == *name && port.active)),
        _ => true,
    }
}

fn troubled_ports(host: &HostView) -> BTreeSet<String> {
    let ports = host.status.survey.iter().flat_map(|survey| &survey.infiniband);
    let troubled = ports.filter(|port| port.was_active && (!port.active || port.recent_drops > 0));
    troubled.map(|port| port.name.clone()).collect()
}
