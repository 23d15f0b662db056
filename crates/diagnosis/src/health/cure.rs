//! Whether a repair has worked. A GPU can pass its probe and still have the fault.

use gpuward_protocol::agent::{Load, Measured, ProbeResult};
use gpuward_protocol::{Class, FindingKind, PciAddress, RepairKind, Timestamp};

use super::conditions::{absence, slot_faults};
use super::escalation::RUNGS;
use super::fault::Fault;
use super::limitations::driver_sentence;
use super::load::Busy;
use super::rank::Role;
use super::signal::Signal;
use super::wording::sign;
use super::{Case, HostView, Verdict, assess, hearsay, links, remedy, surveyed};
use crate::text::capitalised;

/// Whether the status shows the driver ready and these slots sound. The error says why not.
///
/// With no verdict, any fault counts.
pub fn confirm_cure(host: &HostView, verdict: Option<&Verdict>, slots: &[PciAddress]) -> Result<(), String> {
    if host.silent_since.is_some() {
        return Err("The host is not reporting.".to_owned());
    }
    if !host.is_ready() {
        return Err(driver_sentence(host));
    }
    // A card's record of bad memory has no bearing on the cure of a driver's fault.
    let counts = |&fault: &Fault| {
        verdict.is_none_or(|verdict| verdict.class == Class::Hardware)
            || !matches!(fault, Fault::EccErrors | Fault::RemapFailed)
    };
    for &pci in slots {
        let gpu = host.name(&[pci]);
        let Some(slot) = host.answering(pci) else {
            let why = absence(host, pci).map(|why| format!(": {why}")).unwrap_or_default();
            return Err(capitalised(&format!("{gpu} is not answering{why}.")));
        };
        let slow = verdict.and_then(|verdict| slowness(host, verdict.kind, pci));
        if let Some(fault) = slot_faults(slot).find(counts).or(slow) {
            return Err(capitalised(&format!("{gpu} still shows {}.", sign(fault))));
        }
    }
    Ok(())
}

fn slowness(host: &HostView, kind: FindingKind, pci: PciAddress) -> Option<Fault> {
    let of_links = links::faults(host).into_iter().filter(|(_, slot, _)| slot.is_none_or(|slot| slot == pci));
    let of_load = Busy::at(host, pci).into_iter().flat_map(Busy::faults);
    let mut faults = of_links.map(|(fault, ..)| fault).chain(of_load.map(|(fault, _)| fault));
    faults.find(|fault| fault.kind() == kind)
}

/// What is left of a case after a repair.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remnant {
    /// A clause, such as "this fault needs reboot".
    pub why: String,
    /// Whether the next survey or status may still show it gone.
    pub may_lag: bool,
}

impl Remnant {
    fn lasting(why: String) -> Self {
        Self { why, may_lag: false }
    }

    fn lagging(why: String) -> Self {
        Self { why, may_lag: true }
    }
}

/// Why a repair whose `probes` have passed does not end a case, if it does not.
pub fn remnant(
    host: &HostView,
    case: &Case,
    repair: RepairKind,
    probes: &[ProbeResult],
    now: Timestamp,
) -> Option<Remnant> {
    let open = Case { repairing: false, ..case.clone() };
    let case =
        assess(host, vec![open], &[], now).into_iter().next().filter(|case| case.resolution.is_none())?;
    let signals = &case.notes.signals;
    let lead = signals.first()?;
    if hearsay::is_all(&case) {
        return of_report(host, lead, repair);
    }
    let concerns = surveyed::present(host, now);
    if let Some(concern) = concerns.iter().find(|concern| signals.iter().any(|known| known.repeats(concern)))
    {
        return Some(Remnant::lagging(format!("the survey still shows the fault ({})", concern.told.title)));
    }
    if let Some(why) = signals.iter().find_map(|signal| under_load(host, signal, probes)) {
        return Some(Remnant::lasting(why));
    }
    let is_gentle = repair.changes_host() && !RUNGS.contains(&repair);
    match remedy::recommended(host, signals, lead) {
        Some(RepairKind::Drain) if is_gentle || repair == RepairKind::ReloadUvm => {
            Some(Remnant::lasting(format!("{repair} does not cure a faulty card")))
        }
        Some(needed) if needed > repair && RUNGS.contains(&needed) => {
            Some(Remnant::lasting(format!("this fault needs {needed}, and {repair} does not cure it")))
        }
        // These are not probed, so only the rules can say that the case is over.
        _ if is_gentle => Some(Remnant::lagging("nothing shows that the fault is over".to_owned())),
        _ => None,
    }
}

/// A job's failure cannot be run again, so its repair must at least be one that bears on it.
fn of_report(host: &HostView, report: &Signal, repair: RepairKind) -> Option<Remnant> {
    use RepairKind::{
        ConfigureMps, RefreshCdi, RestartService, RestoreDeviceFiles, SetComputeMode, StopProcess,
    };
    if remedy::frees_gpu(host, report).is_some() {
        return Some(Remnant::lagging("the GPU would still turn the job away".to_owned()));
    }
    let is_rung = RUNGS.contains(&repair);
    let bears_on_it = match report.fault.kind() {
        FindingKind::DeviceBusy => is_rung || matches!(repair, StopProcess | SetComputeMode),
        FindingKind::MpsUserWaiting | FindingKind::MpsError => {
            is_rung || matches!(repair, ConfigureMps | RestartService | StopProcess)
        }
        FindingKind::FabricNotReady => is_rung || repair == RestartService,
        FindingKind::NoDevice => is_rung || repair == RestoreDeviceFiles,
        FindingKind::ContainerRuntimeMissing => repair == RefreshCdi,
        _ => is_rung && report.fault.class() != Class::Configuration,
    };
    (!bears_on_it).then(|| Remnant::lasting(format!("{repair} does not cure what the job reported")))
}

/// An idle GPU passes with a narrow link or a broken fan. The `deep` probe's own load can stand in for a job's.
fn under_load(host: &HostView, signal: &Signal, probes: &[ProbeResult]) -> Option<String> {
    let needs_load = signal.fault.role() == Role::Degraded && signal.fault.kind() != FindingKind::NvlinkError;
    let pci = signal.slot.filter(|_| needs_load && signal.cleared.is_none())?;
    let gpu = host.name(&[pci]);
    let shows = load_of(probes, pci).and_then(|load| match signal.fault {
        Fault::PcieNarrow { lanes } => load.pcie_width.map(|width| width < lanes),
        Fault::Slowdown { reason } => Some(load.throttled_by.contains(&reason)),
        _ => Some(false),
    });
    match shows {
        Some(true) => Some(format!("{gpu} showed {} during the test", sign(signal.fault))),
        Some(false) => None,
        None => Some(format!("{gpu} has not been seen under load since")),
    }
}

fn load_of(probes: &[ProbeResult], pci: PciAddress) -> Option<&Load> {
    match probes.iter().find(|probe| probe.pci == Some(pci))?.measured.as_deref()? {
        Measured::Deep(deep) => deep.load.as_ref(),
        _ => None,
    }
}
