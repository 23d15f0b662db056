//! Draws one verdict from a case's signals.

use std::collections::BTreeSet;
use std::mem::discriminant;

use gpuward_protocol::agent::Process;
use gpuward_protocol::{FindingKind, PciAddress, RepairKind, Severity};

use super::fault::Fault;
use super::rank::Role;
use super::signal::Signal;
use super::{HostView, Notes, Verdict, advice, caveats, remedy, victims, wording};
use crate::text::{capitalised, list};

/// How many other signs a summary names.
const OTHER_SIGNS: usize = 6;

/// `lead` is the weightiest of the signals in `notes`.
pub fn verdict(host: &HostView, notes: &Notes, lead: &Signal) -> Verdict {
    let signals = &notes.signals;
    let alike: Vec<_> = signals.iter().filter(|signal| is_told_with(lead, signal)).collect();
    let is_of_host = alike.iter().any(|signal| signal.slot.is_none());
    let named = if is_of_host { Vec::new() } else { slots_of(alike.iter().copied()) };
    let title = capitalised(&wording::headline(lead, &host.name(&named), named.len()));
    let slots = touched(host, signals, lead, is_of_host);
    let affected = victims::of_case(signals, lead, &slots);
    let recommended = remedy::recommended(host, signals, lead);
    let is_past = !lead.fault.is_silence() && signals.iter().all(|signal| signal.boot != host.boot);
    let trusted = is_trusted(host, signals, lead, recommended);

    let mut sentences = vec![wording::account(lead, &named)];
    if notes.after_resume {
        sentences.push("It began after a resume from sleep, which is a common cause.".to_owned());
    }
    if lead.fault == Fault::CudaUnknown {
        sentences.extend(notes.driver_checks.results());
    }
    sentences.extend(survey_says(notes, lead));
    sentences.extend(who_is_hurt(lead, &affected));
    sentences.extend(other_signs(signals, lead));
    sentences.extend(relapses(&alike));
    if is_past {
        sentences.push("The host has rebooted since.".to_owned());
    }
    if lead.is_hearsay() {
        sentences.push("This rests on a report that any user of the host could have sent.".to_owned());
    } else if !trusted {
        sentences.push("This rests on log lines that another program could have written.".to_owned());
    }

    Verdict {
        kind: lead.fault.kind(),
        code: lead.code(),
        class: lead.fault.class(),
        severity: signals.iter().map(|signal| signal.fault.severity()).max().unwrap_or(Severity::Info),
        slots,
        title,
        summary: sentences.join(" "),
        advice: next_step(notes, lead, recommended, is_past),
        not_checked: caveats::not_checked(host, lead, &notes.driver_checks),
        affected,
        recommended,
        trusted,
    }
}

/// Whether the lead's own words cover a signal. A narrow link and a noisy one are of one kind, but not one story.
fn is_told_with(lead: &Signal, signal: &Signal) -> bool {
    let has_variants =
        lead.fault.role() == Role::Degraded || lead.fault.kind() == FindingKind::FabricNotReady;
    signal.fault.is_like(lead.fault)
        && (!has_variants || discriminant(&signal.fault) == discriminant(&lead.fault))
}

fn slots_of<'a>(signals: impl Iterator<Item = &'a Signal>) -> Vec<PciAddress> {
    signals.filter_map(|signal| signal.slot).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Where a cause is known, the GPUs that only show its symptoms are not at fault.
fn touched(host: &HostView, signals: &[Signal], lead: &Signal, is_of_host: bool) -> Vec<PciAddress> {
    let role = lead.fault.role();
    if matches!(role, Role::Hearsay | Role::Surveyed) && !lead.fault.is_surveyed_mismatch() {
        return Vec::new();
    }
    if lead.fault == Fault::CudaUnknown || (is_of_host && role != Role::Loss) {
        return host.slots();
    }
    slots_of(signals.iter().filter(|signal| signal.fault.role() == role || signal.fault.role().is_cause()))
}

/// A real but lesser fault on the same GPU must not lend its weight to a line that anyone could have written.
fn is_trusted(host: &HostView, signals: &[Signal], lead: &Signal, recommended: Option<RepairKind>) -> bool {
    signals.iter().filter(|signal| signal.trusted).any(|signal| match recommended {
        Some(_) => remedy::is_current(host, signal) && signal.fault.repair() == recommended,
        None => signal.fault.severity() >= lead.fault.severity(),
    })
}

/// What the survey adds to a fault that was seen in another way.
fn survey_says(notes: &Notes, lead: &Signal) -> Option<String> {
    let is_said = |signal: &Signal| {
        signal.fault.kind() == FindingKind::DeviceFilesMissing
            && lead.fault == Fault::CudaUnknown
            && notes.driver_checks.lacks_device_files()
    };
    let concern =
        notes.signals.iter().find(|signal| signal.fault.role() == Role::Surveyed && !is_said(signal))?;
    (lead.fault.role() != Role::Surveyed).then(|| concern.told.summary.clone())
}

fn who_is_hurt(lead: &Signal, affected: &[Process]) -> Option<String> {
    let names = victims::names(affected)?;
    let verb = match lead.fault.role() {
        Role::Degraded => "slows",
        Role::Surveyed | Role::Apart => "affects",
        _ => "hit",
    };
    Some(format!("It {verb} {names}."))
}

fn relapses(alike: &[&Signal]) -> Option<String> {
    let firm = alike.iter().filter(|signal| !signal.is_hearsay() && !signal.fault.is_silence());
    let boots: BTreeSet<_> = firm.map(|signal| signal.boot).collect();
    (boots.len() > 1)
        .then(|| format!("It has been seen in {} boots, so a reboot does not cure it.", boots.len()))
}

fn other_signs(signals: &[Signal], lead: &Signal) -> Option<String> {
    let mut signs = Vec::new();
    let is_other = |signal: &&Signal| !is_told_with(lead, signal) && signal.fault.role() != Role::Surveyed;
    for signal in signals.iter().filter(is_other) {
        let sign = wording::sign(signal.fault);
        if signs.len() < OTHER_SIGNS && !signs.contains(&sign) {
            signs.push(sign);
        }
    }
    (!signs.is_empty()).then(|| format!("Seen with it: {}.", list(&signs)))
}

fn next_step(notes: &Notes, lead: &Signal, recommended: Option<RepairKind>, is_past: bool) -> String {
    let signals = &notes.signals;
    if is_past && lead.fault.is_critical() && lead.fault.role() != Role::Surveyed {
        return "No repair is needed unless the fault returns. This closes when a fresh probe passes."
            .to_owned();
    }
    let decides_repair =
        |signal: &&Signal| recommended > lead.fault.repair() && signal.fault.repair() == recommended;
    // The survey knows which of the versions is the odd one out.
    let knows_versions =
        |signal: &&Signal| signal.fault.is_surveyed_mismatch() && signal.fault.is_like(lead.fault);
    let guide = signals
        .iter()
        .find(|signal| signal.is_worn_out() || knows_versions(signal))
        .or_else(|| signals.iter().find(decides_repair));
    let advice = advice::advice(guide.unwrap_or(lead));
    match notes.driver_checks.prevention(notes.after_resume).filter(|_| lead.fault == Fault::CudaUnknown) {
        Some(prevention) => format!("{advice} {prevention}"),
        None => advice.to_owned(),
    }
}
