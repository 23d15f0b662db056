//! Finding jobs and users for the search box.

use gpuward_protocol::api::JobKind;
use sqlx::PgConnection;

use crate::error::Result;

/// How many of the latest jobs are searched by part of a name. An older one is found by its whole name.
pub(super) const RECENT: i64 = 50_000;

pub struct Found {
    /// Whole names first, and then the newest.
    pub jobs: Vec<FoundJob>,
    pub users: Vec<String>,
}

#[derive(sqlx::FromRow)]
pub struct FoundJob {
    pub id: i64,
    pub kind: JobKind,
    pub name: String,
    pub user: Option<String>,
    pub simulated: bool,
}

/// The keys that a job with this whole name may have.
pub(super) fn keys_named(name: &str) -> [String; 3] {
    [JobKind::Slurm, JobKind::Pod, JobKind::Container].map(|kind| format!("{kind}:{name}"))
}

/// At most `limit` jobs and as many users, whose names hold `text`.
pub async fn find(db: &mut PgConnection, text: &str, limit: i64) -> Result<Found> {
    let keys = keys_named(text);
    let jobs = sqlx::query_as(
        "SELECT id, kind, name, owner AS user, simulated FROM (
             SELECT * FROM jobs WHERE key = ANY($4)
             UNION
             SELECT * FROM (SELECT * FROM jobs ORDER BY id DESC LIMIT $3) recent
             WHERE kind <> 'hidden' AND strpos(lower(name), lower($1)) > 0
         ) found ORDER BY name = $1 DESC, id DESC LIMIT $2",
    );
    let jobs = jobs.bind(text).bind(limit).bind(RECENT).bind(keys.as_slice()).fetch_all(&mut *db).await?;
    let users = sqlx::query_scalar(
        "SELECT owner FROM (
             (SELECT owner FROM jobs WHERE owner = $1 LIMIT 1)
             UNION
             SELECT * FROM (SELECT owner FROM jobs ORDER BY id DESC LIMIT $3) recent
             WHERE strpos(lower(owner), lower($1)) > 0
         ) found ORDER BY owner = $1 DESC, owner LIMIT $2",
    );
    Ok(Found { jobs, users: users.bind(text).bind(limit).bind(RECENT).fetch_all(db).await? })
}
