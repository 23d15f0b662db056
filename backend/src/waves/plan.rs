//! Which hosts a rollout takes, and in which waves.

use std::collections::BTreeSet;

use gpuward_protocol::api::NewRollout;
use gpuward_protocol::{HostId, IncidentId, RepairKind};
use sqlx::PgConnection;

use crate::error::{Error, Result};
use crate::{hosts, incidents};

const MAX_WAVE_SIZE: u32 = 1000;

pub struct Plan {
    pub repair: RepairKind,
    pub wave_size: u32,
    canary: bool,
    /// In the order of the hosts' names.
    pub targets: Vec<(HostId, Option<IncidentId>)>,
}

impl Plan {
    pub async fn new(db: &mut PgConnection, new: &NewRollout) -> Result<Self> {
        let repair = new.request.repair;
        let repair = repair.ok_or_else(|| Error::invalid("Name the repair in `request.repair`."))?;
        if repair == RepairKind::StopProcess {
            return Err(Error::invalid("A process runs on one host, so stop it there and not in waves."));
        }
        let wave_size = new.wave_size.unwrap_or(1);
        if !(1..=MAX_WAVE_SIZE).contains(&wave_size) {
            return Err(Error::invalid(format!("The wave size must be from 1 to {MAX_WAVE_SIZE}.")));
        }
        let targets = match (new.hosts.is_empty(), new.incidents.is_empty()) {
            (false, true) => hosts::select(db, &new.hosts).await?.into_iter().map(|id| (id, None)).collect(),
            (true, false) => hosts_of(db, &new.incidents).await?,
            _ => return Err(Error::invalid("Give either `hosts`, by names or labels, or `incidents`.")),
        };
        Ok(Self { repair, wave_size, canary: new.canary, targets })
    }

    /// The wave of the host at `position`, if every host before it passes. Both count from 1.
    pub fn wave_of(&self, position: u32) -> u32 {
        let canaries = u32::from(self.canary);
        canaries + (position - canaries).div_ceil(self.wave_size)
    }
}

async fn hosts_of(db: &mut PgConnection, ids: &[IncidentId]) -> Result<Vec<(HostId, Option<IncidentId>)>> {
    let found: Vec<(HostId, String, IncidentId)> = sqlx::query_as(
        "SELECT host_id, name, incidents.id FROM incidents JOIN hosts ON hosts.id = host_id
         WHERE incidents.id = ANY($1) ORDER BY name, host_id, incidents.id",
    )
    .bind(ids.iter().map(|id| id.0).collect::<Vec<_>>())
    .fetch_all(&mut *db)
    .await?;
    let known: BTreeSet<_> = found.iter().map(|(.., id)| id).collect();
    if let Some(id) = ids.iter().find(|id| !known.contains(id)) {
        // A storm or an outage does exist, and this says why it cannot be repaired.
        incidents::host_of(db, *id).await?;
        return Err(Error::not_found(format!("incident {id}")));
    }
    if let Some([(_, name, first), (.., second)]) = found.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(Error::invalid(format!(
            "Incidents {first} and {second} are both on {name}. A host gets one turn, so leave one out."
        )));
    }
    Ok(found.into_iter().map(|(host, _, incident)| (host, Some(incident))).collect())
}
