//! Charts from a real VictoriaMetrics and a real Prometheus, against those of a server that keeps its own samples.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use chrono::{DurationRound, SecondsFormat, TimeDelta};
use gpuward_bench::rig::{self, Victoria};
use gpuward_protocol::agent::{Frame, Process, SlotSample, Workload};
use gpuward_protocol::api::{JobDetail, Peers, Series};
use gpuward_protocol::{Metric, Timestamp};
use tempfile::TempDir;

use crate::support::{Program, ScriptedHost, Site, enable_tls, eventually, slot};

const SITE: &str = r#"lab "7" \ é"#;
const HOUR: i64 = 3600;

/// A server and its two hosts.
struct Fleet {
    site: Site,
    hosts: [ScriptedHost; 2],
    /// Seconds are counted from here. It is a whole hour, so many samples lie on the very edge of a step.
    origin: Timestamp,
}

impl Fleet {
    /// Its clock starts three hours after `origin`.
    async fn start(origin: Timestamp) -> Self {
        let site = Site::start().await;
        site.clock.advance(origin + TimeDelta::hours(3) - site.clock.now());
        let hosts = [site.host("node-1").await, site.host("node-2").await];
        Self { site, hosts, origin }
    }

    fn at(&self, second: i64) -> Timestamp {
        self.origin + TimeDelta::seconds(second)
    }

    /// Reports a sample for every tenth of those seconds, dated to the millisecond.
    async fn report(&mut self, seconds: Range<i64>) {
        for (host, id) in self.hosts.iter_mut().zip(1..) {
            host.report().await.ok();
            let began = sqlx::query_scalar::<_, Timestamp>("SELECT began_at FROM boots WHERE host_id = $1");
            let began = began.bind(id).fetch_one(self.site.server.pool()).await.unwrap();
            for second in seconds.clone().step_by(10) {
                let mut at = host.stamp(self.origin + TimeDelta::seconds(second));
                at.boottime = (at.wall - began).to_std().unwrap().into();
                let gpus =
                    (0..2).map(|index| reading(index, second / 10 + 7 * id + i64::from(index))).collect();
                host.frames.push(Frame { at, gpus });
                if host.frames.len() == 300 {
                    host.report_routinely().await.ok();
                }
            }
            host.report_routinely().await.ok();
        }
    }

    /// Lets the clock reach the end of those seconds, and reports them.
    async fn live_through(&mut self, seconds: Range<i64>) {
        self.site.clock.advance(self.at(seconds.end) - self.site.clock.now());
        self.report(seconds).await;
    }

    async fn chart(&self, gpu: &str, kind: &str, seconds: &Range<i64>, more: &str) -> Series {
        let [from, to] =
            [seconds.start, seconds.end].map(|it| self.at(it).to_rfc3339_opts(SecondsFormat::Secs, true));
        let answer = self.site.get(&format!("/api/v1/gpus/{gpu}/{kind}?from={from}&to={to}&{more}")).await;
        if kind == "peers" { answer.json::<Peers>().series } else { answer.json() }
    }

    async fn job(&self, second: i64) -> JobDetail {
        let at = self.at(second).to_rfc3339_opts(SecondsFormat::Secs, true);
        self.site.get(&format!("/api/v1/jobs/slurm:71?at={at}")).await.json()
    }
}

fn reading(index: u8, turn: i64) -> SlotSample {
    let noise = turn * turn * 7919 % 1009;
    let values = [
        (Metric::Utilization, 60 + noise % 40),
        (Metric::Power, 300_000 + noise * 397),
        (Metric::Energy, 5_000_000_000 + turn * 3_000_001),
        (Metric::SmClock, 1900 + noise % 80),
        (Metric::SmActivity, noise % 1000),
        (Metric::ThrottleReasons, noise % 50 / 49 * 4),
    ];
    SlotSample::new(slot(index), values.into_iter().collect())
}

/// `slack` is for the lowest and the highest of each step.
fn ensure_alike(local: &Series, remote: &Series, slack: f64) -> anyhow::Result<()> {
    assert!(local.points.iter().any(|point| point.value.is_some()), "there is nothing to compare");
    let shape = |series: &Series| (series.step_seconds, series.points.len());
    ensure!(shape(local) == shape(remote), "{:?} is not {:?}", shape(remote), shape(local));
    for (one, other) in local.points.iter().zip(&remote.points) {
        let is_close = |one: Option<f64>, other: Option<f64>, slack: f64| match one.zip(other) {
            Some((one, other)) => (one - other).abs() <= slack + 1e-12 * one.abs(),
            None => one == other,
        };
        let has_bounds = is_close(one.min, other.min, slack) && is_close(one.max, other.max, slack);
        let has_value = one.at == other.at && is_close(one.value, other.value, 1e-6);
        ensure!(has_value && has_bounds, "{other:?} is not {one:?}");
    }
    Ok(())
}

/// A store takes a moment to show what it was sent.
async fn charts_agree([local, remote]: &[Fleet; 2], gpu: &str, views: &[(Range<i64>, i64)]) {
    eventually("all is sent", async || (remote.site.count("remote_queue").await == 0).then_some(())).await;
    for (seconds, points) in views {
        for (kind, metric) in [
            ("series", "power"),
            ("series", "energy"),
            ("series", "sm_activity"),
            ("series", "throttle_reasons"),
            ("peers", "power"),
        ] {
            let more = format!("metric={metric}&points={points}");
            // The bounds of peers are means, cut to a whole milliwatt, which their last bit can tip.
            let slack = if kind == "peers" { 0.001 } else { 0.0 };
            let expected = local.chart(gpu, kind, seconds, &more).await;
            let agrees = async || {
                ensure_alike(&expected, &remote.chart(gpu, kind, seconds, &more).await, slack).map(Some)
            };
            let what = format!("{gpu}'s {kind} agree over {seconds:?} with {more}");
            rig::eventually(&what, Duration::from_secs(30), agrees).await.unwrap();
        }
    }
}

async fn behaves_like_a_local_server(url: &str) {
    let now = chrono::Utc::now();
    let origin = now.duration_trunc(TimeDelta::hours(1)).unwrap() - TimeDelta::hours(7);
    let end = (now - origin).num_seconds() / 10 * 10;
    let (mut local, mut remote) = tokio::join!(Fleet::start(origin), Fleet::start(origin));

    // Both pack an hour and a half. Then one of them switches, in the middle of an hour.
    for fleet in [&mut local, &mut remote] {
        fleet.report(0..3 * HOUR / 2).await;
        fleet.site.advance(2 * HOUR);
        eventually("it is packed", async || (fleet.site.count("frames").await == 0).then_some(())).await;
    }
    let write = format!("{url}/api/v1/write");
    let flags = ["--remote-write-url", &write, "--remote-query-url", url, "--remote-site", SITE];
    remote.site.flags = flags.map(str::to_owned).into();
    remote.site = remote.site.restart(TimeDelta::zero()).await;
    let mut fleets = [local, remote];
    for fleet in &mut fleets {
        fleet.report(3 * HOUR / 2..2 * HOUR + 130).await;
        fleet.hosts[0].inventory.name = "renamed".into();
        fleet.report(2 * HOUR + 130..2 * HOUR + 600).await;
        fleet.report(4 * HOUR + 1200..5 * HOUR).await;
    }
    let views = [
        (0..5 * HOUR, 10_000),
        (0..5 * HOUR, 200),
        (0..5 * HOUR, 5),
        (0..5 * HOUR, 2),
        (-9000 * HOUR..5 * HOUR, 100),
        (2 * HOUR - 1003..2 * HOUR + 333, 17),
        (2 * HOUR..2 * HOUR + 900, 1000),
    ];
    charts_agree(&fleets, "GPU-node-1-0", &views).await;

    // A backlog fills a part of the gap, and some of it is from before the switch.
    for fleet in &mut fleets {
        fleet.report(3 * HOUR - 300..3 * HOUR + 300).await;
        fleet.report(HOUR + 5..HOUR + 65).await;
    }
    charts_agree(&fleets, "GPU-node-1-0", &views[..3]).await;

    // The last minutes are a job's, in which a card is replaced.
    for fleet in &mut fleets {
        fleet.live_through(end - 900..end - 245).await;
        for slot in fleet.hosts.iter_mut().flat_map(|host| &mut host.status.slots) {
            let workload = Workload { slurm_job: Some("71".into()), ..Workload::default() };
            let process = Process { pid: 9, user: Some("ada".into()), workload, ..Process::default() };
            (slot.in_use, slot.processes) = (true, Some(vec![process]));
        }
        for second in (end - 240..end).step_by(20) {
            if second == end - 100 {
                fleet.hosts[1].inventory.cards[1].uuid = Some("GPU-spare".into());
            }
            fleet.live_through(second..second + 15).await;
        }
    }
    let recent = [(end - 900..end - 10, 1000), (end - 900..end - 10, 30)];
    for gpu in ["GPU-node-1-0", "GPU-spare"] {
        charts_agree(&fleets, gpu, &recent).await;
    }
    let [local, remote] = &fleets;
    let (expected, job) = (local.job(end - 8).await, remote.job(end - 8).await);
    assert!(expected.gpus.iter().all(|gpu| gpu.not_judged.is_none()), "{expected:?}");
    assert_eq!((job.gpu_count, job.verdict, job.gpus), (4, expected.verdict, expected.gpus));
    assert_eq!(remote.site.count("frames").await, 0);
    let metrics = remote.site.get("/metrics").await.body;
    assert!(metrics.contains("gpuward_remote_values_total{outcome=\"refused\"} 0\n"), "{metrics}");
}

#[tokio::test]
async fn charts_from_victoria_metrics_are_those_of_a_local_server() {
    enable_tls();
    let victoria = Victoria::start(&[]).await.unwrap();
    behaves_like_a_local_server(&victoria.url).await;
}

/// Mimir and Thanos are built on its storage and its query engine.
#[tokio::test]
async fn charts_from_prometheus_are_those_of_a_local_server() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("prometheus.yml"), "storage: {tsdb: {out_of_order_time_window: 1d}}")
        .unwrap();
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
        "--web.enable-remote-write-receiver",
    ];
    let mut prometheus = Program::spawn(Command::new("prometheus").args(flags).current_dir(&folder));
    let listening = prometheus.says("\"Listening on\"").await;
    prometheus.says("Server is ready").await;
    behaves_like_a_local_server(&format!("http://{}", listening.split_once("address=").unwrap().1)).await;
}
