//! Joins the host's rules and the caller's into one list of findings and one ladder.

use std::time::Duration;

use gpuward_protocol::agent::{Observation, ProbeOutcome, ProbeResult, Reach, Status};
use gpuward_protocol::api::{Layer, LayerOutcome, ProbeRecord, Rung};
use gpuward_protocol::{Class, Finding, FindingKind, Severity, Timestamp};

use super::model::Cause;
use super::occupancy::{self, Obstacle};
use super::{Access, Diagnosis, Examination, Scene, access, cuda, is_hidden, visibility};
use crate::health::{self, Case, ExpectedGpu, HostView, Sighting};
use crate::survey;
use crate::text::{excerpt, first_sentence};

const EVIDENCE_LINES: usize = 5;
const DETAIL_CHARS: usize = 200;

pub fn diagnose(exam: &Examination) -> Diagnosis {
    let scene = exam.scene;
    let init = exam.probes.iter().find(|probe| probe.pci.is_none());
    let barrier = access::cause(scene, init);
    // Where NVML cannot start, CUDA's failure is the same fault again.
    let has_nvml = scene.answering().next().is_some();
    let (mut causes, mut unexplained) = (Vec::new(), Vec::new());
    for probe in exam.probes.iter().filter(|probe| has_nvml || probe.outcome == ProbeOutcome::Pass) {
        match cuda::cause(scene, probe) {
            Some(cause) => causes.push(cause),
            None => unexplained.push(probe),
        }
    }
    let mut notes = Vec::new();
    for (layer, obstacle) in obstacles(exam) {
        match obstacle {
            Obstacle::Blocks(cause) => causes.push(*cause),
            Obstacle::Spared(why) => notes.push((layer, why)),
        }
    }
    let unfinished = unexplained.iter().filter(|probe| probe.outcome != ProbeOutcome::Pass);
    notes.extend(unfinished.map(|probe| (health::layer_of(probe), probe.detail.clone())));

    let (mut layers, mut of_host) = ask_host_rules(exam, init, &unexplained);
    if let Some(barrier) = barrier {
        (causes, of_host, notes) = (vec![barrier], Vec::new(), Vec::new());
        layers.iter_mut().filter(|rung| rung.outcome == LayerOutcome::Fail).for_each(forget);
    }
    for rung in &mut layers {
        amend(rung, scene, &causes, &notes);
    }
    causes.sort_by_key(|cause| cause.layer);
    of_host.retain(|finding| !causes.iter().any(|cause| is_same(&cause.finding, finding)));
    let mut findings: Vec<_> = causes.into_iter().map(|cause| cause.finding).chain(of_host).collect();
    let failure = layers.iter().find(|rung| rung.outcome == LayerOutcome::Fail);
    if findings.is_empty() {
        findings.extend(failure.map(|rung| last_resort(scene, rung)));
    }
    Diagnosis { findings, first_failure: failure.map(|rung| rung.layer), layers }
}

/// What kept probes from being run, each with the first layer that it leaves unchecked.
fn obstacles(exam: &Examination) -> Vec<(Layer, Obstacle)> {
    if let Some(obstacle) = occupancy::of_host(exam.scene) {
        return vec![(Layer::CudaInit, obstacle)];
    }
    let cards = visibility::visible(exam.scene).into_iter();
    cards.filter_map(|card| Some((Layer::Context, occupancy::of_card(exam.scene, card)?))).collect()
}

fn ask_host_rules(
    exam: &Examination,
    init: Option<&ProbeResult>,
    unexplained: &[&ProbeResult],
) -> (Vec<Rung>, Vec<Finding>) {
    let (inventory, status) = (&exam.scene.inventory, &as_the_caller_has_it(exam, init));
    let index = |pci| inventory.cards.iter().find(|card| card.pci == pci).map(|card| card.index);
    let expected: Vec<_> =
        status.slots.iter().map(|slot| ExpectedGpu { pci: slot.pci, index: index(slot.pci) }).collect();
    let record =
        |&result: &&ProbeResult| ProbeRecord { at: exam.now, boot: exam.boot, result: result.clone() };
    let probes: Vec<_> = unexplained.iter().map(record).collect();
    let host = HostView {
        boot: exam.boot,
        // Someone who asks just after a boot wants to know what fails now, and not to be told to wait.
        booted_at: Timestamp::UNIX_EPOCH,
        inventory,
        status,
        previous: None,
        expected: &expected,
        probes: &probes,
        last_resume: None,
        silent_since: None,
        program_faults: &[],
    };
    let observations: Vec<_> = unexplained.iter().map(|&result| Observation::Probe(result.clone())).collect();
    let fresh =
        observations.iter().map(|observation| Sighting { at: exam.now, boot: exam.boot, observation });
    let sightings: Vec<_> = exam.log.iter().copied().chain(fresh).collect();

    let cases = health::assess(&host, Vec::new(), &sightings, exam.now);
    let open =
        cases.iter().filter(|case| case.resolution.is_none() && case.verdict.severity > Severity::Info);
    let mut findings: Vec<_> = open.map(|case| finding_of(exam, case, &sightings)).collect();
    // The health rules may wait to see whether a concern lasts. The doctor has only this one look.
    let concerns =
        survey::concerns(inventory, status).into_iter().filter(|concern| concern.severity > Severity::Info);
    let is_new = |finding: &Finding| findings.iter().all(|known| known.kind != finding.kind);
    let further: Vec<_> = concerns.map(|concern| concern.finding).filter(is_new).collect();
    findings.extend(further);
    (health::ladder(&host), findings)
}

/// The status without the GPUs that are not the caller's, or what only looks wrong from where it stands.
fn as_the_caller_has_it(exam: &Examination, init: Option<&ProbeResult>) -> Status {
    let Scene { caller, status, .. } = exam.scene;
    let mut status = status.clone();
    let is_shut_out = caller.device_files.iter().any(|file| file.access != Access::Allowed);
    let is_confined = caller.in_container || caller.slurm_job.is_some() || is_shut_out;
    let is_shown = |pci| !exam.probes.iter().any(|probe| probe.pci == Some(pci) && is_hidden(probe));
    let mut own: Vec<_> = visibility::visible(exam.scene).iter().map(|card| card.pci).collect();
    own.retain(|&pci| is_shown(pci));
    let has_nvml = exam.scene.answering().next().is_some();
    status.slots.retain(|slot| match slot.reach {
        Reach::Unlisted => !(is_confined && has_nvml),
        Reach::Answering => own.is_empty() || own.contains(&slot.pci),
        _ => true,
    });
    if let Some(survey) = &mut status.survey {
        // Starting CUDA makes the files that it needs, and it has done so since the survey.
        if init.is_some_and(|init| init.outcome == ProbeOutcome::Pass) {
            (survey.driver.missing_device_files, survey.driver.uvm_loaded) = (Some(Vec::new()), Some(true));
        } else if is_confined && has_nvml {
            let is_of_card = |path: &String| path.ends_with(|last: char| last.is_ascii_digit());
            survey
                .driver
                .missing_device_files
                .iter_mut()
                .for_each(|paths| paths.retain(|path| !is_of_card(path)));
        }
        if caller.in_container {
            survey.fabric_manager_running = None;
        }
    }
    status
}

fn finding_of(exam: &Examination, case: &Case, sightings: &[Sighting]) -> Finding {
    let verdict = &case.verdict;
    let line = |&index: &usize| match sightings[index].observation {
        Observation::Kernel(line) => Some(excerpt(&line.text, DETAIL_CHARS)),
        Observation::Probe(probe) => {
            Some(format!("{} Fresh processes tried: {}.", probe.detail, probe.attempts))
        }
        _ => None,
    };
    let mut evidence: Vec<_> = case.evidence.iter().filter_map(line).take(EVIDENCE_LINES).collect();
    match verdict.kind {
        FindingKind::CudaUnknownError if exam.time_asleep >= Duration::from_secs(1) => {
            evidence.push("The host has been suspended and resumed since it booted.".to_owned());
        }
        FindingKind::DriverLibraryMismatch => {
            evidence.extend(
                exam.scene.caller.nvml.iter().map(|library| format!("NVML was loaded from {library}.")),
            );
        }
        _ => {}
    }
    let unread_log =
        exam.scene.status.kernel_log_error.is_some() && !verdict.not_checked.contains("kernel log");
    let log = if unread_log { "This user cannot read the kernel log." } else { "" };
    Finding {
        kind: verdict.kind,
        code: verdict.code,
        pci: if let [pci] = verdict.slots[..] { Some(pci) } else { None },
        class: verdict.class,
        summary: format!("{}. {}", verdict.title, verdict.summary),
        evidence,
        not_checked: format!("{} {log}", verdict.not_checked).trim().to_owned(),
        advice: verdict.advice.clone(),
    }
}

fn is_same(of_caller: &Finding, of_host: &Finding) -> bool {
    of_caller.kind == of_host.kind && (of_caller.pci.is_none() || of_caller.pci == of_host.pci)
}

fn forget(rung: &mut Rung) {
    (rung.outcome, rung.detail) = (LayerOutcome::NotChecked, None);
}

/// Puts what is known of the caller on a rung of the host's ladder.
fn amend(rung: &mut Rung, scene: &Scene, causes: &[Cause], notes: &[(Layer, String)]) {
    let caller = &scene.caller;
    let has_gpu = scene.answering().next().is_some();
    let (outcome, detail) = match (causes.iter().find(|cause| cause.layer == rung.layer), rung.layer) {
        (Some(cause), _) => (LayerOutcome::Fail, Some(first_sentence(&cause.finding.summary).to_owned())),
        _ if rung.outcome == LayerOutcome::Fail => return,
        (_, Layer::CudaInit) if rung.outcome == LayerOutcome::Pass => {
            (LayerOutcome::Pass, caller.libcuda.as_ref().map(|library| library.target.clone()))
        }
        (_, Layer::ContainerRuntime) if caller.in_container && has_gpu => {
            (LayerOutcome::Pass, Some("This container has a GPU".to_owned()))
        }
        (_, Layer::Scheduler) if caller.slurm_job.as_ref().is_some_and(|job| job.has_gpus) => {
            (LayerOutcome::Pass, Some("This Slurm job was given a GPU".to_owned()))
        }
        _ => match notes.iter().find(|(layer, _)| *layer == rung.layer) {
            Some((_, note)) if rung.outcome == LayerOutcome::NotChecked => (rung.outcome, Some(note.clone())),
            _ => return,
        },
    };
    (rung.outcome, rung.detail) = (outcome, detail.map(|detail| excerpt(&detail, DETAIL_CHARS)));
}

/// A layer never fails without a finding.
fn last_resort(scene: &Scene, rung: &Rung) -> Finding {
    let summary = format!(
        "The {} layer fails: {}.",
        rung.layer,
        rung.detail.as_deref().unwrap_or("it gives no reason")
    );
    let advice = "Run nvidia-smi in the same place, and look for NVRM lines in the kernel log.";
    let cause = Cause::new(rung.layer, FindingKind::DriverError, summary, advice).of_class(Class::Unknown);
    cause.shown_by(scene.status.driver.detail.clone()).finding
}
