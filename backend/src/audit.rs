//! Reading the audit log. [`Work`](crate::work::Work) writes it.

mod watch;

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, Utc};
use gpuward_protocol::api::{AuditEntry, Page};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

pub use self::watch::{Watch, watched};
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::{Paging, Query, Routes};
use crate::sql::{Conditions, Select};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_audit_log));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// A user's name, `token:NAME`, `policy:NAME` or `gpuward`.
    actor: Option<String>,
    /// An action such as `hold.placed`, or its first word for all of that family.
    action: Option<String>,
    /// A host's name. Retired hosts of that name count too.
    host: Option<String>,
    from: Option<DateTime<Utc>>,
    to: Option<DateTime<Utc>>,
}

/// The audit log, newest first
#[utoipa::path(get, path = "/api/v1/audit", tag = "access", params(Filter, Paging),
    responses((status = OK, body = Page<AuditEntry>)))]
async fn list_audit_log(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<AuditEntry>>> {
    let mut select = Select::new(
        "SELECT audit_log.*, hosts.name AS host, simulated IS TRUE AS simulated
         FROM audit_log LEFT JOIN hosts ON hosts.id = host_id WHERE true",
    );
    let is_family = filter.action.as_ref().is_some_and(|action| !action.contains('.'));
    select
        .and("actor = ?", filter.actor)
        .and(if is_family { "split_part(action, '.', 1) = ?" } else { "action = ?" }, filter.action)
        .and("hosts.name = ?", filter.host)
        .and("at >= ?", filter.from)
        .and("at <= ?", filter.to)
        .and("audit_log.id < ?", paging.after::<i64>()?)
        .push(" ORDER BY audit_log.id DESC");
    Ok(Json(paging.fetch(&app.readers, &mut select, |entry: &AuditEntry| entry.id).await?))
}
