//! An acceptance run as a report by serial.

use axum::extract::State;
use axum::response::Response;
use chrono::SecondsFormat;
use gpuward_protocol::api::{AcceptanceReport, Candidate, CandidateGpu, Figure, ReportedCard};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{matrix, pages};
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::{Path, Query, Routes, download};
use crate::sql::{Conditions, Select};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(export_acceptance));
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Csv,
    Json,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// `csv` by default.
    #[param(inline)]
    format: Option<Format>,
}

/// Download an acceptance run's report, with a row for each card, by serial
#[utoipa::path(get, path = "/api/v1/acceptances/{id}/export", tag = "history", params(("id" = i64, Path), Wanted),
    responses((status = OK, content((String = "text/csv"), (AcceptanceReport = "application/json")))))]
async fn export_acceptance(
    State(app): State<App>,
    Path(id): Path<i64>,
    Query(wanted): Query<Wanted>,
) -> Result<Response> {
    let acceptance = pages::find(&app.readers, id).await?;
    let mut select = Select::new(pages::SELECT_CANDIDATES);
    select.and("acceptance_id = ?", Some(id)).push(" ORDER BY position");
    let hosts: Vec<Candidate> = select.build_query_as().fetch_all(&app.readers).await?;
    let write = move || {
        let mut cards: Vec<_> = hosts.into_iter().flat_map(cards_of).collect();
        cards.sort_by_cached_key(|card| (card.serial.is_none(), card.serial.clone()));
        let report = AcceptanceReport { acceptance, cards };
        let (extension, content_type, body) = match wanted.format.unwrap_or_default() {
            Format::Csv => ("csv", download::CSV, table(&report)?),
            Format::Json => {
                ("json", "application/json", serde_json::to_vec(&report).map_err(anyhow::Error::from)?)
            }
        };
        Ok(download::attachment(&format!("acceptance-{id}.{extension}"), content_type, body))
    };
    tokio::task::spawn_blocking(write).await.map_err(anyhow::Error::from)?
}

/// A host with no cards to show still gets a row, so that a report never looks more complete than it is.
fn cards_of(host: Candidate) -> impl Iterator<Item = ReportedCard> {
    let Candidate { host, simulated, state, detail, gpus, .. } = host;
    let stand_in = gpus.is_empty().then_some(None);
    gpus.into_iter().map(Some).chain(stand_in).map(move |gpu| ReportedCard {
        serial: gpu.as_ref().and_then(|gpu| gpu.card.as_ref()?.serial.clone()),
        host: host.clone(),
        simulated,
        host_state: state,
        host_detail: detail.clone(),
        gpu,
    })
}

type Column = (&'static str, fn(&CandidateGpu) -> Option<String>);

const GPU_COLUMNS: [Column; 9] = [
    ("verdict", |gpu| Some(gpu.verdict.to_string())),
    ("id", |gpu| Some(gpu.id.clone())),
    ("slot", |gpu| Some(gpu.pci.to_string())),
    ("model", |gpu| gpu.card.as_ref()?.model.clone()),
    ("vbios", |gpu| gpu.card.as_ref()?.vbios.clone()),
    ("driver", |gpu| gpu.driver.clone()),
    ("tested_at", |gpu| Some(gpu.tested_at?.to_rfc3339_opts(SecondsFormat::Secs, true))),
    ("seconds", |gpu| Some((gpu.result.as_ref()?.duration_ms / 1000).to_string())),
    ("remark", |gpu| Some(matrix::remark(gpu))),
];

fn table(report: &AcceptanceReport) -> Result<Vec<u8>> {
    let hosts = ["serial", "host", "simulated", "run_complete", "host_state", "host_detail"];
    let figures = Figure::ALL.iter().flat_map(|figure| {
        let unit = figure.unit().to_lowercase().replace('/', "_per_");
        [unit.as_str(), "standing", "peers_median", "floor"].map(|part| format!("{figure}_{part}"))
    });
    let heading =
        hosts.into_iter().chain(GPU_COLUMNS.map(|(name, _)| name)).map(str::to_owned).chain(figures);
    let is_complete = report.acceptance.ended_at.is_some();
    download::csv(
        [heading.collect()].into_iter().chain(report.cards.iter().map(|card| row(card, is_complete))),
    )
}

fn row(card: &ReportedCard, is_complete: bool) -> Vec<String> {
    let host = [
        card.serial.clone(),
        Some(card.host.clone()),
        Some(card.simulated.to_string()),
        Some(is_complete.to_string()),
        Some(card.host_state.to_string()),
        card.host_detail.clone(),
    ];
    let gpu = GPU_COLUMNS.map(|(_, cell)| card.gpu.as_ref().and_then(cell));
    let figures = Figure::ALL.iter().flat_map(|&figure| {
        let judgement = card.gpu.iter().flat_map(|gpu| &gpu.judgements).find(|found| found.figure == figure);
        judgement.map_or_else(Default::default, |judgement| {
            [
                Some(judgement.value.to_string()),
                Some(judgement.standing.to_string()),
                judgement.peers.map(|peers| peers.median.to_string()),
                judgement.floor.map(|floor| floor.to_string()),
            ]
        })
    });
    host.into_iter().chain(gpu).chain(figures).map(Option::unwrap_or_default).collect()
}
