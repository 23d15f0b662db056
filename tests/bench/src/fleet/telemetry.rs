//! The server's tables of samples: filling an hour, following its packing, and counting what is stored.

use anyhow::{Result, ensure};
use chrono::{DurationRound, TimeDelta, Utc};
use futures_util::TryStreamExt;
use gpuward_chunks::{Chunk, Stored, frames};
use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use sqlx::{AssertSqlSafe, PgPool};

use crate::load::{self, values_in};
use crate::rig::say;

const HOUR: TimeDelta = TimeDelta::hours(1);
/// The server packs a partition from this long after its end.
const GRACE: TimeDelta = TimeDelta::minutes(5);
const REPORTS_AN_HOUR: u32 = 360;
/// How many hosts' samples are made up. The others' are copies, which cost as much to pack.
const TEMPLATES: u32 = 50;
/// How many hosts' chunks are decoded to see that they are whole.
const CHECKED_CHUNKS: u32 = 100;

/// A finished hour of every host's reports, in a table that the server does not know of until it is attached.
pub struct Preload {
    hour: Timestamp,
    hosts: u32,
    values_per_host: u64,
    pub bytes: i64,
}

impl Preload {
    /// For the first `hosts` that will enrol. Its rows lie in the order in which they would have arrived.
    pub async fn fill(sql: &PgPool, seed: u64, hosts: u32) -> Result<Self> {
        let hour = (Utc::now() - HOUR - GRACE).duration_trunc(HOUR)?;
        let (table, end) = (table_of(hour), hour + HOUR);
        // With the check, attaching it needs no scan.
        let create = format!(
            "CREATE TABLE {table} (
                 LIKE frames INCLUDING ALL, CHECK (received_at >= '{hour}' AND received_at < '{end}')
             ) WITH (autovacuum_vacuum_insert_threshold = -1)"
        );
        run(sql, create).await?;
        // Hosts do not report in the order of their ids, in which the packer would find each page at hand.
        let insert = format!(
            "INSERT INTO {table} (received_at, host_id, first_at, last_at, data)
             SELECT $1[pick], host, $1[pick], $1[pick], $2[pick]
             FROM (SELECT host, (host % $4 + 1)::integer AS pick FROM generate_series(1, $3) host
                   ORDER BY hashint8(host)) arrivals"
        );
        let (mut templates, mut values) = (load::hosts(seed, TEMPLATES), 0);
        for round in 0..REPORTS_AN_HOUR {
            let due = |place| hour + REPORT_INTERVAL * round + REPORT_INTERVAL * place / TEMPLATES;
            let made: Vec<_> =
                templates.iter_mut().zip(0..).map(|(host, place)| host.frame(due(place))).collect();
            values += values_in(&made[0]);
            let row = |at: Timestamp, gpus| (at, frames::encode([(at.timestamp_millis(), gpus)]));
            let (times, data): (Vec<_>, Vec<_>) = made.iter().map(|it| row(it.at.wall, &it.gpus[..])).unzip();
            let copy = sqlx::query(AssertSqlSafe(insert.as_str())).bind(times).bind(data);
            copy.bind(i64::from(hosts)).bind(i64::from(TEMPLATES)).execute(sql).await?;
            if (round + 1).is_multiple_of(REPORTS_AN_HOUR / 4) {
                say(format!("{}% of an hour's reports are preloaded", (round + 1) * 100 / REPORTS_AN_HOUR));
            }
        }
        run(sql, format!("ANALYZE {table}")).await?;
        // Or writing all this out would count as the server's work.
        run(sql, "CHECKPOINT".to_owned()).await?;
        let bytes = sqlx::query_scalar("SELECT pg_total_relation_size($1::regclass)").bind(&table);
        Ok(Self { hour, hosts, values_per_host: values, bytes: bytes.fetch_one(sql).await? })
    }

    pub fn values(&self) -> u64 {
        self.values_per_host * u64::from(self.hosts)
    }

    /// The server finds it within a minute.
    pub async fn attach(&self, sql: &PgPool) -> Result<()> {
        let (table, start, end) = (table_of(self.hour), self.hour, self.hour + HOUR);
        run(
            sql,
            format!("ALTER TABLE frames ATTACH PARTITION {table} FOR VALUES FROM ('{start}') TO ('{end}')"),
        )
        .await
    }

    /// From 0 to 1, which it is only once the partition has been dropped.
    pub async fn share_packed(&self, sql: &PgPool) -> Result<f64> {
        let progress = sqlx::query_as(
            "SELECT to_regclass($1) IS NULL, coalesce((SELECT host_id FROM packing WHERE hour = $2), 0)",
        );
        let (is_dropped, done): (bool, i64) =
            progress.bind(table_of(self.hour)).bind(self.hour).fetch_one(sql).await?;
        Ok(if is_dropped { 1.0 } else { done as f64 / f64::from(self.hosts + 1) })
    }

    /// Fails unless every host has its chunk, and a spread of them hold every value.
    pub async fn check_packed(&self, sql: &PgPool) -> Result<()> {
        let count = sqlx::query_scalar("SELECT count(*) FROM chunks WHERE hour = $1").bind(self.hour);
        let count: i64 = count.fetch_one(sql).await?;
        ensure!(count == i64::from(self.hosts), "packing left chunks for {count} of {} hosts", self.hosts);
        let every = self.hosts.div_ceil(CHECKED_CHUNKS);
        let found = packed_values(sql, self.hour, every).await?;
        let expected = self.values_per_host * u64::from(self.hosts / every);
        ensure!(found == expected, "a sample of the chunks holds {found} values, and not {expected}");
        Ok(())
    }
}

/// Whether the server is packing any partition, which can be one that the running fleet filled.
pub async fn is_packing(sql: &PgPool) -> Result<bool> {
    Ok(sqlx::query_scalar("SELECT hour IS NOT NULL FROM packing").fetch_one(sql).await?)
}

/// Decodes all that made-up hosts have sent since a time, and counts its values.
pub async fn values_since(sql: &PgPool, since: Timestamp) -> Result<u64> {
    let (mut hour, mut values) = (since.duration_trunc(HOUR)?, 0);
    while hour <= Utc::now() {
        // A partition is whole until it is dropped.
        values += match raw_values(sql, hour).await? {
            0 => packed_values(sql, hour, 1).await?,
            raw => raw,
        };
        hour += HOUR;
    }
    Ok(values)
}

async fn raw_values(sql: &PgPool, hour: Timestamp) -> Result<u64> {
    let query = sqlx::query_scalar::<_, Vec<u8>>(
        "SELECT data FROM frames JOIN hosts ON id = host_id
         WHERE simulated AND received_at >= $1 AND received_at < $2",
    );
    let (mut rows, mut values) = (query.bind(hour).bind(hour + HOUR).fetch(sql), 0);
    while let Some(row) = rows.try_next().await? {
        for frame in frames::split(&row)? {
            frame.visit(|_, cells| values += cells.iter().flatten().count() as u64)?;
        }
    }
    Ok(values)
}

/// Of one host in `every`.
async fn packed_values(sql: &PgPool, hour: Timestamp, every: u32) -> Result<u64> {
    let query = sqlx::query_as(
        "SELECT head, bounds, data FROM chunks JOIN hosts ON id = host_id
         WHERE simulated AND hour = $1 AND host_id % $2 = 0",
    );
    let (mut rows, mut values) = (query.bind(hour).bind(i64::from(every)).fetch(sql), 0);
    while let Some((head, bounds, data)) = rows.try_next().await? {
        values += Chunk::decode(hour.timestamp_millis(), &Stored { head, bounds, data })?.values() as u64;
    }
    Ok(values)
}

fn table_of(hour: Timestamp) -> String {
    hour.format("frames_%Y%m%d_%H%M").to_string()
}

async fn run(sql: &PgPool, statement: String) -> Result<()> {
    sqlx::query(AssertSqlSafe(statement)).persistent(false).execute(sql).await?;
    Ok(())
}
