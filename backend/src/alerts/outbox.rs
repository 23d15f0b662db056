//! Queueing notices, in the transaction that makes the change that they tell of.

use gpuward_protocol::api::{FleetNews, FleetNotice, HostNews, HostNotice, NoticeKind, Topic};
use gpuward_protocol::{HostId, IncidentId, RepairId, Severity, Timestamp};
use serde::Serialize;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::folding::{Fold, fold};
use super::muted;
use crate::error::Result;
use crate::repairs;
use crate::signals::Signal;
use crate::work::Work;

/// What the outbox knows of a notice besides its body.
#[derive(Default)]
pub(super) struct Envelope {
    pub host: Option<HostId>,
    pub incident: Option<IncidentId>,
    pub severity: Option<Severity>,
    pub repair: Option<RepairId>,
    pub expires_at: Option<Timestamp>,
}

/// Tells of a hold or of a host that needs a person. Call it after the change, which the notice shows.
pub async fn tell(
    work: &mut Work,
    host: HostId,
    incident: Option<IncidentId>,
    kind: NoticeKind,
    summary: &str,
) -> Result<()> {
    // A script that drains hosts must hear of every hold on them, and during planned work most of all.
    let cause = incident.filter(|_| kind.topic() != Some(Topic::Holds));
    let mut channels = subscribers(work.db(), kind, Some(host), cause).await?;
    if channels.is_empty() {
        return Ok(());
    }
    if kind.topic() != Some(Topic::Holds) && muted::is_muted(work, host, incident).await? {
        return muted::keep(work, host, incident, kind, summary).await;
    }
    if let Some(incident) = cause
        && let Some(Fold { parent, owed }) = fold(work, incident, kind, &mut channels).await?
    {
        let summary = format!(
            "{summary} More hosts of incident {parent} may follow. For up to an hour this notice stands for them."
        );
        queue_for_host(work, &owed, host, Some(parent), kind, &summary).await?;
    }
    queue_for_host(work, &channels, host, incident, kind, summary).await
}

async fn queue_for_host(
    work: &mut Work,
    channels: &[i64],
    host: HostId,
    incident: Option<IncidentId>,
    kind: NoticeKind,
    summary: &str,
) -> Result<()> {
    if channels.is_empty() {
        return Ok(());
    }
    let envelope = Envelope { host: Some(host), incident, ..Envelope::default() };
    let notice = host_notice(work, host, incident, kind, summary).await?;
    queue(work, channels, kind, &envelope, &notice).await
}

/// Tells of something that no one host is the subject of. No filter, window or silence keeps it back.
pub async fn tell_fleet(work: &mut Work, kind: NoticeKind, summary: &str) -> Result<()> {
    let channels = subscribers(work.db(), kind, None, None).await?;
    let data = FleetNews { summary: summary.to_owned() };
    let notice = FleetNotice { kind, timestamp: work.now, data, url: work.app.site.url.clone() };
    queue(work, &channels, kind, &Envelope::default(), &notice).await
}

/// A channel's labels count only where there is a host, and its classes only where there is an incident.
/// One that last heard of a host as held goes on hearing of its holds, whatever has become of the labels.
async fn subscribers(
    db: &mut PgConnection,
    kind: NoticeKind,
    host: Option<HostId>,
    incident: Option<IncidentId>,
) -> Result<Vec<i64>> {
    let channels = sqlx::query_scalar(
        "SELECT id FROM channels WHERE $1 = ANY(topics)
           AND (NOT EXISTS (SELECT FROM hosts WHERE id = $2 AND NOT hosts.labels @> channels.labels)
                OR $1 = 'holds' AND (SELECT json_array_length(body::json -> 'data' -> 'holds') > 0 FROM deliveries
                                     WHERE channel_id = channels.id AND host_id = $2 AND kind LIKE 'hold.%'
                                     ORDER BY id DESC LIMIT 1))
           AND NOT EXISTS (SELECT FROM incidents WHERE id = $3 AND classes <> '{}' AND class <> ALL(classes))
         FOR KEY SHARE",
    );
    Ok(channels.bind(kind.topic()).bind(host).bind(incident).fetch_all(db).await?)
}

pub(super) async fn host_notice(
    work: &mut Work,
    host: HostId,
    incident_id: Option<IncidentId>,
    kind: NoticeKind,
    summary: &str,
) -> Result<HostNotice> {
    let (name, simulated, Json(labels), repair_id): (String, _, _, _) = sqlx::query_as(
        "SELECT name, simulated, labels,
                (SELECT id FROM repairs WHERE host_id = $1 AND state = 'running')
         FROM hosts WHERE id = $1",
    )
    .bind(host)
    .fetch_one(work.db())
    .await?;
    let page = match incident_id {
        Some(id) => ["incidents", &id.to_string()].map(str::to_owned),
        None => ["hosts", &name].map(str::to_owned),
    };
    let mut url = url::Url::parse(&work.app.site.url).map_err(anyhow::Error::from)?;
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(page);
    }
    let data = HostNews {
        host: name,
        simulated,
        labels,
        summary: summary.to_owned(),
        incident_id,
        repair_id,
        holds: repairs::holds::on_host(work.db(), host).await?,
        expires_at: None,
    };
    Ok(HostNotice { kind, timestamp: work.now, data, url: url.into() })
}

pub(super) async fn queue(
    work: &mut Work,
    channels: &[i64],
    kind: NoticeKind,
    envelope: &Envelope,
    notice: &(impl Serialize + Sync),
) -> Result<()> {
    sqlx::query(
        "INSERT INTO deliveries (channel_id, kind, host_id, incident_id, severity, repair_id, expires_at, body,
                                 created_at, next_attempt_at)
         SELECT unnest($1::bigint[]), $2, $3, $4, $5, $6, $7, $8, $9, $9",
    )
    .bind(channels)
    .bind(kind)
    .bind(envelope.host)
    .bind(envelope.incident)
    .bind(envelope.severity)
    .bind(envelope.repair)
    .bind(envelope.expires_at)
    .bind(serde_json::to_string(notice).map_err(anyhow::Error::from)?)
    .bind(work.now)
    .execute(work.db())
    .await?;
    work.signal(Signal::Outbox);
    Ok(())
}
