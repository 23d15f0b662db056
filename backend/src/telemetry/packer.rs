//! Working through finished partitions, a few hosts at a time.
//!
//! Each step is one transaction, which locks the row of `packing` and moves it on. Any server may take the
//! next step, and one that is killed loses only the step that it was in.

use std::time::{Duration, Instant};

use chrono::TimeDelta;
use futures_util::TryStreamExt;
use gpuward_protocol::{HostId, Timestamp};
use sqlx::{AssertSqlSafe, PgConnection};

use super::merging::Merger;
use super::partitions::{self, Partition};
use crate::app::App;
use crate::error::Result;
use crate::steady;
use crate::worker::Worker;

/// How long after its hour a partition stays open, for slow requests and other servers' clocks.
const GRACE: TimeDelta = TimeDelta::minutes(5);
/// Rows are packed this many bytes at a time, which bounds memory after a long outage.
const BYTES_AT_ONCE: usize = 4 << 20;
const HOSTS_PER_STEP: usize = 32;
/// Unless it is behind, the packer rests this many times as long as it works, to leave the CPU to alerts.
const REST: u32 = 6;
/// Resting makes no step longer than this, so a busy machine still packs 12,500 hosts in 13 minutes.
const LONGEST_STEP: Duration = Duration::from_secs(2);
/// How often, a second apart, a pass tries for the lock of a partition that is in use.
const TRIES: u32 = 5;

pub struct Packer;

enum Step {
    /// There is nothing to pack, or another server is at it.
    Idle,
    /// It packed as many hosts as a step may, and no other partition is waiting.
    Long,
    /// It had little to do, or the packer is behind.
    Hurried,
}

impl Worker for Packer {
    const NAME: &str = "packing telemetry";
    const PERIOD: Duration = Duration::from_secs(60);

    async fn pass(&mut self, app: &App) -> Result<()> {
        let mut tries = 0;
        loop {
            let (began, expiry) = (Instant::now(), steady::expiry_time(app, &app.pool).await?);
            // Deleting comes first, since on a full disk nothing else may work.
            let has_expired = app.retention.expire_some(&app.pool, expiry).await?;
            match step(app, expiry - app.retention.rollups).await {
                Ok(Step::Idle) if !has_expired => return Ok(()),
                Ok(Step::Idle | Step::Long) => rest(began.elapsed()).await,
                Ok(Step::Hurried) => {}
                Err(error) if partitions::gave_way(&error) && tries < TRIES => {
                    tries += 1;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                // Deleting goes on, since it may be what makes room for the step.
                Err(error) if has_expired && !partitions::gave_way(&error) => rest(began.elapsed()).await,
                Err(error) => return Err(error),
            }
        }
    }
}

async fn rest(worked: Duration) {
    tokio::time::sleep((worked * REST).min(LONGEST_STEP.saturating_sub(worked))).await;
}

async fn step(app: &App, kept_since: Timestamp) -> Result<Step> {
    app.partitions.prepare_ahead(&app.pool, app.clock.now()).await?;
    let mut transaction = app.pool.begin().await?;
    let progress = sqlx::query_as("SELECT hour, host_id FROM packing FOR UPDATE SKIP LOCKED");
    let Some((hour, done)): Option<(Option<Timestamp>, HostId)> =
        progress.fetch_optional(&mut *transaction).await?
    else {
        return Ok(Step::Idle);
    };
    let mut finished = Partition::all(&mut transaction).await?;
    let now = steady::agreed_time(app, &mut *transaction).await?;
    // One that was sealed before the clock went back takes no reports until it has been packed and made anew.
    finished.retain(|partition| partition.end() + GRACE <= now || hour == Some(partition.start()));
    let Some(&partition) = finished.first() else { return Ok(Step::Idle) };

    let mut packed = Vec::new();
    let hour = if hour == Some(partition.start()) {
        packed = pack_hosts(app, &mut transaction, partition, done, kept_since).await?;
        if packed.is_empty() {
            partition.drop(&mut transaction).await?;
        }
        hour.filter(|_| !packed.is_empty())
    } else {
        partition.seal(&mut transaction).await?;
        Some(partition.start())
    };
    let done = packed.last().copied().unwrap_or(HostId(0));
    let advance = sqlx::query("UPDATE packing SET hour = $1, host_id = $2");
    advance.bind(hour).bind(done).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(if packed.len() == HOSTS_PER_STEP && finished.len() == 1 { Step::Long } else { Step::Hurried })
}

/// Packs the next few hosts, and gives them in order.
async fn pack_hosts(
    app: &App,
    transaction: &mut PgConnection,
    partition: Partition,
    after: HostId,
    kept_since: Timestamp,
) -> Result<Vec<HostId>> {
    // A host's rows stream in on a connection of their own, while the transaction takes what is packed.
    let mut reader = app.pool.acquire().await?;
    let (name, mut packed) = (partition.name(), Vec::new());
    for _ in 0..HOSTS_PER_STEP {
        let next = AssertSqlSafe(format!("SELECT min(host_id) FROM {name} WHERE host_id > $1"));
        let next =
            sqlx::query_scalar::<_, Option<HostId>>(next).bind(packed.last().copied().unwrap_or(after));
        let Some(host) = next.fetch_one(&mut *reader).await? else { break };
        let merger = Merger { host, kept_since, packed_until: partition.end() };

        let select = AssertSqlSafe(format!("SELECT data FROM {name} WHERE host_id = $1"));
        let mut stream = sqlx::query_scalar::<_, Vec<u8>>(select).bind(host).fetch(&mut *reader);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(row) = stream.try_next().await? {
            bytes += row.len();
            rows.push(row);
            if bytes >= BYTES_AT_ONCE {
                merger.merge(transaction, std::mem::take(&mut rows)).await?;
                bytes = 0;
            }
        }
        merger.merge(transaction, rows).await?;
        packed.push(host);
    }
    Ok(packed)
}
