//! Calls for a person that a window or a silence puts off. Dropped, they would leave a host held with nobody told.

use gpuward_protocol::api::NoticeKind;
use gpuward_protocol::{HostId, IncidentId};
use sqlx::AssertSqlSafe;

use super::outbox;
use crate::app::App;
use crate::error::Result;
use crate::hosts::HostRecord;
use crate::repairs::holds;
use crate::work::{SERVER, Work};

/// So that the end of a window over the whole fleet does not hold up other notices.
const HOSTS_PER_PASS: i64 = 200;

/// Whether a window or a silence is over the host and the incident of `notice` at the time `$1`.
const IS_MUTED: &str = "(
    notice.host_id IN (SELECT host_id FROM covered_hosts WHERE starts_at <= $1 AND $1 < ends_at)
    OR EXISTS (SELECT FROM incidents own JOIN incidents kin ON kin.id IN (own.id, own.parent_id)
               WHERE own.id = notice.incident_id AND kin.silenced_until > $1)
    OR EXISTS (SELECT FROM hosts LEFT JOIN incidents ON incidents.id = notice.incident_id
               CROSS JOIN silences_over($1, hosts.id, hosts.labels, incidents.kind, incidents.code, incidents.class)
               WHERE hosts.id = notice.host_id))";

pub(super) async fn is_muted(work: &mut Work, host: HostId, incident: Option<IncidentId>) -> Result<bool> {
    let query = format!("SELECT {IS_MUTED} FROM (VALUES ($2, $3)) notice (host_id, incident_id)");
    let query = sqlx::query_scalar(AssertSqlSafe(query)).bind(work.now).bind(host).bind(incident);
    Ok(query.fetch_one(work.db()).await?)
}

pub(super) async fn keep(
    work: &mut Work,
    host: HostId,
    incident: Option<IncidentId>,
    kind: NoticeKind,
    summary: &str,
) -> Result<()> {
    let keep = sqlx::query(
        "INSERT INTO muted_notices (host_id, incident_id, kind, summary) VALUES ($1, $2, $3, $4)
         ON CONFLICT (host_id) DO UPDATE SET (incident_id, kind, summary) = ($2, $3, $4)",
    );
    keep.bind(host).bind(incident).bind(kind).bind(summary).execute(work.db()).await?;
    Ok(())
}

/// Sends those that nothing mutes any more, unless the host is back in service.
pub(super) async fn tell_overdue(app: &App) -> Result<()> {
    let overdue = format!("SELECT host_id FROM muted_notices notice WHERE NOT {IS_MUTED} LIMIT $2");
    let overdue = sqlx::query_scalar(AssertSqlSafe(overdue));
    for host in overdue.bind(app.clock.now()).bind(HOSTS_PER_PASS).fetch_all(&app.pool).await? {
        let mut work = Work::begin(app, SERVER).await?;
        let host = HostRecord::lock(&mut work, host).await?;
        let take = sqlx::query_as(
            "DELETE FROM muted_notices WHERE host_id = $1 RETURNING incident_id, kind, summary",
        );
        let notice: Option<(Option<IncidentId>, NoticeKind, String)> =
            take.bind(host.id).fetch_optional(work.db()).await?;
        let is_out = host.retired_at.is_some() || !holds::on_host(work.db(), host.id).await?.is_empty();
        if let Some((incident, kind, summary)) = notice.filter(|_| is_out) {
            let summary = format!("This was muted until now: {summary}");
            outbox::tell(&mut work, host.id, incident, kind, &summary).await?;
        }
        work.commit().await?;
    }
    Ok(())
}
