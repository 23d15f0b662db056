//! What follows from an attempt: when the next is made, or that none is.

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, DeliveryState};
use gpuward_protocol::{HostId, IncidentId, Timestamp};

use super::disabling;
use super::endpoint::Endpoint;
use super::reply::{Reply, Verdict};
use super::sender::Letter;
use crate::app::App;
use crate::error::Result;
use crate::work::{About, SERVER, Work};

/// The seconds between attempts.
const FIRST_GAPS: [i64; 6] = [1, 3, 10, 20, 60, 120];
/// Newer notices wait behind an older one, so a receiver that is back must be found out soon.
const LONGEST_GAP: i64 = 300;
/// After a 429 that names no time, the gaps grow only this far along.
const THROTTLED_GAPS: i32 = 5;
/// No notice is given up before it is this old, and until then a 429 is not a failure.
const PATIENCE: TimeDelta = TimeDelta::days(2);
/// Nor before it has failed this often, since it may have spent that time waiting for its turn.
const LEAST_FAILURES: i32 = 15;

#[derive(sqlx::FromRow)]
pub struct Claimed {
    id: i64,
    incident_id: Option<IncidentId>,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    #[sqlx(rename = "next_attempt_at")]
    pub leased_until: Timestamp,
    attempts: i32,
    failures: i32,
    #[sqlx(flatten)]
    pub letter: Letter,
}

pub async fn record(app: &App, endpoint: &Endpoint, delivery: &Claimed, mut reply: Reply) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let now = work.now;
    if reply.verdict == Verdict::Throttled {
        reply.pause = reply.pause.or_else(|| Some(retry_gap(delivery.attempts.min(THROTTLED_GAPS))));
    }
    let is_same_receiver = endpoint.end_turn(work.db(), now, &reply).await?;
    let is_old = now >= delivery.created_at + PATIENCE;
    let is_excused = !is_old && reply.verdict == Verdict::Throttled;
    let failures = delivery.failures + i32::from(!is_excused);
    let again_after =
        |gap: TimeDelta| (DeliveryState::Pending, Some(now + gap.max(reply.pause.unwrap_or_default())));
    let given_up = (DeliveryState::Abandoned, None);
    let (state, next_attempt_at) = match reply.verdict {
        Verdict::Accepted | Verdict::PartlyAccepted => (DeliveryState::Delivered, None),
        Verdict::Failed { may_have_acted: true } if delivery.expires_at.is_some() => given_up,
        // The URL has been replaced meanwhile, and the new one has not been tried.
        _ if !is_same_receiver => (DeliveryState::Pending, Some(now)),
        Verdict::Throttled if is_excused => again_after(retry_gap(1)),
        Verdict::Throttled | Verdict::Failed { .. } if is_old && failures >= LEAST_FAILURES => given_up,
        Verdict::Throttled | Verdict::Failed { .. } => again_after(retry_gap(failures)),
        Verdict::Refused => given_up,
        Verdict::Gone => {
            disabling::disable(&mut work, endpoint, &reply.answer).await?;
            if delivery.expires_at.is_some() { given_up } else { (DeliveryState::Pending, Some(now)) }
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

/// The wait after so many failures.
fn retry_gap(failures: i32) -> TimeDelta {
    let listed = usize::try_from(failures - 1).ok().and_then(|index| FIRST_GAPS.get(index));
    TimeDelta::milliseconds(listed.unwrap_or(&LONGEST_GAP) * rand::random_range(900..=1100))
}
