//! The closing checks: of events, repairs and alerts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use chrono::TimeDelta;
use gpuward_protocol::api::{Delivery, DeliveryState, Incident, Repair, RepairState};
use gpuward_protocol::{FindingKind, IncidentId};
use serde_json::Value;

use super::host::Host;
use super::ledger::{Account, Row};
use super::receiver::Inbox;
use super::site::{ALARMIST, Site};
use super::until;
use crate::rig::Figures;

/// What one `reload-uvm` runs.
const RELOAD: [&str; 2] = ["rmmod nvidia_uvm", "modprobe nvidia_uvm"];

/// `dating` is how far an event's time may be from the truth.
pub async fn close_books(site: &Site, dating: TimeDelta, figures: &mut Figures) -> Result<()> {
    let _no_more_lines = site.pen.lock().await;
    site.recovers().await?;
    events(site, dating, figures).await?;
    repairs(site, figures).await?;
    alerts(site, figures).await?;
    let incidents = site.list::<Incident>("/api/v1/incidents?").await?;
    let silent = incidents.iter().filter(|incident| incident.kind == FindingKind::HostSilent).count();
    figures.target(silent == 0, format!("{silent} \"host silent\" incidents"));
    Ok(())
}

pub async fn rows(site: &Site, host: &Host, kind: &str) -> Result<Vec<Row>> {
    site.list(&format!("/api/v1/events?host={}&kind={kind}&", host.name)).await
}

async fn events(site: &Site, dating: TimeDelta, figures: &mut Figures) -> Result<()> {
    let mut account = Account::default();
    // A backlog may still be on its way. What never comes is in the last account.
    let _ = until("the events add up", async || {
        let mut fresh = Account::default();
        for host in &site.hosts {
            let (xids, losses) = (rows(site, host, "xid").await?, rows(site, host, "loss").await?);
            fresh.enter(&host.name, &host.log.lines(), &xids, &losses, &host.excuses);
        }
        account = fresh;
        Ok(account.discrepancies.is_empty().then_some(()))
    })
    .await;
    let Account { written, stored, folded, destroyed, worst_dating, discrepancies } = account;
    let examples: String =
        discrepancies.iter().take(10).map(|wrong| format!("\n          {wrong}")).collect();
    figures.target(
        written > 0 && discrepancies.is_empty(),
        format!(
            "{written} kernel lines: {stored} stored, {folded} counted in folds, {destroyed} overwritten in a spool and \
             reported lost; {} lost, doubled or out of order{examples}",
            discrepancies.len()
        ),
    );
    let (worst, most) = (worst_dating.num_milliseconds(), dating.num_milliseconds());
    figures.target(
        worst <= most,
        format!("every event is dated within {worst} ms of its line (at most {most})"),
    );
    figures.target(
        catches_tampering(site).await?,
        "the ledger catches a row that is deleted, doubled, miscounted or moved",
    );
    Ok(())
}

async fn catches_tampering(site: &Site) -> Result<bool> {
    let host = &site.hosts[ALARMIST];
    let (xids, losses) = (rows(site, host, "xid").await?, rows(site, host, "loss").await?);
    let discrepancies = |tamper: fn(&mut Vec<Row>, usize)| {
        let (mut account, mut xids, middle) = (Account::default(), xids.clone(), xids.len() / 2);
        tamper(&mut xids, middle);
        account.enter(&host.name, &host.log.lines(), &xids, &losses, &host.excuses);
        account.discrepancies.len()
    };
    let tampered = [
        discrepancies(|rows, index| drop(rows.remove(index))),
        discrepancies(|rows, index| rows.push(rows[index].clone())),
        discrepancies(|rows, index| rows[index].count += 1),
        discrepancies(|rows, index| rows[index].at -= TimeDelta::hours(2)),
    ];
    Ok(tampered.iter().all(|&found| found > discrepancies(|_, _| {})))
}

async fn repairs(site: &Site, figures: &mut Figures) -> Result<()> {
    let repairs = site.list::<Repair>("/api/v1/repairs?").await?;
    let succeeded = repairs.iter().filter(|repair| repair.state == RepairState::Succeeded).count();
    let asked: usize = site.hosts.iter().map(|host| host.repairs).sum();
    let run: usize = site.hosts.iter().map(|host| host.programs_run().len()).sum();
    let each_once = site.hosts.iter().all(|host| host.programs_run() == RELOAD.repeat(host.repairs));
    figures.target(
        each_once && (repairs.len(), succeeded) == (asked, asked),
        format!("{asked} repairs: {succeeded} succeeded, and ran {run} programs (2 each)"),
    );
    Ok(())
}

async fn alerts(site: &Site, figures: &mut Figures) -> Result<()> {
    let mut last = Figures::default();
    // A notice that a dead server had claimed waits for the end of its lease.
    let outcome = until("the alerts add up", async || {
        last = alerts_so_far(site).await?;
        Ok(last.all_met().then_some(()))
    })
    .await;
    // A miss says more than the end of the wait does.
    if last.all_met() {
        outcome?;
    }
    figures.append(last);
    Ok(())
}

async fn alerts_so_far(site: &Site) -> Result<Figures> {
    let incidents = site.list::<Incident>("/api/v1/incidents?").await?;
    let deliveries = site.list::<Delivery>(&format!("/api/v1/channels/{}/deliveries?", site.channel)).await?;
    let Inbox { notices, unanswered, .. } = &*site.receiver.inbox();
    let messages: BTreeMap<_, _> = notices.iter().map(|notice| (&notice.id, &notice.body)).collect();
    let is_one_to_one = notices.iter().all(|notice| *messages[&notice.id] == notice.body)
        && BTreeSet::from_iter(messages.values()).len() == messages.len()
        && deliveries.iter().all(|delivery| delivery.state == DeliveryState::Delivered)
        && deliveries.len() == messages.len();

    let bodies = messages.values().map(|body| serde_json::from_str(body).context("a notice is not JSON"));
    let bodies: Vec<Value> = bodies.collect::<Result<_>>()?;
    let told = |kind: &str, id: IncidentId| {
        bodies.iter().filter(|body| body["type"] == kind && body["data"]["id"] == id.0).count()
    };
    let (mut alone, mut in_storms) = (0, 0);
    for alarm in incidents.iter().filter(|incident| site.alarms.contains(&incident.id)) {
        match (told("incident.opened", alarm.id), told("incident.resolved", alarm.id), alarm.parent_id) {
            (1, 1, _) => alone += 1,
            (0, 0, Some(storm)) if told("incident.opened", storm) == 1 => in_storms += 1,
            _ => {}
        }
    }

    let (mut figures, alarms, repeats) =
        (Figures::default(), site.alarms.len(), notices.len() - messages.len());
    figures.target(
        alone + in_storms == alarms && is_one_to_one,
        format!(
            "{alarms} alarms: {alone} announced once alone, and {in_storms} once in a storm; {} of {} notices arrived, \
             and {repeats} came again with the same id and body",
            messages.len(),
            deliveries.len()
        ),
    );
    let came_again = |id: &String| notices.iter().filter(|notice| notice.id == *id).count() > 1;
    figures.target(
        !unanswered.is_empty() && unanswered.iter().all(came_again),
        "the notice whose sender was killed before it had an answer was sent again",
    );
    Ok(figures)
}
