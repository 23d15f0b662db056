//! `gpuward-agent stalls`: says where a running job's lost time goes.

use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gpuward_diagnosis::job::Stalls;
use gpuward_diagnosis::job::stalls::Judgement;
use serde::Serialize;

use super::Follower;
use crate::linux::Roots;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The process to follow, with all of its threads and descendants
    #[arg(long, env = "GPUWARD_PID")]
    pid: u32,

    /// How long to follow it, unless it ends sooner
    #[arg(long = "for", env = "GPUWARD_STALLS_FOR", value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    duration: Duration,

    /// Print the verdict and the measurements as JSON
    #[arg(long, env = "GPUWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,

    #[command(flatten, next_help_heading = "Paths")]
    roots: Roots,
}

#[derive(Serialize)]
struct Printed {
    #[serde(flatten)]
    judgement: Judgement,
    measured: Stalls,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let Options { pid, duration, json, roots } = options;
    ensure!(duration >= Duration::from_secs(1), "--for must be at least 1s");
    let follower = Follower::new(&roots, pid).filter(|follower| !follower.has_ended());
    let mut follower =
        follower.with_context(|| format!("no process {pid} is running, or it is hidden from you"))?;

    let (mut stalls, began) = (Stalls::default(), Instant::now());
    while began.elapsed() < duration && !follower.has_ended() {
        thread::sleep(follower.pause());
        follower.read(Instant::now(), &mut stalls);
    }
    let printed = Printed { judgement: stalls.judge(), measured: stalls };
    let text = if json { serde_json::to_string_pretty(&printed)? } else { render(&printed.judgement) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the verdict"),
    }
}

fn render(judgement: &Judgement) -> String {
    let Judgement { verdict, summary, evidence, not_checked, advice } = judgement;
    let evidence: String = evidence.iter().map(|line| format!("\n  - {line}")).collect();
    format!("verdict: {verdict}\n  {summary}{evidence}\n  Not checked: {not_checked}\n  {advice}")
}
