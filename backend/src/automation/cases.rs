//! Open incidents with all that a decision rests on, and the stored decisions.

use gpuward_protocol::api::{Change, Decision};
use gpuward_protocol::{IncidentId, PciAddress, Timestamp};
use sqlx::PgConnection;
use sqlx::types::Json;

use super::decide::{Past, unmatched};
use super::faults::Fault;
use crate::error::Result;
use crate::sql::{Conditions, Select};
use crate::work::Work;

#[derive(Debug, sqlx::FromRow)]
pub struct Case {
    #[sqlx(flatten)]
    pub fault: Fault,
    #[sqlx(flatten)]
    pub past: Past,
    pub slots: Vec<PciAddress>,
    pub unannounced: bool,
    decision: Option<Json<Decision>>,
}

impl Case {
    pub fn decision(&self) -> Decision {
        self.decision.as_ref().map_or_else(unmatched, |decision| decision.0.clone())
    }
}

fn select(now: Timestamp) -> Select {
    // The time is bound once, at the end, and is `$1` throughout.
    let mut select = Select::new(
        "SELECT incidents.id AS incident_id, incidents.host_id, name AS host, simulated, title, slots, resolved_at,
                hosts.labels,
                incidents.kind, incidents.code, incidents.class, incidents.severity, incidents.recommended,
                incidents.trusted, boot IS NOT DISTINCT FROM boot_id AS of_this_boot,
                last_seen_at AS seen_at, heard_at, unannounced,
                incidents.host_id IN (SELECT host_id FROM covered_hosts WHERE starts_at <= $1 AND $1 < ends_at) AS muted,
                (SELECT coalesce(jsonb_agg(jsonb_build_object('repair', repair, 'state', state, 'origin', origin,
                                                              'next', next) ORDER BY id), '[]')
                 FROM repairs WHERE incident_id = incidents.id) AS attempts,
                EXISTS (SELECT FROM repairs WHERE host_id = hosts.id AND state = 'running') AS host_is_under_repair,
                EXISTS (SELECT FROM holds WHERE incident_id = incidents.id AND NOT EXISTS (
                    SELECT FROM repairs WHERE repairs.id = repair_id AND origin = 'policy' AND state = 'cancelled'
                                          AND ended_at = released_at)) AS was_held,
                held IS TRUE AS held_by_setting,
                coalesce(
                    (SELECT min(owner) FROM holds
                     WHERE host_id = hosts.id AND released_at IS NULL AND owner NOT LIKE 'policy:%'
                       AND incident_id IS DISTINCT FROM incidents.id),
                    -- One that came with the fault is an epilog's or a health check's answer to it.
                    (SELECT min(coalesce(hold ->> 'owner', 'Someone') || ' in ' || scheduler)
                     FROM bound_nodes, jsonb_array_elements(sighting -> 'outside_holds') hold
                     WHERE host_id = hosts.id
                       AND ((hold ->> 'since')::timestamptz > opened_at - interval '1 minute') IS NOT TRUE)
                ) AS holder,
                to_jsonb(decisions) AS decision,
                CASE WHEN retry_at > ",
    );
    select.push_bind(now).push(
        " THEN obstacle END AS obstacle
         FROM incidents
         JOIN hosts ON hosts.id = incidents.host_id
         JOIN faults ON faults.incident_id = incidents.id
         LEFT JOIN liveness ON liveness.host_id = hosts.id
         LEFT JOIN decisions ON decisions.incident_id = incidents.id
         WHERE resolved_at IS NULL",
    );
    select
}

/// `None` once the incident is resolved.
pub async fn find(db: &mut PgConnection, incident: IncidentId, now: Timestamp) -> Result<Option<Case>> {
    Ok(select(now).and("incidents.id = ?", Some(incident)).build_query_as().fetch_optional(db).await?)
}

/// Critical ones first, then the oldest. With nothing configured, only those that earlier settings touched.
pub async fn open(db: &mut PgConnection, is_configured: bool, now: Timestamp) -> Result<Vec<Case>> {
    let mut select = select(now);
    if !is_configured {
        select.push(" AND (unannounced OR decisions.incident_id IS NOT NULL)");
    }
    select.push(" ORDER BY incidents.severity = 'critical' DESC, incidents.id");
    Ok(select.build_query_as().fetch_all(db).await?)
}

pub async fn decision_on(db: &mut PgConnection, incident: IncidentId) -> Result<Decision> {
    let stored = sqlx::query_as("SELECT * FROM decisions WHERE incident_id = $1").bind(incident);
    Ok(stored.fetch_optional(db).await?.unwrap_or_else(unmatched))
}

pub async fn store(work: &mut Work, incident: IncidentId, decision: &Decision) -> Result<()> {
    sqlx::query(
        "INSERT INTO decisions (incident_id, at, policy, outcome, reason, repair, held, why_not_held)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
         ON CONFLICT (incident_id) DO UPDATE
         SET (at, policy, outcome, reason, repair, held, why_not_held) = ($2, $3, $4, $5, $6, $7, $8)",
    )
    .bind(incident)
    .bind(work.now)
    .bind(&decision.policy)
    .bind(decision.outcome)
    .bind(&decision.reason)
    .bind(decision.repair)
    .bind(decision.held)
    .bind(&decision.why_not_held)
    .execute(work.db())
    .await?;
    work.changed(Change::Incidents);
    Ok(())
}

pub async fn put_off(work: &mut Work, incident: IncidentId, obstacle: &str, until: Timestamp) -> Result<()> {
    let update = sqlx::query("UPDATE decisions SET obstacle = $2, retry_at = $3 WHERE incident_id = $1");
    update.bind(incident).bind(obstacle).bind(until).execute(work.db()).await?;
    Ok(())
}
