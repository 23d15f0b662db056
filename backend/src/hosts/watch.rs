//! Reviewing the hosts whose time has come, and those that have gone silent.

use std::time::{Duration, SystemTime};

use gpuward_protocol::HostId;
use gpuward_protocol::api::Change;

use super::liveness::{SILENT_AFTER, SILENT_AFTER_GOODBYE};
use super::{HostRecord, review};
use crate::app::App;
use crate::error::{Error, Result};
use crate::work::{SERVER, Work};
use crate::worker::Worker;

/// A longer time without an answer from the database means that it, this process or its machine was frozen.
const STALL: Duration = Duration::from_secs(20);
/// So that a whole fleet going dark does not keep a repair's deadline waiting.
const SILENT_PER_PASS: i64 = 500;

#[derive(Default)]
pub struct Watch {
    /// By the wall clock, which goes on while a machine sleeps.
    last_answer: Option<SystemTime>,
}

impl Worker for Watch {
    const NAME: &str = "watching hosts";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn pass(&mut self, app: &App) -> Result<()> {
        let outcome = self.review_due_hosts(app).await;
        if matches!(outcome, Err(Error::Unavailable(_))) {
            app.uptime.restart(app.clock.now());
        }
        outcome
    }
}

impl Watch {
    async fn review_due_hosts(&mut self, app: &App) -> Result<()> {
        excuse_turned_away(app).await?;
        let due = due_hosts(app).await?;
        self.note_answer(app);
        // One host whose review fails must not keep the others from theirs.
        let mut outcome = Ok(());
        for host in due {
            match review_by_timer(app, host).await {
                Ok(()) => {}
                Err(error @ Error::Unavailable(_)) => return Err(error),
                Err(error) => outcome = Err(error),
            }
            self.note_answer(app);
        }
        outcome
    }

    fn note_answer(&mut self, app: &App) {
        let last = self.last_answer.replace(SystemTime::now());
        let now = app.clock.now();
        if last.is_some_and(|last| last.elapsed().is_ok_and(|gap| gap > STALL)) || app.uptime.is_stuck(now) {
            app.uptime.restart(now);
        }
    }
}

/// A row that is locked is taking a report, and needs no excuse.
async fn excuse_turned_away(app: &App) -> Result<()> {
    let hosts = app.uptime.take_turned_away();
    if !hosts.is_empty() {
        let excuse = sqlx::query(
            "UPDATE liveness SET turned_away_at = $2
             WHERE host_id IN (SELECT host_id FROM liveness WHERE host_id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)",
        );
        excuse.bind(hosts).bind(app.clock.now()).execute(&app.pool).await?;
    }
    Ok(())
}

async fn due_hosts(app: &App) -> Result<Vec<HostId>> {
    let now = app.clock.now();
    // Not a join: statistics are always stale here, and would have the planner read every host each second.
    let due = sqlx::query_scalar(
        "SELECT id FROM hosts WHERE review_at <= $1
         UNION ALL
         (SELECT host_id FROM liveness
          WHERE $2 AND last_report_at <= CASE WHEN stopped THEN $4 ELSE $3 END AND (turned_away_at <= $3) IS NOT FALSE
            AND (SELECT NOT silent AND NOT revoked FROM hosts WHERE id = host_id)
          ORDER BY last_report_at LIMIT $5)",
    );
    let due = due.bind(now).bind(now - app.uptime.since() >= SILENT_AFTER);
    let due = due.bind(now - SILENT_AFTER).bind(now - SILENT_AFTER_GOODBYE).bind(SILENT_PER_PASS);
    Ok(due.fetch_all(&app.pool).await?)
}

async fn review_by_timer(app: &App, id: HostId) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let mut host = HostRecord::lock(&mut work, id).await?;
    let is_silent =
        host.liveness.as_ref().is_some_and(|liveness| liveness.is_silent(work.now, app.uptime.since()));
    if is_silent && !host.silent && !host.revoked {
        host.silent = true;
        sqlx::query("UPDATE hosts SET silent = true WHERE id = $1").bind(id).execute(work.db()).await?;
        work.changed(Change::Fleet);
    }
    review(&mut work, &host, &[]).await?;
    work.commit().await
}
