//! Adding each minute to the ledger, and dropping what is no longer kept.

use std::ops::Range;
use std::time::Duration;

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use sqlx::PgConnection;

use super::division::{Span, Sums, divide};
use super::period::{DAY, HOUR, Horizon, floor};
use crate::app::App;
use crate::error::Result;
use crate::steady;
use crate::worker::Worker;

/// How long a minute stays open, for word that a GPU went quiet or its host silent.
const SETTLING: TimeDelta = TimeDelta::minutes(2);

/// Everything that was true of any slot between `$1` and `$2`. A silent host's time is "no data", not a fault's.
const SPANS: &str = "
    SELECT host_id, pci, account AS layer, since, coalesce(until, last_report_at) AS until, job_id,
           NULL AS kind, NULL::bigint AS code, NULL AS class
    FROM uses JOIN liveness USING (host_id) WHERE (until IS NULL OR until > $1) AND since < $2
    UNION ALL
    SELECT host_id, pci, CASE WHEN simulated THEN 'expected_in_simulation' ELSE 'expected' END,
           since, coalesce(until, $2), NULL, NULL, NULL, NULL
    FROM placements JOIN hosts ON hosts.id = host_id WHERE (until IS NULL OR until > $1) AND since < $2
    UNION ALL
    SELECT host_id, slot, 'critical_fault', opened_at, coalesce(resolved_at, $2), NULL, kind, code, class
    FROM incidents, unnest(slots) slot
    WHERE (resolved_at IS NULL OR resolved_at > $1) AND opened_at < $2
      AND severity = 'critical' AND class <> 'application' AND kind <> 'host-silent'
    UNION ALL
    SELECT holds.host_id, pci, CASE WHEN incident_id IS NULL THEN 'held' ELSE 'held_for_fault' END,
           since, coalesce(released_at, $2), NULL, kind, code, class
    FROM holds LEFT JOIN incidents ON incidents.id = incident_id
    WHERE (released_at IS NULL OR released_at > $1) AND since < $2
    UNION ALL
    SELECT host_id, NULL, 'maintenance', starts_at, ends_at, NULL, NULL, NULL, NULL
    FROM covered_hosts WHERE ends_at > $1 AND starts_at < $2
    UNION ALL
    SELECT host_id, NULL, 'held_outside', since, coalesce(until, $2), NULL, NULL, NULL, NULL
    FROM ledger_outside_holds WHERE since < $2";

pub struct Bookkeeper;

impl Worker for Bookkeeper {
    const NAME: &str = "counting GPU-hours";
    const PERIOD: Duration = Duration::from_secs(15);

    async fn pass(&mut self, app: &App) -> Result<()> {
        while close_some(app).await? {}
        Ok(())
    }
}

/// Counts what has settled, up to the end of a day. Says whether there was anything.
async fn close_some(app: &App) -> Result<bool> {
    let now = steady::agreed_time(app, &app.pool).await?;
    let (settled, horizon) = (floor(now - SETTLING, TimeDelta::minutes(1)), Horizon::at(app, now));
    let mut transaction = app.pool.begin().await?;
    let closed_at: Option<Timestamp> = sqlx::query_scalar(
        "SELECT coalesce(closed_at, (SELECT min(since) FROM placements)) FROM ledger
         WHERE coalesce(closed_at, (SELECT min(since) FROM placements)) < $1 FOR UPDATE SKIP LOCKED",
    )
    .bind(settled)
    .fetch_optional(&mut *transaction)
    .await?;
    let Some(from) = closed_at.map(|closed_at| closed_at.max(horizon.days)) else { return Ok(false) };
    let to = settled.min(floor(from, DAY) + DAY);
    note_outside_holds(&mut transaction, from, now).await?;
    let mut spans: Vec<Span> = sqlx::query_as(SPANS).bind(from).bind(to).fetch_all(&mut *transaction).await?;
    let hours = tokio::task::spawn_blocking(move || {
        spans.sort_by_key(|span| (span.host_id, span.pci));
        hours_of(from..to).map(|hour| (floor(hour.start, HOUR), divide(&spans, &hour))).collect::<Vec<_>>()
    });
    for (hour, sums) in hours.await.map_err(anyhow::Error::from)? {
        post(&mut transaction, hour, &sums).await?;
    }
    // Once an hour, and not before all that it drops has been counted.
    if to >= horizon.hours && floor(from, HOUR) < floor(to, HOUR) {
        let expired = Horizon::at(app, steady::expiry_time(app, &mut *transaction).await?);
        forget(&mut transaction, expired).await?;
    }
    sqlx::query("UPDATE ledger SET closed_at = $1").bind(to).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(true)
}

/// The period, cut at each full hour.
fn hours_of(period: Range<Timestamp>) -> impl Iterator<Item = Range<Timestamp>> {
    let next = |&start: &Timestamp| Some(floor(start, HOUR) + HOUR);
    let starts = std::iter::successors(Some(period.start), next).take_while(move |&start| start < period.end);
    starts.map(move |start| start..period.end.min(floor(start, HOUR) + HOUR))
}

async fn note_outside_holds(db: &mut PgConnection, closed_at: Timestamp, now: Timestamp) -> Result<()> {
    sqlx::query(
        "WITH held AS (SELECT host_id FROM bound_nodes WHERE held_outside),
         counted AS (DELETE FROM ledger_outside_holds WHERE until <= $1),
         ended AS (
             UPDATE ledger_outside_holds SET until = $2 WHERE until IS NULL AND host_id NOT IN (SELECT * FROM held)
         )
         INSERT INTO ledger_outside_holds (host_id, since)
         SELECT host_id, $2 FROM held WHERE host_id NOT IN (SELECT host_id FROM ledger_outside_holds WHERE until IS NULL)",
    )
    .bind(closed_at)
    .bind(now)
    .execute(db)
    .await?;
    Ok(())
}

async fn post(db: &mut PgConnection, hour: Timestamp, Sums { fleet, jobs }: &Sums) -> Result<()> {
    sqlx::query(
        "WITH fleet AS (
             INSERT INTO ledger_fleet AS line (hour, simulated, account, kind, code, class, seconds)
             SELECT $1, * FROM unnest($3::boolean[], $4::text[], $5::text[], $6::bigint[], $7::text[], $8::float8[])
             ON CONFLICT (hour, simulated, account, coalesce(kind, ''), coalesce(code, -1), coalesce(class, ''))
             DO UPDATE SET seconds = line.seconds + excluded.seconds
         )
         INSERT INTO ledger_jobs AS line (daily, start, job_id, working, idle)
         SELECT * FROM (VALUES (false, $1), (true, $2)) grains, unnest($9::bigint[], $10::float8[], $11::float8[])
         ON CONFLICT (daily, start, job_id)
         DO UPDATE SET working = line.working + excluded.working, idle = line.idle + excluded.idle",
    )
    .bind(hour)
    .bind(floor(hour, DAY))
    .bind(fleet.keys().map(|line| line.simulated).collect::<Vec<_>>())
    .bind(fleet.keys().map(|line| line.account).collect::<Vec<_>>())
    .bind(fleet.keys().map(|line| line.fault.kind).collect::<Vec<_>>())
    .bind(fleet.keys().map(|line| line.fault.code).collect::<Vec<_>>())
    .bind(fleet.keys().map(|line| line.fault.class).collect::<Vec<_>>())
    .bind(fleet.values().copied().collect::<Vec<_>>())
    .bind(jobs.keys().copied().collect::<Vec<_>>())
    .bind(jobs.values().map(|job| job.working).collect::<Vec<_>>())
    .bind(jobs.values().map(|job| job.idle).collect::<Vec<_>>())
    .execute(db)
    .await?;
    Ok(())
}

async fn forget(db: &mut PgConnection, horizon: Horizon) -> Result<()> {
    // A host that is retired, or has been gone for this long, will not close its own uses.
    let abandoned = "UPDATE uses SET until = greatest(since, last_report_at) FROM liveness
                     WHERE uses.host_id = liveness.host_id AND until IS NULL
                       AND (last_report_at < $1 OR uses.host_id IN (SELECT id FROM hosts WHERE retired_at IS NOT NULL))";
    let uses = "WITH gone AS (DELETE FROM uses WHERE until < $1 RETURNING job_id, until)
                UPDATE jobs SET last_seen_at = greatest(last_seen_at, at)
                FROM (SELECT job_id, max(until) AS at FROM gone GROUP BY job_id) gone WHERE id = job_id";
    let jobs =
        "DELETE FROM jobs WHERE last_seen_at < $1 AND NOT EXISTS (SELECT FROM uses WHERE job_id = jobs.id)";
    for (statement, before) in [
        (abandoned, horizon.hours),
        (uses, horizon.hours),
        ("DELETE FROM ledger_jobs WHERE NOT daily AND start < $1", horizon.hours),
        ("DELETE FROM ledger_jobs WHERE daily AND start < $1", horizon.days),
        ("DELETE FROM ledger_fleet WHERE hour < $1", horizon.days),
        (jobs, horizon.days),
    ] {
        sqlx::query(statement).bind(before).execute(&mut *db).await?;
    }
    Ok(())
}
