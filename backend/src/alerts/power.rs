//! Asking the site to cut a host's power. Late or twice, that would hit a host that is booting or at work.

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, ChannelKind, NoticeKind};
use gpuward_protocol::{HostId, IncidentId, RepairId};
use sqlx::PgConnection;

use super::attempt::about;
use super::outbox::{self, Envelope};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::HostRecord;
use crate::work::{SERVER, Work};

const VALID_FOR: TimeDelta = TimeDelta::minutes(5);

async fn endpoint(db: &mut PgConnection) -> Result<Option<i64>> {
    let channel = sqlx::query_scalar(
        "SELECT id FROM channels WHERE kind = $1 AND disabled_reason IS NULL FOR KEY SHARE",
    );
    Ok(channel.bind(ChannelKind::PowerCycle).fetch_optional(db).await?)
}

pub async fn can_power_cycle(db: &mut PgConnection) -> Result<bool> {
    Ok(endpoint(db).await?.is_some())
}

/// Queues a request for the running repair `repair`. It lapses if that repair ends or the host reports.
pub async fn power_cycle(work: &mut Work, host: &HostRecord, repair: RepairId) -> Result<()> {
    let channel = endpoint(work.db()).await?.ok_or_else(|| {
        Error::conflict("No power-cycle webhook is set. An administrator can add a channel of that kind.")
    })?;
    let incident = sqlx::query_scalar("SELECT incident_id FROM repairs WHERE id = $1").bind(repair);
    let incident: Option<IncidentId> = incident.fetch_one(work.db()).await?;
    let (kind, expires_at) = (NoticeKind::PowerCycle, Some(work.now + VALID_FOR));
    let summary = format!("{} did not come back from its reboot. Cycle its power.", host.name);
    let mut notice = outbox::host_notice(work, host.id, incident, kind, &summary).await?;
    (notice.data.repair_id, notice.data.expires_at) = (Some(repair), expires_at);
    let envelope =
        Envelope { host: Some(host.id), incident, severity: None, repair: Some(repair), expires_at };
    outbox::queue(work, &[channel], kind, &envelope, &notice).await
}

/// Takes back the requests that have not been sent and no longer should be.
pub(super) async fn withdraw_lapsed(app: &App) -> Result<()> {
    let any = "SELECT FROM deliveries WHERE state = 'pending' AND expires_at IS NOT NULL LIMIT 1";
    if sqlx::query(any).fetch_optional(&app.pool).await?.is_none() {
        return Ok(());
    }
    let mut work = Work::begin(app, SERVER).await?;
    let withdrawn: Vec<(HostId, Option<IncidentId>, String)> = sqlx::query_as(
        "UPDATE deliveries SET state = 'withdrawn', last_error = reason, next_attempt_at = NULL
         FROM (
             SELECT request.id, CASE
                 WHEN liveness.last_report_at > request.created_at THEN 'The host is reporting again.'
                 WHEN repairs.state <> 'running' THEN 'Its repair has ended.'
                 WHEN (SELECT stop ->> 'since' FROM automation)::timestamptz > request.created_at
                     THEN 'The global stop was pressed.'
                 WHEN request.expires_at <= $1 THEN 'It expired before the receiver had accepted it.'
             END AS reason
             FROM deliveries request JOIN repairs ON repairs.id = request.repair_id
             LEFT JOIN liveness ON liveness.host_id = request.host_id
             WHERE request.state = 'pending' AND request.expires_at IS NOT NULL
         ) judged
         WHERE deliveries.id = judged.id AND reason IS NOT NULL AND state = 'pending'
         RETURNING host_id, incident_id, reason",
    )
    .bind(work.now)
    .fetch_all(work.db())
    .await?;
    for (host, incident, reason) in withdrawn {
        let summary = format!("Withdrew the request to cycle the host's power: {reason}");
        work.audit(about(Some(host), incident), "notice.withdrawn", &summary).await?;
        work.changed(Change::Incidents);
    }
    work.commit().await
}
