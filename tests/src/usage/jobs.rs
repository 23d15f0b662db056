//! Jobs, their outliers and the faults that hit them.

use chrono::{SecondsFormat, TimeDelta};
use gpuward_protocol::agent::{Process, Workload};
use gpuward_protocol::api::ProblemCode::NotFound;
use gpuward_protocol::api::{Job, JobDetail, JobKind, JobState, JobVerdict};

use super::{pass, process, run_on, train};
use crate::support::{Site, eventually, xid_line};

async fn detail(site: &Site, id: &str) -> JobDetail {
    site.get(&format!("/api/v1/jobs/{id}")).await.json()
}

#[tokio::test]
async fn a_job_spans_its_hosts_and_its_outlier_is_named_even_after_it_ends() {
    let site = Site::start().await;
    let mut hosts = [site.host("node-1").await, site.host("node-2").await];
    train(&site, &mut hosts, false).await;
    let [job] = site.list::<Job>("/api/v1/jobs?state=running&host=node-2&user=ada").await.try_into().unwrap();
    assert_eq!((job.name.as_str(), job.gpus, job.hosts, job.ended_at), ("4411", Some(4), Some(2), None));
    assert_eq!(detail(&site, "slurm:4411").await.verdict, JobVerdict::NoHardwareOutlier);
    let while_sound = site.clock.now().to_rfc3339_opts(SecondsFormat::Secs, true);

    train(&site, &mut hosts, true).await;
    train(&site, &mut hosts, true).await;
    for host in &mut hosts {
        (0..2).for_each(|gpu| run_on(host, gpu, &[]));
        host.report().await.ok();
    }
    site.clock.advance(TimeDelta::hours(2));
    eventually("the samples are packed", async || (site.count("frames").await == 0).then_some(())).await;
    let ended = detail(&site, &job.id.to_string()).await;
    assert_eq!((ended.job.state, ended.title.as_str()), (JobState::Ended, "The outlier is GPU 1 of node-2"));
    let readings = &ended.gpus[0].readings;
    assert_eq!(
        (readings.sm_clock_mhz, readings.power_watts, readings.memory_clock_mhz),
        (Some(1110.0), Some(410.0), None)
    );
    assert_eq!(
        detail(&site, &format!("{}?at={while_sound}", job.id)).await.verdict,
        JobVerdict::NoHardwareOutlier
    );
    site.get("/api/v1/jobs/slurm:1").await.refused(NotFound, "job slurm:1");
}

#[tokio::test]
async fn each_kind_of_work_is_a_job_and_only_its_own_faults_hit_it() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let workload = Workload { pod: Some("ml/train-0".into()), ..Workload::default() };
    run_on(&mut host, 0, &[Process { workload, ..process(1, "root") }, process(2, "bob"), process(3, "bob")]);
    host.status.slots[1].in_use = true;
    host.report().await.ok();
    let jobs = site.list::<Job>("/api/v1/jobs").await;
    let mut jobs: Vec<_> =
        jobs.iter().map(|job| (job.kind, job.name.as_str(), job.user.as_deref())).collect();
    jobs.sort();
    let expected = [
        (JobKind::Pod, "ml/train-0", Some("ml")),
        (JobKind::Process, "python on node-1", Some("bob")),
        (JobKind::Hidden, "node-1", None),
    ];
    assert_eq!(jobs, expected);

    host.log(xid_line(0, 31, "pid=2, name=python, Ch 00000008, intr 00000000. MMU Fault"));
    host.report().await.ok();
    pass(&site, 3, &mut [&mut host]).await;
    host.log(xid_line(0, 48, "An uncorrectable double bit error"));
    host.report().await.ok();
    let (pod, bare) =
        (detail(&site, "pod:ml%2Ftrain-0").await, detail(&site, "process:node-1:bob:python").await);
    assert_eq!((pod.incidents.len(), bare.incidents.len(), pod.verdict), (1, 2, JobVerdict::TooLittleData));

    // Silence ends no job, but a process that comes long after its namesake is another.
    site.advance(40);
    assert_eq!(site.list::<Job>("/api/v1/jobs?state=unknown").await.len(), 3);
    run_on(&mut host, 0, &[]);
    host.report().await.ok();
    site.advance(3600);
    run_on(&mut host, 0, &[process(9, "bob")]);
    host.report().await.ok();
    let states = site.list::<Job>("/api/v1/jobs?search=PYTH").await.into_iter().map(|job| job.state);
    assert!(states.eq([JobState::Running, JobState::Ended]));
}
