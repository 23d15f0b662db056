//! What follows from an attempt: when the next is made, or that none is.

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, DeliveryState};
use gpuward_protocol::{HostId, IncidentId, Timestamp};

use super::endpoint::Endpoint;
use super::reply::{Reply, Verdict};
use super::sender::Letter;
use crate::app::App;
use crate::error::Result;
use crate::work::{About, SERVER, Work};

/// The seconds between attempts, which add up to about a day and a half.
const RETRY_GAPS: [i64; 14] = [1, 3, 10, 20, 60, 120, 300, 900, 1800, 3600, 7200, 18_000, 36_000, 54_000];
/// After a 429 that names no time, the gaps grow only this far along.
const THROTTLED_GAPS: i32 = 5;
/// Until a notice is this old, a 429 brings it no nearer to being given up.
const PATIENCE: TimeDelta = TimeDelta::days(2);

#[derive(sqlx::FromRow)]
pub struct Claimed {
    id: i64,
    incident_id: Option<IncidentId>,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    attempts: i32,
    failures: i32,
    #[sqlx(flatten)]
    pub letter: Letter,
}

pub async fn record(app: &App, endpoint: &Endpoint, delivery: &Claimed, mut reply: Reply) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let now = work.now;
    if reply.verdict == Verdict::Throttled {
        reply.pause = reply.pause.or(retry_gap(delivery.attempts.min(THROTTLED_GAPS)));
    }
    let is_same_receiver = endpoint.end_turn(work.db(), now, &reply).await?;
    let is_excused = reply.verdict == Verdict::Throttled && now < delivery.created_at + PATIENCE;
    let failures = delivery.failures + i32::from(!is_excused);
    let again_after = |gap: Option<TimeDelta>| match gap {
        Some(gap) => (DeliveryState::Pending, Some(now + gap.max(reply.pause.unwrap_or_default()))),
        None => (DeliveryState::Abandoned, None),
    };
    let (state, next_attempt_at) = match reply.verdict {
        Verdict::Accepted | Verdict::PartlyAccepted => (DeliveryState::Delivered, None),
        Verdict::Failed { may_have_acted: true } if delivery.expires_at.is_some() => again_after(None),
        // The URL has been replaced meanwhile, and the new one has not been tried.
        _ if !is_same_receiver => (DeliveryState::Pending, Some(now)),
        Verdict::Throttled if is_excused => again_after(retry_gap(1)),
        Verdict::Throttled | Verdict::Failed { .. } => again_after(retry_gap(failures)),
        Verdict::Refused => again_after(None),
        Verdict::Gone => {
            disable(&mut work, endpoint, &reply.answer).await?;
            again_after(None)
        }
    };
    sqlx::query(
        "UPDATE deliveries SET state = $2, last_error = $3, next_attempt_at = $4, failures = $5, is_claimed = false
         WHERE id = $1 AND (state = 'pending' AND attempts = $6 OR $2 = 'delivered')",
    )
    .bind(delivery.id)
    .bind(state)
    .bind((reply.verdict != Verdict::Accepted).then_some(&reply.answer))
    .bind(next_attempt_at)
    .bind(failures)
    .bind(delivery.attempts)
    .execute(work.db())
    .await?;

    // Every role reads an incident's timeline, so the receiver's own words stay in the delivery log.
    let (kind, channel, cause) = (delivery.letter.kind, &endpoint.name, reply.gist());
    let summary = match state {
        DeliveryState::Delivered => Some(format!("Sent {kind} to {channel}")),
        DeliveryState::Pending => (delivery.attempts == 1)
            .then(|| format!("Could not send {kind} to {channel}, and will try again: {cause}")),
        _ => Some(format!("Gave up sending {kind} to {channel}: {cause}")),
    };
    if let Some(summary) = summary {
        let about = about(delivery.letter.host_id, delivery.incident_id);
        work.audit(about, &format!("notice.{state}"), &summary).await?;
    }
    work.changed(Change::Incidents);
    work.commit().await
}

pub fn about(host: Option<HostId>, incident: Option<IncidentId>) -> About {
    match (host, incident) {
        (host, Some(incident)) => About::incident(host, incident),
        (Some(host), None) => About::Host(host),
        (None, None) => About::Server,
    }
}

/// The wait after so many failures, or `None` if that was the last.
fn retry_gap(failures: i32) -> Option<TimeDelta> {
    let seconds = RETRY_GAPS.get(usize::try_from(failures - 1).ok()?)?;
    Some(TimeDelta::milliseconds(seconds * rand::random_range(900..=1100)))
}

async fn disable(work: &mut Work, endpoint: &Endpoint, reason: &str) -> Result<()> {
    sqlx::query(
        "WITH disabled AS (UPDATE channels SET disabled_reason = $2 WHERE id = $1)
         UPDATE deliveries SET state = 'abandoned', last_error = $2, next_attempt_at = NULL, is_claimed = false
         WHERE channel_id = $1 AND state = 'pending'",
    )
    .bind(endpoint.id)
    .bind(reason)
    .execute(work.db())
    .await?;
    tracing::warn!("disabled the channel {}, because its receiver takes no more", endpoint.name);
    let summary = format!("Disabled the channel {}, because its receiver takes no more", endpoint.name);
    work.audit(About::Server, "channel.disabled", &summary).await
}
