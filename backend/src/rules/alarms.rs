//! Opening, revising and resolving the one incident that a rule has on a host.

use gpuward_diagnosis::rules::{self, Streak};
use gpuward_protocol::api::NewRule;
use gpuward_protocol::{HostId, IncidentId, PciAddress};
use sqlx::types::Json;

use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::HostRecord;
use crate::incidents::{self, Alarm};
use crate::work::{SERVER, Work};

/// So that a rule which fires on the whole fleet does not hold up the next round.
const PER_PASS: i64 = 200;

/// During a maintenance window an incident can end, and anything else waits until the window has.
pub async fn catch_up(app: &App) -> Result<()> {
    let outdated: Vec<(i64, HostId)> = sqlx::query_as(
        "SELECT rule_id, host_id FROM rule_alarms alarm
         WHERE outdated
           AND (host_id NOT IN (SELECT host_id FROM covered_hosts WHERE starts_at <= $1 AND $1 < ends_at)
                OR NOT EXISTS (SELECT FROM rule_streaks
                               WHERE rule_id = alarm.rule_id AND host_id = alarm.host_id AND firing))
         ORDER BY incident_id IS NOT NULL, random() LIMIT $2",
    )
    .bind(app.clock.now())
    .bind(PER_PASS)
    .fetch_all(&app.pool)
    .await?;
    // One host that fails must not keep the others from their incidents.
    let mut outcome = Ok(());
    for (rule, host) in outdated {
        match update(app, rule, host).await {
            Ok(()) => {}
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

async fn update(app: &App, rule: i64, host: HostId) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let host = HostRecord::lock(&mut work, host).await?;
    let claim = sqlx::query_as(
        "UPDATE rule_alarms SET outdated = false WHERE rule_id = $1 AND host_id = $2 AND outdated
         RETURNING incident_id, ending",
    );
    let claimed: Option<(Option<IncidentId>, Option<String>)> =
        claim.bind(rule).bind(host.id).fetch_optional(work.db()).await?;
    // Another server may have been first.
    let Some((incident, ending)) = claimed else { return Ok(()) };
    let firing = sqlx::query_as(
        "SELECT gpu_id, pci, streak FROM rule_streaks JOIN gpus ON gpus.id = gpu_id
         WHERE rule_id = $1 AND rule_streaks.host_id = $2 AND firing ORDER BY pci",
    );
    let firing: Vec<Firing> = firing.bind(rule).bind(host.id).fetch_all(work.db()).await?;
    if firing.is_empty() {
        if let Some(incident) = incident {
            let resolution = ending.as_deref().unwrap_or("The rule no longer fires.");
            incidents::clear_alarm(&mut work, host.id, incident, resolution).await?;
        }
        let delete = sqlx::query("DELETE FROM rule_alarms WHERE rule_id = $1 AND host_id = $2");
        delete.bind(rule).bind(host.id).execute(work.db()).await?;
    } else if let Some(alarm) = describe(&mut work, rule, &host, firing).await? {
        let incident = incidents::raise_alarm(&mut work, &host, incident, &alarm).await?;
        let link = sqlx::query("UPDATE rule_alarms SET incident_id = $3 WHERE rule_id = $1 AND host_id = $2");
        link.bind(rule).bind(host.id).bind(incident).execute(work.db()).await?;
    }
    work.commit().await
}

#[derive(sqlx::FromRow)]
struct Firing {
    gpu_id: i64,
    pci: PciAddress,
    streak: Json<Streak>,
}

/// `None` while every GPU is unread or recovering, which leaves the incident as it is.
async fn describe(
    work: &mut Work,
    id: i64,
    host: &HostRecord,
    mut gpus: Vec<Firing>,
) -> Result<Option<Alarm>> {
    let rule = sqlx::query_as("SELECT * FROM rules WHERE id = $1").bind(id);
    let rule: NewRule = rule.fetch_one(work.db()).await?;
    gpus.retain(|gpu| gpu.streak.is_current());
    let readings: Vec<_> = gpus.iter().map(|gpu| (gpu.pci, gpu.streak.reading())).collect();
    let began_at = gpus.iter().map(|gpu| gpu.streak.began_at).min();
    let seen_at = gpus.iter().map(|gpu| gpu.streak.quoted_at).max();
    Ok(began_at.zip(seen_at).map(|(began_at, seen_at)| Alarm {
        verdict: rules::verdict(&host.view(false), id, &rule, &readings),
        gpus: gpus.iter().map(|gpu| gpu.gpu_id).collect(),
        began_at,
        seen_at,
    }))
}
