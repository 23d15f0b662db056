//! Deleting the events that are no longer kept. Those that are an incident's evidence always are.
//!
//! Age counts from arrival. So a backlog gets its whole time, and an event's key, which is what refuses a
//! second copy, is remembered for just as long.

use std::time::Duration;

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;

use crate::app::App;
use crate::error::Result;
use crate::steady;
use crate::worker::Worker;

/// How many events one statement looks at.
const BATCH: i64 = 5000;

/// Ids are in order of arrival to within seconds, so the mark stays a little behind what has been deleted.
const PRUNE: &str = "
    WITH mark AS (SELECT pruned_to FROM event_marks WHERE routine = $1 FOR UPDATE SKIP LOCKED),
    next AS (SELECT id, received_at FROM events WHERE id > (TABLE mark) ORDER BY id LIMIT $3),
    pruned AS (
        DELETE FROM events
        WHERE id = ANY(ARRAY(SELECT id FROM next WHERE received_at < $2)) AND routine = $1 AND incident_id IS NULL
    )
    UPDATE event_marks SET pruned_to = last
    FROM (SELECT max(id) AS last FROM next WHERE received_at < $2 - interval '10 seconds') passed
    WHERE routine = $1 AND last IS NOT NULL";

pub struct Pruner {
    keep: TimeDelta,
}

impl Pruner {
    pub fn keeping(keep: Duration) -> anyhow::Result<Self> {
        Ok(Self { keep: TimeDelta::from_std(keep)? })
    }
}

impl Worker for Pruner {
    const NAME: &str = "deleting old events";
    const PERIOD: Duration = Duration::from_secs(60);

    async fn pass(&mut self, app: &App) -> Result<()> {
        steady::follow(app).await?;
        let now = steady::expiry_time(app, &app.pool).await?;
        // A probe that passed is a sample of health, and there is one every few minutes.
        prune(app, true, now - self.keep.min(app.retention.samples)).await?;
        prune(app, false, now - self.keep).await?;
        sqlx::query("DELETE FROM error_counts WHERE at < $1")
            .bind(now - self.keep)
            .execute(&app.pool)
            .await?;
        Ok(())
    }
}

async fn prune(app: &App, routine: bool, before: Timestamp) -> Result<()> {
    loop {
        let began = tokio::time::Instant::now();
        // A plan kept from when the table was small would read all of it.
        let statement = sqlx::query(PRUNE).persistent(false).bind(routine).bind(before).bind(BATCH);
        if statement.execute(&app.pool).await?.rows_affected() == 0 {
            return Ok(());
        }
        // After the setting is lowered there are millions to go, and reports come first.
        tokio::time::sleep(began.elapsed() * 3).await;
    }
}
