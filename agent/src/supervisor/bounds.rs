//! Keeps what the host and its users say within the server's limits.

use std::cmp::Reverse;

use gpuward_protocol::agent::{JobReport, Process, Status, Workload, limits};

use crate::text::{clip, clip_in_place};

/// Any user can send a job's report, so it gets far less room in the spool than the server would give it.
const JOB_TEXT_BYTES: usize = 2 << 10;
const EVIDENCE_LINES: usize = 12;

pub(super) fn status(mut status: Status) -> Status {
    clip_in_place(&mut status.driver.detail, limits::TEXT_BYTES);
    for slot in &mut status.slots {
        clip_in_place(&mut slot.detail, limits::TEXT_BYTES);
        let Some(processes) = &mut slot.processes else { continue };
        processes.sort_by_key(|process| Reverse(process.memory_mib));
        processes.truncate(limits::PROCESSES_PER_GPU);
        processes.sort_by_key(|process| process.pid);
        processes.iter_mut().for_each(clip_process);
    }
    status
}

pub(super) fn job(mut report: JobReport) -> JobReport {
    clip_process(&mut report.process);
    clip_in_place(&mut report.ending, limits::NAME_BYTES);
    report.findings.truncate(limits::FINDINGS_PER_JOB);
    for finding in &mut report.findings {
        finding.evidence.truncate(EVIDENCE_LINES);
        let texts = [&mut finding.summary, &mut finding.not_checked, &mut finding.advice];
        for text in texts.into_iter().chain(&mut finding.evidence) {
            *text = clip(text, JOB_TEXT_BYTES);
        }
    }
    report
}

fn clip_process(process: &mut Process) {
    let Process { name, user, workload, .. } = process;
    let Workload { container, container_name, slurm_job, pod } = workload;
    for text in [name, user, container, container_name, slurm_job, pod] {
        clip_in_place(text, limits::NAME_BYTES);
    }
}
