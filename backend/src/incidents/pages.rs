//! Reading incidents.

use axum::Json;
use axum::extract::State;
use gpuward_protocol::api::{EarlierCase, Incident, IncidentDetail, IncidentFilter, IncidentOrder, Page};
use gpuward_protocol::{Class, FindingKind, HostId, IncidentId, Severity};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{cases, outages, storms};
use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Paging, Path, Query, Routes};
use crate::sql::{Conditions, LOOKUPS, Select};
use crate::{events, gpus, repairs};

/// One of many hosts is listed under the first. As a union, that can be read in the order of the hosts' names.
const SELECT: &str = "
    SELECT * FROM (
        SELECT incidents.*, hosts.name AS host, simulated, cardinality(host_ids) AS outage_hosts,
               storms.hosts AS storm_hosts,
               CASE severity WHEN 'info' THEN 0 WHEN 'warning' THEN 1 ELSE 2 END AS gravity,
               CASE WHEN resolved_at IS NOT NULL THEN 'resolved'
                    WHEN EXISTS (SELECT FROM repairs WHERE incident_id = incidents.id AND state = 'running')
                    THEN 'repairing' ELSE 'open' END AS state
        FROM incidents LEFT JOIN outages ON outages.incident_id = incidents.id
        LEFT JOIN storms ON storms.incident_id = incidents.id
        JOIN (SELECT id, host_id FROM incidents
              UNION ALL SELECT incident_id, host_ids[1] FROM outages
              UNION ALL SELECT incident_id, first_host_id FROM storms) named (incident, host) ON incident = incidents.id
        JOIN hosts ON hosts.id = named.host
    ) incidents WHERE true";

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_incidents)).add(Access::VIEWER, routes!(get_incident));
}

pub async fn find(db: &mut PgConnection, id: IncidentId) -> Result<Incident> {
    let incident = Select::new(SELECT).and("id = ?", Some(id)).build_query_as().fetch_optional(db).await?;
    incident.ok_or_else(|| Error::not_found(format!("incident {id}")))
}

/// For what can only be done to the incident of one host.
pub async fn host_of(db: &mut PgConnection, id: IncidentId) -> Result<HostId> {
    subject_of(db, id).await?.ok_or_else(|| {
        Error::conflict(format!(
            "Incident {id} is about many hosts, and ends when theirs do. Use one host's own incident."
        ))
    })
}

/// `None` for an outage or a storm.
pub async fn subject_of(db: &mut PgConnection, id: IncidentId) -> Result<Option<HostId>> {
    let host =
        sqlx::query_scalar("SELECT host_id FROM incidents WHERE id = $1").bind(id).fetch_optional(db).await?;
    host.ok_or_else(|| Error::not_found(format!("incident {id}")))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    state: Option<IncidentFilter>,
    severity: Option<Severity>,
    class: Option<Class>,
    kind: Option<FindingKind>,
    /// A host's name.
    host: Option<String>,
    /// A GPU's `id`.
    gpu: Option<String>,
    assignee: Option<String>,
    assigned: Option<bool>,
    acknowledged: Option<bool>,
    /// The incidents that are part of this outage or storm.
    parent: Option<IncidentId>,
    /// Leave out those that are part of an outage or a storm, which stands for them.
    folded: Option<bool>,
    /// The open incidents that this silence mutes.
    silence: Option<i64>,
    #[param(inline)]
    sort: Option<IncidentOrder>,
}

/// List incidents, newest first unless sorted otherwise
#[utoipa::path(get, path = "/api/v1/incidents", tag = "incidents", params(Filter, Paging),
    responses((status = OK, body = Page<Incident>)))]
async fn list_incidents(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Incident>>> {
    let mut select = Select::new(SELECT);
    select.push(match filter.state {
        None => "",
        Some(IncidentFilter::Open) => " AND resolved_at IS NULL",
        Some(IncidentFilter::Repairing) => " AND resolved_at IS NULL AND state = 'repairing'",
        Some(IncidentFilter::Resolved) => " AND resolved_at IS NOT NULL",
    });
    if let Some(gpu) = &filter.gpu {
        select.and("gpu_ids @> ARRAY[?]", Some(gpus::key_of(&app.readers, gpu).await?));
    }
    if filter.folded == Some(true) {
        select.push(" AND parent_id IS NULL");
    }
    select
        .and("host_id IN (SELECT id FROM hosts WHERE name = ?)", filter.host)
        .and("severity = ?", filter.severity)
        .and("class = ?", filter.class)
        .and("kind = ?", filter.kind)
        .and("assignee = ?", filter.assignee)
        .and("(assignee IS NOT NULL) = ?", filter.assigned)
        .and("(acknowledged_by IS NOT NULL) = ?", filter.acknowledged)
        .and("parent_id = ?", filter.parent)
        .and("host_id IS NOT NULL AND silence_id = ?", filter.silence);
    Ok(Json(sorted(&app, &mut select, filter.sort.unwrap_or_default(), &paging).await?))
}

async fn sorted(
    app: &App,
    select: &mut Select,
    order: IncidentOrder,
    paging: &Paging,
) -> Result<Page<Incident>> {
    use IncidentOrder::{Gravest, Host, HostReversed, Mildest, Newest, Oldest};
    let after = paging.after::<(Severity, String, IncidentId)>()?;
    let id = after.as_ref().map(|&(.., id)| id);
    let by_severity = after.as_ref().map(|&(severity, _, id)| (severity as i32, id));
    let by_host = after.map(|(_, host, id)| (host, id));
    match order {
        Newest => select.and("id < ?", id).push(" ORDER BY id DESC"),
        Oldest => select.and("id > ?", id).push(" ORDER BY id"),
        Gravest => select.and_pair("(gravity, id) < ", by_severity).push(" ORDER BY gravity DESC, id DESC"),
        Mildest => select.and_pair("(gravity, id) > ", by_severity).push(" ORDER BY gravity, id"),
        Host => select.and_pair("(host, id) > ", by_host).push(" ORDER BY host, id"),
        HostReversed => select.and_pair("(host, id) < ", by_host).push(" ORDER BY host DESC, id DESC"),
    };
    paging.fetch(&app.readers, select, |it: &Incident| (it.severity, it.host.clone(), it.id)).await
}

/// One incident, with its evidence, repairs and timeline
#[utoipa::path(get, path = "/api/v1/incidents/{id}", tag = "incidents", params(("id" = i64, Path)),
    responses((status = OK, body = IncidentDetail)))]
async fn get_incident(State(app): State<App>, Path(id): Path<IncidentId>) -> Result<Json<IncidentDetail>> {
    // One snapshot, so that a repair never shows as finished under an incident that it has yet to resolve.
    let mut db = app.readers.begin_with(LOOKUPS).await?;
    let incident = find(&mut db, id).await?;
    let gpus = sqlx::query_as(
        "SELECT public_id AS id, pci, (card ->> 'index')::integer AS index, card ->> 'model' AS model,
                card ->> 'serial' AS serial
         FROM incidents JOIN gpus ON gpus.id = ANY(gpu_ids) WHERE incidents.id = $1 ORDER BY pci",
    );
    let timeline =
        sqlx::query_as("SELECT * FROM audit_log WHERE incident_id = $1 ORDER BY id DESC LIMIT 200");
    let mut holds = match subject_of(&mut db, id).await? {
        Some(host) => repairs::holds::on_host(&mut db, host).await?,
        None => Vec::new(),
    };
    holds.retain(|hold| hold.incident_id == Some(id));
    let detail = IncidentDetail {
        incident,
        gpus: gpus.bind(id).fetch_all(&mut *db).await?,
        ladder: cases::case(&mut db, id).await?.ladder,
        evidence: events::evidence_of(&mut db, id).await?,
        decision: crate::automation::decision_on(&mut db, id).await?,
        repairs: repairs::of_incident(&mut db, id).await?,
        timeline: timeline.bind(id).fetch_all(&mut *db).await?,
        holds,
        earlier: earlier_cases(&mut db, id).await?,
        outage: outages::find_outage(&mut db, id, app.clock.now()).await?,
        storm: storms::find_storm(&mut db, id).await?,
    };
    db.commit().await?;
    Ok(Json(detail))
}

/// A fault of a whole host lists every card, and so says nothing of any one of them.
///
/// The `+ 0` keeps the planner from reading the index of all earlier incidents.
async fn earlier_cases(db: &mut PgConnection, id: IncidentId) -> Result<Vec<EarlierCase>> {
    let query = sqlx::query_as(
        "SELECT past.id, name AS host, past.title, past.opened_at, past.resolution, past.false_alarm,
                CASE WHEN past.host_id <> own.host_id THEN 'card'
                     WHEN cardinality(past.slots) > 1 OR cardinality(own.slots) > 1 THEN 'host'
                     WHEN past.gpu_ids && own.gpu_ids THEN 'card'
                     WHEN past.slots && own.slots THEN 'slot' ELSE 'host' END AS same
         FROM incidents own
         JOIN incidents past ON past.host_id = own.host_id OR (past.gpu_ids && own.gpu_ids AND cardinality(past.slots) = 1)
         JOIN hosts ON hosts.id = past.host_id
         WHERE own.id = $1 AND past.id + 0 < own.id AND (past.severity <> 'info' AND past.diagnosed OR past.kind = own.kind)
         ORDER BY past.id DESC LIMIT 10",
    );
    Ok(query.bind(id).fetch_all(db).await?)
}
