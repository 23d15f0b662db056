//! Reading events.

use axum::Json;
use axum::extract::State;
use gpuward_protocol::api::{EventRecord, Page};
use gpuward_protocol::{EventId, IncidentId, Timestamp};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::filter::Filter;
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::gpus;
use crate::http::{Paging, Query, Routes};
use crate::sql::{Conditions, Select};

/// With subqueries in place of a join, a host is looked up only for the events that make the page.
const SELECT: &str = "
    SELECT id, at, kind, source, code, pci, message, meaning, class, incident_id, model, driver, count,
           (SELECT name FROM hosts WHERE id = host_id) AS host, (SELECT simulated FROM hosts WHERE id = host_id) AS simulated
    FROM events WHERE true";

/// An event belongs to the card that was in its slot at the time.
const OF_CARD: &str = "EXISTS (
    SELECT FROM placements stay
    WHERE stay.gpu_id = ? AND stay.host_id = events.host_id AND stay.pci = events.pci
      AND (first_in_slot OR at >= since) AND (until IS NULL OR at < until))";

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_events));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Scope {
    /// A GPU's `id`.
    gpu: Option<String>,
    incident: Option<IncidentId>,
    /// Only faults.
    errors: Option<bool>,
}

/// List events, newest first
#[utoipa::path(get, path = "/api/v1/events", tag = "events", params(Scope, Filter, Paging),
    responses((status = OK, body = Page<EventRecord>)))]
async fn list_events(
    State(app): State<App>,
    Query(scope): Query<Scope>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<EventRecord>>> {
    let mut select = Select::new(SELECT);
    if let Some(gpu) = &scope.gpu {
        let key = Some(gpus::key_of(&app.readers, gpu).await?);
        // The first condition adds nothing but the use of an index.
        select
            .and("host_id = ANY(ARRAY(SELECT host_id FROM placements WHERE gpu_id = ?))", key)
            .and(OF_CARD, key);
    }
    if scope.errors == Some(true) {
        select.push(" AND NOT routine AND class IS NOT NULL");
    } else if filter.leaves_out_routine() {
        select.push(" AND NOT routine");
    }
    filter.by_facets(&mut select)?;
    select
        .and("words @@ ?::tsquery", filter.words()?)
        .and("incident_id = ?", scope.incident)
        .and("at >= ?", filter.from)
        .and("at <= ?", filter.to)
        .and_pair("(at, id) < ", paging.after::<(Timestamp, EventId)>()?)
        .push(" ORDER BY at DESC, id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |event: &EventRecord| (event.at, event.id)).await?))
}

pub async fn evidence_of(db: &mut PgConnection, incident: IncidentId) -> Result<Vec<EventRecord>> {
    let mut select = Select::new(SELECT);
    select.and("incident_id = ?", Some(incident)).push(" ORDER BY at, id LIMIT 100");
    Ok(select.build_query_as().fetch_all(db).await?)
}
