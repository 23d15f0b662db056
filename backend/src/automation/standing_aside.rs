//! Having agents let go of the driver for a maintenance window, so that an upgrade or a reset can go ahead.

use chrono::TimeDelta;
use gpuward_protocol::agent::Command;
use gpuward_protocol::{HostId, Timestamp};
use sqlx::PgConnection;

use super::pilot::HOSTS_PER_PASS;
use crate::app::App;
use crate::error::Result;
use crate::hosts::{FRESH_FOR, HostRecord};
use crate::repairs;
use crate::work::{SERVER, Work};

/// How long to leave an agent alone that has refused.
const RETRY_AFTER: TimeDelta = TimeDelta::minutes(5);

pub async fn tell_agents(app: &App) -> Result<()> {
    let now = app.clock.now();
    sqlx::query(
        "DELETE FROM standing_aside USING actions
         WHERE actions.id = action_id AND (until <= $1 OR until IS NULL AND result IS NOT NULL)",
    )
    .bind(now)
    .execute(&app.pool)
    .await?;
    let hosts = untold(&mut *app.pool.acquire().await?, None, now).await?;
    for (host, _) in hosts {
        tell(app, host).await?;
    }
    Ok(())
}

/// The reporting hosts whose present agent has yet to hear until when it is to stand aside, if at all.
/// A repair that is under way needs the driver, to see the jobs and the host's return.
async fn untold(
    db: &mut PgConnection,
    only: Option<HostId>,
    now: Timestamp,
) -> Result<Vec<(HostId, Option<Timestamp>)>> {
    // The first condition spares a read of every host each second while there is no window.
    let query = sqlx::query_as(
        "WITH wanted AS (SELECT host_id, max(ends_at) AS until FROM covered_hosts
                         WHERE starts_at <= $1 AND $1 < ends_at AND NOT keep_sampling
                           AND host_id = coalesce($4, host_id)
                           AND host_id NOT IN (
                               SELECT host_id FROM repairs WHERE state = 'running' AND repair <> 'drain'
                                 AND (id NOT IN (SELECT * FROM paused_repairs)
                                      OR steps @> '[{\"kind\": \"act\", \"state\": \"done\"}]'))
                         GROUP BY host_id)
         SELECT live.host_id, wanted.until
         FROM wanted FULL JOIN standing_aside told USING (host_id)
         JOIN liveness live USING (host_id)
         LEFT JOIN actions ON actions.id = action_id
         WHERE (EXISTS (SELECT FROM standing_aside) OR EXISTS (SELECT FROM maintenance_windows WHERE $1 < ends_at))
           AND NOT stopped AND last_report_at > $2 AND live.host_id = coalesce($4, live.host_id)
           AND NOT EXISTS (SELECT FROM actions busy
                           WHERE busy.host_id = live.host_id AND busy.offered AND busy.repair_id IS NOT NULL)
           AND (wanted.until IS DISTINCT FROM told.until OR told.run_id <> live.run_id
                OR NOT offered AND result IS NULL
                OR result ->> 'outcome' <> 'done' AND told_at <= $3)
         LIMIT $5",
    );
    let query = query.bind(now).bind(now - FRESH_FOR).bind(now - RETRY_AFTER).bind(only);
    Ok(query.bind(HOSTS_PER_PASS as i64).fetch_all(db).await?)
}

async fn tell(app: &App, host: HostId) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let (host, now) = (HostRecord::lock(&mut work, host).await?, work.now);
    let Some((_, until)) = untold(work.db(), Some(host.id), now).await?.pop() else { return Ok(()) };
    let seconds = until.map_or(0, |until| (until - now).num_seconds().unsigned_abs().max(1));
    if repairs::offer(&mut work, &host, Command::StandAside { seconds }).await? {
        sqlx::query(
            "INSERT INTO standing_aside (host_id, run_id, until, action_id, told_at)
             SELECT host_id, run_id, $2, id, $3 FROM actions JOIN liveness USING (host_id)
             WHERE host_id = $1 AND offered
             ON CONFLICT (host_id) DO UPDATE
             SET (run_id, until, action_id, told_at) = (excluded.run_id, $2, excluded.action_id, $3)",
        )
        .bind(host.id)
        .bind(until)
        .bind(now)
        .execute(work.db())
        .await?;
    }
    work.commit().await
}
