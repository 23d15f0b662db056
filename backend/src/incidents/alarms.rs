//! Incidents that are no diagnosis of a host: those of operators' rules, and of readings of Kubernetes.
//!
//! People and channels treat them as any other. The health rules and the policies never see them.

use chrono::TimeDelta;
use gpuward_diagnosis::health::Verdict;
use gpuward_protocol::api::Change;
use gpuward_protocol::{HostId, IncidentId, Severity, Timestamp};
use sqlx::types::Json;

use super::cases;
use crate::alerts;
use crate::error::Result;
use crate::hosts::HostRecord;
use crate::work::{About, Work};

/// How long one that a person closed stays so while it goes on, unless it spreads to another GPU.
const CLOSED_FOR: TimeDelta = TimeDelta::hours(24);

pub struct Alarm {
    /// Its slots and its repair are not stored.
    pub verdict: Verdict,
    pub gpus: Vec<i64>,
    pub began_at: Timestamp,
    pub seen_at: Timestamp,
}

#[derive(sqlx::FromRow)]
struct Known {
    id: IncidentId,
    severity: Severity,
    gpu_ids: Vec<i64>,
    resolved_at: Option<Timestamp>,
}

/// Brings the alarm's incident up to date, or opens one. The caller keeps the answer for the next time.
pub async fn raise_alarm(
    work: &mut Work,
    host: &HostRecord,
    incident: Option<IncidentId>,
    alarm: &Alarm,
) -> Result<IncidentId> {
    let known = sqlx::query_as::<_, Known>("SELECT * FROM incidents WHERE id = $1").bind(incident);
    let Some(known) = known.fetch_optional(work.db()).await? else {
        return open(work, host, alarm, alarm.began_at).await;
    };
    let has_spread = alarm.gpus.iter().any(|gpu| !known.gpu_ids.contains(gpu));
    match known.resolved_at {
        Some(closed_at) if !has_spread && work.now - closed_at < CLOSED_FOR => Ok(known.id),
        Some(closed_at) => open(work, host, alarm, alarm.began_at.max(closed_at)).await,
        None => revise(work, host.id, &known, alarm).await.map(|()| known.id),
    }
}

/// Resolves it, unless a person has.
pub async fn clear_alarm(work: &mut Work, host: HostId, id: IncidentId, resolution: &str) -> Result<()> {
    if cases::case(work.db(), id).await?.resolution.is_none() {
        cases::resolve(work, host, id, resolution).await?;
    }
    Ok(())
}

async fn open(work: &mut Work, host: &HostRecord, alarm: &Alarm, began_at: Timestamp) -> Result<IncidentId> {
    let verdict = &alarm.verdict;
    let id = sqlx::query_scalar(
        "INSERT INTO incidents (host_id, kind, class, severity, title, summary, not_checked, advice, affected, trusted,
                                gpu_ids, boot, opened_at, last_seen_at, code, diagnosed, slots, ladder, notes)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, false, '{}', '[]', '{}') RETURNING id",
    )
    .bind(host.id)
    .bind(verdict.kind)
    .bind(verdict.class)
    .bind(verdict.severity)
    .bind(&verdict.title)
    .bind(&verdict.summary)
    .bind(&verdict.not_checked)
    .bind(&verdict.advice)
    .bind(Json(&verdict.affected))
    .bind(verdict.trusted)
    .bind(&alarm.gpus)
    .bind(host.boot())
    .bind(began_at)
    .bind(alarm.seen_at.max(began_at))
    .bind(verdict.code.map(i64::from))
    .fetch_one(work.db())
    .await?;
    work.audit(About::Incident(host.id, id), "incident.opened", &format!("Opened: {}", verdict.title))
        .await?;
    work.changed(Change::Incidents);
    work.changed(Change::Fleet);
    alerts::announce(work, id).await?;
    Ok(id)
}

async fn revise(work: &mut Work, host: HostId, known: &Known, alarm: &Alarm) -> Result<()> {
    let verdict = &alarm.verdict;
    sqlx::query(
        "UPDATE incidents
         SET (kind, class, severity, title, summary, advice, affected) = ($2, $3, $4, $5, $6, $7, $8),
             gpu_ids = ARRAY(SELECT DISTINCT unnest(gpu_ids || $9)), last_seen_at = greatest(last_seen_at, $10),
             acknowledged_by = CASE WHEN NOT $11 THEN acknowledged_by END
         WHERE id = $1",
    )
    .bind(known.id)
    .bind(verdict.kind)
    .bind(verdict.class)
    .bind(verdict.severity)
    .bind(&verdict.title)
    .bind(&verdict.summary)
    .bind(&verdict.advice)
    .bind(Json(&verdict.affected))
    .bind(&alarm.gpus)
    .bind(alarm.seen_at)
    // Whoever acknowledged something milder has not seen this.
    .bind(verdict.severity > known.severity)
    .execute(work.db())
    .await?;
    work.changed(Change::Incidents);
    if verdict.severity != known.severity {
        let summary = format!("Now {}: {}", verdict.severity, verdict.title);
        work.audit(About::Incident(host, known.id), "incident.revised", &summary).await?;
        work.changed(Change::Fleet);
    }
    if verdict.severity > known.severity {
        alerts::announce(work, known.id).await?;
    }
    Ok(())
}
