//! The routes for GPUs.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_diagnosis::sharing;
use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::Card;
use gpuward_protocol::api::GpuDetail;
use sqlx::PgConnection;
use sqlx::types::Json as Jsonb;
use utoipa_axum::routes;

use super::{inventory, key_of};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::census::{Census, Gpu, Host, Seat};
use crate::error::{Error, Result};
use crate::hosts::{self, FRESH_FOR, HostRecord};
use crate::http::{Path, Routes};
use crate::sql::Conditions;
use crate::telemetry::{self, StoredFrame};
use crate::work::{About, Work};

pub fn routes(routes: &mut Routes) {
    super::memory::routes(routes);
    routes.add(Access::VIEWER, routes!(get_gpu)).add(Access::ADMINISTRATOR, routes!(remove_gpu));
}

/// One GPU
#[utoipa::path(get, path = "/api/v1/gpus/{uuid}", tag = "gpus",
    params(("uuid" = String, Path, description = "The GPU's `id`")), responses((status = OK, body = GpuDetail)))]
async fn get_gpu(State(app): State<App>, Path(id): Path<String>) -> Result<Json<GpuDetail>> {
    let (now, mut db) = (app.clock.now(), app.readers.acquire().await?);
    let seat = find(&mut db, &id).await?;
    let census = Census::of_one(&mut db, seat.host_id, now).await?;
    let host = HostRecord::read(&mut db, seat.host_id).await?;
    let frame = telemetry::newest_frame(&mut db, host.id, now - FRESH_FOR).await?;
    Ok(Json(detail(&mut db, Gpu { host: census.host(0), seat: &seat }, &host, frame.as_ref(), now).await?))
}

pub async fn details_on(
    db: &mut PgConnection,
    host: Host<'_>,
    record: &HostRecord,
    now: Timestamp,
) -> Result<Vec<GpuDetail>> {
    let frame = telemetry::newest_frame(db, host.id, now - FRESH_FOR).await?;
    let mut details = Vec::new();
    for seat in &host.profile.seats {
        details.push(detail(db, Gpu { host, seat }, record, frame.as_ref(), now).await?);
    }
    Ok(details)
}

async fn find(db: &mut PgConnection, id: &str) -> Result<Seat> {
    let seat = Seat::select().and("public_id = ?", Some(id)).build_query_as().fetch_optional(db).await?;
    seat.ok_or_else(|| Error::not_found(format!("GPU {id}")))
}

async fn detail(
    db: &mut PgConnection,
    gpu: Gpu<'_>,
    host: &HostRecord,
    frame: Option<&StoredFrame>,
    now: Timestamp,
) -> Result<GpuDetail> {
    let (expected, gpu) = (gpu.expected, gpu.described());
    let stored = sqlx::query_as("SELECT id, card FROM gpus WHERE public_id = $1").bind(&gpu.id);
    let (key, card): (i64, Option<Jsonb<Card>>) = stored.fetch_one(&mut *db).await?;
    let card = card.map(|card| card.0);
    let status = host.status.slot(gpu.pci).filter(|_| expected && host.is_reporting(now));
    let frame = frame.filter(|_| status.is_some() && !gpu.missing);
    let (sampled_at, sample) = frame.and_then(|frame| Some((frame.at(), frame.sample(gpu.pci)?))).unzip();
    let values = sample.into_iter().flat_map(|sample| sample.iter());
    let placements = sqlx::query_as(
        "SELECT hosts.name AS host, pci, since, until FROM placements JOIN hosts ON hosts.id = host_id
         WHERE gpu_id = $1 ORDER BY placements.id DESC",
    );
    Ok(GpuDetail {
        sharing: card
            .as_ref()
            .map(|card| sharing::options(card, &host.inventory.versions))
            .unwrap_or_default(),
        card,
        status: status.cloned(),
        metrics: values.map(|(metric, value)| (metric, metric.scale(value as f64))).collect(),
        sampled_at,
        probe: host.probes.iter().find(|probe| expected && probe.result.pci == Some(gpu.pci)).cloned(),
        placements: placements.bind(key).fetch_all(db).await?,
        gpu,
    })
}

/// Stop expecting a GPU that has been taken out. Its history stays
#[utoipa::path(delete, path = "/api/v1/gpus/{uuid}", tag = "gpus",
    params(("uuid" = String, Path, description = "The GPU's `id`")), responses((status = NO_CONTENT)))]
async fn remove_gpu(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let now = work.now;
    let host_id = find(work.db(), &id).await?.host_id;
    let mut host = HostRecord::lock(&mut work, host_id).await?;
    let (gpu, key) = (find(work.db(), &id).await?, key_of(work.db(), &id).await?);
    if !gpu.expected || gpu.host_id != host.id {
        return Err(Error::conflict(format!("{} no longer expects this GPU.", host.name)));
    }
    if host.status.slot(gpu.pci).is_some() {
        let detail =
            format!("{} last reported a device in slot {}. Take the card out first.", host.name, gpu.pci);
        return Err(Error::conflict(detail));
    }
    inventory::remove(&mut work, &[key], now).await?;
    let summary = format!("Stopped expecting {id} in slot {} of {}", gpu.pci, host.name);
    work.audit(About::Host(host.id), "gpu.removed", &summary).await?;
    host.expected.retain(|expected| expected.pci != gpu.pci);
    hosts::review(&mut work, &host, &[]).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
