//! Disk for each value once it is packed, beside VictoriaMetrics on the same values.

mod record;

use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DurationRound, TimeDelta, Utc};
use gpuward_agent::uplink::Client;
use gpuward_protocol::Timestamp;
use sqlx::{AssertSqlSafe, PgPool};

use self::record::Record;
use crate::load::{self, Host};
use crate::rig::{Figures, Programs, Server, Victoria, eventually, say};

const HOUR: TimeDelta = TimeDelta::hours(1);
/// Samples are taken this far into each 10 s, so that the delay of a report moves none into another hour.
const PHASE: TimeDelta = TimeDelta::seconds(2);

/// Disk for each value once it is packed, beside VictoriaMetrics
#[derive(clap::Args)]
pub struct Options {
    /// Hosts of 8 GPUs
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    hosts: u32,
    /// Whole days of samples. VictoriaMetrics needs nearly one to fill a block
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=12))]
    days: u8,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub async fn run(programs: &Programs, options: Options) -> Result<Figures> {
    let (server, victoria) = (Server::start(programs, &[]).await?, Victoria::start(&[]).await?);
    // The packer leaves an hour alone for its first minutes.
    let end = (Utc::now() - TimeDelta::minutes(10)).duration_trunc(TimeDelta::days(1))?;
    let hours: Vec<_> = (1..=i32::from(options.days) * 24).rev().map(|back| end - HOUR * back).collect();

    let mut records = Vec::new();
    for host in load::hosts(options.seed, options.hosts) {
        say(format_args!("sending {} hours of {} to both", hours.len(), host.name()));
        records.push(send(&server, &victoria, host, &hours).await?);
    }
    let values: u64 = records.iter().map(|record| record.values).sum();
    let frames = size(&server.sql, "frames").await?;

    say("packing, and merging in VictoriaMetrics");
    let (theirs, ()) = tokio::try_join!(victoria.disk(), pack(&server.sql, &hours))?;
    let rows = victoria.rows().await?;
    ensure!(rows == values, "VictoriaMetrics holds {rows} values of the {values} that were sent");
    say("reading everything back");
    for record in &records {
        record.check(&server).await?;
    }

    // Chunks are measured as the packer left them. Rollups lose the room of each day's 24 hourly rows, which
    // a running server fills again the next day.
    sqlx::query("VACUUM FULL rollups").execute(&server.sql).await?;
    let (chunks, rollups) = (size(&server.sql, "chunks").await?, size(&server.sql, "rollups").await?);
    let (each, victoria) = (|bytes: u64| bytes as f64 / values as f64, theirs.data + theirs.index);
    let gpu_hours = f64::from(options.hosts * load::GPUS) * hours.len() as f64;
    let mut figures = Figures::default();
    figures.note(format!("{values} values of {gpu_hours} GPU-hours, all read back as they were sent"));
    figures.note(format!(
        "VictoriaMetrics: {:.3} bytes a value, or {:.3} without its index",
        each(victoria),
        each(theirs.data)
    ));
    figures.target(
        chunks <= victoria,
        format!(
            "chunks, with their indexes: {:.3} bytes a value, {:.2} of VictoriaMetrics, {:.0} bytes a GPU-hour",
            each(chunks),
            chunks as f64 / victoria as f64,
            chunks as f64 / gpu_hours
        ),
    );
    figures.note(format!(
        "rollups: {:.4} bytes a value, {:.1}% of both, {:.0} bytes a GPU-hour; both are {:.2} of VictoriaMetrics",
        each(rollups),
        100.0 * rollups as f64 / (chunks + rollups) as f64,
        rollups as f64 / gpu_hours,
        (chunks + rollups) as f64 / victoria as f64
    ));
    figures.note(format!("frames, before packing and an hour to a row: {:.2} bytes a value", each(frames)));
    Ok(figures)
}

/// One report and one remote write for each hour.
async fn send(server: &Server, victoria: &Victoria, mut host: Host, hours: &[Timestamp]) -> Result<Record> {
    let client = Client::new(&server.address)?;
    let mut record = Record::new(host.enrol(&client, &server.join_token).await?, &host)?;
    // The server dates samples by a host's first report, which should be a quick one.
    host.send(&client, Vec::new(), Vec::new()).await?;
    for &hour in hours {
        let frames = host.frames(hour + PHASE, hour + HOUR);
        record.add(hour, &frames);
        let samples = frames.iter().map(|frame| (frame.at.wall.timestamp_millis(), frame.gpus.as_slice()));
        let written = victoria.write(Victoria::encode(&host.name(), samples)?);
        let (written, sent) = tokio::join!(written, host.send(&client, frames, Vec::new()));
        written?;
        sent?;
    }
    Ok(record)
}

/// Moves each report to the partition that it would have been in, had it come on time, and waits for the packer.
async fn pack(sql: &PgPool, hours: &[Timestamp]) -> Result<()> {
    let partitions = hours.iter().map(|&hour| {
        let (name, end) = (hour.format("frames_%Y%m%d_%H%M"), hour + HOUR);
        format!("CREATE TABLE {name} PARTITION OF frames FOR VALUES FROM ('{hour}') TO ('{end}');")
    });
    let statements = partitions.collect::<String>() + "UPDATE frames SET received_at = last_at";
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(sql).await?;
    let is_packed = async || {
        let is_empty = sqlx::query_scalar::<_, bool>("SELECT NOT EXISTS (SELECT FROM frames)");
        Ok(is_empty.fetch_one(sql).await?.then_some(()))
    };
    eventually("every frame is packed", Duration::from_secs(1800), is_packed).await
}

/// With its partitions, indexes and TOAST.
async fn size(sql: &PgPool, table: &str) -> Result<u64> {
    let bytes = sqlx::query_scalar::<_, i64>(
        "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
         WHERE oid = $1::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1::regclass))",
    );
    Ok(bytes.bind(table).fetch_one(sql).await?.try_into()?)
}
