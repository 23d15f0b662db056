//! Moving rollouts on from wave to wave.

use std::time::Duration;

use gpuward_protocol::api::{Change, RolloutState, TurnState};
use tokio::sync::Notify;

use super::control::Record;
use super::turn;
use crate::app::App;
use crate::error::Result;
use crate::work::{SERVER, Work};
use crate::worker::Worker;

/// How many of a wave's waiting hosts ask again in one pass. Each asks under the lock of the fleet's limits.
const RETRIES_PER_PASS: i64 = 8;

pub struct Conductor;

impl Worker for Conductor {
    const NAME: &str = "running rollouts";
    const PERIOD: Duration = Duration::from_secs(1);

    fn nudge(app: &App) -> Option<&Notify> {
        Some(&app.signals.rollouts)
    }

    async fn pass(&mut self, app: &App) -> Result<()> {
        let active = sqlx::query_scalar(
            "SELECT id FROM rollouts WHERE state = 'running'
             UNION SELECT rollout_id FROM turns WHERE state = 'running' ORDER BY id",
        );
        // One rollout that cannot move must not hold up the others.
        let mut outcome = Ok(());
        for id in active.fetch_all(&app.pool).await? {
            outcome = conduct(app, id).await.and(outcome);
        }
        outcome
    }
}

async fn conduct(app: &App, id: i64) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let mut rollout = Record::lock(&mut work, id).await?;
    note_endings(&mut work, &mut rollout).await?;
    if rollout.state == RolloutState::Running && wave_is_over(&mut work, &rollout).await? {
        match relapse(&mut work, &rollout).await? {
            Some((host, cause)) => rollout.stop(&mut work, &host, &cause).await?,
            None => begin_wave(&mut work, &mut rollout).await?,
        }
    }
    let due = match rollout.state {
        RolloutState::Running => due_turns(&mut work, id).await?,
        _ => Vec::new(),
    };
    work.commit().await?;
    // A transaction for each: locking a second host under the lock of the limits could deadlock.
    let mut outcome = Ok(());
    for position in due {
        outcome = turn::take(app, id, position).await.and(outcome);
    }
    outcome
}

/// Ends the turns whose repairs have ended, and stops the rollout if one of them failed.
pub(super) async fn note_endings(work: &mut Work, rollout: &mut Record) -> Result<()> {
    let ended: Vec<(TurnState, String, Option<String>)> = sqlx::query_as(
        "UPDATE turns SET detail = conclusion, state = CASE
             WHEN repairs.state = 'succeeded' THEN 'succeeded'
             WHEN repairs.state = 'cancelled' AND incidents.resolved_at IS NOT NULL THEN 'skipped'
             ELSE 'failed' END
         FROM repairs JOIN hosts ON hosts.id = repairs.host_id
         LEFT JOIN incidents ON incidents.id = repairs.incident_id
         WHERE rollout_id = $1 AND turns.state = 'running' AND repairs.id = repair_id AND repairs.state <> 'running'
         RETURNING turns.state, hosts.name, turns.detail",
    )
    .bind(rollout.id)
    .fetch_all(work.db())
    .await?;
    for (state, host, detail) in ended {
        work.changed(Change::Repairs);
        if state == TurnState::Failed && rollout.state == RolloutState::Running {
            rollout.stop(work, &host, detail.as_deref().unwrap_or("Its repair did not succeed.")).await?;
        }
    }
    Ok(())
}

async fn wave_is_over(work: &mut Work, rollout: &Record) -> Result<bool> {
    let unfinished = sqlx::query(
        "SELECT FROM turns WHERE rollout_id = $1 AND state IN ('pending', 'running') AND wave IS NOT NULL LIMIT 1",
    );
    Ok(unfinished.bind(rollout.id).fetch_optional(work.db()).await?.is_none())
}

/// Fails the hosts of the last wave that passed and have broken since, and gives one of them with its fault.
async fn relapse(work: &mut Work, rollout: &Record) -> Result<Option<(String, String)>> {
    let broken = sqlx::query_as(
        "UPDATE turns SET state = 'failed', detail = 'It passed, and then had a fault: ' || title
         FROM repairs JOIN hosts ON hosts.id = repairs.host_id JOIN incidents ON incidents.host_id = hosts.id
         WHERE rollout_id = $1 AND wave = $2 AND turns.state = 'succeeded' AND repairs.id = repair_id
           AND incidents.resolved_at IS NULL AND severity = 'critical' AND diagnosed AND opened_at >= repairs.ended_at
         RETURNING hosts.name, turns.detail",
    );
    Ok(broken.bind(rollout.id).bind(rollout.wave).fetch_all(work.db()).await?.into_iter().min())
}

/// Begins the next wave, or finishes the rollout if no host is left.
async fn begin_wave(work: &mut Work, rollout: &mut Record) -> Result<()> {
    let begun = sqlx::query(
        "WITH next AS (
             SELECT position FROM turns WHERE rollout_id = $1 AND state = 'pending' ORDER BY position
             LIMIT CASE WHEN $4 AND NOT EXISTS (SELECT FROM turns WHERE rollout_id = $1 AND state = 'succeeded')
                        THEN 1 ELSE $3 END
         ), placed AS (
             UPDATE turns SET wave = $2 FROM next WHERE rollout_id = $1 AND turns.position = next.position
         )
         UPDATE rollouts SET wave = $2 WHERE id = $1 AND EXISTS (SELECT FROM next)",
    )
    .bind(rollout.id)
    .bind(rollout.wave + 1)
    .bind(rollout.wave_size)
    .bind(rollout.canary)
    .execute(work.db())
    .await?;
    work.changed(Change::Repairs);
    if begun.rows_affected() == 0 {
        rollout.finish(work).await?;
    }
    Ok(())
}

/// The hosts of the wave that have not yet tried to start, and a few of those that were told to wait.
async fn due_turns(work: &mut Work, id: i64) -> Result<Vec<i32>> {
    let due = sqlx::query_scalar(
        "WITH due AS (SELECT * FROM turns WHERE rollout_id = $1 AND state = 'pending' AND wave IS NOT NULL)
         SELECT position FROM due WHERE detail IS NULL
         UNION (SELECT position FROM due WHERE detail IS NOT NULL ORDER BY random() LIMIT $2)
         ORDER BY position",
    );
    Ok(due.bind(id).bind(RETRIES_PER_PASS).fetch_all(work.db()).await?)
}
