//! Reading hosts.

use axum::Json;
use axum::extract::State;
use gpuward_diagnosis::health;
use gpuward_protocol::api::HostDetail;
use utoipa_axum::routes;

use super::HostRecord;
use crate::access::Access;
use crate::app::App;
use crate::census::Census;
use crate::error::{Error, Result};
use crate::http::{Path, Routes};
use crate::sql::LOOKUPS;
use crate::{gpus, repairs, schedulers};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(get_host));
}

/// One host, with its GPUs
#[utoipa::path(get, path = "/api/v1/hosts/{name}", tag = "hosts", params(("name" = String, Path)),
    responses((status = OK, body = HostDetail)))]
async fn get_host(State(app): State<App>, Path(name): Path<String>) -> Result<Json<HostDetail>> {
    let (now, mut db) = (app.clock.now(), app.readers.begin_with(LOOKUPS).await?);
    // Old incidents still link to a retired host, until another takes its name.
    let id = sqlx::query_scalar(
        "SELECT id FROM hosts WHERE name = $1 ORDER BY retired_at DESC NULLS FIRST LIMIT 1",
    );
    let id = id.bind(&name).fetch_optional(&mut *db).await?;
    let id = id.ok_or_else(|| Error::not_found(format!("host called {name}")))?;
    let (census, record) = (Census::of_one(&mut db, id, now).await?, HostRecord::read(&mut db, id).await?);
    let host = census.host(0);
    let gpus: Vec<_> = host.gpus().collect();
    let view = record.view(!record.is_reporting(now));
    let ladder = health::ladder(&view);
    let detail = HostDetail {
        host: host.described(),
        booted_at: record.liveness.as_ref().map(|liveness| liveness.booted_at),
        gpu_details: gpus::details(&mut db, &gpus, &record, now).await?,
        checks: health::checks(&view, &ladder, record.last_heard_at()),
        breakdown: super::timeline::breakdown(&mut db, record.id, &ladder).await?,
        ladder,
        holds: repairs::holds::on_host(&mut db, record.id).await?,
        probation: repairs::probation(&mut db, record.id, now).await?,
        scheduler: schedulers::node_of(&mut db, record.id, now).await?,
        limitations: health::limitations(&view),
        survey: record.status.survey.clone().filter(|_| record.is_reporting(now)),
        revoked: record.revoked,
        retired_at: record.retired_at,
        inventory: record.inventory,
    };
    db.commit().await?;
    Ok(Json(detail))
}
