//! Storing a report's events.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use gpuward_diagnosis::describe;
use gpuward_diagnosis::health::Sighting;
use gpuward_protocol::agent::{Event, Observation, ProbeOutcome, ProbeResult};
use gpuward_protocol::api::{Change, ProbeRecord};
use gpuward_protocol::{BootId, EventId, HostId, PciAddress};
use sqlx::types::Json;
use uuid::Uuid;

use crate::error::Result;
use crate::hosts::HostRecord;
use crate::ingest::Timeline;
use crate::sql::Select;
use crate::work::Work;

/// An event that had not been stored before.
#[derive(Debug, Clone, Copy)]
pub struct NewEvent<'a> {
    pub id: EventId,
    pub sighting: Sighting<'a>,
}

/// Stores those of `events` that are new, and gives them back in order of time.
pub async fn store<'a>(
    work: &mut Work,
    host: &mut HostRecord,
    timeline: &Timeline,
    events: &'a [Event],
) -> Result<Vec<NewEvent<'a>>> {
    if events.is_empty() {
        return Ok(Vec::new());
    }
    let mut timed: Vec<_> = events.iter().map(|event| (timeline.time_of(&event.at), event)).collect();
    timed.sort_by_key(|(at, event)| (*at, event.sequence));

    let drivers = drivers_by_boot(work, host, events).await?;
    let mut insert = Select::new(
        "INSERT INTO events (host_id, spool, sequence, boot, kernel_sequence, at, received_at,
                             kind, source, code, pci, message, meaning, class, observation, model, driver, count) ",
    );
    insert.push_values(&timed, |mut row, (at, event)| {
        let (kernel_sequence, folded) = match &event.observation {
            Observation::Kernel(line) => (line.sequence.map(u64::cast_signed), line.folded.cast_signed()),
            _ => (None, 0),
        };
        let description = describe(&event.observation);
        row.push_bind(host.id).push_bind(event.spool).push_bind(event.sequence.cast_signed());
        row.push_bind(event.at.boot).push_bind(kernel_sequence).push_bind(at).push_bind(timeline.received());
        row.push_bind(description.kind)
            .push_bind(description.source)
            .push_bind(description.code.map(i64::from));
        row.push_bind(description.pci).push_bind(description.message).push_bind(description.meaning);
        row.push_bind(description.class).push_bind(Json(&event.observation));
        row.push_bind(model_at(host, description.pci)).push_bind(drivers[&event.at.boot].as_deref());
        row.push_bind(1 + folded);
    });
    insert.push(" ON CONFLICT DO NOTHING RETURNING spool, sequence, id");
    // Each count of rows is a statement of its own, and large ones would fill the cache.
    let query = insert.build_query_as().persistent(events.len() <= 8);
    let inserted: Vec<(Uuid, i64, EventId)> = query.fetch_all(work.db()).await?;
    let mut ids: HashMap<_, _> =
        inserted.into_iter().map(|(spool, sequence, id)| ((spool, sequence), id)).collect();

    let news: Vec<_> = timed
        .into_iter()
        .filter_map(|(at, event)| {
            let id = ids.remove(&(event.spool, event.sequence.cast_signed()))?;
            Some(NewEvent {
                id,
                sighting: Sighting { at, boot: event.at.boot, observation: &event.observation },
            })
        })
        .collect();
    if !news.is_empty() {
        remember_latest(work, host, &news).await?;
        work.changed(Change::Events);
    }
    Ok(news)
}

/// A backlog from before a reboot may be from before an upgrade too. Only what was stored then can tell.
async fn drivers_by_boot(
    work: &mut Work,
    host: &HostRecord,
    events: &[Event],
) -> Result<HashMap<BootId, Option<String>>> {
    let mut drivers = HashMap::from([(host.boot(), host.inventory.versions.driver.clone())]);
    for event in events {
        if let Entry::Vacant(entry) = drivers.entry(event.at.boot) {
            let known = sqlx::query_scalar(
                "SELECT driver FROM (SELECT * FROM events WHERE host_id = $1 ORDER BY at DESC, id DESC LIMIT 1000) recent
                 WHERE boot = $2 AND driver IS NOT NULL ORDER BY at DESC, id DESC LIMIT 1",
            );
            entry.insert(known.bind(host.id).bind(event.at.boot).fetch_optional(work.db()).await?);
        }
    }
    Ok(drivers)
}

/// The model in that slot or, where no card is named or listed, the one that all the host's cards are.
fn model_at(host: &HostRecord, pci: Option<PciAddress>) -> Option<&str> {
    let cards = &host.inventory.cards;
    let only = || cards.first().filter(|first| cards.iter().all(|card| card.model == first.model));
    cards.iter().find(|card| Some(card.pci) == pci).or_else(only)?.model.as_deref()
}

/// Keeps the host's latest probes and its latest resume. A backlog never replaces newer ones.
async fn remember_latest(work: &mut Work, host: &mut HostRecord, news: &[NewEvent<'_>]) -> Result<()> {
    for NewEvent { sighting, .. } in news {
        match sighting.observation {
            Observation::Probe(result) if result.outcome != ProbeOutcome::Skipped => {
                host.probes = store_probe(work, host.id, sighting, result).await?;
            }
            Observation::Resumed { .. } if host.last_resume_at < Some(sighting.at) => {
                host.last_resume_at = Some(sighting.at);
                let update = sqlx::query("UPDATE hosts SET last_resume_at = $2 WHERE id = $1");
                update.bind(host.id).bind(sighting.at).execute(work.db()).await?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Gives all of the host's latest probes.
async fn store_probe(
    work: &mut Work,
    host: HostId,
    sighting: &Sighting<'_>,
    result: &ProbeResult,
) -> Result<Vec<ProbeRecord>> {
    let probes = sqlx::query_as(
        "WITH new AS (
             INSERT INTO probes AS stored (host_id, level, slot, at, boot, result)
             VALUES ($1, $2, coalesce($3, ''), $4, $5, $6)
             ON CONFLICT (host_id, level, slot) DO UPDATE SET at = $4, boot = $5, result = $6 WHERE stored.at <= $4
             RETURNING *
         )
         SELECT * FROM probes WHERE host_id = $1 AND (level, slot) NOT IN (SELECT level, slot FROM new)
         UNION ALL SELECT * FROM new ORDER BY level, slot",
    )
    .bind(host)
    .bind(result.level)
    .bind(result.pci)
    .bind(sighting.at)
    .bind(sighting.boot)
    .bind(Json(result));
    Ok(probes.fetch_all(work.db()).await?)
}
