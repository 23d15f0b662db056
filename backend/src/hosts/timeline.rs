//! All that has happened to a host, in one list.

use axum::Json;
use axum::extract::State;
use gpuward_protocol::api::{Breakdown, HostEntry, HostTopic, LayerOutcome, Page, Rung};
use gpuward_protocol::{HostId, IncidentId, Timestamp};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_host_timeline));
}

/// Among entries of one moment, the ids put what a host reported before what was made of it.
fn select(host: HostId) -> Select {
    let mut select = Select::new(
        r#"SELECT * FROM (
             SELECT host_id, 'a' || lpad(id::text, 19, '0') COLLATE "C" AS id, at,
                    CASE WHEN kind IN ('boot', 'resume') THEN 'change' ELSE 'event' END AS topic,
                    message, NULL AS actor, incident_id, kind, source, code, pci, meaning, class, NULL AS action,
                    routine AS is_routine, routine AS is_passed_probe
             FROM events
             UNION ALL
             SELECT host_id, 'b' || lpad(id::text, 19, '0') COLLATE "C", at, 'change',
                    format('%s changed from %s to %s.', part, before, version),
                    NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, false
             FROM host_versions WHERE before IS NOT NULL
             UNION ALL
             SELECT host_id, 'c' || lpad(id::text, 19, '0') COLLATE "C", at,
                    CASE WHEN action LIKE 'hold.%' OR action LIKE 'node.%' THEN 'hold'
                         WHEN action LIKE 'repair.%' THEN 'repair'
                         WHEN incident_id IS NOT NULL THEN 'incident' ELSE 'change' END,
                    summary, actor, incident_id, NULL, NULL, NULL, NULL, NULL, NULL, action,
                    action LIKE 'repair.step%' AND action <> 'repair.step_failed', false
             FROM audit_log WHERE action <> 'hold.placed'
             UNION ALL
             -- A repair's holds have no audit rows of their own.
             SELECT host_id, letter || lpad(id::text, 19, '0') COLLATE "C", at, 'hold',
                    format(words, coalesce('the GPU at ' || pci, 'the whole host'), reason),
                    actor, incident_id, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, false
             FROM holds, LATERAL (VALUES ('d', since, 'Held %s: %s', owner),
                                         ('e', released_at, 'The hold on %s ended. It was for: %s', NULL)
                         ) moments (letter, at, words, actor)
             WHERE at IS NOT NULL
         ) entries WHERE true"#,
    );
    select.and("host_id = ?", Some(host));
    select
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// With none, probes that passed or were skipped and a repair's good steps are left out.
    #[param(inline)]
    topic: Option<HostTopic>,
}

/// List a host's events, incidents, repairs, holds and changes, newest first
#[utoipa::path(get, path = "/api/v1/hosts/{name}/timeline", tag = "hosts",
    params(("name" = String, Path), Filter, Paging), responses((status = OK, body = Page<HostEntry>)))]
async fn list_host_timeline(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<HostEntry>>> {
    let host = sqlx::query_scalar(
        "SELECT id FROM hosts WHERE name = $1 ORDER BY retired_at DESC NULLS FIRST LIMIT 1",
    );
    let host = host.bind(&name).fetch_optional(&app.readers).await?;
    let mut select = select(host.ok_or_else(|| Error::not_found(format!("host called {name}")))?);
    select.push(match filter.topic {
        None => " AND NOT is_routine",
        Some(HostTopic::Event) => "",
        // It changes nothing but the index that is used.
        Some(_) => " AND NOT is_passed_probe",
    });
    select
        .and("topic = ?", filter.topic)
        .and_pair("(at, id) < ", paging.after::<(Timestamp, String)>()?)
        .push(" ORDER BY at DESC, id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |entry: &HostEntry| (entry.at, entry.id.clone())).await?))
}

/// The lowest layer that fails, if one does, with what has changed since it last passed.
pub async fn breakdown(db: &mut PgConnection, host: HostId, ladder: &[Rung]) -> Result<Option<Breakdown>> {
    let Some(&Rung { layer, .. }) = ladder.iter().find(|rung| rung.outcome == LayerOutcome::Fail) else {
        return Ok(None);
    };
    let passed_at = sqlx::query_scalar("SELECT at FROM last_passes WHERE host_id = $1 AND layer = $2");
    let passed_at: Option<Timestamp> = passed_at.bind(host).bind(layer).fetch_optional(&mut *db).await?;
    let mut changes = select(host);
    changes
        .and("at >= ?", passed_at)
        .push(" AND NOT is_routine AND topic = 'change' AND (action IS NULL OR action LIKE 'gpu.%') ORDER BY at, id LIMIT 20");
    let incident = sqlx::query_as(
        "SELECT id, advice FROM incidents
         WHERE host_id = $1 AND resolved_at IS NULL AND class <> 'application'
           AND ladder @> jsonb_build_array(jsonb_build_object('layer', $2::text, 'outcome', 'fail'))
         ORDER BY severity = 'critical' DESC, id DESC LIMIT 1",
    );
    let incident: Option<(IncidentId, String)> =
        incident.bind(host).bind(layer).fetch_optional(&mut *db).await?;
    let (incident_id, advice) = incident.unzip();
    let changes = changes.build_query_as().fetch_all(db).await?;
    Ok(Some(Breakdown { layer, passed_at, changes, incident_id, advice }))
}
