//! The account of GPU-hours, and jobs.

mod hours;
mod jobs;

use chrono::TimeDelta;
use gpuward_protocol::agent::{Command, Frame, Process, SlotSample, Workload};
use gpuward_protocol::api::FleetHours;
use gpuward_protocol::{Metric, ThrottleReason};
use serde_json::json;

use crate::support::{ScriptedHost, Site, eventually, slot, xid_line};

pub fn process(pid: u32, user: &str) -> Process {
    let (name, user) = (Some("python".to_owned()), Some(user.to_owned()));
    Process { pid, start_ticks: Some(500), name, user, ..Process::default() }
}

pub fn in_slurm(job: &str, process: Process) -> Process {
    Process { workload: Workload { slurm_job: Some(job.to_owned()), ..Workload::default() }, ..process }
}

pub fn run_on(host: &mut ScriptedHost, gpu: usize, processes: &[Process]) {
    let slot = &mut host.status.slots[gpu];
    (slot.in_use, slot.processes, slot.quiet_since) = (!processes.is_empty(), Some(processes.to_vec()), None);
}

pub fn go_quiet(host: &mut ScriptedHost, gpu: usize, seconds_ago: i64) {
    let since = host.stamp(host.now() - TimeDelta::seconds(seconds_ago));
    host.status.slots[gpu].quiet_since = Some(since.boottime);
}

/// Lets minutes pass in which these hosts say that nothing has changed.
pub async fn pass(site: &Site, minutes: i64, hosts: &mut [&mut ScriptedHost]) {
    for _ in 0..2 * minutes {
        site.advance(30);
        for host in &mut *hosts {
            host.report_routinely().await.ok();
        }
    }
}

/// Keeps hosts fresh for as long as the test runs.
pub fn keep_reporting(mut hosts: Vec<ScriptedHost>) {
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            for host in &mut hosts {
                host.report_routinely().await;
            }
        }
    });
}

/// The fleet's hours, once all that has settled is counted.
pub async fn counted(site: &Site) -> FleetHours {
    site.advance(0);
    let settled = site.clock.now() - TimeDelta::minutes(3);
    eventually("the hours are counted", async || {
        let closed = sqlx::query("SELECT FROM ledger WHERE closed_at >= $1").bind(settled);
        closed.fetch_optional(site.server.pool()).await.unwrap()
    })
    .await;
    site.get("/api/v1/usage").await.json()
}

/// Two minutes of Slurm job 4411 on both GPUs of both hosts. The very last GPU may be slowed by heat.
pub async fn train(site: &Site, hosts: &mut [ScriptedHost; 2], is_one_hot: bool) {
    for _ in 0..12 {
        for (place, host) in hosts.iter_mut().enumerate() {
            let sample = |gpu: u8| {
                let is_hot = is_one_hot && (place, gpu) == (1, 1);
                let values = [
                    (Metric::Utilization, 97),
                    (Metric::SmClock, if is_hot { 1110 } else { 1980 }),
                    (Metric::Power, if is_hot { 410_000 } else { 650_000 }),
                    (Metric::Temperature, if is_hot { 91 } else { 66 }),
                    (Metric::PcieWidth, 16),
                    (Metric::ThrottleReasons, if is_hot { ThrottleReason::HardwareThermal.bit() } else { 0 }),
                ];
                SlotSample::new(slot(gpu), values.into_iter().collect())
            };
            (0..2).for_each(|gpu| run_on(host, gpu, &[in_slurm("4411", process(100 + gpu as u32, "ada"))]));
            host.frames.push(Frame { at: host.stamp(host.now()), gpus: vec![sample(0), sample(1)] });
        }
        let [first, second] = hosts;
        let answers = tokio::join!(first.report(), second.report());
        answers.0.ok();
        answers.1.ok();
        site.advance(10);
    }
}

/// The first GPU falls off the bus, and `minutes` later a reboot is verified to have cured it.
pub async fn fail_and_repair(site: &Site, host: &mut ScriptedHost, minutes: i64) {
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.report().await.ok();
    let incident = site.only_incident().await;
    pass(site, minutes, &mut [host]).await;
    site.post(&format!("/api/v1/incidents/{}/repairs", incident.id), json!({"repair": "reboot"})).await.ok();
    host.carry_out(Command::SaveEvidence).await;
    host.carry_out(Command::Reboot { interrupt_jobs: false }).await;
    host.reboot();
    host.report().await.ok();
    host.pass_deep_probe().await;
    eventually("the repair cures it", async || site.open_incidents().await.is_empty().then_some(())).await;
}
