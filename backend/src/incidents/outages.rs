//! Many hosts that go dark at once: one parent incident, with each host's silence folded under it.
//!
//! A host's report counts as stale well before its silence is an incident. So when the first of them is
//! declared silent the others can be seen already, and no notice waits to learn whether a host is alone.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, Outage};
use gpuward_protocol::{BootId, HostId, IncidentId, Timestamp};
use sqlx::PgConnection;

use super::common_ground::{Among, CommonGround};
use crate::error::Result;
use crate::hosts::FRESH_FOR;
use crate::work::{About, Work};
use crate::{alerts, automation};

/// Hosts whose last reports are this close went dark together.
const TOGETHER: TimeDelta = TimeDelta::minutes(2);
/// So many in one rack are an outage, however large the fleet.
const IN_ONE_RACK: usize = 3;
const ADVICE: &str = "Look for one cause before touching any host: power, a switch, DNS, a firewall rule, or the way to \
                      this server. Agents keep what they see meanwhile, and deliver it when they are back.";

#[derive(sqlx::FromRow)]
struct Dark {
    id: HostId,
    #[sqlx(json)]
    labels: BTreeMap<String, String>,
    last_report_at: Timestamp,
}

/// Taken after a host's row, by whatever opens, joins or ends an outage.
async fn lock(work: &mut Work) -> Result<()> {
    sqlx::query("LOCK TABLE outages IN SHARE ROW EXCLUSIVE MODE").execute(work.db()).await?;
    Ok(())
}

/// Puts a host's silence under an outage if it is part of one. Call it before the incident is announced.
pub async fn fold(work: &mut Work, id: IncidentId) -> Result<()> {
    let silent: Option<(HostId, Timestamp)> = sqlx::query_as(
        "SELECT host_id, last_report_at FROM incidents JOIN liveness USING (host_id)
         WHERE id = $1 AND kind = 'host-silent' AND severity <> 'info' AND resolved_at IS NULL
           AND NOT EXISTS (SELECT FROM outages WHERE incident_id = parent_id)",
    )
    .bind(id)
    .fetch_optional(work.db())
    .await?;
    let (Some((host, since)), now) = (silent, work.now) else { return Ok(()) };
    if automation::is_muted(work.db(), host, now).await?
        || automation::is_observed(work.db(), id, now).await?
    {
        return Ok(());
    }
    lock(work).await?;
    let nearby: Option<(IncidentId, bool)> = sqlx::query_as(
        "SELECT id, $1 = ANY(host_ids) FROM outages JOIN incidents ON id = incident_id
         WHERE resolved_at IS NULL AND opened_at <= $3 AND last_seen_at >= $2 ORDER BY 2 DESC, id LIMIT 1",
    )
    .bind(host)
    .bind(since - TOGETHER)
    .bind(since + TOGETHER)
    .fetch_optional(work.db())
    .await?;
    let parent = match nearby {
        Some((parent, true)) => parent,
        Some((parent, false)) => {
            let dark = dark_around(work, since).await?;
            widen(work, parent, &dark).await?;
            parent
        }
        None => {
            let dark = dark_around(work, since).await?;
            if !is_outage(&dark, host, automation::surge_size(work.db()).await?) {
                return Ok(());
            }
            open(work, &dark).await?
        }
    };
    sqlx::query("UPDATE incidents SET parent_id = $2 WHERE id = $1")
        .bind(id)
        .bind(parent)
        .execute(work.db())
        .await?;
    let summary = format!("Part of incident {parent}, which speaks for all the hosts that went dark");
    work.audit(About::Incident(host, id), "incident.folded", &summary).await
}

/// The hosts that stopped reporting near that time, and have no reason to.
async fn dark_around(work: &mut Work, since: Timestamp) -> Result<Vec<Dark>> {
    let query = sqlx::query_as(
        "SELECT id, labels, last_report_at FROM hosts JOIN liveness ON host_id = id
         WHERE last_report_at BETWEEN $1 AND $2 AND retired_at IS NULL AND NOT revoked
           AND id NOT IN (SELECT host_id FROM covered_hosts WHERE starts_at <= $3 AND $3 < ends_at)
           AND id NOT IN (SELECT host_id FROM repairs WHERE state = 'running')
           AND NOT EXISTS (SELECT FROM incidents WHERE host_id = hosts.id AND resolved_at IS NULL
                                                   AND kind = 'host-silent' AND severity = 'info')",
    );
    let query = query.bind(since - TOGETHER);
    Ok(query.bind((since + TOGETHER).min(work.now - FRESH_FOR)).bind(work.now).fetch_all(work.db()).await?)
}

fn is_outage(dark: &[Dark], host: HostId, surge: usize) -> bool {
    let rack = dark.iter().find(|dark| dark.id == host).and_then(|own| own.labels.get("rack"));
    let in_rack = dark.iter().filter(|dark| rack.is_some() && dark.labels.get("rack") == rack).count();
    dark.len() >= surge.max(2) || in_rack >= IN_ONE_RACK
}

async fn open(work: &mut Work, dark: &[Dark]) -> Result<IncidentId> {
    let id = sqlx::query_scalar(
        "WITH parent AS (
             INSERT INTO incidents (kind, class, severity, slots, gpu_ids, title, summary, not_checked, advice, affected,
                                    trusted, ladder, notes, boot, opened_at, last_seen_at)
             VALUES ('host-silent', 'unknown', 'critical', '{}', '{}', '', '', $1, $2, '[]', true, '[]', '{}', $3, $4, '-infinity')
             RETURNING id)
         INSERT INTO outages SELECT id, '{}', '{}' FROM parent RETURNING incident_id",
    )
    .bind("The hosts may be down or only cut off, so their jobs may still be running.")
    .bind(ADVICE)
    .bind(BootId::EARLIER)
    .bind(work.now)
    .fetch_one(work.db())
    .await?;
    widen(work, id, dark).await?;
    alerts::announce(work, id).await?;
    Ok(id)
}

/// Adds hosts to an outage, and says afresh what they all share.
async fn widen(work: &mut Work, id: IncidentId, more: &[Dark]) -> Result<()> {
    let known = sqlx::query_scalar("SELECT host_ids FROM outages WHERE incident_id = $1").bind(id);
    let mut ids: Vec<HostId> = known.fetch_one(work.db()).await?;
    let (is_new, known) = (ids.is_empty(), ids.iter().copied().collect::<BTreeSet<_>>());
    let mut newcomers: Vec<_> = more.iter().filter(|dark| !known.contains(&dark.id)).collect();
    if newcomers.is_empty() {
        return Ok(());
    }
    newcomers.sort_by_key(|dark| (dark.last_report_at, dark.id));
    ids.extend(newcomers.iter().map(|dark| dark.id));

    let CommonGround { shared, fleet_size } =
        CommonGround::of(work.db(), &ids.iter().copied().collect(), Among::Dark).await?;
    let title = format!("{} hosts stopped reporting at once", ids.len());
    let summary = format!(
        "{} of {fleet_size} hosts went dark together. {} Repairs are held back: silence reboots nothing.",
        ids.len(),
        CommonGround::sentence(&shared)
    );
    sqlx::query(
        "WITH outage AS (UPDATE outages SET host_ids = $2, shared = $3 WHERE incident_id = $1)
         UPDATE incidents SET title = $4, summary = $5, opened_at = least(opened_at, $6), last_seen_at = greatest(last_seen_at, $7)
         WHERE id = $1",
    )
    .bind(id)
    .bind(&ids)
    .bind(shared)
    .bind(&title)
    .bind(summary)
    .bind(newcomers.first().map(|dark| dark.last_report_at))
    .bind(newcomers.last().map(|dark| dark.last_report_at))
    .execute(work.db())
    .await?;
    // Those that went first were announced alone. One whose row is busy stays on its own, which loses nothing.
    sqlx::query(
        "UPDATE incidents SET parent_id = $1, unsettled = true WHERE id IN (
             SELECT id FROM incidents
             WHERE host_id = ANY($2) AND kind = 'host-silent' AND resolved_at IS NULL
               AND NOT EXISTS (SELECT FROM outages WHERE incident_id = parent_id)
             FOR NO KEY UPDATE SKIP LOCKED)",
    )
    .bind(id)
    .bind(&ids)
    .execute(work.db())
    .await?;
    let (action, word) = if is_new { ("incident.opened", "Opened") } else { ("incident.revised", "Now") };
    work.changed(Change::Incidents);
    work.audit(About::Outage(id), action, &format!("{word}: {title}")).await
}

/// The outage that ends now that this incident has, if any.
pub async fn ended_by(work: &mut Work, child: IncidentId) -> Result<Option<IncidentId>> {
    let parent = sqlx::query_scalar(
        "SELECT parent_id FROM incidents JOIN outages ON incident_id = parent_id WHERE id = $1",
    );
    let Some(parent): Option<IncidentId> = parent.bind(child).fetch_optional(work.db()).await? else {
        return Ok(None);
    };
    lock(work).await?;
    let ended = sqlx::query_scalar(
        "SELECT id FROM incidents WHERE id = $1 AND resolved_at IS NULL
           AND NOT EXISTS (SELECT FROM incidents WHERE parent_id = $1 AND resolved_at IS NULL)",
    );
    Ok(ended.bind(parent).fetch_optional(work.db()).await?)
}

pub async fn find_outage(db: &mut PgConnection, id: IncidentId, now: Timestamp) -> Result<Option<Outage>> {
    let outage = sqlx::query_as(
        "SELECT shared, (SELECT breaker ->> 'reason' FROM automation) AS breaker,
                (SELECT count(*) FROM liveness JOIN hosts ON hosts.id = host_id
                 WHERE host_id = ANY(host_ids) AND retired_at IS NULL AND last_report_at <= $2) AS still_dark,
                (SELECT count(*) FROM gpus WHERE host_id = ANY(host_ids) AND removed_at IS NULL) AS gpus
         FROM outages WHERE incident_id = $1",
    );
    Ok(outage.bind(id).bind(now - FRESH_FOR).fetch_optional(db).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fleet(racks: &[&str]) -> Vec<Dark> {
        let host = |(index, rack): (usize, &&str)| Dark {
            id: index.to_string().parse().unwrap(),
            labels: [("rack".to_owned(), (*rack).to_owned())].into(),
            last_report_at: Timestamp::UNIX_EPOCH,
        };
        racks.iter().enumerate().map(host).collect()
    }

    #[test]
    fn three_in_a_rack_are_an_outage_but_three_scattered_over_a_large_fleet_are_not() {
        let is = |racks, surge| {
            let dark = fleet(racks);
            is_outage(&dark, dark[0].id, surge)
        };
        assert!(is(&["a", "a", "a"], 100));
        assert!(is(&["a", "b", "c"], 3));
        assert!(!is(&["a", "b", "c"], 100));
        assert!(!is(&["a"], 1));
    }
}
