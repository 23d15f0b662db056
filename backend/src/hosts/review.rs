//! Bringing a host's incidents and its repair up to date. Reports, clicks and timers all end here.

use gpuward_protocol::HostId;

use super::HostRecord;
use crate::error::Result;
use crate::events::NewEvent;
use crate::repairs::{Advance, Run};
use crate::work::{SERVER, Work};
use crate::{incidents, repairs};

/// Diagnoses `news`, moves any running repair on, and sets when to look again.
pub async fn review(work: &mut Work, host: &HostRecord, news: &[NewEvent<'_>]) -> Result<()> {
    // What follows is the server's own conclusion, whoever set it off.
    let caller = std::mem::replace(&mut work.actor, SERVER.to_owned());
    let mut repair = Run::running_on(work, host.id).await?;
    let mut recheck_at = incidents::diagnose(work, host, repair.as_ref(), news).await?;
    let mut deadline = None;
    while let Some(run) = repair.take() {
        let advance = run.advance(work, host).await?;
        if let Advance::Waiting(until) = advance {
            deadline = Some(until);
            break;
        }
        recheck_at = incidents::diagnose(work, host, None, &[]).await?;
        if let Advance::Failed(setback) = advance {
            repairs::follow_up(work, host, &setback).await?;
            repair = Run::running_on(work, host.id).await?;
        }
    }
    sqlx::query("UPDATE hosts SET review_at = $2 WHERE id = $1 AND review_at IS DISTINCT FROM $2")
        .bind(host.id)
        .bind(recheck_at.into_iter().chain(deadline).min())
        .execute(work.db())
        .await?;
    work.actor = caller;
    Ok(())
}

/// Has the watch review a host that `work` changed without loading it.
pub async fn review_soon(work: &mut Work, host: HostId) -> Result<()> {
    sqlx::query("UPDATE hosts SET review_at = $2 WHERE id = $1")
        .bind(host)
        .bind(work.now)
        .execute(work.db())
        .await?;
    Ok(())
}
