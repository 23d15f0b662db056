//! Many incidents in a short time: one parent, which speaks for them. They keep their own holds and repairs.
//!
//! Only the router opens, widens and ends a storm, under its lock, so no report ever waits for a parent's row.

mod portrait;

use chrono::TimeDelta;
use gpuward_protocol::api::Change;
use gpuward_protocol::{BootId, IncidentId};
pub use portrait::{find_storm, review};
use sqlx::AssertSqlSafe;

use crate::app::App;
use crate::error::Result;
use crate::work::Work;

/// Incidents that became news this close together are counted together.
const SPAN: TimeDelta = TimeDelta::minutes(5);
/// One fault on so many hosts is a storm.
const ALIKE_HOSTS: i64 = 5;
/// So are so many incidents of any kinds that no such storm explains.
const MIXED_INCIDENTS: i64 = 20;
/// Or a steady stream of faults would be one storm for ever: of any size, and paging nobody once acknowledged.
const GROWS_FOR: TimeDelta = TimeDelta::hours(1);
/// Longer than a report's transaction lasts.
const STRAGGLING: TimeDelta = TimeDelta::minutes(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Crowd {
    Alike,
    Mixed,
}

impl Crowd {
    /// The `other` incidents that are in it with the incident `$1`, given the span `$2`.
    ///
    /// A storm that is silenced, full-grown or over counts for nothing: whatever comes after it is news.
    fn members(self) -> String {
        let kinship = match self {
            // Hosts that go silent together are an outage.
            Self::Alike => "other.likeness = own.likeness AND own.kind <> 'host-silent'",
            Self::Mixed => "(other.severity = 'info') = (own.severity = 'info') AND storms.likeness IS NULL",
        };
        format!(
            "FROM incidents other LEFT JOIN storms ON storms.incident_id = other.parent_id
             LEFT JOIN incidents parent ON parent.id = storms.incident_id
             JOIN incidents own ON own.id = $1
             WHERE other.raised_at > (SELECT raised_at - $2 FROM incidents WHERE id = $1) AND {kinship}
               AND (other.parent_id IS NULL
                    OR storms.grows_until > own.raised_at AND parent.resolved_at IS NULL AND parent.silenced_until IS NULL)"
        )
    }
}

/// Notes that an incident is news, and gives its parent. It leaves a storm if it has turned into something else.
pub async fn raise(work: &mut Work, id: IncidentId) -> Result<Option<IncidentId>> {
    let raise = sqlx::query_scalar(
        "UPDATE incidents SET raised_at = $2, put_off_until = NULL, parent_id = nullif(parent_id, (
             SELECT incident_id FROM storms
             WHERE incident_id = parent_id AND coalesce(storms.likeness <> incidents.likeness, is_minor <> (severity = 'info'))))
         WHERE id = $1 RETURNING parent_id",
    );
    Ok(raise.bind(id).bind(work.now).fetch_one(work.db()).await?)
}

/// Which kind of storm an incident that has been raised belongs in, if any.
pub async fn crowd_around(work: &mut Work, id: IncidentId) -> Result<Option<Crowd>> {
    let thresholds = [(Crowd::Alike, "DISTINCT host_id", ALIKE_HOSTS), (Crowd::Mixed, "*", MIXED_INCIDENTS)];
    for (crowd, counted, enough) in thresholds {
        // The limit keeps each report of a fleet-wide storm from counting all the others.
        let query = format!(
            "SELECT count({counted}) FROM (SELECT other.host_id {} LIMIT 500) some_of",
            crowd.members()
        );
        let size: i64 =
            sqlx::query_scalar(AssertSqlSafe(query)).bind(id).bind(SPAN).fetch_one(work.db()).await?;
        if size >= enough {
            return Ok(Some(crowd));
        }
    }
    Ok(None)
}

/// Puts an incident and the crowd around it under a storm, taking them from a mixed one if they are alike.
pub async fn gather(work: &mut Work, id: IncidentId, crowd: Crowd) -> Result<()> {
    let storm = match growing_storm(work, id, crowd).await? {
        Some(storm) => storm,
        None => open(work, id, crowd).await?,
    };
    // One whose row is busy has either been told of alone or is `unsettled`, so passing it over loses nothing.
    let fold = format!(
        "WITH folded AS (
             UPDATE incidents SET parent_id = $3, folded_at = $4
             WHERE id = $1 OR id = ANY(ARRAY(
                 SELECT other.id {} AND storms.likeness IS NULL AND other.parent_id IS DISTINCT FROM $3
                 FOR NO KEY UPDATE OF other SKIP LOCKED))
             RETURNING id, host_id
         ), widened AS (UPDATE incidents SET last_seen_at = $4 WHERE id = $3)
         INSERT INTO audit_log (at, actor, action, summary, host_id, incident_id)
         SELECT $4, $5, 'incident.folded', $6, host_id, id FROM folded",
        crowd.members()
    );
    let fold = sqlx::query(AssertSqlSafe(fold))
        .bind(id)
        .bind(SPAN)
        .bind(storm)
        .bind(work.now)
        .bind(work.actor.clone());
    fold.bind(format!("Part of incident {storm}, a storm whose notices stand for its own"))
        .execute(work.db())
        .await?;
    work.changed(Change::Incidents);
    work.changed(Change::Fleet);
    Ok(())
}

/// Brings back to the router those that [`gather`] passed over, or a storm would count too few hosts.
pub async fn recall_stragglers(app: &App) -> Result<()> {
    let recall = sqlx::query(
        "UPDATE incidents SET unsettled = true WHERE id IN (
             SELECT other.id FROM storms JOIN incidents parent ON parent.id = incident_id
             JOIN incidents other ON other.likeness = storms.likeness
             WHERE review_at IS NOT NULL AND parent.silenced_until IS NULL AND parent.last_seen_at > $1
               AND other.parent_id IS NULL AND NOT other.unsettled AND other.raised_at < grows_until
               AND other.raised_at > parent.last_seen_at - $2 AND other.raised_at <= parent.last_seen_at
             FOR NO KEY UPDATE OF other SKIP LOCKED)",
    );
    recall.bind(app.clock.now() - STRAGGLING).bind(SPAN).execute(&app.pool).await?;
    Ok(())
}

async fn growing_storm(work: &mut Work, id: IncidentId, crowd: Crowd) -> Result<Option<IncidentId>> {
    let query = sqlx::query_scalar(
        "SELECT parent.id FROM storms JOIN incidents parent ON parent.id = incident_id JOIN incidents own ON own.id = $1
         WHERE review_at IS NOT NULL AND parent.silenced_until IS NULL AND parent.last_seen_at > own.raised_at - $2
           AND grows_until > own.raised_at
           AND CASE WHEN $3 THEN storms.likeness = own.likeness
                    ELSE storms.likeness IS NULL AND is_minor = (own.severity = 'info') END
         ORDER BY parent.id DESC LIMIT 1 FOR NO KEY UPDATE OF parent",
    );
    Ok(query.bind(id).bind(SPAN).bind(crowd == Crowd::Alike).fetch_optional(work.db()).await?)
}

/// [`review`] gives it its words before the transaction ends.
async fn open(work: &mut Work, first: IncidentId, crowd: Crowd) -> Result<IncidentId> {
    let open = sqlx::query_scalar(
        "WITH first AS (SELECT * FROM incidents WHERE id = $1), parent AS (
             INSERT INTO incidents (kind, class, severity, slots, gpu_ids, title, summary, not_checked, advice, affected,
                                    trusted, ladder, notes, boot, opened_at, last_seen_at)
             SELECT kind, class, severity, '{}', '{}', '', '', $2, '', '[]', trusted, '[]', '{}', $3, $4, $4 FROM first
             RETURNING id)
         INSERT INTO storms (incident_id, likeness, is_minor, first_host_id, review_at, grows_until)
         SELECT parent.id, CASE WHEN $5 THEN likeness END, severity = 'info', host_id, $4, $6 FROM parent, first
         RETURNING incident_id",
    );
    let open = open.bind(first).bind(
        "They are grouped only because they came together. Whether they have one cause was not checked.",
    );
    let open =
        open.bind(BootId::EARLIER).bind(work.now).bind(crowd == Crowd::Alike).bind(work.now + GROWS_FOR);
    Ok(open.fetch_one(work.db()).await?)
}
