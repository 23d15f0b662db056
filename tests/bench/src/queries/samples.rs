//! Telemetry for the hosts of the large job. Each gets copies of one made-up host's, in the server's own formats.

use anyhow::Result;
use chrono::{DurationRound, TimeDelta, Utc};
use gpuward_chunks::{Chunk, Rollup, Stored, frames};
use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::Frame;
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use sqlx::{AssertSqlSafe, PgPool};

use crate::load::Host;
use crate::rig::say;

/// The hosts from the first to this one have charts.
pub const CHARTED: i64 = 64;
const HOUR: TimeDelta = TimeDelta::hours(1);
const DAY: TimeDelta = TimeDelta::days(1);

/// Rollups for 31 days, chunks for the last week, and frames for this hour.
pub async fn store_past(sql: &PgPool) -> Result<()> {
    say(format!("Storing the samples of {CHARTED} hosts"));
    // An earlier run on the same data left a gap where it ended.
    for statement in ["DELETE FROM frames", "TRUNCATE chunks", "TRUNCATE rollups"] {
        sqlx::raw_sql(statement).execute(sql).await?;
    }
    let now = Utc::now();
    let (today, this_hour) = (now.duration_trunc(DAY)?, now.duration_trunc(HOUR)?);
    let (mut host, template_day) = (Host::new(1, 1), today - DAY * 2);
    let (mut of_day, mut last) = (Rollup::default(), None);
    for hour in (0..24).map(|hours| template_day + HOUR * hours) {
        let chunk = chunk(hour, &host.frames(hour, hour + HOUR));
        of_day.replace(&chunk);
        last = Some(chunk);
    }
    let chunk = last.expect("a day has hours");
    let mut of_hour = Rollup::default();
    of_hour.replace(&chunk);

    let of_day = of_day.encode(template_day.timestamp_millis());
    copy(sql, "rollups", "true,", &of_day, [today - DAY * 31, today - DAY], DAY).await?;
    copy(sql, "rollups", "false,", &of_hour.encode(chunk.hour()), [today, this_hour - HOUR], HOUR).await?;
    copy(sql, "chunks", "", &chunk.encode(), [this_hour - DAY * 7, this_hour - HOUR], HOUR).await?;
    for frame in host.frames(this_hour, now) {
        store(sql, &frame).await?;
    }
    Ok(())
}

pub async fn keep_storing(sql: PgPool) -> Result<()> {
    let mut host = Host::new(1, 1);
    loop {
        store(&sql, &host.frame(Utc::now())).await?;
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

fn chunk(hour: Timestamp, frames: &[Frame]) -> Chunk {
    let mut chunk = Chunk::new(hour.timestamp_millis());
    for frame in frames {
        for gpu in &frame.gpus {
            chunk.add(frame.at.wall.timestamp_millis(), gpu.pci, &gpu.values.0);
        }
    }
    chunk
}

/// `kind` is the values of any columns between the hour and the head.
async fn copy(
    sql: &PgPool,
    table: &str,
    kind: &str,
    row: &Stored,
    [first, last]: [Timestamp; 2],
    step: TimeDelta,
) -> Result<()> {
    let insert = sqlx::query(AssertSqlSafe(format!(
        "INSERT INTO {table} SELECT host, hour, {kind} $1, $2, $3
         FROM generate_series($4, $5, $6) hour, generate_series(1, {CHARTED}) host ORDER BY hour ON CONFLICT DO NOTHING"
    )));
    insert
        .bind(&row.head)
        .bind(&row.bounds)
        .bind(&row.data)
        .bind(first)
        .bind(last)
        .bind(step)
        .execute(sql)
        .await?;
    Ok(())
}

async fn store(sql: &PgPool, frame: &Frame) -> Result<()> {
    let at = frame.at.wall.duration_trunc(TimeDelta::milliseconds(1))?;
    let hour = at.duration_trunc(HOUR)?;
    let (name, end) = (hour.format("frames_%Y%m%d_%H%M"), hour + HOUR);
    let partition = format!(
        "CREATE TABLE IF NOT EXISTS {name} PARTITION OF frames FOR VALUES FROM ('{hour}') TO ('{end}')"
    );
    sqlx::raw_sql(AssertSqlSafe(partition)).execute(sql).await?;
    sqlx::query(
        "INSERT INTO frames (received_at, host_id, first_at, last_at, data)
         SELECT $1, host, $1, $1, $2 FROM generate_series(1, $3) host",
    )
    .bind(at)
    .bind(frames::encode([(at.timestamp_millis(), frame.gpus.as_slice())]))
    .bind(CHARTED)
    .execute(sql)
    .await?;
    Ok(())
}
