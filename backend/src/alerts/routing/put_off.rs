//! News that a maintenance window or an observing policy keeps back, and that is owed when nothing does any more.
//!
//! The policies' worker tells of a fault that was diagnosed meanwhile. This is for the rest, such as an incident whose
//! silence ran out inside a window, and those that policies never see.

use chrono::TimeDelta;
use gpuward_protocol::{HostId, IncidentId};

use super::announce;
use crate::app::App;
use crate::error::Result;
use crate::hosts::HostRecord;
use crate::incidents;
use crate::work::{SERVER, Work};

/// So that one which turns out to be still muted is not tried at every pass.
const RETRY_AFTER: TimeDelta = TimeDelta::seconds(15);
/// So that the end of a window over the whole fleet does not hold up a storm's notices.
const PER_PASS: i64 = 100;

/// For an open incident that is muted. The end of a silence is news by itself, so that leaves nothing owed.
pub(super) async fn note(work: &mut Work, id: IncidentId) -> Result<()> {
    let note = sqlx::query(
        "UPDATE incidents SET put_off_until = $2 WHERE id = $1 AND silence_id IS NULL AND silenced_until IS NULL",
    );
    note.bind(id).bind(work.now + RETRY_AFTER).execute(work.db()).await?;
    Ok(())
}

pub(super) async fn tell_overdue(app: &App) -> Result<()> {
    let due = sqlx::query_as(
        "SELECT id, host_id FROM incidents WHERE put_off_until <= $1 AND resolved_at IS NULL
           AND host_id NOT IN (SELECT host_id FROM covered_hosts WHERE starts_at <= $1 AND $1 < ends_at)
           AND NOT EXISTS (SELECT FROM faults WHERE incident_id = incidents.id AND unannounced)
           AND NOT EXISTS (SELECT FROM decisions WHERE incident_id = incidents.id AND outcome = 'observed')
         ORDER BY put_off_until LIMIT $2",
    );
    let due: Vec<(IncidentId, HostId)> =
        due.bind(app.clock.now()).bind(PER_PASS).fetch_all(&app.pool).await?;
    for (id, host) in due {
        let mut work = Work::begin(app, SERVER).await?;
        HostRecord::lock(&mut work, host).await?;
        // Another server may have been first.
        let claim = sqlx::query(
            "UPDATE incidents SET put_off_until = NULL WHERE id = $1 AND put_off_until <= $2 AND resolved_at IS NULL",
        );
        if claim.bind(id).bind(work.now).execute(work.db()).await?.rows_affected() > 0 {
            incidents::fold(&mut work, id).await?;
            announce(&mut work, id).await?;
            work.commit().await?;
        }
    }
    Ok(())
}
