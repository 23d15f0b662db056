//! The routes for GPUs.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_diagnosis::sharing;
use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::Card;
use gpuward_protocol::api::{GpuDetail, Placement};
use sqlx::PgConnection;
use utoipa_axum::routes;

use super::{inventory, key_of};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::census::{Census, Gpu, Seat};
use crate::error::{Error, Result};
use crate::hosts::{self, FRESH_FOR, HostRecord};
use crate::http::{Path, Routes};
use crate::sql::{Conditions, LOOKUPS};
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
    let (now, mut db) = (app.clock.now(), app.readers.begin_with(LOOKUPS).await?);
    let seat = find(&mut db, &id).await?;
    let census = Census::of_one(&mut db, seat.host_id, now).await?;
    let host = HostRecord::read(&mut db, seat.host_id).await?;
    let gpu = Gpu { host: census.host(0), seat: &seat };
    let detail = details(&mut db, &[gpu], &host, now).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    db.commit().await?;
    Ok(Json(detail))
}

async fn find(db: &mut PgConnection, id: &str) -> Result<Seat> {
    let seat = Seat::select().and("public_id = ?", Some(id)).build_query_as().fetch_optional(db).await?;
    seat.ok_or_else(|| Error::not_found(format!("GPU {id}")))
}

/// What a census leaves out of a GPU.
#[derive(sqlx::FromRow)]
struct Stored {
    #[sqlx(json(nullable))]
    card: Option<Card>,
    #[sqlx(json)]
    placements: Vec<Placement>,
}

/// Of some of a host's GPUs, in the same order.
pub async fn details(
    db: &mut PgConnection,
    gpus: &[Gpu<'_>],
    host: &HostRecord,
    now: Timestamp,
) -> Result<Vec<GpuDetail>> {
    let stored = sqlx::query_as(
        "SELECT card, to_json(ARRAY(
                    SELECT json_build_object('host', name, 'pci', pci, 'since', since, 'until', until)
                    FROM placements JOIN hosts ON hosts.id = host_id WHERE gpu_id = gpus.id ORDER BY placements.id DESC
                )) AS placements
         FROM unnest($1::text[]) WITH ORDINALITY AS wanted (public_id, place) LEFT JOIN gpus USING (public_id) ORDER BY place",
    );
    let ids: Vec<_> = gpus.iter().map(|gpu| gpu.seat.id.as_str()).collect();
    let stored: Vec<Stored> = stored.bind(ids).fetch_all(&mut *db).await?;
    let frame = telemetry::newest_frame(db, host.id, now - FRESH_FOR).await?;
    Ok(gpus.iter().zip(stored).map(|(gpu, stored)| detail(gpu, stored, host, frame.as_ref(), now)).collect())
}

fn detail(
    gpu: &Gpu,
    Stored { card, placements }: Stored,
    host: &HostRecord,
    frame: Option<&StoredFrame>,
    now: Timestamp,
) -> GpuDetail {
    let (expected, gpu) = (gpu.expected, gpu.described());
    let status = host.status.slot(gpu.pci).filter(|_| expected && host.is_reporting(now));
    let frame = frame.filter(|_| status.is_some() && !gpu.missing);
    let (sampled_at, sample) = frame.and_then(|frame| Some((frame.at(), frame.sample(gpu.pci)?))).unzip();
    let values = sample.into_iter().flat_map(|sample| sample.iter());
    GpuDetail {
        sharing: card
            .as_ref()
            .map(|card| sharing::options(card, &host.inventory.versions))
            .unwrap_or_default(),
        card,
        status: status.cloned(),
        metrics: values.map(|(metric, value)| (metric, metric.scale(value as f64))).collect(),
        sampled_at,
        probe: host.probes.iter().find(|probe| expected && probe.result.pci == Some(gpu.pci)).cloned(),
        placements,
        gpu,
    }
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
