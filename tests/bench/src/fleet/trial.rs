//! One fleet against one fresh server.

use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use gpuward_protocol::agent::limits::{ACTION_POLL, REPORT_INTERVAL};
use tokio::time::sleep;

use super::laps::Laps;
use super::telemetry::{self, Preload};
use crate::latency::Stopwatch;
use crate::load::{self, Fleet, GPUS, Tally};
use crate::rig::{Figures, Programs, Server, Spread, Usage, say};

const LATENCY_TARGET: Duration = Duration::from_secs(1);
/// Alerts and clicks are timed once in this time: 300 of each in a full run.
const LATENCY_EVERY: Duration = Duration::from_secs(3);

pub struct Trial {
    pub seed: u64,
    pub hosts: u32,
    pub duration: Duration,
    pub packs: bool,
    pub times_alerts: bool,
}

impl Trial {
    pub async fn run(&self, programs: &Programs) -> Result<(Figures, Laps)> {
        let Self { seed, hosts, duration, .. } = *self;
        let (server, began) = (Server::start(programs, &["--tls"]).await?, Utc::now());
        let preload = if self.packs { Some(Preload::fill(&server.sql, seed, hosts).await?) } else { None };
        say(format!("{hosts} hosts are joining the server, which is process {}", server.child.pid()));
        let fleet = Fleet::start(&server.address, &server.join_token, load::hosts(seed, hosts)).await?;
        let mut stopwatch = match self.times_alerts {
            true => Some(Stopwatch::start(programs, &server, hosts * GPUS).await?),
            false => None,
        };
        // Until then some hosts have yet to report, or to poll a second time.
        sleep(ACTION_POLL).await;
        if let Some(preload) = &preload {
            preload.attach(&server.sql).await?;
        }

        say(format!("measuring for {} s", duration.as_secs()));
        let (joining, own_cpu_before) = (fleet.take_tally(), own_cpu()?);
        let samples = duration.div_duration_f64(LATENCY_EVERY) as u32;
        let timing =
            async { Some(stopwatch.as_mut()?.measure(samples, Some(duration), LATENCY_TARGET).await) };
        let watching = async {
            let laps = Laps::watch(&server, preload.as_ref(), duration).await?;
            anyhow::Ok((laps, own_cpu()? - own_cpu_before, fleet.stop().await?))
        };
        let (watched, latencies) = tokio::join!(watching, timing);
        let (laps, own_cpu, tally) = watched?;

        let (mut figures, sent) = (Figures::default(), joining.values + tally.values);
        let length = laps.whole().length;
        self.judge_reports(&mut figures, tally, length);
        laps.judge(&mut figures);
        figures.append(latencies.unwrap_or_default());
        let own_cores = own_cpu.div_duration_f64(length);
        figures.note(format!("the load generator took {own_cores:.2} cores of the same machine"));
        say("counting what is stored");
        let stored = telemetry::values_since(&server.sql, began).await;
        figures.append(Figures::or_miss(stored.map(|stored| judge_stored(sent, stored, joining.failures))));
        if let Some(preload) = &preload {
            figures.append(Figures::or_miss(judge_packing(&server, preload, &laps).await));
        }
        Ok((figures, laps))
    }

    fn judge_reports(&self, figures: &mut Figures, tally: Tally, length: Duration) {
        let Tally { waits, values, statuses, events, failures, first_failure } = tally;
        let (hosts, seconds) = (self.hosts, length.as_secs());
        let rate = |count: u64| count as f64 / length.as_secs_f64();
        figures.note(format!(
            "{hosts} hosts of {GPUS} GPUs for {seconds} s. Each second: {:.0} reports of samples with {:.0} values, \
             {:.1} statuses and {:.1} events",
            rate(waits.len() as u64),
            rate(values),
            rate(statuses),
            rate(events)
        ));
        let due = u64::from(hosts) * (self.duration.as_secs() / REPORT_INTERVAL.as_secs());
        let (has_all, waits) = (waits.len() as u64 >= due, Spread::from_iter(waits));
        let first_failure = first_failure.map(|failure| format!(", first: {failure}")).unwrap_or_default();
        figures.target(
            has_all && failures == 0 && waits.percentile(100) < REPORT_INTERVAL,
            format!(
                "no backlog. From due to acknowledged: {waits}; {failures} requests failed{first_failure}"
            ),
        );
    }
}

fn own_cpu() -> Result<Duration> {
    Ok(Usage::of(std::process::id())?.cpu)
}

fn judge_stored(sent: u64, stored: u64, failures_while_joining: u64) -> Figures {
    let mut figures = Figures::default();
    figures.target(sent == stored, format!("{sent} values were acknowledged, and {stored} are stored"));
    if failures_while_joining > 0 {
        figures.note(format!("{failures_while_joining} requests failed while the hosts were joining"));
    }
    figures
}

async fn judge_packing(server: &Server, preload: &Preload, laps: &Laps) -> Result<Figures> {
    let (mut figures, share) = (Figures::default(), laps.share_packed());
    if share == 1.0 {
        preload.check_packed(&server.sql).await?;
    }
    let (values, mib, seconds) = (preload.values(), preload.bytes >> 20, laps.packing_time().as_secs());
    let percent = (100.0 * share).floor();
    figures.target(
        share == 1.0,
        format!("{percent}% of an hour ({values} values, {mib} MiB) was packed in {seconds} s"),
    );
    Ok(figures)
}
