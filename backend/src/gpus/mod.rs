//! GPUs: which cards each host is expected to have, and where each has been.

mod inventory;
mod memory;
mod pages;
mod seating;

use chrono::TimeDelta;
use sqlx::PgExecutor;

pub use inventory::{reconcile, remove_all};
pub use pages::{details, routes};
pub use seating::Condition;

use crate::error::{Error, Result};

pub const IDLE_AFTER: TimeDelta = TimeDelta::minutes(15);

/// The row behind a GPU's name in a URL.
pub async fn key_of(db: impl PgExecutor<'_>, id: &str) -> Result<i64> {
    let key =
        sqlx::query_scalar("SELECT id FROM gpus WHERE public_id = $1").bind(id).fetch_optional(db).await?;
    key.ok_or_else(|| Error::not_found(format!("GPU {id}")))
}
