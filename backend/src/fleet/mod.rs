//! The fleet at a glance.

mod layout;
mod map;
mod needs;

use axum::Json;
use axum::extract::State;
use gpuward_protocol::api::{Fleet, HostCounts};
use utoipa_axum::routes;

use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::Routes;
use crate::{census, hosts};

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(get_fleet))
        .add(Access::VIEWER, routes!(needs::get_needs))
        .add(Access::VIEWER, routes!(map::get_map));
}

/// Counts of GPUs, hosts and open incidents
#[utoipa::path(get, path = "/api/v1/fleet", tag = "fleet", responses((status = OK, body = Fleet)))]
async fn get_fleet(State(app): State<App>) -> Result<Json<Fleet>> {
    let (at, gpus, hosts) = census::examine(&app, |census| {
        let mut hosts = HostCounts { total: 0, reporting: 0, simulated: 0 };
        for host in census.hosts() {
            hosts.total += 1;
            hosts.reporting += i64::from(host.reporting);
            hosts.simulated += i64::from(host.simulated);
        }
        Ok((census.at, census::count(census.hosts()), hosts))
    })
    .await?;
    let incidents = sqlx::query_as(
        "SELECT count(*) FILTER (WHERE severity = 'critical') AS critical,
                count(*) FILTER (WHERE severity = 'warning') AS warning,
                count(*) FILTER (WHERE severity = 'info') AS info
         FROM incidents WHERE resolved_at IS NULL AND parent_id IS NULL",
    )
    .fetch_one(&app.pool)
    .await?;
    let claims = hosts::claims::count_waiting(&app).await?;
    Ok(Json(Fleet { at, gpus, hosts, incidents, claims }))
}
