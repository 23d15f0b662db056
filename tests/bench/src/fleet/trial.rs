//! One fleet against one fresh server.

use std::time::Duration;

use anyhow::Result;
use gpuward_protocol::agent::limits::{ACTION_POLL, REPORT_INTERVAL};
use tokio::time::{Instant, interval_at, sleep};

use super::meter::{Meter, Stretch};
use crate::latency::Stopwatch;
use crate::load::{self, Fleet, GPUS, Tally};
use crate::rig::{Figures, Programs, Server, Spread, Usage, say};

const MOST_CORES: f64 = 1.0;
const MOST_MEMORY: u64 = 2 << 30;
const LATENCY_TARGET: Duration = Duration::from_secs(1);
/// Alerts and clicks are timed once in this time: 300 of each in a full run.
const LATENCY_EVERY: Duration = Duration::from_secs(3);
const LAP: Duration = Duration::from_secs(5);
const LAPS_A_MINUTE: usize = 12;

pub struct Trial {
    pub seed: u64,
    pub hosts: u32,
    pub duration: Duration,
    pub packs: bool,
    pub times_alerts: bool,
}

/// What other figures are compared with.
pub struct Cost {
    /// The time in which nothing was packed, or all of it if there was none.
    pub ingest: Stretch,
    /// The mean over an hour in which one partition is packed.
    pub hourly_cores: Option<f64>,
    pub memory: u64,
}

#[derive(Default)]
struct Laps {
    all: Vec<Stretch>,
    packing: Vec<Stretch>,
    not_packing: Vec<Stretch>,
}

impl Trial {
    pub async fn run(&self, programs: &Programs) -> Result<(Figures, Cost)> {
        let server = Server::start(programs, &["--tls"]).await?;
        say(format!("{} hosts are joining the server, which is process {}", self.hosts, server.child.pid()));
        let fleet =
            Fleet::start(&server.address, &server.join_token, load::hosts(self.seed, self.hosts)).await?;
        let mut stopwatch = match self.times_alerts {
            true => Some(Stopwatch::start(programs, &server, self.hosts * GPUS).await?),
            false => None,
        };
        // Until then some hosts have yet to report or to poll again.
        sleep(ACTION_POLL.min(self.duration / 3)).await;

        say(format!("measuring for {} s", self.duration.as_secs()));
        let (_joining, own_usage) = (fleet.take_tally(), Usage::of(std::process::id())?);
        let samples = self.duration.div_duration_f64(LATENCY_EVERY) as u32;
        let timing =
            async { Some(stopwatch.as_mut()?.measure(samples, self.duration, LATENCY_TARGET).await) };
        let watching = async {
            let laps = self.watch(&server).await?;
            anyhow::Ok((laps, Usage::of(std::process::id())?.cpu - own_usage.cpu, fleet.stop().await?))
        };
        let (watched, latencies) = tokio::join!(watching, timing);
        let (laps, own_cpu, tally) = watched?;

        let mut figures = Figures::default();
        self.judge_reports(&mut figures, tally);
        let cost = laps.judge(&mut figures);
        figures.append(latencies.unwrap_or_default());
        let own_cores = own_cpu.div_duration_f64(self.duration);
        figures.note(format!("the load generator took {own_cores:.2} cores of the same machine"));
        Ok((figures, cost))
    }

    async fn watch(&self, server: &Server) -> Result<Laps> {
        let (mut meter, mut laps) = (Meter::start(server).await?, Laps::default());
        let mut ticks = interval_at(Instant::now() + LAP, LAP);
        for _ in 0..self.duration.as_secs().div_ceil(LAP.as_secs()) {
            ticks.tick().await;
            let lap = meter.lap().await?;
            laps.not_packing.push(lap);
            laps.all.push(lap);
            if laps.all.len().is_multiple_of(LAPS_A_MINUTE) {
                say(laps.all.iter().rev().take(LAPS_A_MINUTE).sum::<Stretch>());
            }
        }
        Ok(laps)
    }

    fn judge_reports(&self, figures: &mut Figures, tally: Tally) {
        let Tally { waits, values, statuses, events, failures, first_failure } = tally;
        let (hosts, seconds) = (self.hosts, self.duration.as_secs_f64());
        let rate = |count: u64| count as f64 / seconds;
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

impl Laps {
    fn judge(&self, figures: &mut Figures) -> Cost {
        let [whole, packing, not_packing]: [Stretch; 3] =
            [&self.all, &self.packing, &self.not_packing].map(|laps| laps.iter().sum());
        let minutes = self.all.windows(LAPS_A_MINUTE.min(self.all.len())).map(|laps| laps.iter().sum());
        let worst = minutes.map(Stretch::cores).fold(0.0, f64::max);
        let cpu = format!(
            "CPU: {}, and {worst:.3} in the worst minute (at most {MOST_CORES})",
            whole.describe_cpu()
        );
        figures.target(worst <= MOST_CORES, cpu);
        let memory = format!("peak memory: {} (at most {} MiB)", whole.describe_memory(), MOST_MEMORY >> 20);
        figures.target(whole.memory <= MOST_MEMORY, memory);
        if !self.packing.is_empty() {
            figures.note(format!("while packing: {packing}"));
        }
        let ingest = if self.not_packing.is_empty() { whole } else { not_packing };
        Cost { ingest, hourly_cores: None, memory: whole.memory }
    }
}
