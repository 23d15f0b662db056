//! Which host a credential speaks for.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuward_protocol::api::ProblemCode;
use gpuward_protocol::{BootId, HostId, Timestamp};
use sqlx::types::Json;

use super::HostRecord;
use crate::app::App;
use crate::error::{Error, Result};
use crate::ingest::Boot;

/// The host that a request speaks for.
#[derive(Clone)]
pub struct Agent {
    pub host_id: HostId,
    pub credential_hash: Vec<u8>,
    /// The boot in which it last reported, and when that began.
    pub boot: Option<(BootId, Boot)>,
}

impl Agent {
    /// Asks the database.
    pub async fn authenticate(app: &App, credential_hash: Vec<u8>) -> Result<Self> {
        let found = sqlx::query_as::<_, (HostId, bool, Option<BootId>, Option<Timestamp>, _)>(
            "SELECT id, revoked, boot_id, began_at, coalesce(superseded, '[]')
             FROM hosts LEFT JOIN (liveness JOIN boots USING (host_id, boot_id)) ON host_id = id
             WHERE credential_hash = $1",
        )
        .bind(&credential_hash)
        .fetch_optional(&app.pool)
        .await?;
        let is_known = found.is_some();
        let Some((host_id, false, boot, began_at, Json(superseded))) = found else {
            app.agents.lock().remove(&credential_hash);
            return Err(if is_known { revoked() } else { unknown() });
        };
        let agent = Self {
            host_id,
            credential_hash,
            boot: boot.zip(began_at.map(|began_at| Boot { began_at, superseded })),
        };
        app.agents.remember(agent.clone());
        Ok(agent)
    }

    /// Asks the database only about a credential that this server has not met.
    pub async fn recognise(app: &App, credential_hash: Vec<u8>) -> Result<Self> {
        let known = app.agents.lock().get(&credential_hash).cloned();
        match known {
            Some(agent) => Ok(agent),
            None => Box::pin(Self::authenticate(app, credential_hash)).await,
        }
    }

    /// Checks the credential again, against its host as that is stored.
    pub fn confirm(&self, app: &App, host: &HostRecord) -> Result<()> {
        let is_its_own = host.credential_hash == self.credential_hash;
        if is_its_own && !host.revoked {
            return Ok(());
        }
        app.agents.lock().remove(&self.credential_hash);
        Err(if is_its_own { revoked() } else { unknown() })
    }
}

/// The agents that this server has met, by their credentials' hashes.
///
/// An entry may be out of date, so nothing is stored or handed out on its word alone.
#[derive(Default)]
pub struct Agents(Mutex<HashMap<Vec<u8>, Agent>>);

impl Agents {
    pub fn remember(&self, agent: Agent) {
        self.lock().insert(agent.credential_hash.clone(), agent);
    }

    pub fn forget(&self, host: HostId) {
        self.lock().retain(|_, agent| agent.host_id != host);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Agent>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn revoked() -> Error {
    Error::new(ProblemCode::Revoked, "An administrator revoked this agent's credential, or retired its host.")
}

fn unknown() -> Error {
    Error::unauthenticated("This credential belongs to no host here. Enrol again.")
}
