//! Holds every route to the rule that a change is in the audit log under its caller's name.
//!
//! It runs in debug builds only, where it fails the request, and so whichever test made it. PostgreSQL's own
//! counts say whether a transaction wrote anything, so a request that changes nothing needs no entry.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::anyhow;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use gpuward_protocol::Timestamp;
use sqlx::PgConnection;

use crate::error::Result;

/// The ends of the paths that take a `POST` only because their question needs a body.
const QUESTIONS: [&str; 3] = ["/explain", "/preview", "/rehearsal"];

tokio::task_local! {
    static TRAIL: Arc<Trail>;
}

/// What one request has done so far.
#[derive(Default)]
struct Trail {
    caller: String,
    began_work: AtomicBool,
    audited: AtomicBool,
}

/// Runs a request that `caller` made.
pub async fn watched(caller: String, request: Request, next: Next) -> Result<Response> {
    let path = request.uri().path();
    if !cfg!(debug_assertions) || request.method().is_safe() || QUESTIONS.iter().any(|it| path.ends_with(it))
    {
        return Ok(next.run(request).await);
    }
    let route = format!("{} {path}", request.method());
    let trail = Arc::new(Trail { caller, ..Trail::default() });
    let response = TRAIL.scope(trail.clone(), next.run(request)).await;
    if response.status().is_success() && !trail.began_work.load(Ordering::Relaxed) {
        return Err(anyhow!("{route} succeeded with no `Work`, so nothing audits it").into());
    }
    Ok(response)
}

/// One transaction of a watched request.
pub struct Watch {
    trail: Arc<Trail>,
    written_before: i64,
}

impl Watch {
    pub async fn begin(db: &mut PgConnection) -> Result<Option<Self>> {
        let Ok(trail) = TRAIL.try_with(Arc::clone) else { return Ok(None) };
        trail.began_work.store(true, Ordering::Relaxed);
        Ok(Some(Self { trail, written_before: rows_written(db).await? }))
    }

    /// Comes just before the commit of the transaction that began at `now`.
    pub async fn check(self, db: &mut PgConnection, now: Timestamp) -> Result<()> {
        let Trail { caller, audited, .. } = &*self.trail;
        let entry = sqlx::query("SELECT FROM audit_log WHERE at = $1 AND actor = $2 LIMIT 1");
        if entry.bind(now).bind(caller).fetch_optional(&mut *db).await?.is_some() {
            audited.store(true, Ordering::Relaxed);
        }
        if !audited.load(Ordering::Relaxed) && rows_written(db).await? > self.written_before {
            return Err(
                anyhow!("a request changed rows, and put nothing in the audit log as {caller}").into()
            );
        }
        Ok(())
    }
}

/// It includes some of the connection's earlier transactions, so only a difference means anything.
async fn rows_written(db: &mut PgConnection) -> Result<i64> {
    let query = "SELECT sum(pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
                            + pg_stat_get_xact_tuples_deleted(oid))::bigint
                 FROM pg_class WHERE relkind = 'r' AND relnamespace = quote_ident(current_schema())::regnamespace";
    Ok(sqlx::query_scalar(query).fetch_one(db).await?)
}
