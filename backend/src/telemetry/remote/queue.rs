//! The frames that the store has not taken yet.
//!
//! A host always uses the same lane, and a lane has one sender at a time, so each series is sent in order.

use chrono::TimeDelta;
use gpuward_chunks::frames;
use gpuward_protocol::{HostId, Timestamp};
use sqlx::{PgConnection, PgPool};

use crate::error::Result;
use crate::telemetry::{FrameRow, timestamp};

/// The most requests that all servers together can have in flight. Queued rows hold their lane, so it never shrinks.
const LANES: i32 = 32;
/// A request's size, well inside the burst that Mimir allows by default. One frame is at most a third of it.
const VALUES_PER_REQUEST: i64 = 10_000;
const FRAMES_PER_REQUEST: i64 = 100;
const EXPIRED_AT_ONCE: i64 = 10_000;

/// Queues frames, and keeps each host's newest for those who read only that.
pub async fn push(db: &mut PgConnection, rows: &[FrameRow]) -> Result<()> {
    let mut queued = Vec::new();
    for row in rows {
        for frame in frames::split(&row.data).map_err(anyhow::Error::from)? {
            let slots = frame.slots().map_err(anyhow::Error::from)?;
            let values: usize = slots.iter().map(|slot| slot.values.iter().count()).sum();
            queued.push((
                row,
                timestamp(frame.at),
                values as i32,
                frames::encode([(frame.at, slots.as_slice())]),
            ));
        }
    }
    sqlx::query(
        "WITH frame AS (
             SELECT * FROM unnest($1, $2, $3, $4, $5) WITH ORDINALITY AS frame (host_id, received_at, at, size, data, place)
         ), newest AS (
             INSERT INTO remote_newest AS kept (host_id, at, data)
             SELECT DISTINCT ON (host_id) host_id, at, data FROM frame ORDER BY host_id, at DESC
             ON CONFLICT (host_id) DO UPDATE SET at = excluded.at, data = excluded.data WHERE kept.at <= excluded.at
         ), first AS (
             INSERT INTO remote_hosts AS kept (host_id, first_at)
             SELECT host_id, min(at) FROM frame
             WHERE (at >= (SELECT first_at FROM remote_hosts WHERE host_id = frame.host_id)) IS NOT TRUE GROUP BY host_id
             ON CONFLICT (host_id) DO UPDATE SET first_at = least(kept.first_at, excluded.first_at)
         )
         INSERT INTO remote_queue (lane, is_late, host_id, received_at, size, data)
         SELECT host_id % $6, (at <= (SELECT at FROM remote_newest WHERE host_id = frame.host_id)) IS TRUE,
                host_id, received_at, size, data
         FROM frame WHERE size > 0 ORDER BY place",
    )
    .bind(queued.iter().map(|(row, ..)| row.host).collect::<Vec<_>>())
    .bind(queued.iter().map(|(row, ..)| row.received).collect::<Vec<_>>())
    .bind(queued.iter().map(|&(_, at, ..)| at).collect::<Vec<_>>())
    .bind(queued.iter().map(|&(_, _, values, _)| values).collect::<Vec<_>>())
    .bind(queued.iter().map(|(.., data)| data.as_slice()).collect::<Vec<_>>())
    .bind(LANES)
    .execute(db)
    .await?;
    Ok(())
}

#[derive(sqlx::FromRow)]
pub(super) struct Unsent {
    pub id: i64,
    /// Whether a newer frame of its host came before it, so that the store gets it out of order.
    pub is_late: bool,
    pub host_id: HostId,
    pub name: String,
    pub simulated: bool,
    /// How many values it holds.
    pub size: i32,
    pub data: Vec<u8>,
    /// Whether the lane holds more than this request.
    pub has_more: bool,
}

#[derive(Debug, Clone, Copy, sqlx::FromRow)]
pub(super) struct Lane {
    number: i32,
    /// When the frame that has waited longest arrived.
    pub oldest: Timestamp,
}

/// The lanes that hold anything, the longest waiting first.
pub(super) async fn waiting(pool: &PgPool) -> Result<Vec<Lane>> {
    let lanes = sqlx::query_as(
        "SELECT number, min(received_at) AS oldest
         FROM generate_series(0, $1 - 1) number, unnest(ARRAY[false, true]) late, LATERAL (
             SELECT received_at FROM remote_queue WHERE lane = number AND is_late = late ORDER BY id LIMIT 1
         ) head GROUP BY number ORDER BY oldest",
    );
    Ok(lanes.bind(LANES).fetch_all(pool).await?)
}

impl Lane {
    /// Gives the end of the lease, unless another server has the lane.
    pub async fn lease(self, pool: &PgPool, now: Timestamp, term: TimeDelta) -> Result<Option<Timestamp>> {
        let lease = sqlx::query_scalar(
            "INSERT INTO remote_lanes AS held (lane, leased_until) VALUES ($1, $2)
             ON CONFLICT (lane) DO UPDATE SET leased_until = $2 WHERE (held.leased_until > $3) IS NOT TRUE
             RETURNING leased_until",
        );
        Ok(lease.bind(self.number).bind(now + term).bind(now).fetch_optional(pool).await?)
    }

    pub async fn release(self, pool: &PgPool, lease: Timestamp) -> Result<()> {
        let release =
            sqlx::query("UPDATE remote_lanes SET leased_until = NULL WHERE lane = $1 AND leased_until = $2");
        release.bind(self.number).bind(lease).execute(pool).await?;
        Ok(())
    }

    /// A request's worth. Late frames come last, so they never overtake an earlier frame that is in order.
    pub async fn head(self, pool: &PgPool) -> Result<Vec<Unsent>> {
        let head = sqlx::query_as(
            "SELECT id, is_late, host_id, size, data, has_more,
                    (SELECT name FROM hosts WHERE id = host_id), (SELECT simulated FROM hosts WHERE id = host_id)
             FROM (SELECT *, sum(size) OVER (ORDER BY is_late, id) AS total,
                          count(*) OVER () = $2 OR sum(size) OVER () > $3 AS has_more
                   FROM (SELECT * FROM remote_queue WHERE lane = $1 ORDER BY is_late, id LIMIT $2) head) sized
             WHERE total <= $3 ORDER BY is_late, id",
        );
        Ok(head.bind(self.number).bind(FRAMES_PER_REQUEST).bind(VALUES_PER_REQUEST).fetch_all(pool).await?)
    }

    pub async fn remove(self, pool: &PgPool, is_late: bool, ids: &[i64]) -> Result<()> {
        let delete =
            sqlx::query("DELETE FROM remote_queue WHERE lane = $1 AND is_late = $2 AND id = ANY($3)");
        delete.bind(self.number).bind(is_late).bind(ids).execute(pool).await?;
        Ok(())
    }

    /// Removes some of what arrived before `cutoff`, and gives the number of its values.
    pub async fn expire(self, pool: &PgPool, cutoff: Timestamp) -> Result<i64> {
        let delete = sqlx::query_scalar(
            "WITH expired AS (
                 DELETE FROM remote_queue WHERE ctid = ANY(ARRAY(
                     SELECT head.ctid FROM unnest(ARRAY[false, true]) late, LATERAL (
                         SELECT ctid, received_at FROM remote_queue WHERE lane = $1 AND is_late = late ORDER BY id LIMIT $3
                     ) head WHERE received_at < $2
                 )) RETURNING size
             ) SELECT coalesce(sum(size), 0) FROM expired",
        );
        Ok(delete.bind(self.number).bind(cutoff).bind(EXPIRED_AT_ONCE).fetch_one(pool).await?)
    }
}
