//! The ranking of repeat offenders.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use chrono::TimeDelta;
use gpuward_diagnosis::offenders::{self, Mark, PastIncident, Record, Subject};
use gpuward_protocol::api::{Offender, OffenderDecision, OffenderKind, OffendingCard, Page};
use gpuward_protocol::{Class, FindingKind, HostId, IncidentId, PciAddress, Timestamp};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::decisions;
use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Paging, Query, Routes};

const DEFAULT_DAYS: u32 = 90;
const MOST_DAYS: u32 = 3650;

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_offenders));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// `card` by default.
    #[param(inline)]
    by: Option<OffenderKind>,
    /// How far back to count; 90 by default.
    #[param(minimum = 1, maximum = 3650)]
    days: Option<u32>,
    /// Only those that need a decision, or only those that do not.
    needs_decision: Option<bool>,
}

/// Rank the cards or the slots that have gone wrong more than once, the worst first
#[utoipa::path(get, path = "/api/v1/offenders", tag = "history", params(Wanted, Paging),
    responses((status = OK, body = Page<Offender>)))]
async fn list_offenders(
    State(app): State<App>,
    Query(wanted): Query<Wanted>,
    paging: Paging,
) -> Result<Json<Page<Offender>>> {
    let days = wanted.days.unwrap_or(DEFAULT_DAYS);
    if !(1..=MOST_DAYS).contains(&days) {
        return Err(Error::invalid(format!("`days` must be from 1 to {MOST_DAYS}.")));
    }
    let after = paging.after::<u32>()?.unwrap_or(0);
    let mut db = app.readers.acquire().await?;
    let marks = marks(&mut db, app.clock.now() - TimeDelta::days(days.into())).await?;
    let records = offenders::rank(&marks, wanted.by.unwrap_or_default());
    let mut places = places(&mut db, &records).await?;
    let mut decisions = decisions::latest(&mut db).await?;
    let placed = records.into_iter().filter_map(|record| Some((places.remove(&record.subject)?, record)));
    let offenders = (1..).zip(placed).map(|(rank, (place, record))| {
        let decision = decisions.remove(&record.subject);
        offender(rank, place, record, decision)
    });
    let is_wanted = |offender: &Offender| {
        offender.rank > after && wanted.needs_decision.is_none_or(|needs| needs == offender.needs_decision)
    };
    Ok(Json(paging.page_of(offenders.filter(is_wanted), |offender| offender.rank)?))
}

fn offender(rank: u32, place: Place, record: Record, decision: Option<OffenderDecision>) -> Offender {
    let Place { host, simulated, pci, id, model, serial, removed, .. } = place;
    let Record { points, counts, blame, reasons, incidents, last_at, .. } = record;
    Offender {
        rank,
        points,
        host,
        simulated,
        pci,
        gpu: id.map(|id| OffendingCard { id, model, serial, removed }),
        counts,
        blame,
        reasons,
        incidents,
        last_at,
        needs_decision: decision.as_ref().is_none_or(|decision| decision.decided_at < last_at),
        decision,
    }
}

/// What went wrong with each card since then. A line in a file, which anyone could have written, marks none.
async fn marks(db: &mut PgConnection, since: Timestamp) -> Result<Vec<Mark>> {
    #[derive(sqlx::FromRow)]
    struct Row {
        #[sqlx(flatten)]
        whose: Whose,
        id: IncidentId,
        kind: FindingKind,
        code: Option<i64>,
        class: Class,
        is_shared: bool,
        failed_repairs: Vec<Timestamp>,
        repaired_at: Option<Timestamp>,
    }
    let incidents: Vec<Row> = sqlx::query_as(
        "SELECT opened_at AS at, gpu_id, host_id, slot AS pci, name, incidents.id, kind, code, class,
                cardinality(slots) > 1 AS is_shared, coalesce(failed, '{}') AS failed_repairs, repaired_at
         FROM incidents JOIN hosts ON hosts.id = host_id, unnest(slots) slot,
         LATERAL (
             SELECT gpu_ids[1] AS gpu_id WHERE cardinality(slots) = 1 AND cardinality(gpu_ids) = 1
             UNION ALL (
                 SELECT gpu_id FROM placements stay
                 WHERE stay.host_id = incidents.host_id AND pci = slot AND gpu_id = ANY(gpu_ids)
                 ORDER BY since <= opened_at DESC, stay.id DESC
             ) LIMIT 1
         ) card,
         LATERAL (
             SELECT array_agg(ended_at) FILTER (WHERE did_not_cure) AS failed,
                    max(ended_at) FILTER (WHERE state = 'succeeded' AND repair <> 'drain') AS repaired_at
             FROM repairs WHERE incident_id = incidents.id
         ) repairs
         WHERE last_seen_at > $1 AND class IN ('hardware', 'driver') AND severity <> 'info' AND trusted
           AND kind <> 'host-silent' AND NOT false_alarm",
    )
    .bind(since)
    .fetch_all(&mut *db)
    .await?;
    let tests: Vec<Whose> = sqlx::query_as(
        "SELECT at, gpu_id, host_id, pci, name FROM gpu_tests JOIN hosts ON hosts.id = host_id
         WHERE verdict = 'failed' AND at > $1",
    )
    .bind(since)
    .fetch_all(db)
    .await?;
    let incident = |Row { whose, id, kind, code, class, is_shared, failed_repairs, repaired_at }| {
        whose.mark(Some(PastIncident { id, kind, code, class, is_shared, failed_repairs, repaired_at }))
    };
    Ok(incidents.into_iter().map(incident).chain(tests.into_iter().map(|test| test.mark(None))).collect())
}

#[derive(sqlx::FromRow)]
struct Whose {
    at: Timestamp,
    gpu_id: i64,
    host_id: HostId,
    pci: PciAddress,
    name: String,
}

impl Whose {
    fn mark(self, incident: Option<PastIncident>) -> Mark {
        Mark { at: self.at, card: self.gpu_id, slot: (self.host_id, self.pci), host: self.name, incident }
    }
}

/// A card and where it is, or a slot and what is in it.
#[derive(sqlx::FromRow)]
struct Place {
    /// Null for a slot.
    key: Option<i64>,
    host_id: HostId,
    host: String,
    simulated: bool,
    pci: PciAddress,
    id: Option<String>,
    model: Option<String>,
    serial: Option<String>,
    removed: bool,
}

/// The slots of a retired host have no place, and so drop out of the ranking.
async fn places(db: &mut PgConnection, records: &[Record]) -> Result<HashMap<Subject, Place>> {
    let (mut cards, mut hosts, mut slots) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        match record.subject {
            Subject::Card(key) => cards.push(key),
            Subject::Slot((host, pci)) => {
                hosts.push(host.0);
                slots.push(pci);
            }
        }
    }
    let places: Vec<Place> = sqlx::query_as(
        "SELECT key, host_id, name AS host, simulated, pci, public_id AS id, card ->> 'model' AS model,
                card ->> 'serial' AS serial, removed_at IS NOT NULL AS removed
         FROM (
             SELECT id AS key, host_id, pci, public_id, card, removed_at FROM gpus WHERE id = ANY($1)
             UNION ALL
             SELECT NULL, slot.*, public_id, card, NULL FROM unnest($2::bigint[], $3::text[]) AS slot (host_id, pci)
             LEFT JOIN gpus ON (gpus.host_id, gpus.pci) = (slot.host_id, slot.pci) AND removed_at IS NULL
         ) places JOIN hosts ON hosts.id = host_id
         WHERE key IS NOT NULL OR retired_at IS NULL",
    )
    .bind(cards)
    .bind(hosts)
    .bind(slots)
    .fetch_all(db)
    .await?;
    Ok(places
        .into_iter()
        .map(|place| (decisions::subject(place.key, place.host_id, place.pci), place))
        .collect())
}
