//! The soak: real programs on loopback, faults in a seeded order, and a ledger of what went in and came out.
//!
//! Every fault comes once. Those that spare one server and one agent then go on coming until the time is up,
//! while the memory of those two is watched.

mod audit;
mod calendar;
mod conditions;
mod database;
mod faults;
mod host;
mod kernel_log;
mod ledger;
mod memory;
mod receiver;
mod relay;
mod server;
mod simulator;
mod site;
mod spool;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use chrono::TimeDelta;

use self::faults::{Fault, Saboteur};
use self::memory::Gauge;
use self::site::{Site, WITNESS};
use crate::rig::{Figures, Programs, Spread, eventually, say};

/// Longer than any recovery, even in a debug build on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);
const DATING: TimeDelta = TimeDelta::seconds(2);
/// A line is dated when it is read, which on a busy machine can be this much later.
const BUSY_DATING: TimeDelta = TimeDelta::seconds(30);
const PROMPT: Duration = Duration::from_secs(1);

/// Inflict every fault on two servers, a database with a standby and real agents, and account for every event
#[derive(clap::Args)]
pub struct Options {
    /// Chooses the order, the victims and the lengths of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// No fault begins after this time, once each has come
    #[arg(long, default_value = "8m", value_parser = humantime::parse_duration)]
    duration: Duration,

    /// Real agents, on the stand-in NVIDIA libraries
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u8).range(3..))]
    agents: u8,

    /// Simulated hosts, which suffer the same outages and return with a backlog
    #[arg(long, default_value_t = 200)]
    simulated: usize,

    /// Wait out the hour's outage, instead of moving the programs' clocks
    #[arg(long)]
    real_hour: bool,
}

pub async fn run(programs: &Programs, options: Options) -> Result<Figures> {
    let deadline = Instant::now() + options.duration;
    let mut saboteur = every_fault(programs, &options).await?;
    let Site { servers, hosts, .. } = &saboteur.site;
    let mut gauges =
        [Gauge::new("server", servers[WITNESS].pid()?), Gauge::new("agent", hosts[WITNESS].pid()?)];
    let more_faults = async {
        loop {
            for fault in saboteur.shuffled(&Fault::SPARING) {
                if Instant::now() >= deadline {
                    return Ok(());
                }
                saboteur.inflict(fault).await?;
            }
        }
    };
    tokio::select! {
        outcome = more_faults => outcome,
        outcome = memory::watch(&mut gauges) => outcome.context("a process that no fault struck has ended"),
    }?;

    let mut figures = close(&saboteur, options.seed, DATING).await?;
    let waits = Spread::from_iter(saboteur.waits_in_floods);
    figures.target(
        waits.percentile(99) < PROMPT,
        format!("other hosts' lines during a flood: {waits} (p99 under 1 s)"),
    );
    gauges.iter().for_each(|gauge| gauge.judge(&mut figures));
    Ok(figures)
}

/// Every fault once, with the least fleet and no judgement of speed or memory.
pub async fn short(programs: &Programs, seed: u64) -> Result<Figures> {
    let options = Options { seed, duration: Duration::ZERO, agents: 3, simulated: 0, real_hour: false };
    close(&every_fault(programs, &options).await?, seed, BUSY_DATING).await
}

async fn every_fault(programs: &Programs, options: &Options) -> Result<Saboteur> {
    say(format_args!("starting PostgreSQL, its standby, 2 servers and {} agents", options.agents));
    let mut saboteur = Saboteur::new(Site::start(programs, options).await?, options);
    for fault in saboteur.shuffled(&[Fault::SPARING.as_slice(), &Fault::TOTAL].concat()) {
        saboteur.inflict(fault).await?;
    }
    saboteur.is_harsh = true;
    Ok(saboteur)
}

async fn close(saboteur: &Saboteur, seed: u64, dating: TimeDelta) -> Result<Figures> {
    say("closing the books");
    let (site, mut figures) = (&saboteur.site, Figures::default());
    figures
        .note(format!("seed {seed}: {} faults, each seen to take effect and survived", saboteur.inflicted));
    figures.note(format!("after the hour's outage {}", saboteur.return_from_outage));
    audit::close_books(site, dating, &mut figures).await.with_context(|| site.last_words())?;
    Ok(figures)
}

/// An attempt that hangs, as in a request to a server that has lost its database, counts as failed.
async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    eventually(what, PATIENCE, async || tokio::time::timeout(PATIENCE, attempt()).await?).await
}
