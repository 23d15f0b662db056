//! Keeping what a storm says of itself true to its children, and ending it after the last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, Storm};
use gpuward_protocol::{Class, FindingKind, HostId, IncidentId, RepairKind, Severity, Timestamp};
use sqlx::PgConnection;

use crate::error::Result;
use crate::incidents::cases;
use crate::incidents::common_ground::{Among, CommonGround};
use crate::text::count;
use crate::work::{About, Work};

/// How often an open storm is looked at, for its digests and its end, when none of its children changes.
const REVIEW_EVERY: TimeDelta = TimeDelta::seconds(15);
/// It stays open this long after the last joined it, or brief faults would each end one storm and begin the next.
const LINGERS: TimeDelta = TimeDelta::minutes(1);
const FAULTS_NAMED: usize = 5;
const PROCESSES_NAMED: i64 = 20;

#[derive(sqlx::FromRow)]
struct Parent {
    is_mixed: bool,
    hosts: i32,
    shared: Vec<String>,
    severity: Severity,
    last_seen_at: Timestamp,
}

#[derive(sqlx::FromRow)]
struct Child {
    host_id: HostId,
    kind: FindingKind,
    code: Option<i64>,
    /// The name of the rule that opened it.
    rule: Option<String>,
    class: Class,
    severity: Severity,
    title: String,
    recommended: Option<RepairKind>,
    trusted: bool,
    opened_at: Timestamp,
    is_open: bool,
}

impl Child {
    fn fault(&self) -> String {
        match (self.kind, self.code) {
            (FindingKind::Xid, Some(code)) => format!("Xid {code}"),
            (FindingKind::Sxid, Some(code)) => format!("SXid {code}"),
            (kind, _) => self.rule.clone().unwrap_or_else(|| kind.to_string()),
        }
    }
}

/// Says whether it ended the storm. It does nothing to an incident that is not an open storm.
pub async fn review(work: &mut Work, id: IncidentId) -> Result<bool> {
    let parent = sqlx::query_as(
        "UPDATE storms SET review_at = $2 FROM incidents WHERE incident_id = $1 AND id = $1 AND resolved_at IS NULL
         RETURNING storms.likeness IS NULL AS is_mixed, hosts, shared, severity, last_seen_at",
    );
    let parent = parent.bind(id).bind(work.now + REVIEW_EVERY).fetch_optional(work.db()).await?;
    let Some(parent): Option<Parent> = parent else { return Ok(false) };
    let children = sqlx::query_as(
        "SELECT host_id, kind, code, class, severity, title, recommended, trusted, opened_at, resolved_at IS NULL AS is_open,
                (SELECT name FROM rules WHERE id = code AND kind IN ('threshold', 'idle-holder')) AS rule
         FROM incidents WHERE parent_id = $1 ORDER BY id",
    );
    let children: Vec<Child> = children.bind(id).fetch_all(work.db()).await?;
    let is_spent = children.iter().all(|child| !child.is_open) && work.now - parent.last_seen_at >= LINGERS;
    redraw(work, id, parent, &children).await?;
    if is_spent {
        sqlx::query("UPDATE storms SET review_at = NULL WHERE incident_id = $1")
            .bind(id)
            .execute(work.db())
            .await?;
        cases::close(work, None, id, "None of its incidents is still open.").await?;
    }
    Ok(is_spent)
}

async fn redraw(work: &mut Work, id: IncidentId, mut parent: Parent, children: &[Child]) -> Result<()> {
    // Its gravest open child stands for it, or with none open the gravest of all.
    let Some(lead) = children.iter().min_by_key(|child| Reverse((child.is_open, child.severity))) else {
        return Ok(());
    };
    let (hosts, is_new) =
        (children.iter().map(|child| child.host_id).collect::<BTreeSet<_>>(), parent.hosts == 0);
    if usize::try_from(parent.hosts) != Ok(hosts.len()) {
        parent.shared = CommonGround::of(work.db(), &hosts, Among::Faulty).await?.shared;
        sqlx::query("UPDATE storms SET hosts = $2, shared = $3, first_host_id = $4 WHERE incident_id = $1")
            .bind(id)
            .bind(i32::try_from(hosts.len()).unwrap_or(i32::MAX))
            .bind(&parent.shared)
            .bind(children[0].host_id)
            .execute(work.db())
            .await?;
    }
    let (title, summary) = describe(&parent, lead, children, hosts.len());
    let is_one_class = children.iter().all(|child| child.class == lead.class);
    let redrawn = sqlx::query(
        "WITH hurt AS (
             SELECT coalesce(jsonb_agg(process), '[]') AS processes
             FROM (SELECT process FROM incidents, jsonb_array_elements(affected) process
                   WHERE parent_id = $1 ORDER BY id LIMIT $12) first_few)
         UPDATE incidents
         SET (kind, code, class, severity, title, summary, advice, trusted, opened_at, affected)
             = ($2, $3, $4, $5, $6, $7, $8, $9, $10, processes),
             -- Whoever acknowledged something milder has not seen this.
             acknowledged_by = CASE WHEN NOT $11 THEN acknowledged_by END
         FROM hurt WHERE id = $1
           AND (kind, code, class, severity, title, summary, advice, trusted, opened_at, affected)
               IS DISTINCT FROM ($2, $3, $4, $5, $6, $7, $8, $9, $10, processes)",
    )
    .bind(id)
    .bind(lead.kind)
    .bind(lead.code.filter(|_| !parent.is_mixed))
    .bind(if is_one_class { lead.class } else { Class::Unknown })
    .bind(lead.severity)
    .bind(&title)
    .bind(summary)
    .bind(advice(&parent, lead))
    .bind(children.iter().any(|child| child.trusted))
    .bind(children.iter().map(|child| child.opened_at).min())
    .bind(lead.severity > parent.severity)
    .bind(PROCESSES_NAMED);
    if redrawn.execute(work.db()).await?.rows_affected() > 0 {
        work.changed(Change::Incidents);
        work.changed(Change::Fleet);
    }
    if is_new {
        work.audit(About::Outage(id), "incident.opened", &format!("Opened: {title}")).await?;
    } else if lead.severity != parent.severity {
        work.audit(About::Outage(id), "incident.revised", &format!("Now {}: {title}", lead.severity)).await?;
    }
    Ok(())
}

fn describe(parent: &Parent, lead: &Child, children: &[Child], hosts: usize) -> (String, String) {
    let (hosts, common) = (count(hosts, "host", "hosts"), CommonGround::sentence(&parent.shared));
    if parent.is_mixed {
        let incidents = count(children.len(), "incident", "incidents");
        let summary =
            format!("These came within minutes of each other: {}. {common}", commonest_faults(children));
        return (format!("{incidents} at once, on {hosts}"), summary);
    }
    let title = match lead.kind {
        FindingKind::Xid | FindingKind::Sxid => format!("{} on {hosts}", lead.fault()),
        _ if lead.rule.is_some() => format!("{}, on {hosts}", lead.fault()),
        _ if children.iter().all(|child| child.title == lead.title) => format!("{}, on {hosts}", lead.title),
        _ => format!("The same fault, {}, on {hosts}", lead.fault()),
    };
    (
        title,
        format!(
            "{hosts} had the same fault within minutes of each other. On one of them: {}. {common}",
            lead.title
        ),
    )
}

fn commonest_faults(children: &[Child]) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for child in children {
        *counts.entry(child.fault()).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, times)| Reverse(times));
    let mut parts: Vec<_> =
        counts.iter().take(FAULTS_NAMED).map(|(fault, times)| format!("{fault} ({times})")).collect();
    if counts.len() > FAULTS_NAMED {
        parts.push(count(counts.len() - FAULTS_NAMED, "other kind", "other kinds"));
    }
    parts.join(", ")
}

fn advice(parent: &Parent, lead: &Child) -> String {
    let cause = "Look for one cause before repairing hosts one by one: a new driver or image, one job, power or cooling.";
    match lead.recommended.filter(|_| !parent.is_mixed) {
        Some(repair) => format!("{cause} The recommended repair for one host is {repair}."),
        None => format!("{cause} Each incident has its own advice."),
    }
}

pub async fn find_storm(db: &mut PgConnection, id: IncidentId) -> Result<Option<Storm>> {
    let storm = sqlx::query_as(
        "SELECT likeness IS NULL AS mixed, shared, children.* FROM storms, (
             SELECT count(*) AS incidents, count(*) FILTER (WHERE resolved_at IS NULL) AS open,
                    coalesce(sum(cardinality(gpu_ids)) FILTER (WHERE resolved_at IS NULL), 0) AS gpus
             FROM incidents WHERE parent_id = $1) children
         WHERE incident_id = $1",
    );
    Ok(storm.bind(id).fetch_optional(db).await?)
}
