//! GPUs: which cards each host is expected to have, and where each has been.

mod inventory;
mod memory;
mod pages;
mod seating;

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use sqlx::PgExecutor;

pub use inventory::{expected, reconcile, remove_all};
pub use pages::{details_on, routes};
pub use seating::Condition;

use crate::error::{Error, Result};
use crate::hosts::FRESH_FOR;
use crate::sql::Select;

pub const IDLE_AFTER: TimeDelta = TimeDelta::minutes(15);

/// Begins a query that can read `host_states`: the hosts, each with whether it is `reporting`.
pub fn with_states(now: Timestamp) -> Select {
    let mut select = Select::new(
        "WITH host_states AS NOT MATERIALIZED (
             SELECT hosts.*, last_report_at, (NOT revoked AND NOT stopped AND last_report_at > ",
    );
    select
        .push_bind(now - FRESH_FOR)
        .push(") IS TRUE AS reporting FROM hosts LEFT JOIN liveness ON host_id = id) ");
    select
}

/// The row behind a GPU's name in a URL.
pub async fn key_of(db: impl PgExecutor<'_>, id: &str) -> Result<i64> {
    let key =
        sqlx::query_scalar("SELECT id FROM gpus WHERE public_id = $1").bind(id).fetch_optional(db).await?;
    key.ok_or_else(|| Error::not_found(format!("GPU {id}")))
}
