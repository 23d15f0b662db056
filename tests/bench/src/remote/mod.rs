//! What a fleet costs the server when its samples go to VictoriaMetrics.

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuward_protocol::agent::limits::ACTION_POLL;
use tokio::time::sleep;

use crate::load::{self, Fleet, GPUS};
use crate::rig::{Figures, Programs, Server, Victoria, eventually, say};

/// The sender looks every 2 s, so a sample that waits for a whole report's interval is a backlog.
const LONGEST_WAIT_SECONDS: f64 = 10.0;

/// Runs a fleet of 8-GPU hosts against one server that sends their samples to VictoriaMetrics
#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1250, value_parser = clap::value_parser!(u32).range(10..))]
    hosts: u32,

    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    duration: Duration,

    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub async fn run(programs: &Programs, Options { hosts, duration, seed }: Options) -> Result<Figures> {
    let store = Victoria::start(&[]).await?;
    let write = format!("{}{}", store.url, Victoria::WRITE_PATH);
    let flags =
        ["--tls", "--remote-write-url", &write, "--remote-query-url", &store.url, "--remote-site", "bench"];
    let server = Server::start(programs, &flags).await?;
    say(format!("{hosts} hosts are joining the server, which is process {}", server.child.pid()));
    let fleet = Fleet::start(&server.address, &server.join_token, load::hosts(seed, hosts)).await?;
    // Until then some hosts have yet to poll a second time, and the store is still indexing new series.
    sleep(ACTION_POLL).await;

    say(format!("measuring for {} s", duration.as_secs()));
    let (joining, began, before) = (fleet.take_tally(), Instant::now(), [server.usage()?, store.usage()?]);
    let (mut longest_wait, mut row_bytes) = (0.0_f64, None);
    while began.elapsed() < duration {
        sleep(Duration::from_millis(2900)).await;
        let queue = sqlx::query_as::<_, (Option<f64>, Option<f64>)>(
            "SELECT extract(epoch FROM now() - min(received_at))::float8, avg(pg_column_size(queued))::float8
             FROM remote_queue queued",
        );
        let (wait, bytes) = queue.fetch_one(&server.sql).await?;
        (longest_wait, row_bytes) = (longest_wait.max(wait.unwrap_or(0.0)), bytes.or(row_bytes));
    }
    let (took, after) = (began.elapsed(), [server.usage()?, store.usage()?]);
    let tally = fleet.stop().await?;

    let mut figures = Figures::default();
    let rate = tally.values as f64 / took.as_secs_f64();
    figures.note(format!("{hosts} hosts of {GPUS} GPUs for {} s: {rate:.0} values a second", took.as_secs()));
    for (name, (before, after)) in
        ["The server and PostgreSQL", "VictoriaMetrics"].iter().zip(before.iter().zip(after))
    {
        let cores = (after.cpu - before.cpu).div_duration_f64(took);
        figures.note(format!("{name}: {cores:.3} cores and {:.0} MiB", after.mib()));
    }
    if let Some(bytes) = row_bytes {
        figures.note(format!("a frame in the queue is a row of {bytes:.0} bytes"));
    }
    figures.target(
        longest_wait < LONGEST_WAIT_SECONDS && tally.failures == 0,
        format!(
            "no backlog. The longest wait seen in the queue was {longest_wait:.1} s; {} requests failed",
            tally.failures
        ),
    );
    let is_empty = async || {
        let queued = sqlx::query_scalar::<_, bool>("SELECT EXISTS (SELECT FROM remote_queue)");
        Ok((!queued.fetch_one(&server.sql).await?).then_some(()))
    };
    eventually("the queue is empty", Duration::from_secs(300), is_empty).await?;
    let (sent, stored) = (joining.values + tally.values, store.rows().await?);
    figures.target(sent == stored, format!("{sent} values were acknowledged, and the store has {stored}"));
    Ok(figures)
}
