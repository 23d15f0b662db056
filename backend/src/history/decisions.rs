//! What people have decided about repeat offenders. A later decision stands beside the earlier ones.

use std::collections::HashMap;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_diagnosis::offenders::Subject;
use gpuward_protocol::api::{Change, NewOffenderDecision, OffenderDecision, Page};
use gpuward_protocol::{HostId, PciAddress};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::gpus;
use crate::http::{Body, Paging, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::work::{About, Work};

const NOTE_CHARS: usize = 1000;

const SELECT: &str = "
    SELECT decided.*, public_id AS gpu, hosts.name AS host FROM offender_decisions decided
    JOIN hosts ON hosts.id = host_id LEFT JOIN gpus ON gpus.id = gpu_id WHERE true";

pub(super) fn routes(routes: &mut Routes) {
    routes
        .add(Access::OPERATOR, routes!(decide_on_offender))
        .add(Access::VIEWER, routes!(list_offender_decisions));
}

pub(super) fn subject(card: Option<i64>, host: HostId, pci: PciAddress) -> Subject {
    card.map_or(Subject::Slot((host, pci)), Subject::Card)
}

pub(super) async fn latest(db: &mut PgConnection) -> Result<HashMap<Subject, OffenderDecision>> {
    #[derive(sqlx::FromRow)]
    struct Row {
        gpu_id: Option<i64>,
        host_id: HostId,
        #[sqlx(flatten)]
        decision: OffenderDecision,
    }
    let rows: Vec<Row> =
        Select::new(SELECT).push(" ORDER BY decided.id").build_query_as().fetch_all(db).await?;
    Ok(rows
        .into_iter()
        .map(|row| (subject(row.gpu_id, row.host_id, row.decision.pci), row.decision))
        .collect())
}

/// Record a decision about a card or a slot
#[utoipa::path(post, path = "/api/v1/offenders/decisions", tag = "history", request_body = NewOffenderDecision,
    responses((status = CREATED, body = OffenderDecision)))]
async fn decide_on_offender(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(request): Body<NewOffenderDecision>,
) -> Result<(StatusCode, Json<OffenderDecision>)> {
    let note = request.note.trim();
    if note.chars().count() > NOTE_CHARS {
        return Err(Error::invalid("The note is longer than 1,000 characters."));
    }
    let mut work = Work::begin(&app, &caller).await?;
    let (card, host, pci) = locate(work.db(), &request).await?;
    let id: i64 = sqlx::query_scalar(
        "INSERT INTO offender_decisions (gpu_id, host_id, pci, disposition, note, decided_by, decided_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id",
    )
    .bind(card)
    .bind(host)
    .bind(pci)
    .bind(request.disposition)
    .bind(note)
    .bind(&caller)
    .bind(work.now)
    .fetch_one(work.db())
    .await?;
    let decision: OffenderDecision =
        Select::new(SELECT).and("decided.id = ?", Some(id)).build_query_as().fetch_one(work.db()).await?;
    let whom = decision.gpu.clone().unwrap_or_else(|| format!("slot {pci} of {}", decision.host));
    let summary = format!("Decided on {whom}: {}", decision.disposition.as_str().replace('_', " "));
    work.audit(About::Host(host), "offender.decided", &summary).await?;
    work.changed(Change::Fleet);
    work.commit().await?;
    Ok((StatusCode::CREATED, Json(decision)))
}

async fn locate(
    db: &mut PgConnection,
    request: &NewOffenderDecision,
) -> Result<(Option<i64>, HostId, PciAddress)> {
    let (query, what) = match (&request.gpu, &request.host, request.pci) {
        (Some(gpu), None, None) => {
            let query = sqlx::query_as("SELECT id, host_id, pci FROM gpus WHERE public_id = $1");
            (query.bind(gpu), format!("GPU {gpu}"))
        }
        (None, Some(host), Some(pci)) => {
            let query = sqlx::query_as(
                "SELECT NULL::bigint, host_id, pci FROM placements JOIN hosts ON hosts.id = host_id
                 WHERE name = $1 AND retired_at IS NULL AND pci = $2 LIMIT 1",
            );
            (query.bind(host).bind(pci), format!("slot {pci} in a host called {host}"))
        }
        _ => return Err(Error::invalid("Give `gpu` for a card, or `host` and `pci` for a slot.")),
    };
    query.fetch_optional(db).await?.ok_or_else(|| Error::not_found(what))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// A GPU's `id`.
    gpu: Option<String>,
    /// A host's name.
    host: Option<String>,
    pci: Option<PciAddress>,
}

/// List decisions about cards and slots, newest first
#[utoipa::path(get, path = "/api/v1/offenders/decisions", tag = "history", params(Filter, Paging),
    responses((status = OK, body = Page<OffenderDecision>)))]
async fn list_offender_decisions(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<OffenderDecision>>> {
    let mut select = Select::new(SELECT);
    if let Some(gpu) = &filter.gpu {
        select.and("gpu_id = ?", Some(gpus::key_of(&app.readers, gpu).await?));
    }
    select
        .and("hosts.name = ?", filter.host)
        .and("decided.pci = ?", filter.pci)
        .and("decided.id < ?", paging.after::<i64>()?)
        .push(" ORDER BY decided.id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |decision: &OffenderDecision| decision.id).await?))
}
