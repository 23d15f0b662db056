//! A channel with its secrets, and the turns by which all servers together keep to its service's rate.

use std::time::Duration;

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::ChannelKind;
use sqlx::PgConnection;
use uuid::Uuid;

use super::destination::TIMEOUT;
use super::reply::{Reply, Verdict};
use super::services::Rules;
use crate::error::Result;

/// A claim outlasts any attempt. If its server dies, another tries when it runs out.
pub const LEASE: Duration = TIMEOUT.saturating_add(Duration::from_secs(5));
/// How long a replaced signing key signs beside the new one.
const ROTATION: TimeDelta = TimeDelta::hours(24);

/// It is not `Debug`, so that it cannot end up in a log.
#[derive(Clone, sqlx::FromRow)]
pub struct Endpoint {
    pub id: i64,
    pub name: String,
    pub kind: ChannelKind,
    pub url: String,
    pub peers: Vec<String>,
    pub routing_key: Option<String>,
    pub namespace: Uuid,
    pub refreshed_at: Timestamp,
    pub disabled_reason: Option<String>,
    signing_key: Vec<u8>,
    old_signing_key: Option<Vec<u8>>,
    rotated_at: Option<Timestamp>,
    ready_at: Timestamp,
    recent_requests: Vec<Timestamp>,
}

impl Endpoint {
    /// Locks the channel, if a request to it may start now. Notices can still be queued for it.
    pub async fn if_ready(db: &mut PgConnection, id: i64, now: Timestamp) -> Result<Option<Self>> {
        let endpoint = sqlx::query_as(
            "SELECT * FROM channels WHERE id = $1 AND ready_at <= $2 FOR NO KEY UPDATE SKIP LOCKED",
        );
        Ok(endpoint.bind(id).bind(now).fetch_optional(db).await?)
    }

    pub fn rules(&self) -> Rules {
        Rules::of(self.kind)
    }

    pub fn signing_keys(&self, now: Timestamp) -> Vec<&[u8]> {
        let is_rotating = self.rotated_at.is_some_and(|at| now < at + ROTATION);
        let old = self.old_signing_key.as_deref().filter(|_| is_rotating);
        [self.signing_key.as_slice()].into_iter().chain(old).collect()
    }

    /// Keeps every other request out until [`Self::end_turn`], where the service has a rate.
    pub async fn begin_turn(&mut self, db: &mut PgConnection, now: Timestamp) -> Result<()> {
        let Rules { gap: Some(_), quota, .. } = self.rules() else { return Ok(()) };
        if let Some((requests, _)) = quota {
            self.recent_requests.push(now);
            let surplus = self.recent_requests.len().saturating_sub(requests);
            self.recent_requests.drain(..surplus);
        }
        self.ready_at = self.within_quota(now + LEASE);
        let begin = sqlx::query("UPDATE channels SET ready_at = $2, recent_requests = $3 WHERE id = $1");
        begin.bind(self.id).bind(self.ready_at).bind(&self.recent_requests).execute(db).await?;
        Ok(())
    }

    /// Gives whether the channel still goes where the request went.
    pub async fn end_turn(&self, db: &mut PgConnection, now: Timestamp, reply: &Reply) -> Result<bool> {
        let pause = match self.kind {
            // One host's power cycle must not wait for another's.
            ChannelKind::PowerCycle => None,
            // A script may put off one host's notice and still want the others.
            ChannelKind::Webhook if reply.verdict != Verdict::Throttled => None,
            _ => reply.pause,
        };
        let wait = pause.max(self.rules().gap).unwrap_or_default();
        // If `ready_at` has changed, another turn has begun, and this one must not cut it short.
        let ended = sqlx::query(
            "UPDATE channels SET last_error = $4,
                 ready_at = CASE WHEN ready_at = $2 THEN $3 ELSE greatest(ready_at, $3) END
             WHERE id = $1 AND url = $5",
        )
        .bind(self.id)
        .bind(self.ready_at)
        .bind(self.within_quota(now + wait))
        .bind((reply.verdict != Verdict::Accepted).then_some(&reply.answer))
        .bind(&self.url);
        Ok(ended.execute(db).await?.rows_affected() > 0)
    }

    fn within_quota(&self, wanted: Timestamp) -> Timestamp {
        match (self.rules().quota, self.recent_requests.first()) {
            (Some((requests, window)), Some(&oldest)) if self.recent_requests.len() >= requests => {
                wanted.max(oldest + window)
            }
            _ => wanted,
        }
    }
}
