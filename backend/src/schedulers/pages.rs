//! Reading schedulers, bindings and outside holds, and changing a binding.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::api::{Binding, HostHeldOutside, NewBinding, Page, Scheduler};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::binding;
use super::node::{BoundNode, STALE_AFTER};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::Result;
use crate::hosts;
use crate::http::{Body, Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::work::Work;

const BINDINGS: &str = "SELECT bindings.*, name AS host, simulated FROM bindings JOIN hosts ON id = host_id
                        WHERE node IS NOT NULL AND retired_at IS NULL";

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(list_schedulers))
        .add(Access::VIEWER, routes!(list_bindings))
        .add(Access::VIEWER, routes!(list_outside_holds))
        .add(Access::ADMINISTRATOR, routes!(set_binding, clear_binding));
}

/// List the schedulers that gpuward acts in
#[utoipa::path(get, path = "/api/v1/schedulers", tag = "schedulers", params(Paging),
    responses((status = OK, body = Page<Scheduler>)))]
async fn list_schedulers(State(app): State<App>, paging: Paging) -> Result<Json<Page<Scheduler>>> {
    let mut select = Select::new("SELECT *, (error IS NULL AND read_at > ");
    select.push_bind(app.clock.now() - STALE_AFTER).push(
        ") IS NOT TRUE AS stale FROM schedulers, LATERAL (
             SELECT count(*) AS nodes, count(host_id) AS bound_nodes
             FROM scheduler_nodes LEFT JOIN bindings USING (scheduler, cluster, node)
             WHERE (scheduler, cluster) = (kind, schedulers.cluster) AND sighting IS NOT NULL
         ) counts WHERE true",
    );
    select.and("kind > ?", paging.after::<String>()?).push(" ORDER BY kind");
    Ok(Json(paging.fetch(&app.readers, &mut select, |scheduler: &Scheduler| scheduler.kind).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// A host's name.
    host: Option<String>,
    /// A node's name.
    node: Option<String>,
}

/// List the hosts that are bound to a node, by name
#[utoipa::path(get, path = "/api/v1/bindings", tag = "schedulers", params(Filter, Paging),
    responses((status = OK, body = Page<Binding>)))]
async fn list_bindings(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Binding>>> {
    let mut select = Select::new(BINDINGS);
    select
        .and("name = ?", filter.host)
        .and("node = ?", filter.node)
        .and("name > ?", paging.after::<String>()?)
        .push(" ORDER BY name");
    Ok(Json(paging.fetch(&app.readers, &mut select, |binding: &Binding| binding.host.clone()).await?))
}

/// List the hosts that someone else holds in their scheduler, by name
#[utoipa::path(get, path = "/api/v1/outside-holds", tag = "schedulers", params(Paging),
    responses((status = OK, body = Page<HostHeldOutside>)))]
async fn list_outside_holds(State(app): State<App>, paging: Paging) -> Result<Json<Page<HostHeldOutside>>> {
    #[derive(sqlx::FromRow)]
    struct Row {
        name: String,
        simulated: bool,
        #[sqlx(flatten)]
        node: BoundNode,
    }

    let mut select = Select::new(
        "SELECT bound_nodes.*, name, simulated FROM bound_nodes JOIN hosts ON id = host_id
         WHERE held_outside AND retired_at IS NULL",
    );
    select.and("name > ?", paging.after::<String>()?).push(" ORDER BY name");
    let Page { items, next } = paging.fetch(&app.readers, &mut select, |row: &Row| row.name.clone()).await?;
    let now = app.clock.now();
    let held =
        |row: Row| HostHeldOutside { host: row.name, simulated: row.simulated, node: row.node.at(now) };
    Ok(Json(Page { items: items.into_iter().map(held).collect(), next }))
}

/// Bind a host to a node. If the host is held, its old node is opened and the new one closed
#[utoipa::path(put, path = "/api/v1/hosts/{name}/binding", tag = "schedulers", params(("name" = String, Path)),
    request_body = NewBinding, responses((status = OK, body = Binding)))]
async fn set_binding(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(name): Path<String>,
    Body(new): Body<NewBinding>,
) -> Result<Json<Binding>> {
    let mut work = Work::begin(&app, &caller).await?;
    let host = hosts::lock_named(&mut work, &name).await?;
    binding::set(&mut work, &host, &new).await?;
    let binding =
        Select::new(BINDINGS).and("host_id = ?", Some(host.id)).build_query_as().fetch_one(work.db()).await?;
    work.commit().await?;
    Ok(Json(binding))
}

/// Bind a host to no node. gpuward's drain or taint on its old node is lifted
#[utoipa::path(delete, path = "/api/v1/hosts/{name}/binding", tag = "schedulers", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn clear_binding(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let host = hosts::lock_named(&mut work, &name).await?;
    binding::clear(&mut work, &host).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
