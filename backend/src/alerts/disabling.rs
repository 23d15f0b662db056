//! A channel whose receiver takes no more. Its notices wait, or a page whose incident ends meanwhile would stay open.

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, NoticeKind};

use super::endpoint::Endpoint;
use crate::error::Result;
use crate::signals::Signal;
use crate::work::{About, Work};

/// For a notice that nothing follows, such as a call for a person.
const STALE_AFTER: TimeDelta = TimeDelta::days(2);

pub async fn disable(work: &mut Work, endpoint: &Endpoint, reason: &str) -> Result<()> {
    let disable =
        sqlx::query("UPDATE channels SET disabled_reason = $2 WHERE id = $1 AND disabled_reason IS NULL");
    if disable.bind(endpoint.id).bind(reason).execute(work.db()).await?.rows_affected() == 0 {
        return Ok(());
    }
    tracing::warn!("disabled the channel {}, because its receiver takes no more", endpoint.name);
    let summary = format!("Disabled the channel {}, because its receiver takes no more", endpoint.name);
    work.audit(About::Server, "channel.disabled", &summary).await
}

/// Lets a locked channel catch up, without paging for what came and went or replaying a host's old holds.
pub async fn enable(work: &mut Work, channel: i64) -> Result<()> {
    sqlx::query(
        "WITH enabled AS (UPDATE channels SET disabled_reason = NULL, last_error = NULL WHERE id = $1),
         waiting AS (
             SELECT id, host_id, incident_id, kind, attempts, created_at FROM deliveries
             WHERE channel_id = $1 AND state = 'pending' AND NOT is_claimed
         ), stale AS (
             SELECT unnest(array_agg(id)) FROM waiting WHERE kind LIKE 'incident.%'
             GROUP BY incident_id HAVING bool_or(kind = $2 AND attempts = 0) AND bool_or(kind = $3)
             UNION SELECT id FROM (SELECT *, max(id) OVER (PARTITION BY incident_id) AS latest
                                   FROM waiting WHERE kind LIKE 'incident.%') of_incidents
                   WHERE kind = ANY($4) AND id < latest
             UNION SELECT id FROM (SELECT id, max(id) OVER (PARTITION BY host_id) AS latest
                                   FROM waiting WHERE kind LIKE 'hold.%') of_holds
                   WHERE id < latest
             UNION SELECT id FROM waiting WHERE kind NOT LIKE 'incident.%' AND kind NOT LIKE 'hold.%' AND created_at < $5)
         UPDATE deliveries SET state = 'abandoned', next_attempt_at = NULL,
                               last_error = 'It was out of date when the channel was enabled again.'
         WHERE id IN (TABLE stale) AND state = 'pending'",
    )
    .bind(channel)
    .bind(NoticeKind::Opened)
    .bind(NoticeKind::Resolved)
    .bind([NoticeKind::StillOpen, NoticeKind::Digest].as_slice())
    .bind(work.now - STALE_AFTER)
    .execute(work.db())
    .await?;
    work.signal(Signal::Outbox);
    work.changed(Change::Incidents);
    Ok(())
}
