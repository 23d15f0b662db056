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
use crate::worker::Worker;

/// How long after its hour a partition stays open, for slow requests and other servers' clocks.
const GRACE: TimeDelta = TimeDelta::minutes(5);
/// Rows are packed this many bytes at a time, which bounds memory after a long outage.
const BYTES_AT_ONCE: usize = 4 << 20;
const HOSTS_PER_STEP: usize = 32;
/// Unless it is behind, the packer rests this many times as long as it works, to leave the CPU to alerts.
const REST: u32 = 2;
/// Resting makes no step longer than this, so a busy machine still packs 12,500 hosts in ten minutes.
const LONGEST_STEP: Duration = Duration::from_millis(1500);
/// How often, a second apart, a pass tries for the lock of a partition that is in use.
const TRIES: u32 = 5;

pub struct Packer;

enum Step {
    /// There is nothing to pack, or another server is at it.
    Idle,
    Taken,
    /// The next partition is waiting already.
    Behind,
}

impl Worker for Packer {
    const NAME: &str = "packing telemetry";
    const PERIOD: Duration = Duration::from_secs(60);

    async fn pass(&mut self, app: &App) -> Result<()> {
        let mut tries = 0;
        loop {
            let (began, now) = (Instant::now(), app.clock.now());
            // Deleting comes first, since on a full disk nothing else may work.
            let has_expired = app.retention.expire_some(&app.pool, now).await?;
            match step(app, now).await {
                Ok(Step::Idle) if !has_expired => return Ok(()),
                Ok(Step::Idle | Step::Taken) => rest(began.elapsed()).await,
                Ok(Step::Behind) => {}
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

async fn step(app: &App, now: Timestamp) -> Result<Step> {
    app.partitions.prepare_ahead(&app.pool, now).await?;
    let mut transaction = app.pool.begin().await?;
    let progress = sqlx::query_as("SELECT hour, host_id FROM packing FOR UPDATE SKIP LOCKED");
    let Some((hour, done)): Option<(Option<Timestamp>, HostId)> =
        progress.fetch_optional(&mut *transaction).await?
    else {
        return Ok(Step::Idle);
    };
    let mut finished = Partition::all(&mut transaction).await?;
    finished.retain(|partition| partition.end() + GRACE <= now);
    let Some(&partition) = finished.first() else { return Ok(Step::Idle) };

    let (hour, done) = if hour != Some(partition.start()) {
        partition.seal(&mut transaction).await?;
        (Some(partition.start()), HostId(0))
    } else if let Some(last) = pack_hosts(app, &mut transaction, partition, done, now).await? {
        (hour, last)
    } else {
        partition.drop(&mut transaction).await?;
        (None, HostId(0))
    };
    let advance = sqlx::query("UPDATE packing SET hour = $1, host_id = $2");
    advance.bind(hour).bind(done).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(if finished.len() > 1 { Step::Behind } else { Step::Taken })
}

/// Packs the next few hosts, and gives the last of them.
async fn pack_hosts(
    app: &App,
    transaction: &mut PgConnection,
    partition: Partition,
    after: HostId,
    now: Timestamp,
) -> Result<Option<HostId>> {
    // A host's rows stream in on a connection of their own, while the transaction takes what is packed.
    let mut reader = app.pool.acquire().await?;
    let (name, mut last) = (partition.name(), None);
    for _ in 0..HOSTS_PER_STEP {
        let next = AssertSqlSafe(format!("SELECT min(host_id) FROM {name} WHERE host_id > $1"));
        let next = sqlx::query_scalar::<_, Option<HostId>>(next).bind(last.unwrap_or(after));
        let Some(host) = next.fetch_one(&mut *reader).await? else { break };
        let merger = Merger { host, kept_since: now - app.retention.rollups, packed_until: partition.end() };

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
        last = Some(host);
    }
    Ok(last)
}
