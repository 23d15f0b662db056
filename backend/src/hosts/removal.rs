//! Shutting an agent out, and retiring its host.

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use gpuward_protocol::api::Change;
use utoipa_axum::routes;

use super::{HostRecord, lock_named};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::Result;
use crate::http::{Path, Routes};
use crate::signals::Signal;
use crate::work::{About, Work};
use crate::{gpus, incidents, repairs};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::ADMINISTRATOR, routes!(revoke_host)).add(Access::ADMINISTRATOR, routes!(retire_host));
}

/// Revoke a host's credential. Its GPUs stay expected
#[utoipa::path(post, path = "/api/v1/hosts/{name}/revoke", tag = "hosts", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn revoke_host(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let host = lock_named(&mut work, &name).await?;
    shut_out(&mut work, &host).await?;
    work.audit(About::Host(host.id), "host.revoked", &format!("Revoked the credential of {name}")).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Retire a host. Its history stays, and its name is free again
#[utoipa::path(delete, path = "/api/v1/hosts/{name}", tag = "hosts", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn retire_host(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let host = lock_named(&mut work, &name).await?;
    retire(&mut work, host).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn shut_out(work: &mut Work, host: &HostRecord) -> Result<()> {
    sqlx::query("UPDATE hosts SET revoked = true WHERE id = $1").bind(host.id).execute(work.db()).await?;
    if let Some(repair) = repairs::Run::running_on(work, host.id).await? {
        repair.cancel(work).await?;
    }
    work.signal(Signal::Revoked(host.id));
    work.changed(Change::Fleet);
    Ok(())
}

pub(super) async fn retire(work: &mut Work, host: HostRecord) -> Result<()> {
    // First, because cancelling a repair that has not acted would lift its hold and reopen the node.
    repairs::holds::abandon(work, &host).await?;
    shut_out(work, &host).await?;
    sqlx::query("UPDATE hosts SET retired_at = coalesce(retired_at, $2), review_at = NULL WHERE id = $1")
        .bind(host.id)
        .bind(work.now)
        .execute(work.db())
        .await?;
    sqlx::query("DELETE FROM claims WHERE $1 IN (holder_id, claimant_id)")
        .bind(host.id)
        .execute(work.db())
        .await?;
    gpus::remove_all(work, host.id).await?;
    incidents::resolve_all(work, host.id, "The host was retired.").await?;
    work.audit(About::Host(host.id), "host.retired", &format!("Retired {}", host.name)).await
}
