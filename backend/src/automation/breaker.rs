//! The breaker: when too much fails at once, the cause is likely shared, and repairs would only add to it.

use std::collections::HashSet;

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, Halt, Limits, NoticeKind};
use gpuward_protocol::{FindingKind, Severity, Timestamp};
use sqlx::PgConnection;
use sqlx::types::Json;

use super::faults::{self, Fault};
use super::gate::fleet_size;
use super::settings::Settings;
use crate::alerts;
use crate::app::App;
use crate::error::Result;
use crate::text::count;
use crate::work::{About, SERVER, Work};

/// Failed repairs further back than this are not counted as in a row.
const FAILURES_WITHIN: TimeDelta = TimeDelta::days(7);

/// The time after which faults count.
pub fn counts_from(settings: &Settings, now: Timestamp) -> Timestamp {
    let span = now - TimeDelta::minutes(settings.limits.breaker_minutes.into());
    settings.breaker_reset_at.map_or(span, |reset| reset.max(span))
}

/// Why these recent faults trip the breaker, if they do.
pub fn surge(recent: &[Fault], limits: &Limits, hosts: u32) -> Option<String> {
    let counts = |fault: &&Fault| match fault.kind {
        _ if fault.muted => false,
        // A sleeping workstation is only information.
        FindingKind::HostSilent => fault.severity > Severity::Info,
        _ => fault.severity == Severity::Critical && fault.doubt().is_none(),
    };
    let struck = recent.iter().filter(counts).map(|fault| fault.host_id).collect::<HashSet<_>>().len();
    (struck >= limits.breaker_hosts.of(hosts) as usize).then(|| {
        let minutes = count(limits.breaker_minutes as usize, "minute", "minutes");
        format!("{struck} of {hosts} hosts faulted or went silent within {minutes}.")
    })
}

/// How many hosts must fail together to trip it.
pub async fn surge_size(db: &mut PgConnection) -> Result<usize> {
    Ok(Settings::read(db).await?.limits.breaker_hosts.of(fleet_size(db).await?) as usize)
}

/// Trips the breaker if it is due. It watches only while something would be done unasked.
pub async fn watch(app: &App, settings: &Settings) -> Result<()> {
    if cause(&mut *app.pool.acquire().await?, settings, app.clock.now()).await?.is_none() {
        return Ok(());
    }
    // Again under the lock: another server may have tripped it, and a person may have reset it since.
    let mut work = Work::begin(app, SERVER).await?;
    let (settings, now) = (Settings::lock(&mut work).await?, work.now);
    let Some(reason) = cause(work.db(), &settings, now).await? else { return Ok(()) };
    let summary = format!("The breaker has stopped automation until a person resets it. {reason}");
    let trip = Halt { by: SERVER.to_owned(), since: now, reason };
    sqlx::query("UPDATE automation SET breaker = $1").bind(Json(trip)).execute(work.db()).await?;
    work.audit(About::Server, "breaker.tripped", &summary).await?;
    alerts::tell_fleet(&mut work, NoticeKind::BreakerTripped, &summary).await?;
    work.changed(Change::Automation);
    work.commit().await
}

async fn cause(db: &mut PgConnection, settings: &Settings, now: Timestamp) -> Result<Option<String>> {
    if !settings.is_armed() || settings.breaker.is_some() {
        return Ok(None);
    }
    let recent = faults::since(db, counts_from(settings, now), i64::MAX).await?;
    if !recent.is_empty()
        && let Some(surge) = surge(&recent, &settings.limits, fleet_size(db).await?)
    {
        return Ok(Some(surge));
    }
    // By host, so that one bad host which climbs its ladder does not stop the fleet. Nor do long jobs.
    let failed: i64 = sqlx::query_scalar(
        "WITH ended AS (SELECT host_id, state, ended_at FROM repairs
                        WHERE origin = 'policy' AND repair <> 'drain' AND ended_at > greatest($1, $2)
                          AND NOT steps @> '[{\"kind\": \"wait_for_jobs\", \"state\": \"failed\"}]')
         SELECT count(DISTINCT host_id) FROM ended
         WHERE state = 'failed' AND ended_at > ALL (SELECT ended_at FROM ended WHERE state = 'succeeded')",
    )
    .bind(now - FAILURES_WITHIN)
    .bind(settings.breaker_reset_at)
    .fetch_one(db)
    .await?;
    Ok((failed >= settings.limits.breaker_failures.into()).then(|| {
        format!("Automatic repairs failed on {} in a row.", count(failed as usize, "host", "hosts"))
    }))
}
