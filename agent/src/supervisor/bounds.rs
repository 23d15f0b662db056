//! Keeps what the host and its users say within the server's limits.

use std::cmp::Reverse;

use gpuward_protocol::agent::{JobReport, Process, Status, Workload, limits};

use crate::text::{clip, clip_in_place};

/// Any user can send a job's report, so it gets far less room in the spool than the server would give it.
const JOB_TEXT_BYTES: usize = 2 << 10;
const EVIDENCE_LINES: usize = 12;
/// With an inventory, this is under the 1 MiB that reverse proxies commonly allow.
const STATUS_BYTES: usize = 768 << 10;
const DETAIL_BYTES: usize = 4 << 10;

/// A status cannot be sent in parts, so one that a crowded host would make too large lists fewer of each thing.
pub(super) fn status(mut status: Status) -> Status {
    let details = status.slots.iter_mut().map(|slot| &mut slot.detail);
    for text in details.chain([&mut status.driver.detail, &mut status.kernel_log_error]) {
        clip_in_place(text, DETAIL_BYTES);
    }
    clip_processes(&mut status);
    let mut most = limits::PROCESSES_PER_GPU;
    shorten_lists(&mut status, most);
    while most > 1 && serde_json::to_vec(&status).is_ok_and(|json| json.len() > STATUS_BYTES) {
        most /= 2;
        shorten_lists(&mut status, most);
    }
    status
}

fn clip_processes(status: &mut Status) {
    status.slots.iter_mut().flat_map(|slot| slot.processes.iter_mut().flatten()).for_each(clip_process);
    let Some(survey) = &mut status.survey else { return };
    survey.containers.iter_mut().flatten().for_each(|container| clip_process(&mut container.process));
    for daemon in survey.mps.iter_mut().flatten() {
        let clients = daemon.servers.iter_mut().flat_map(|server| &mut server.clients);
        clients.chain(&mut daemon.waiting).for_each(clip_process);
    }
}

/// These are the lists that a host's users can lengthen. A GPU keeps the processes that hold the most memory.
fn shorten_lists(status: &mut Status, most: usize) {
    for processes in status.slots.iter_mut().filter_map(|slot| slot.processes.as_mut()) {
        processes.sort_by_key(|process| Reverse(process.memory_mib));
        processes.truncate(most);
        processes.sort_by_key(|process| process.pid);
    }
    let Some(survey) = &mut status.survey else { return };
    survey.containers.iter_mut().for_each(|containers| containers.truncate(most));
    for daemon in survey.mps.iter_mut().flatten() {
        daemon.waiting.truncate(most);
        daemon.servers.truncate(most);
        daemon.servers.iter_mut().for_each(|server| server.clients.truncate(most));
    }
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

#[cfg(test)]
mod tests {
    use gpuward_protocol::PciAddress;
    use gpuward_protocol::agent::{Container, MpsDaemon, MpsServer, Reach, SlotStatus, Survey};
    use gpuward_protocol::json::Screened;

    use super::*;

    #[test]
    fn the_most_crowded_host_still_has_a_status_that_fits_a_report() {
        let process = |pid| Process { pid, memory_mib: Some(pid.into()), ..Process::default() };
        let crowd: Vec<_> = (1..=300).map(process).collect();
        let slot = |bus| SlotStatus {
            processes: Some(crowd.clone()),
            ..SlotStatus::new(PciAddress { domain: 0, bus, device: 0 }, Reach::Answering)
        };
        let server = MpsServer { clients: crowd.clone(), ..MpsServer::default() };
        let daemon = MpsDaemon { servers: vec![server; 4], waiting: crowd.clone(), ..MpsDaemon::default() };
        let container = Container { requires: Some("\u{1}".repeat(4 << 10)), ..Container::default() };
        let survey = Survey {
            mps: Some(vec![daemon; 8]),
            containers: Some(vec![container; 128]),
            ..Survey::default()
        };

        let fitted =
            status(Status { slots: (0..64).map(slot).collect(), survey: Some(survey), ..Status::default() });
        let json = serde_json::to_vec(&fitted).unwrap();
        assert!(json.len() <= STATUS_BYTES);
        Screened::new(&json, limits::LIST_ITEMS).unwrap();
        assert_eq!(fitted.slots[63].processes.as_deref(), Some(&crowd[300 - 16..]));

        let ordinary = status(Status { slots: (0..8).map(slot).collect(), ..Status::default() });
        assert_eq!(ordinary.slots[0].processes.as_deref(), Some(&crowd[300 - 256..]));
    }
}
