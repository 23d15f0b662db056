//! A set of hosts, by names or labels.

use std::collections::HashSet;

use gpuward_protocol::HostId;
use gpuward_protocol::api::HostSelector;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::HostRecord;
use crate::error::{Error, Result};
use crate::work::Work;

/// Locks the host that a request names.
pub async fn lock_named(work: &mut Work, name: &str) -> Result<HostRecord> {
    HostRecord::lock_by_name(work, name).await?.ok_or_else(|| Error::not_found(format!("host called {name}")))
}

/// The hosts that `selector` picks now, by name. A misspelt name or a set with no host in it is refused.
pub async fn select(db: &mut PgConnection, selector: &HostSelector) -> Result<Vec<HostId>> {
    if selector.is_empty() {
        return Err(Error::invalid("No host is chosen. Give `names` or `labels`."));
    }
    let hosts: Vec<(HostId, String)> = sqlx::query_as(
        "SELECT id, name FROM hosts
         WHERE retired_at IS NULL AND (name = ANY($1) OR $2 <> '{}' AND labels @> $2)
         ORDER BY name",
    )
    .bind(&selector.names)
    .bind(Json(&selector.labels))
    .fetch_all(db)
    .await?;
    let found: HashSet<_> = hosts.iter().map(|(_, name)| name).collect();
    if let Some(name) = selector.names.iter().find(|name| !found.contains(name)) {
        return Err(Error::not_found(format!("host called {name}")));
    }
    if hosts.is_empty() {
        return Err(Error::invalid("No host has all of these labels. The list of hosts shows their labels."));
    }
    Ok(hosts.into_iter().map(|(id, _)| id).collect())
}
