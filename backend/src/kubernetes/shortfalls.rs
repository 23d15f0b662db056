//! Incidents for the nodes that offer pods fewer GPUs than their hosts have.

use std::collections::HashMap;

use chrono::TimeDelta;
use gpuward_diagnosis::kubernetes::{Assessed, Offer};
use gpuward_protocol::{HostId, IncidentId, Timestamp};

use super::reading::Reading;
use crate::app::App;
use crate::error::Result;
use crate::hosts::HostRecord;
use crate::incidents::{self, Alarm};
use crate::work::{SERVER, Work};

/// A device plugin that restarts withdraws its GPUs for a moment.
const PATIENCE: TimeDelta = TimeDelta::minutes(5);

/// Every server does this with its own readings, and the newest counts.
pub async fn track(app: &App, reading: &Reading) -> Result<()> {
    let offers: HashMap<_, _> = reading.nodes.iter().filter_map(Assessed::offer).collect();
    let short = offers.iter().filter(|(_, offer)| matches!(offer, Offer::Short(_)));
    let hosts: Vec<(HostId, String, bool)> = sqlx::query_as(
        "SELECT id, name, retired_at IS NULL FROM hosts
         WHERE name = ANY($1) AND retired_at IS NULL OR id IN (SELECT host_id FROM node_shortfalls)",
    )
    .bind(short.map(|(&host, _)| host).collect::<Vec<_>>())
    .fetch_all(&app.pool)
    .await?;
    for (host, name, is_in_use) in hosts {
        let mut work = Work::begin(app, SERVER).await?;
        let host = HostRecord::lock(&mut work, host).await?;
        note(&mut work, &host, offers.get(name.as_str()).filter(|_| is_in_use), reading.at).await?;
        work.commit().await?;
    }
    Ok(())
}

async fn note(work: &mut Work, host: &HostRecord, offer: Option<&Offer>, read_at: Timestamp) -> Result<()> {
    let known = sqlx::query_as(
        "INSERT INTO node_shortfalls AS known (host_id, since, read_at) VALUES ($1, $2, $2)
         ON CONFLICT (host_id) DO UPDATE SET read_at = $2 WHERE known.read_at < $2 RETURNING since, incident_id",
    );
    let known: Option<(Timestamp, Option<IncidentId>)> =
        known.bind(host.id).bind(read_at).fetch_optional(work.db()).await?;
    let Some((since, incident)) = known else { return Ok(()) };
    let is_explained = is_explained(work, host.id).await?;
    match (offer, incident) {
        (Some(Offer::Short(verdict)), _) if !is_explained => {
            if read_at - since >= PATIENCE {
                let verdict = (**verdict).clone();
                let alarm = Alarm { verdict, gpus: Vec::new(), began_at: since, seen_at: read_at };
                let incident = incidents::raise_alarm(work, host, incident, &alarm).await?;
                let link = sqlx::query("UPDATE node_shortfalls SET incident_id = $2 WHERE host_id = $1");
                link.bind(host.id).bind(incident).execute(work.db()).await?;
            }
            return Ok(());
        }
        (Some(Offer::Short(_) | Offer::Unknown), Some(_)) => return Ok(()),
        (Some(Offer::Whole), Some(incident)) => {
            incidents::clear_alarm(work, host.id, incident, "Kubernetes can allocate all of its GPUs again.")
                .await?;
        }
        (None, Some(incident)) => {
            incidents::clear_alarm(
                work,
                host.id,
                incident,
                "The host is no longer a GPU node of the cluster.",
            )
            .await?;
        }
        (_, None) => {}
    }
    sqlx::query("DELETE FROM node_shortfalls WHERE host_id = $1").bind(host.id).execute(work.db()).await?;
    Ok(())
}

/// Whether a fault or planned work accounts for the missing GPUs, so that a second alert would add nothing.
async fn is_explained(work: &mut Work, host: HostId) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM incidents WHERE host_id = $1 AND resolved_at IS NULL AND diagnosed AND severity = 'critical')
             OR EXISTS (SELECT FROM repairs WHERE host_id = $1 AND state = 'running')
             OR EXISTS (SELECT FROM holds WHERE host_id = $1 AND pci IS NULL AND released_at IS NULL)
             OR EXISTS (SELECT FROM covered_hosts WHERE host_id = $1 AND starts_at <= $2 AND $2 < ends_at)",
    );
    Ok(query.bind(host).bind(work.now).fetch_one(work.db()).await?)
}
