//! The worker that tells what depends on many incidents or on the time: storms, digests, silences' ends and reminders.

use std::time::Duration;

use chrono::TimeDelta;
use gpuward_protocol::IncidentId;
use tokio::sync::Notify;

use super::decide::{MOST_REMINDERS, REMINDER_SPAN};
use super::telling::{Standing, tell};
use super::{ROUTING, put_off, silences};
use crate::app::App;
use crate::error::Result;
use crate::incidents::storms;
use crate::work::{SERVER, Work};
use crate::worker::Worker;

/// So that one pass does not hold the lock for long. A storm, however large, counts as one.
const ALONE_PER_PASS: usize = 100;
/// How long a reminder that was due but not owed, as in a maintenance window, is left alone.
const RECHECK_AFTER: TimeDelta = TimeDelta::minutes(1);

pub struct Router;

impl Worker for Router {
    const NAME: &str = "routing alerts";
    const PERIOD: Duration = Duration::from_millis(500);

    fn nudge(app: &App) -> Option<&Notify> {
        Some(&app.signals.routing)
    }

    async fn pass(&mut self, app: &App) -> Result<()> {
        let settled = settle(app).await;
        let overdue = put_off::tell_overdue(app).await;
        settled.and(overdue).and(send_reminders(app).await)
    }
}

async fn settle(app: &App) -> Result<()> {
    storms::recall_stragglers(app).await?;
    let has_work = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM incidents WHERE unsettled) OR EXISTS (SELECT FROM storms WHERE review_at <= $1)",
    );
    let has_work: bool = has_work.bind(app.clock.now()).fetch_one(&app.pool).await?;
    if !has_work && !silences::are_stale(app).await? {
        return Ok(());
    }
    let mut work = Work::begin(app, SERVER).await?;
    sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(ROUTING).execute(work.db()).await?;
    // Digests count from one time to the next, so those must rise in the order in which the lock was held.
    work.now = app.clock.now();
    silences::apply(&mut work).await?;
    for _ in 0..ALONE_PER_PASS {
        // The commonest fault first, or an odd one out would draw all of it into a mixed storm and be buried there.
        let next = sqlx::query_scalar(
            "SELECT id FROM incidents JOIN (
                 SELECT likeness, count(*) AS alike FROM incidents WHERE unsettled AND parent_id IS NULL GROUP BY 1
             ) waiting USING (likeness)
             WHERE unsettled AND parent_id IS NULL ORDER BY alike DESC, id LIMIT 1
             FOR NO KEY UPDATE OF incidents SKIP LOCKED",
        );
        let Some(id) = next.fetch_optional(work.db()).await? else { break };
        settle_orphan(&mut work, id).await?;
    }
    let parents = sqlx::query_scalar(
        "SELECT id FROM incidents
         WHERE id IN (SELECT parent_id FROM incidents WHERE unsettled UNION SELECT incident_id FROM storms WHERE review_at <= $1)
         ORDER BY id FOR NO KEY UPDATE SKIP LOCKED",
    );
    for parent in parents.bind(work.now).fetch_all(work.db()).await? {
        settle_parent(&mut work, parent).await?;
    }
    work.commit().await
}

/// Puts an incident under a storm, or else tells of it by itself.
async fn settle_orphan(work: &mut Work, id: IncidentId) -> Result<()> {
    if let Some(crowd) = storms::crowd_around(work, id).await? {
        return storms::gather(work, id, crowd).await;
    }
    let standing = Standing::lock(work, id).await?;
    tell(work, &standing).await?;
    if standing.is_muted(work).await? {
        put_off::note(work, id).await?;
    }
    sqlx::query("UPDATE incidents SET unsettled = false WHERE id = $1").bind(id).execute(work.db()).await?;
    Ok(())
}

async fn settle_parent(work: &mut Work, id: IncidentId) -> Result<()> {
    // Those that come back were heard of alone, and ended while they waited for this.
    let ended = sqlx::query_scalar(
        "WITH settled AS (
             UPDATE incidents SET unsettled = false, folded_at = CASE WHEN raised_at > folded_at THEN $2 ELSE folded_at END,
                 -- One that was raised during this pass must not look like news again when it ends.
                 raised_at = CASE WHEN raised_at > $2 THEN $2 ELSE raised_at END
             WHERE id IN (SELECT id FROM incidents WHERE parent_id = $1 AND unsettled FOR NO KEY UPDATE SKIP LOCKED)
             RETURNING id, resolved_at)
         SELECT id FROM settled WHERE resolved_at IS NOT NULL AND id IN (SELECT incident_id FROM announcements)",
    );
    for child in ended.bind(id).bind(work.now).fetch_all(work.db()).await? {
        let standing = Standing::lock(work, child).await?;
        tell(work, &standing).await?;
    }
    silences::apply_to_parent(work, id).await?;
    if storms::review(work, id).await? {
        // Its end has been told. Telling again would open it anew, for a child that is news at this moment.
        return Ok(());
    }
    let standing = Standing::lock(work, id).await?;
    tell(work, &standing).await
}

/// The query only spares `decide` most of what it would turn down.
async fn send_reminders(app: &App) -> Result<()> {
    let now = app.clock.now();
    let due = sqlx::query_scalar(
        "SELECT DISTINCT incident_id FROM channels, LATERAL (
             SELECT incident_id FROM announcements JOIN incidents ON incidents.id = incident_id
             WHERE channel_id = channels.id AND told_at <= $1 - make_interval(mins => remind_minutes) AND checked_at <= $2
               AND parent_id IS NULL AND NOT unsettled AND coalesce(acknowledged_by, assignee) IS NULL
               AND silence_id IS NULL AND silenced_until IS NULL
             ORDER BY told_at
             LIMIT greatest($3 - (SELECT count(*) FROM announcements WHERE channel_id = channels.id AND reminded_at > $4), 0)
         ) due
         WHERE remind_minutes IS NOT NULL AND disabled_reason IS NULL",
    );
    let due = due.bind(now).bind(now - RECHECK_AFTER).bind(MOST_REMINDERS).bind(now - REMINDER_SPAN);
    for id in due.fetch_all(&app.pool).await? {
        let mut work = Work::begin(app, SERVER).await?;
        let standing = Standing::lock(&mut work, id).await?;
        if !standing.unsettled {
            tell(&mut work, &standing).await?;
        }
        let checked = sqlx::query("UPDATE announcements SET checked_at = $2 WHERE incident_id = $1");
        checked.bind(id).bind(work.now).execute(work.db()).await?;
        work.commit().await?;
    }
    Ok(())
}
