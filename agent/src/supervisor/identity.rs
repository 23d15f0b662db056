//! Who this host is to the server, and in which boot its agent ran last.

use anyhow::{Context, bail};
use gpuward_protocol::agent::{Enrolment, Run};
use gpuward_protocol::{BootId, HostId, Stamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::state::StateDir;
use crate::uplink::Uplink;

const FILE: &str = "identity.json";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    /// Made here and stored before the server sees it, so that enrolling twice is harmless.
    pub credential: String,
    /// `None` until the first enrolment.
    pub host: Option<HostId>,
    boot: BootId,
}

pub(super) struct Start {
    pub run: Run,
    pub first_of_boot: bool,
}

impl Identity {
    pub fn begin_run(state: &StateDir, now: Stamp, has_join_token: bool) -> anyhow::Result<(Self, Start)> {
        let advice = "cannot tell who this host is; to enrol it afresh, remove the file";
        let before: Option<Self> = state.load(FILE).context(advice)?;
        let host = before.as_ref().and_then(|before| before.host);
        if host.is_none() && !has_join_token {
            bail!("this host has not enrolled yet: give --join-token or set GPUWARD_JOIN_TOKEN");
        }
        let credential = before.as_ref().map_or_else(new_credential, |before| before.credential.clone());
        let identity = Self { credential, host, boot: now.boot };
        match identity.save(state) {
            // A full disk must not silence a host that can still prove who it is.
            Err(error) if before.is_some() => tracing::warn!("{error:#}"),
            saved => saved?,
        }
        let run = Run { id: Uuid::new_v4(), started: now.boottime };
        let first_of_boot = before.is_none_or(|before| before.boot != now.boot);
        Ok((identity, Start { run, first_of_boot }))
    }

    pub fn enrolled_as(&mut self, state: &StateDir, host: HostId) -> anyhow::Result<()> {
        self.host = Some(host);
        self.save(state)
    }

    /// Leaves the old credential in place unless the new one is safely stored.
    pub fn renew_credential(&mut self, state: &StateDir) -> anyhow::Result<()> {
        let renewed = Self { credential: new_credential(), ..self.clone() };
        renewed.save(state)?;
        *self = renewed;
        Ok(())
    }

    fn save(&self, state: &StateDir) -> anyhow::Result<()> {
        state.save(FILE, self)
    }
}

/// The credential of a host that has enrolled.
pub(crate) fn credential(state: &StateDir) -> anyhow::Result<Option<String>> {
    let identity: Option<Identity> = state.load(FILE)?;
    Ok(identity.filter(|identity| identity.host.is_some()).map(|identity| identity.credential))
}

/// Enrols for a run that is still to come, so that an installer hears a refusal at first hand.
pub(crate) async fn enrol_ahead(
    state: &StateDir,
    uplink: &dyn Uplink,
    join_token: &str,
    name: String,
) -> anyhow::Result<()> {
    let never_ran = || Identity { credential: new_credential(), host: None, boot: BootId(Uuid::nil()) };
    let mut identity = state.load(FILE)?.unwrap_or_else(never_ran);
    identity.save(state)?;
    let enrolment = Enrolment { name, credential: identity.credential.clone(), simulated: false };
    identity.enrolled_as(state, uplink.enrol(join_token, &enrolment).await?.host_id)
}

fn new_credential() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_format_is_kept;

    #[test]
    fn the_format_of_an_identity_does_not_change() {
        assert_format_is_kept::<Identity>(FILE);
    }
}
