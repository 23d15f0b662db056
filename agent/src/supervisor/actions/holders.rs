//! Frees the driver for a reset or a reload: who holds it, and how each is moved aside.

use std::collections::BTreeSet;
use std::time::Duration;

use gpuward_protocol::agent::{Card, ComputeMode, MpsDaemon};
use tokio::time::sleep;

use super::repairs::name;
use super::undo::Undo;
use super::work::{Halt, Work, failed, refuse};
use super::{mps, services};
use crate::supervisor::surveying;
use crate::system::{Daemon, DaemonKind, Device, Holder, Keeper, Step};

/// The kubelet starts a container again at once the first time, and waits 10 s and more from the second.
const ROUNDS: u32 = 3;
const POD_COMEBACK: Duration = Duration::from_secs(2);

/// Who has a device open.
#[derive(Default)]
struct Census {
    /// In the order in which to stop them.
    daemons: Vec<Daemon>,
    idle_mps: Option<MpsDaemon>,
    /// Those that the agent must not stop, or could not start again.
    others: Vec<Holder>,
}

/// Leaves nothing holding `device`, with a promise to restore all that it stopped, and the settings of `cards`.
/// It changes nothing if a job or an unknown program is in the way.
pub(super) async fn clear(work: &mut Work<'_>, device: Device, cards: &[Card]) -> Result<(), Halt> {
    work.is_preparing = true;
    let cleared = move_aside(work, device, cards).await;
    work.is_preparing = false;
    cleared
}

async fn move_aside(work: &mut Work<'_>, device: Device, cards: &[Card]) -> Result<(), Halt> {
    work.stop_sampler().await?;
    census(work, device).await?.check(device)?;
    set_settings_aside(work, cards).await?;
    for _ in 0..ROUNDS {
        let census = census(work, device).await?;
        census.check(device)?;
        if census.is_empty() {
            return Ok(());
        }
        if let Some(daemon) = &census.idle_mps {
            mps::stand_down(work, daemon, false).await?;
        }
        stop(work, &census.daemons).await?;
    }
    let census = census(work, device).await?;
    if census.is_empty() {
        return Ok(());
    }
    let holders = name(work.agent.system.holders(device).await?).unwrap_or_default();
    Err(Halt::Failed(format!("{} is still held by {holders}.", subject(device))))
}

/// A card forgets its compute mode when the driver lets go of it.
async fn set_settings_aside(work: &mut Work<'_>, cards: &[Card]) -> Result<(), Halt> {
    let named = || cards.iter().filter_map(|card| Some((card, card.uuid.as_deref()?)));
    for (card, uuid) in named() {
        if let Some(mode) = card.compute_mode.filter(|&mode| mode != ComputeMode::Default) {
            work.promise(Undo::ComputeMode { uuid: uuid.to_owned(), mode })?;
        }
    }
    for (_, uuid) in named().filter(|(card, _)| card.persistence_mode == Some(true)) {
        work.promise(Undo::Persistence { uuid: uuid.to_owned() })?;
        // This fails where the libraries are newer than the module. Its daemon is then stopped as a holder.
        let _ = work.perform(Step::SetPersistence { uuid, enabled: false }).await;
    }
    Ok(())
}

async fn stop(work: &mut Work<'_>, daemons: &[Daemon]) -> Result<(), Halt> {
    let (mut units, mut pods) = (BTreeSet::new(), BTreeSet::new());
    for Daemon { kind, keeper, .. } in daemons {
        let not_stopped = failed(format!("The agent could not stop {kind}"));
        match keeper {
            Keeper::Unit(unit) if units.insert(unit) => {
                work.promise(Undo::Unit(unit.clone()))?;
                work.perform(Step::StopUnit(unit)).await.map_err(not_stopped)?;
            }
            Keeper::Pod if pods.insert(kind) => {
                work.promise(Undo::Pod(*kind))?;
                services::end_in_pods(work, *kind).await.map_err(not_stopped)?;
            }
            _ => {}
        }
    }
    if !pods.is_empty() {
        sleep(POD_COMEBACK).await;
    }
    Ok(())
}

async fn census(work: &Work<'_>, device: Device) -> Result<Census, Halt> {
    let system = &work.agent.system;
    let (holders, daemons) = (system.holders(device).await?, system.daemons().await?);
    let daemon_of = |holder: &Holder| daemons.iter().find(|daemon| daemon.process.pid == holder.pid);
    let mut census = Census::default();
    if holders.iter().filter_map(daemon_of).any(|daemon| daemon.kind == DaemonKind::Mps) {
        let found = surveying::afresh(work.agent).await.and_then(|survey| survey.mps).unwrap_or_default();
        census.idle_mps = found.into_iter().find(|daemon| {
            mps::is_idle_and_the_hosts(daemon)
                && holders.iter().any(|holder| mps::runs_as(daemon, holder.pid))
        });
    }
    for holder in holders {
        match daemon_of(&holder) {
            _ if census.idle_mps.as_ref().is_some_and(|daemon| mps::runs_as(daemon, holder.pid)) => {}
            Some(daemon) if matches!(device, Device::Gpu(_)) && stays_for_a_reset(daemon) => {}
            Some(daemon) if daemon.kind != DaemonKind::Mps && daemon.keeper != Keeper::Nobody => {
                census.daemons.push(daemon.clone());
            }
            _ => census.others.push(holder),
        }
    }
    census.daemons.sort_by_key(|daemon| daemon.kind);
    Ok(census)
}

/// These serve the other GPUs too, and a reset of an Ampere card on an NVSwitch even needs Fabric Manager. The
/// persistence daemon lets go of a card with its mode, and is stopped only if it has not and has a unit.
fn stays_for_a_reset(daemon: &Daemon) -> bool {
    match daemon.kind {
        DaemonKind::FabricManager | DaemonKind::Imex | DaemonKind::Power => true,
        DaemonKind::Persistence => !matches!(daemon.keeper, Keeper::Unit(_)),
        _ => false,
    }
}

impl Census {
    fn check(&self, device: Device) -> Result<(), Halt> {
        let objection = |others| refuse(format!("{} is held by {others}.", subject(device)));
        name(self.others.clone()).map_or(Ok(()), objection)
    }

    fn is_empty(&self) -> bool {
        self.daemons.is_empty() && self.idle_mps.is_none() && self.others.is_empty()
    }
}

fn subject(device: Device) -> &'static str {
    match device {
        Device::Uvm => "nvidia_uvm",
        Device::Gpu(_) => "The GPU",
        Device::Any => "The driver",
    }
}
