//! Running the health rules on a host, and storing what changed with its audit rows and notices.

use chrono::TimeDelta;
use gpuward_diagnosis::health::{self, Case, HostView, Notes, ProgramFault, Verdict};
use gpuward_protocol::agent::{Observation, ProbeOutcome, Process};
use gpuward_protocol::api::{Change, Rung};
use gpuward_protocol::{
    BootId, Class, FindingKind, HostId, IncidentId, PciAddress, RepairKind, Severity, Timestamp,
};
use sqlx::PgConnection;
use sqlx::types::Json;

use super::{dismissals, outages};
use crate::alerts;
use crate::error::Result;
use crate::events::NewEvent;
use crate::hosts::HostRecord;
use crate::repairs::{self, Run};
use crate::work::{About, Work};

#[derive(sqlx::FromRow)]
struct Row {
    id: IncidentId,
    kind: FindingKind,
    code: Option<i64>,
    class: Class,
    severity: Severity,
    slots: Vec<PciAddress>,
    title: String,
    summary: String,
    not_checked: String,
    advice: String,
    #[sqlx(json)]
    affected: Vec<Process>,
    recommended: Option<RepairKind>,
    trusted: bool,
    #[sqlx(json)]
    ladder: Vec<Rung>,
    #[sqlx(json)]
    notes: Notes,
    boot: BootId,
    opened_at: Timestamp,
    last_seen_at: Timestamp,
    recheck_at: Option<Timestamp>,
    resolution: Option<String>,
}

impl From<Row> for Case {
    fn from(row: Row) -> Self {
        let verdict = Verdict {
            kind: row.kind,
            code: row.code.and_then(|code| code.try_into().ok()),
            class: row.class,
            severity: row.severity,
            slots: row.slots,
            title: row.title,
            summary: row.summary,
            not_checked: row.not_checked,
            advice: row.advice,
            affected: row.affected,
            recommended: row.recommended,
            trusted: row.trusted,
        };
        Self {
            id: Some(row.id),
            verdict,
            boot: row.boot,
            first_seen: row.opened_at,
            last_seen: row.last_seen_at,
            ladder: row.ladder,
            notes: row.notes,
            repairing: false,
            evidence: Vec::new(),
            recheck_at: row.recheck_at,
            resolution: row.resolution,
        }
    }
}

pub async fn case(db: &mut PgConnection, id: IncidentId) -> Result<Case> {
    Ok(sqlx::query_as::<_, Row>("SELECT * FROM incidents WHERE id = $1").bind(id).fetch_one(db).await?.into())
}

pub async fn open_cases(db: &mut PgConnection, host: HostId) -> Result<Vec<Case>> {
    let query = sqlx::query_as::<_, Row>(
        "SELECT * FROM incidents WHERE host_id = $1 AND resolved_at IS NULL AND diagnosed ORDER BY id",
    );
    Ok(query.bind(host).fetch_all(db).await?.into_iter().map(Case::from).collect())
}

/// The last week's application Xids that each touched one GPU, for the cards that are still in this host.
async fn program_faults(work: &mut Work, host: HostId) -> Result<Vec<ProgramFault>> {
    let rows: Vec<(Timestamp, PciAddress, Json<Vec<Process>>)> = sqlx::query_as(
        "SELECT last_seen_at, pci, affected FROM gpus JOIN incidents ON gpu_ids @> ARRAY[gpus.id]
         WHERE gpus.host_id = $1 AND removed_at IS NULL AND cardinality(gpu_ids) = 1
           AND kind = 'xid' AND class = 'application' AND last_seen_at > $2 AND NOT false_alarm
         ORDER BY incidents.id DESC LIMIT 1000",
    )
    .bind(host)
    .bind(work.now - TimeDelta::days(7))
    .fetch_all(work.db())
    .await?;
    let users = |affected: Vec<Process>| affected.into_iter().filter_map(|process| process.user).collect();
    Ok(rows
        .into_iter()
        .map(|(at, pci, Json(affected))| ProgramFault { at, pci, users: users(affected) })
        .collect())
}

/// Returns when the rules next want to see the host.
pub async fn diagnose(
    work: &mut Work,
    host: &HostRecord,
    repair: Option<&Run>,
    news: &[NewEvent<'_>],
) -> Result<Option<Timestamp>> {
    if host.retired_at.is_some() {
        return Ok(None);
    }
    // Until a repair acts it explains nothing, and must hide nothing: it may wait hours for a job.
    let acting = repair.filter(|run| run.has_acted());
    let mut before = open_cases(work.db(), host.id).await?;
    for case in &mut before {
        case.repairing = acting.is_some_and(|run| run.incident_id == case.id);
    }
    let sightings: Vec<_> = news.iter().map(|event| event.sighting).collect();
    // A repair has its own deadline for a host that does not come back.
    let view = host.view(host.silent && acting.is_none());
    // They bear only on a fault, and most reports have none.
    let is_quiet = before.is_empty() && news.iter().all(is_passing_probe);
    let program_faults = if is_quiet { Vec::new() } else { program_faults(work, host.id).await? };
    let view = HostView { program_faults: &program_faults, ..view };
    let mut after = health::assess(&view, before.clone(), &sightings, work.now);
    let dismissed_until = dismissals::apply(work, host.id, &mut after).await?;
    if after.iter().any(|case| case.verdict.recommended.is_some()) {
        let attempts = repairs::attempts(work.db(), host.id).await?;
        after.iter_mut().for_each(|case| health::escalate(case, &attempts));
    }
    for case in &after {
        let earlier = before.iter().find(|earlier| earlier.id == case.id);
        if earlier != Some(case) {
            store(work, host.id, earlier, case, news).await?;
        }
    }
    let open = after.iter().filter(|case| case.resolution.is_none());
    Ok(open
        .filter_map(|case| case.recheck_at)
        .chain(health::next_look(&view, work.now))
        .chain(dismissed_until)
        .min())
}

/// Whether [`diagnose`] would store nothing and set no timer, as for most reports. It takes no query to tell.
pub fn stays_calm(host: &HostRecord, news: &[NewEvent<'_>], now: Timestamp) -> bool {
    let sightings: Vec<_> = news.iter().map(|event| event.sighting).collect();
    let view = host.view(host.silent);
    host.was_calm
        && news.iter().all(is_passing_probe)
        && health::assess(&view, Vec::new(), &sightings, now).is_empty()
        && health::next_look(&view, now).is_none()
}

fn is_passing_probe(event: &NewEvent<'_>) -> bool {
    matches!(event.sighting.observation, Observation::Probe(result) if result.outcome == ProbeOutcome::Pass)
}

async fn store(
    work: &mut Work,
    host: HostId,
    earlier: Option<&Case>,
    case: &Case,
    news: &[NewEvent<'_>],
) -> Result<()> {
    let id = write(work, host, case).await?;
    crate::automation::note_verdict(work, host, id).await?;
    let evidence: Vec<_> =
        case.evidence.iter().filter_map(|&index| news.get(index)).map(|event| event.id).collect();
    if !evidence.is_empty() {
        let attach = sqlx::query("UPDATE events SET incident_id = $1 WHERE id = ANY($2)");
        attach.bind(id).bind(evidence).execute(work.db()).await?;
    }
    let (about, verdict) = (About::Incident(host, id), &case.verdict);
    match earlier.map(|earlier| &earlier.verdict) {
        None => work.audit(about, "incident.opened", &format!("Opened: {}", verdict.title)).await?,
        Some(was) if (was.kind, was.code, was.severity) != (verdict.kind, verdict.code, verdict.severity) => {
            work.audit(about, "incident.revised", &format!("Now {}: {}", verdict.severity, verdict.title))
                .await?;
        }
        Some(_) => {}
    }
    // One that began and ended during an outage is still news. One from an old log file is not.
    let is_history = case.resolution.is_some() && case.boot == BootId::EARLIER;
    if !is_history && earlier.is_none_or(|earlier| earlier.verdict.severity < verdict.severity) {
        if verdict.kind == FindingKind::HostSilent {
            outages::fold(work, id).await?;
        }
        // Whoever acknowledged something milder has not seen this.
        sqlx::query(
            "UPDATE incidents SET acknowledged_by = NULL WHERE id = $1 AND acknowledged_by IS NOT NULL",
        )
        .bind(id)
        .execute(work.db())
        .await?;
        alerts::announce(work, id).await?;
    } else if case.resolution.is_none()
        && earlier.is_some_and(|it| likeness(&it.verdict) != likeness(verdict))
    {
        // As another fault it may pass other channels' filters, and no longer belong in its storm.
        alerts::announce(work, id).await?;
    }
    if let Some(resolution) = &case.resolution {
        resolve(work, host, id, resolution).await?;
    }
    work.changed(Change::Incidents);
    work.changed(Change::Fleet);
    Ok(())
}

fn likeness(verdict: &Verdict) -> (FindingKind, Option<u32>, Class) {
    (verdict.kind, verdict.code, verdict.class)
}

async fn write(work: &mut Work, host: HostId, case: &Case) -> Result<IncidentId> {
    let verdict = &case.verdict;
    let statement = match case.id {
        None => {
            "INSERT INTO incidents (host_id, kind, code, class, severity, slots, title, summary, advice, recommended,
                                    trusted, ladder, notes, boot, opened_at, last_seen_at, recheck_at,
                                    not_checked, affected, gpu_ids)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19,
                     ARRAY(SELECT id FROM gpus WHERE host_id = $1 AND pci = ANY($6) AND removed_at IS NULL))
             RETURNING id"
        }
        Some(_) => {
            "UPDATE incidents
             SET (kind, code, class, severity, slots, title, summary, advice, recommended,
                  trusted, ladder, notes, boot, opened_at, last_seen_at, recheck_at, not_checked, affected)
                 = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19),
                 gpu_ids = gpu_ids || ARRAY(
                     SELECT id FROM gpus WHERE host_id = $1 AND pci = ANY($6) AND removed_at IS NULL
                     AND pci NOT IN (SELECT pci FROM gpus WHERE id = ANY(gpu_ids)))
             WHERE id = $20 RETURNING id"
        }
    };
    let mut query = sqlx::query_scalar(statement)
        .bind(host)
        .bind(verdict.kind)
        .bind(verdict.code.map(i64::from))
        .bind(verdict.class)
        .bind(verdict.severity)
        .bind(&verdict.slots)
        .bind(&verdict.title)
        .bind(&verdict.summary)
        .bind(&verdict.advice)
        .bind(verdict.recommended)
        .bind(verdict.trusted)
        .bind(Json(&case.ladder))
        .bind(Json(&case.notes))
        .bind(case.boot)
        .bind(case.first_seen)
        .bind(case.last_seen)
        .bind(case.recheck_at)
        .bind(&verdict.not_checked)
        .bind(Json(&verdict.affected));
    if let Some(id) = case.id {
        query = query.bind(id);
    }
    Ok(query.fetch_one(work.db()).await?)
}

pub async fn resolve(work: &mut Work, host: HostId, id: IncidentId, resolution: &str) -> Result<()> {
    close(work, Some(host), id, resolution).await?;
    repairs::holds::tell_of_leftovers(work, host, id).await?;
    match outages::ended_by(work, id).await? {
        Some(outage) => close(work, None, outage, "None of its hosts is still silent.").await,
        None => Ok(()),
    }
}

pub(super) async fn close(
    work: &mut Work,
    host: Option<HostId>,
    id: IncidentId,
    resolution: &str,
) -> Result<()> {
    sqlx::query("UPDATE incidents SET resolved_at = $2, resolution = $3, recheck_at = NULL, silenced_until = NULL, silence_id = NULL
         WHERE id = $1")
        .bind(id)
        .bind(work.now)
        .bind(resolution)
        .execute(work.db())
        .await?;
    work.audit(About::incident(host, id), "incident.resolved", &format!("Resolved: {resolution}")).await?;
    work.changed(Change::Incidents);
    work.changed(Change::Fleet);
    alerts::announce(work, id).await
}

pub async fn resolve_all(work: &mut Work, host: HostId, resolution: &str) -> Result<()> {
    for id in open_cases(work.db(), host).await?.into_iter().filter_map(|case| case.id) {
        resolve(work, host, id, resolution).await?;
    }
    Ok(())
}
