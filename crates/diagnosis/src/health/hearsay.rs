//! The reports of watched jobs. Any user can forge one, so it names no slot, alerts nobody and starts nothing.

use gpuward_protocol::agent::JobReport;
use gpuward_protocol::agent::limits::FINDINGS_PER_JOB;
use gpuward_protocol::{Class, Finding, FindingKind};

use super::fault::Fault;
use super::grouping::BURST;
use super::rank::Role;
use super::signal::{Signal, Told};
use super::{Case, Sighting};
use crate::text::{excerpt, first_sentence};

/// The most cases that reports alone keep open on a host. Further reports are still stored, as events.
const CASES_PER_HOST: usize = 24;
/// The same for one user, who must not crowd out the others.
const CASES_PER_USER: usize = 6;

pub fn signals<'a>(report: &'a JobReport, sighting: &'a Sighting) -> impl Iterator<Item = Signal> {
    let user =
        report.process.user.as_deref().map_or_else(|| "an unknown user".into(), |user| excerpt(user, 32));
    let signal = move |finding: &Finding| {
        let title = format!("A watched job of {user}: {}", first_sentence(&finding.summary));
        let told = Told::new(user.clone(), &title, finding);
        let fault = Fault::Job { what: finding.kind, class: finding.class };
        let signal = Signal::new(fault, None, sighting.boot, sighting.at).hitting([report.process.clone()]);
        Signal { told, trusted: false, ..signal }
    };
    report.findings.iter().take(FINDINGS_PER_JOB).map(signal)
}

/// Whether a case rests on reports alone. One with any other signal keeps none.
pub fn is_all(case: &Case) -> bool {
    case.notes.signals.iter().all(Signal::is_hearsay)
}

pub fn has_room(cases: &[Case], report: &Signal) -> bool {
    let open: Vec<_> =
        cases.iter().filter(|case| is_all(case)).flat_map(|case| case.notes.signals.first()).collect();
    let of_user = open.iter().filter(|known| known.told.subject == report.told.subject);
    open.len() < CASES_PER_HOST && of_user.count() < CASES_PER_USER
}

/// Whether a report tells of a fault that the agent saw for itself.
pub fn echoes(report: &Signal, seen: &Signal) -> bool {
    let Fault::Job { what, class } = report.fault else { return false };
    let together = report.is_within(BURST, seen);
    let upsets_links = together && seen.fault.kind() == FindingKind::NvlinkError;
    match what {
        FindingKind::Xid | FindingKind::Sxid => (what, report.code()) == (seen.fault.kind(), seen.code()),
        _ if what == seen.fault.kind() => true,
        _ if seen.fault.is_probe_error() && seen.code().is_some() && seen.code() == report.code() => true,
        FindingKind::GpuLost => seen.fault.role() == Role::Loss || upsets_links,
        FindingKind::FabricNotReady => seen.fault.is_of_fabric() || upsets_links,
        FindingKind::ProgramFault => together && seen.fault.role() == Role::Application,
        _ => together && class == Class::Hardware && seen.fault.role().is_cause() && seen.fault.is_critical(),
    }
}
