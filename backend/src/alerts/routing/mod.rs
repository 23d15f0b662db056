//! Who is told of an incident, and when.
//!
//! `decide` is the rules, with no SQL, and `telling` applies them to one incident. News is told in the transaction
//! that makes it. Where it may be part of a storm it is marked `unsettled` instead, and `router` takes it from there.
//!
//! Whoever tells of a beginning holds one advisory lock, so that servers cannot each let the first few of a storm
//! through. A transaction that holds other locks never waits for that one, nor does the router wait for a host's rows.

mod decide;
mod put_off;
mod router;
pub mod silences;
mod telling;
#[cfg(test)]
mod tests;

use gpuward_protocol::IncidentId;
pub use router::Router;

use self::telling::Standing;
use crate::error::Result;
use crate::incidents::storms;
use crate::signals::Signal;
use crate::work::Work;

/// The key of that lock.
const ROUTING: i64 = i64::from_be_bytes(*b"routing\0");

/// Tells each channel what it has not yet heard of an incident, so calling it again sends nothing.
pub async fn announce(work: &mut Work, id: IncidentId) -> Result<()> {
    silences::apply_to(work, id).await?;
    let standing = Standing::lock(work, id).await?;
    match standing {
        Standing { host_id: None, .. } => telling::tell(work, &standing).await,
        // The router has yet to tell of its beginning, and will tell of both.
        Standing { is_over: true, parent_id: None, unsettled: true, .. } => Ok(()),
        Standing { is_over: true, parent_id, .. } => {
            telling::tell(work, &standing).await?;
            if parent_id.is_some() { leave_to_router(work, id).await } else { Ok(()) }
        }
        _ if standing.is_muted(work).await? => put_off::note(work, id).await,
        _ => match storms::raise(work, id).await? {
            None if may_go_alone(work, id).await? => {
                telling::tell(work, &Standing { parent_id: None, ..standing }).await
            }
            _ => leave_to_router(work, id).await,
        },
    }
}

/// The same at the end of its own silence, when a channel that has heard it all is told that it is still open.
pub async fn remind(work: &mut Work, id: IncidentId) -> Result<()> {
    let update = sqlx::query("UPDATE incidents SET unsilenced_at = $2 WHERE id = $1");
    update.bind(id).bind(work.now).execute(work.db()).await?;
    announce(work, id).await
}

async fn may_go_alone(work: &mut Work, id: IncidentId) -> Result<bool> {
    // Asked first without the lock too, so that a storm's reports leave it free for other news.
    if storms::crowd_around(work, id).await?.is_some() {
        return Ok(false);
    }
    let lock = sqlx::query_scalar("SELECT pg_try_advisory_xact_lock($1)").bind(ROUTING);
    let is_locked: bool = lock.fetch_one(work.db()).await?;
    if !is_locked {
        work.signal(Signal::Routing);
    }
    Ok(is_locked && storms::crowd_around(work, id).await?.is_none())
}

async fn leave_to_router(work: &mut Work, id: IncidentId) -> Result<()> {
    sqlx::query("UPDATE incidents SET unsettled = true WHERE id = $1").bind(id).execute(work.db()).await?;
    Ok(())
}
