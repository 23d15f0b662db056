//! The hourly partitions of the `frames` table.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use chrono::NaiveDateTime;
use gpuward_protocol::Timestamp;
use sqlx::{AssertSqlSafe, PgConnection, PgPool};

use super::frames::PROMPT;
use super::{HOUR, Millis, hour_of, timestamp};
use crate::error::{Error, Result};

/// The advisory lock under which servers make partitions.
const MAKING: i64 = 0x6777_0001;
const LOCK_NOT_AVAILABLE: &str = "55P03";

/// The partition of one hour. Its name and bounds are made from a number, so they are safe in SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition(Millis);

impl Partition {
    pub fn start(self) -> Timestamp {
        timestamp(self.0)
    }

    pub fn end(self) -> Timestamp {
        timestamp(self.0 + HOUR)
    }

    pub fn name(self) -> String {
        self.start().format("frames_%Y%m%d_%H%M").to_string()
    }

    /// All that there are, oldest first.
    pub async fn all(db: &mut PgConnection) -> Result<Vec<Self>> {
        let names: Vec<String> = sqlx::query_scalar(
            "SELECT relname::text FROM pg_inherits JOIN pg_class ON oid = inhrelid
             WHERE inhparent = 'frames'::regclass ORDER BY relname",
        )
        .fetch_all(db)
        .await?;
        let starts =
            names.iter().filter_map(|name| NaiveDateTime::parse_from_str(name, "frames_%Y%m%d_%H%M").ok());
        Ok(starts.map(|start| Self(start.and_utc().timestamp_millis())).collect())
    }

    /// Attaching a table, unlike making it as a partition, holds up no report. Its rows never change and
    /// are gone in an hour, so vacuuming them would be in vain.
    async fn make(self, transaction: &mut PgConnection) -> Result<()> {
        let (name, start, end) = (self.name(), self.start(), self.end());
        let statements = format!(
            "SET LOCAL lock_timeout = '2s';
             CREATE TABLE {name} (LIKE frames INCLUDING STORAGE) WITH (
                 autovacuum_vacuum_insert_threshold = -1, toast.autovacuum_vacuum_insert_threshold = -1
             );
             ALTER TABLE frames ATTACH PARTITION {name} FOR VALUES FROM ('{start}') TO ('{end}')"
        );
        run(transaction, statements).await
    }

    /// Waits for writes in flight and refuses later ones, so that no row can slip in behind the packer.
    pub async fn seal(self, transaction: &mut PgConnection) -> Result<()> {
        let change = "DROP CONSTRAINT IF EXISTS sealed, ADD CONSTRAINT sealed CHECK (false) NOT VALID";
        run_or_give_way(transaction, &format!("ALTER TABLE {} {change}", self.name())).await
    }

    pub async fn drop(self, transaction: &mut PgConnection) -> Result<()> {
        run_or_give_way(transaction, &format!("DROP TABLE {}", self.name())).await
    }
}

/// Reports and charts queue behind a statement that waits for its lock, so this one soon gives up.
async fn run_or_give_way(transaction: &mut PgConnection, statement: &str) -> Result<()> {
    run(transaction, format!("SET LOCAL lock_timeout = '100ms'; {statement}")).await
}

/// Whether sealing or dropping failed only because the partition was in use.
pub fn gave_way(error: &Error) -> bool {
    let Error::Unavailable(sqlx::Error::Database(error)) = error else { return false };
    error.code().as_deref() == Some(LOCK_NOT_AVAILABLE)
}

async fn run(db: &mut PgConnection, statements: String) -> Result<()> {
    sqlx::Executor::execute(db, sqlx::raw_sql(AssertSqlSafe(statements))).await?;
    Ok(())
}

/// Makes partitions as they are needed.
#[derive(Default)]
pub struct Partitions {
    prepared: Mutex<Range<Millis>>,
}

impl Partitions {
    /// Makes sure that a report which arrives at `now` has somewhere to go.
    pub async fn prepare(&self, pool: &PgPool, now: Timestamp) -> Result<()> {
        let (wanted, prepared) = (hours_for(now, 0), self.prepared().clone());
        if prepared.start <= wanted.start && wanted.end <= prepared.end {
            return Ok(());
        }
        self.cover(pool, wanted).await
    }

    /// Also makes the next hour's, so that the reports at the turn of the hour wait for nothing.
    ///
    /// It trusts no memory, since a partition that is wanted may have been dropped while a clock was ahead.
    pub(super) async fn prepare_ahead(&self, pool: &PgPool, now: Timestamp) -> Result<()> {
        self.cover(pool, hours_for(now, HOUR)).await
    }

    async fn cover(&self, pool: &PgPool, wanted: Range<Millis>) -> Result<()> {
        let mut transaction = pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(MAKING).execute(&mut *transaction).await?;
        let existing = Partition::all(&mut transaction).await?;
        for partition in wanted.clone().step_by(HOUR as usize).map(Partition) {
            if !existing.contains(&partition) {
                partition.make(&mut transaction).await?;
            }
        }
        transaction.commit().await?;
        *self.prepared() = wanted;
        Ok(())
    }

    fn prepared(&self) -> MutexGuard<'_, Range<Millis>> {
        self.prepared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The hours under which reports can be filed from `now` until `ahead` later.
fn hours_for(now: Timestamp, ahead: Millis) -> Range<Millis> {
    hour_of((now - PROMPT).timestamp_millis())..hour_of(now.timestamp_millis() + ahead) + HOUR
}
