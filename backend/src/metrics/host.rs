//! One host's GPU metrics. Every host is scraped, so this is one query by index.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use gpuward_diagnosis::exposition;
use gpuward_protocol::agent::{Inventory, Status};
use sqlx::types::Json;

use super::targets::SLASH;
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::{self, FRESH_FOR};
use crate::http::Path;
use crate::telemetry;

#[derive(sqlx::FromRow)]
struct Row {
    name: String,
    simulated: bool,
    reporting: bool,
    inventory: Json<Inventory>,
    status: Json<Status>,
    /// Those of its report with the newest sample, if that is fresh.
    frames: Option<Vec<u8>>,
}

/// A host's GPU metrics under dcgm-exporter's names, in Prometheus's text format. What is stale is left out
#[utoipa::path(get, path = "/metrics/hosts/{name}", tag = "metrics", params(("name" = String, Path)),
    responses((status = OK, body = str)))]
pub async fn get_host_metrics(
    State(app): State<App>,
    Path(name): Path<String>,
    request: HeaderMap,
) -> Result<Response> {
    let now = app.clock.now();
    let mut select = hosts::with_states(now);
    select
        .push("SELECT name, simulated, reporting, inventory, status - 'survey' AS status, (")
        .push("SELECT data FROM recent_frames WHERE host_id = hosts.id AND last_at > ")
        .push_bind(now - FRESH_FOR)
        .push(" AND received_at > ")
        .push_bind(now - FRESH_FOR)
        .push(" ORDER BY last_at DESC LIMIT 1) AS frames FROM host_states hosts WHERE retired_at IS NULL AND name IN (")
        .push_bind(&name)
        .push(", ")
        .push_bind(name.replace(SLASH, "/"))
        .push(") ORDER BY length(name) DESC LIMIT 1");
    let row: Option<Row> = select.build_query_as().fetch_optional(&app.pool).await?;
    let row = row.ok_or_else(|| Error::not_found(format!("host called {name}")))?;
    let frame = row.frames.as_deref().map(telemetry::StoredFrame::newest_in).transpose()?.flatten();
    let text = exposition::render(&exposition::Host {
        name: &row.name,
        simulated: row.simulated,
        driver_version: row.inventory.versions.driver.as_deref(),
        cards: &row.inventory.cards,
        status: row.reporting.then_some(&row.status.0),
        samples: &frame.map(telemetry::StoredFrame::into_slots).unwrap_or_default(),
    });
    Ok(super::page(&request, text))
}
