//! Every `deep` result, kept by card and judged when it comes in.

use std::collections::HashSet;

use axum::Json;
use axum::extract::State;
use chrono::TimeDelta;
use gpuward_diagnosis::fitness::{self, Norms, Setting, Tally, Trial};
use gpuward_protocol::agent::{Card, Observation, ProbeLevel, ProbeOutcome, ProbeResult};
use gpuward_protocol::api::{GpuTest, Judgement, Page};
use gpuward_protocol::{HostId, PciAddress, Timestamp};
use sqlx::PgConnection;
use sqlx::types::Json as Jsonb;
use utoipa_axum::routes;

use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::events::NewEvent;
use crate::gpus;
use crate::hosts::HostRecord;
use crate::http::{Paging, Path, Routes};
use crate::sql::{Conditions, Select};
use crate::work::Work;

/// A baseline is the newest passing runs of this period: the card's own, or those of its model.
const BASELINE_PERIOD: TimeDelta = TimeDelta::days(180);
const PAST_RUNS: i64 = 20;
const PEER_RUNS: i64 = 256;

pub(super) const SELECT: &str = "
    SELECT gpu_tests.*, hosts.name AS host FROM gpu_tests JOIN hosts ON hosts.id = host_id WHERE true";

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_gpu_tests));
}

/// One card's run, and the card's key.
struct Run {
    gpu: i64,
    at: Timestamp,
    setting: Setting,
    result: ProbeResult,
}

impl Run {
    fn trial(&self) -> Option<Trial<'_>> {
        Trial::new(&self.setting, &self.result)
    }
}

pub(super) fn setting(
    slot: (HostId, PciAddress),
    simulated: bool,
    card: Option<&Card>,
    gpus_in_host: usize,
) -> Setting {
    Setting {
        model: card.and_then(|card| card.model.clone()),
        max_pcie_width: card.and_then(|card| card.max_pcie_width),
        gpus_in_host: gpus_in_host as u32,
        simulated,
        slot,
    }
}

/// Keeps the `deep` results among `news`.
pub async fn record(work: &mut Work, host: &HostRecord, news: &[NewEvent<'_>]) -> Result<()> {
    let mut runs = Vec::new();
    for event in news {
        if let Observation::Probe(result) = event.sighting.observation {
            runs.extend(identify(work.db(), host, result, event.sighting.at).await?);
        }
    }
    let judged = judge(work.db(), &runs).await?;
    for (run, judgements) in runs.iter().zip(judged) {
        sqlx::query(
            "INSERT INTO gpu_tests (gpu_id, host_id, pci, simulated, model, driver, gpus_in_host, at, received_at,
                                    result, verdict, judgements)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        )
        .bind(run.gpu)
        .bind(host.id)
        .bind(run.result.pci)
        .bind(host.simulated)
        .bind(&run.setting.model)
        .bind(&host.inventory.versions.driver)
        .bind(run.setting.gpus_in_host.cast_signed())
        .bind(run.at)
        .bind(work.now)
        .bind(Jsonb(&run.result))
        .bind(fitness::verdict(&run.result, &judgements))
        .bind(Jsonb(&judgements))
        .execute(work.db())
        .await?;
    }
    Ok(())
}

/// Why `deep` results that passed on the host are still not good enough, if they are not.
pub async fn shortfall(
    db: &mut PgConnection,
    host: &HostRecord,
    results: &[ProbeResult],
) -> Result<Option<String>> {
    let mut reasons = Vec::new();
    for result in results.iter().filter(|result| result.outcome == ProbeOutcome::Pass) {
        let Some(run) = identify(db, host, result, host.last_heard_at()).await? else { continue };
        // What is on record decides, so that a repair and the card's history never disagree.
        let stored: Option<Jsonb<Vec<Judgement>>> = sqlx::query_scalar(
            "SELECT judgements FROM gpu_tests WHERE gpu_id = $1 AND result = $2 ORDER BY at DESC, id DESC LIMIT 1",
        )
        .bind(run.gpu)
        .bind(Jsonb(result))
        .fetch_optional(&mut *db)
        .await?;
        let pci = run.setting.slot.1;
        let judgements = match stored {
            Some(Jsonb(judgements)) => judgements,
            None => judge(db, &[run]).await?.concat(),
        };
        reasons
            .extend(fitness::shortfall(&judgements).map(|why| format!("The GPU at {pci} fell short. {why}")));
    }
    Ok((!reasons.is_empty()).then(|| reasons.join(" ")))
}

/// A `deep` result with the card that was in its slot at the time.
async fn identify(
    db: &mut PgConnection,
    host: &HostRecord,
    result: &ProbeResult,
    at: Timestamp,
) -> Result<Option<Run>> {
    let Some(pci) = result.pci.filter(|_| result.level == ProbeLevel::Deep) else { return Ok(None) };
    let found: Option<(i64, Option<Jsonb<Card>>)> = sqlx::query_as(
        "SELECT gpu_id, card FROM placements stay JOIN gpus ON gpus.id = gpu_id
         WHERE stay.host_id = $1 AND stay.pci = $2 AND (first_in_slot OR since <= $3) AND (until IS NULL OR $3 < until)
         ORDER BY stay.id DESC LIMIT 1",
    )
    .bind(host.id)
    .bind(pci)
    .bind(at)
    .fetch_optional(db)
    .await?;
    Ok(found.map(|(gpu, card)| {
        let setting = setting((host.id, pci), host.simulated, card.as_deref(), host.expected.len());
        Run { gpu, at, setting, result: result.clone() }
    }))
}

/// Runs that came in together are each other's peers.
async fn judge(db: &mut PgConnection, runs: &[Run]) -> Result<Vec<Vec<Judgement>>> {
    let (mut models, mut others) = (HashSet::new(), Vec::new());
    for run in runs.iter().filter(|run| run.trial().is_some()) {
        if let Some(model) = run.setting.model.clone().filter(|model| models.insert(model.clone())) {
            let mut select = recent_passes(run);
            select.and("model = ?", Some(model)).and("simulated = ?", Some(run.setting.simulated));
            others.extend(newest(db, select, PEER_RUNS).await?);
        }
    }
    let (mut cards, mut peers) = (HashSet::new(), Tally::default());
    let fresh = runs
        .iter()
        .rev()
        .filter(|run| run.result.outcome == ProbeOutcome::Pass && run.setting.model.is_some());
    for trial in fresh.chain(&others).filter(|run| cards.insert(run.gpu)).filter_map(Run::trial) {
        peers.add(&trial);
    }
    let peers = peers.into_norms();

    let mut judged = Vec::new();
    for run in runs {
        let Some(trial) = run.trial() else {
            judged.push(Vec::new());
            continue;
        };
        let mut select = recent_passes(run);
        select.and("gpu_id = ?", Some(run.gpu));
        let earlier = newest(db, select, PAST_RUNS).await?;
        judged.push(fitness::judge(
            &trial,
            &Norms::of_past(&trial, earlier.iter().filter_map(Run::trial)),
            &peers,
        ));
    }
    Ok(judged)
}

fn recent_passes(run: &Run) -> Select {
    let mut select = Select::new(
        "SELECT gpu_id, at, host_id, pci, simulated, model, gpus_in_host, result FROM gpu_tests WHERE verdict = 'passed'",
    );
    select.and("at > ?", Some(run.at - BASELINE_PERIOD));
    select
}

async fn newest(db: &mut PgConnection, mut select: Select, limit: i64) -> Result<Vec<Run>> {
    type Row = (i64, Timestamp, HostId, PciAddress, bool, Option<String>, i32, Jsonb<ProbeResult>);
    let rows: Vec<Row> =
        select.push(" ORDER BY at DESC LIMIT ").push_bind(limit).build_query_as().fetch_all(db).await?;
    let run = |(gpu, at, host, pci, simulated, model, gpus_in_host, Jsonb(result)): Row| {
        let setting = setting((host, pci), simulated, None, gpus_in_host as usize);
        Run { gpu, at, setting: Setting { model, ..setting }, result }
    };
    Ok(rows.into_iter().map(run).collect())
}

/// List a card's `deep` results with their judgements, newest first. They follow it from host to host
#[utoipa::path(get, path = "/api/v1/gpus/{uuid}/tests", tag = "history",
    params(("uuid" = String, Path, description = "The GPU's `id`"), Paging),
    responses((status = OK, body = Page<GpuTest>)))]
async fn list_gpu_tests(
    State(app): State<App>,
    Path(id): Path<String>,
    paging: Paging,
) -> Result<Json<Page<GpuTest>>> {
    let mut select = Select::new(SELECT);
    select
        .and("gpu_id = ?", Some(gpus::key_of(&app.readers, &id).await?))
        .and_pair("(at, gpu_tests.id) < ", paging.after::<(Timestamp, i64)>()?)
        .push(" ORDER BY at DESC, gpu_tests.id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |test: &GpuTest| (test.at, test.id)).await?))
}
