//! How long samples and rollups are kept, and deleting them after that.

use std::time::Duration;

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use sqlx::PgPool;

use crate::error::Result;

/// About 10 MB of chunks.
const ROWS_AT_ONCE: i64 = 200;

#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub samples: TimeDelta,
    pub rollups: TimeDelta,
}

impl Retention {
    pub fn new(samples: Duration, rollups: Duration) -> anyhow::Result<Self> {
        anyhow::ensure!(rollups >= samples, "--keep-rollups must be at least as long as --keep-samples");
        Ok(Self { samples: TimeDelta::from_std(samples)?, rollups: TimeDelta::from_std(rollups)? })
    }

    /// Deletes a few rows that hold nothing but what has expired, and says whether there were any.
    pub(super) async fn expire_some(self, pool: &PgPool, now: Timestamp) -> Result<bool> {
        let delete = sqlx::query_scalar(
            "WITH old_chunks AS (
                 DELETE FROM chunks WHERE ctid = ANY(ARRAY(
                     SELECT ctid FROM chunks WHERE hour < $1 ORDER BY hour LIMIT $3 FOR UPDATE SKIP LOCKED
                 )) RETURNING hour
             ), old_rollups AS (
                 DELETE FROM rollups WHERE ctid = ANY(ARRAY(
                     SELECT ctid FROM rollups WHERE hour < $2 ORDER BY hour LIMIT $3 FOR UPDATE SKIP LOCKED
                 )) RETURNING hour
             )
             SELECT EXISTS (SELECT FROM old_chunks) OR EXISTS (SELECT FROM old_rollups)",
        );
        let delete = delete.bind(now - self.samples - TimeDelta::hours(1));
        Ok(delete.bind(now - self.rollups - TimeDelta::days(1)).bind(ROWS_AT_ONCE).fetch_one(pool).await?)
    }
}
