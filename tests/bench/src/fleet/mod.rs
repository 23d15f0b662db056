//! What a whole fleet's reports cost the server, beside VictoriaMetrics and beside a tenth of the fleet.

mod laps;
mod meter;
mod peer;
mod telemetry;
mod trial;

use std::time::Duration;

use anyhow::Result;
use humantime::parse_duration;

use self::laps::Laps;
use self::trial::Trial;
use crate::load;
use crate::rig::{Figures, Programs, say};

/// Runs a fleet of 8-GPU hosts against one server while it packs an hour of their samples
#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 12_500, value_parser = clap::value_parser!(u32).range(10..))]
    hosts: u32,

    #[arg(long, default_value = "15min", value_parser = duration)]
    duration: Duration,

    /// How long VictoriaMetrics and a tenth of the fleet are each measured for
    #[arg(long, default_value = "60s", value_parser = duration)]
    comparison: Duration,

    /// The parts to leave out, as for a profile
    #[arg(long, value_delimiter = ',')]
    without: Vec<Part>,

    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Packing,
    Latency,
    Victoria,
    Tenth,
}

pub async fn run(programs: &Programs, options: Options) -> Result<Figures> {
    let Options { hosts, duration, comparison, without, seed } = options;
    let has = |part| !without.contains(&part);
    let whole = Trial { seed, hosts, duration, packs: has(Part::Packing), times_alerts: has(Part::Latency) };
    let mut figures = Figures::default();
    let (part, laps) = whole.run(programs).await?;
    figures.add_part(part);
    if has(Part::Tenth) {
        let tenth =
            Trial { hosts: hosts / 10, duration: comparison, packs: false, times_alerts: false, seed };
        figures.add_part(Figures::or_miss(growth(programs, &tenth, &laps).await));
    }
    if has(Part::Victoria) {
        figures.add_part(Figures::or_miss(beside_victoria(&whole, &laps, comparison).await));
    }
    Ok(figures)
}

async fn growth(programs: &Programs, tenth: &Trial, whole: &Laps) -> Result<Figures> {
    let (checks, laps) = tenth.run(programs).await?;
    let ingest = laps.ingest();
    anyhow::ensure!(checks.all_met(), "a tenth of the fleet missed a target:\n{checks}");
    let mut figures = Figures::default();
    figures.note(format!("{} hosts, with no packing: {ingest}", tenth.hosts));
    let (cpu, memory) =
        (whole.ingest().cores() / ingest.cores(), whole.whole().memory as f64 / ingest.memory as f64);
    let figure = format!("10 times the hosts take {cpu:.1} times the CPU and {memory:.1} times the memory");
    figures.target(cpu <= 10.0 && memory <= 10.0, figure);
    Ok(figures)
}

async fn beside_victoria(trial: &Trial, laps: &Laps, duration: Duration) -> Result<Figures> {
    say("starting VictoriaMetrics");
    let peer = peer::measure(load::hosts(trial.seed, trial.hosts), duration).await?;
    let mut figures = Figures::default();
    figures.note(format!(
        "VictoriaMetrics, for the same values over {} s: {:.3} cores and {:.0} MiB; answers: {}",
        duration.as_secs(),
        peer.cores,
        peer.usage.mib(),
        peer.waits
    ));
    figures.note(format!("gpuward takes {:.2} times its CPU to ingest", laps.ingest().cores() / peer.cores));
    if let Some(cores) = laps.hourly_cores() {
        figures.note(format!("and {:.2} times its CPU over an hour, packing included", cores / peer.cores));
    }
    Ok(figures)
}

/// Long enough for every host to report.
fn duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    (duration.as_secs() >= 10).then_some(duration).ok_or_else(|| "expected 10s or more".to_owned())
}
