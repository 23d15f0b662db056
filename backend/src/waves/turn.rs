//! Starting the repair of one host whose wave has come.

use gpuward_protocol::api::{Change, Origin, RolloutState, TurnState};
use gpuward_protocol::{HostId, IncidentId, RepairId};

use super::conductor::note_endings;
use super::control::Record;
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::{self, HostRecord};
use crate::work::{SERVER, Work};
use crate::{automation, incidents, repairs};

enum Attempt {
    Started(RepairId),
    Wait(String),
    NotNeeded(&'static str),
    Blocked(String),
}

pub async fn take(app: &App, id: i64, position: i32) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let mut rollout = Record::lock(&mut work, id).await?;
    // A large wave takes a while to start, and its first host may have failed already.
    note_endings(&mut work, &mut rollout).await?;
    let turn: Option<(HostId, Option<IncidentId>)> = sqlx::query_as(
        "SELECT host_id, incident_id FROM turns
         WHERE (rollout_id, position) = ($1, $2) AND state = 'pending' AND wave IS NOT NULL",
    )
    .bind(id)
    .bind(position)
    .fetch_optional(work.db())
    .await?;
    let Some((host, incident)) = turn.filter(|_| rollout.state == RolloutState::Running) else {
        return work.commit().await;
    };
    let host = HostRecord::lock(&mut work, host).await?;
    let (state, detail, repair) = match attempt(&mut work, &rollout, &host, incident).await? {
        Attempt::Started(repair) => (TurnState::Running, None, Some(repair)),
        Attempt::Wait(reason) => (TurnState::Pending, Some(reason), None),
        Attempt::NotNeeded(reason) => (TurnState::Skipped, Some(reason.to_owned()), None),
        Attempt::Blocked(obstacle) if rollout.skip_blocked => (TurnState::Skipped, Some(obstacle), None),
        Attempt::Blocked(obstacle) => {
            rollout.stop(&mut work, &host.name, &obstacle).await?;
            (TurnState::Failed, Some(obstacle), None)
        }
    };
    let stored = sqlx::query(
        "UPDATE turns SET (state, detail, repair_id) = ($3, $4, $5)
         WHERE (rollout_id, position) = ($1, $2) AND (state, detail) IS DISTINCT FROM ($3, $4)",
    );
    let stored = stored.bind(id).bind(position).bind(state).bind(detail).bind(repair);
    if stored.execute(work.db()).await?.rows_affected() > 0 {
        work.changed(Change::Repairs);
    }
    work.commit().await
}

async fn attempt(
    work: &mut Work,
    rollout: &Record,
    host: &HostRecord,
    incident: Option<IncidentId>,
) -> Result<Attempt> {
    if host.retired_at.is_some() {
        return Ok(Attempt::NotNeeded("The host was retired."));
    }
    if let Some(incident) = incident
        && incidents::case(work.db(), incident).await?.resolution.is_some()
    {
        return Ok(Attempt::NotNeeded("Its incident was resolved before its turn came."));
    }
    if repairs::Run::running_on(work, host.id).await?.is_some() {
        return Ok(Attempt::Wait(format!("Another repair is running on {}.", host.name)));
    }
    // After this server's own downtime, a host needs a moment to be heard again.
    if !host.is_reporting(work.now) && !host.revoked && !host.has_gone(work) {
        return Ok(Attempt::Wait(format!("Waiting for {} to report.", host.name)));
    }
    let now = work.now;
    let preview = match repairs::preview(work.db(), host, incident, &rollout.request, now).await {
        Err(Error::Refused(_, cause)) => return Ok(Attempt::Blocked(cause)),
        preview => preview?,
    };
    if let Some(obstacle) = preview.obstacle {
        return Ok(Attempt::Blocked(obstacle));
    }
    if let Some(reason) = automation::admit(work, host, preview.repair, Origin::Rollout).await? {
        return Ok(Attempt::Wait(reason));
    }
    // The repair and its hold are the person's who asked for them.
    let server = std::mem::replace(&mut work.actor, rollout.started_by.clone());
    let repair = repairs::start(work, host, incident, &rollout.request, Origin::Rollout).await?;
    work.actor = server;
    hosts::review(work, host, &[]).await?;
    Ok(Attempt::Started(repair))
}
