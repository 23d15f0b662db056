//! The time of each of the dashboard's queries, in a large fleet with a long history and many browsers.

mod answers;
mod browser;
mod fill;
mod pages;
mod samples;
mod subjects;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gpuward_protocol::api::{Change, Fleet};
use tokio::task::JoinSet;

use self::browser::Stopwatch;
use self::subjects::Subject;
use crate::rig::{Figures, Programs, Server, say};

const TARGET: Duration = Duration::from_millis(100);
/// For how long the CPU is measured, without browsers and with them.
const METERED: Duration = Duration::from_secs(15);

/// Times each of the dashboard's queries, in a large fleet with a long history and many browsers
#[derive(clap::Args)]
pub struct Options {
    /// Hosts of 8 GPUs
    #[arg(long, default_value_t = 12_500, value_parser = clap::value_parser!(u32).range(1000..=99_999))]
    hosts: u32,
    /// Events stored
    #[arg(long, default_value_t = 10_000_000)]
    events: u32,
    /// Browsers that each keep a page open
    #[arg(long, default_value_t = 50)]
    browsers: usize,
    /// How often one more browser asks every query
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Keep the server's data in this folder. If it has been filled before, it is used as it is
    #[arg(long)]
    data_dir: Option<PathBuf>,
}

pub async fn run(programs: &Programs, options: Options) -> Result<Figures> {
    let server = Server::start_in(programs, options.data_dir.as_deref(), &["--tls"]).await?;
    let size = fill::unless_filled(&server.sql, options.hosts, options.events).await?;
    let mut background = JoinSet::new();
    // First, or the hosts could go silent while their samples are stored.
    background.spawn(fill::churn(&server.sql).await?);
    samples::store_past(&server.sql).await?;
    background.spawn(samples::keep_storing(server.sql.clone()));
    let outcome = tokio::select! {
        figures = measure(&server, &options, size) => figures,
        Some(ended) = background.join_next() => bail!("the fleet stopped changing: {:?}", ended?),
    };
    background.shutdown().await;
    outcome
}

async fn measure(server: &Server, options: &Options, size: fill::Size) -> Result<Figures> {
    let mut figures = Figures::default();
    figures.note(format!(
        "{} hosts, {} events, {} jobs and {} incidents",
        size.hosts, size.events, size.jobs, size.incidents
    ));
    let unwatched = cores(server).await?;
    let began = Instant::now();
    server.api.get::<Fleet>("/api/v1/fleet").await?;
    figures.note(format!("The server's first census: {:.1} s", began.elapsed().as_secs_f64()));

    say(format!("Opening {} browsers", options.browsers));
    let (subjects, stopwatch) = (Subject::choose(&server.sql).await?, Arc::new(Stopwatch::default()));
    let mut browsers = JoinSet::new();
    for (place, (page, subject)) in
        pages::left_open().zip(subjects.iter().cycle()).take(options.browsers).enumerate()
    {
        let opens_after = Change::POLL.mul_f64(place as f64 / options.browsers as f64);
        let browser =
            browser::watch(server.api.another()?, page, subject.clone(), size.hosts * 8, stopwatch.clone());
        browsers.spawn(async move {
            tokio::time::sleep(opens_after).await;
            browser.await
        });
    }
    let asking = async {
        tokio::time::sleep(Change::POLL).await;
        let watched = cores(server).await?;
        for (round, subject) in (1..=options.rounds).zip(subjects.iter().rev().cycle()) {
            say(format!("Asking every query: round {round} of {}", options.rounds));
            for query in pages::every_query() {
                stopwatch.ask(&server.api, query, subject).await;
            }
        }
        anyhow::Ok(watched)
    };
    let watched = tokio::select! {
        watched = asking => watched?,
        Some(ended) = browsers.join_next() => bail!("a browser lost its stream: {:?}", ended?),
    };
    figures.append(stopwatch.figures(TARGET));
    figures.append(Figures::or_miss(answers::check(server, size.hosts).await));
    figures.note(format!(
        "Server and PostgreSQL: {unwatched:.2} cores with no browser, {watched:.2} with {}, and {:.0} MiB at the end",
        options.browsers,
        server.usage()?.mib()
    ));
    Ok(figures)
}

async fn cores(server: &Server) -> Result<f64> {
    let before = server.usage()?.cpu;
    tokio::time::sleep(METERED).await;
    Ok(server.usage()?.cpu.saturating_sub(before).div_duration_f64(METERED))
}
