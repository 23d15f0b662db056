//! Restarts one of the few services that GPUs depend on.

use std::time::Duration;

use gpuward_protocol::Service;
use tokio::time::{sleep, timeout};

use super::work::{Halt, Outcome, Work, failed, refuse};
use super::{mps, process, repairs};
use crate::supervisor::agent::Agent;
use crate::system::{Daemon, DaemonKind, Keeper, Step, Unsearched};

/// Long enough for the kubelet's first few delays.
const COMEBACK: Duration = Duration::from_secs(90);
const GLANCE: Duration = Duration::from_millis(500);

pub(super) async fn restart(work: &mut Work<'_>, service: Service) -> Outcome {
    let (kind, usual_unit) = match service {
        Service::Mps => return mps::restart(work).await,
        Service::PersistenceDaemon => (DaemonKind::Persistence, "nvidia-persistenced.service"),
        Service::FabricManager => (DaemonKind::FabricManager, "nvidia-fabricmanager.service"),
        Service::DevicePlugin => (DaemonKind::DevicePlugin, "nvidia-device-plugin.service"),
    };
    let agent = work.agent;
    let before = running(agent, kind).await?;
    if kind == DaemonKind::FabricManager
        && !before.is_empty()
        && let Some(jobs) = repairs::running_jobs(agent).await?
    {
        return refuse(format!("A restart of Fabric Manager could break {jobs}."));
    }
    let restarted = match before.iter().map(|daemon| &daemon.keeper).find(|keeper| **keeper != Keeper::Nobody)
    {
        Some(Keeper::Unit(unit)) => work.perform(Step::RestartUnit(unit)).await.map(drop),
        None if before.is_empty() => work.perform(Step::RestartUnit(usual_unit)).await.map(drop),
        Some(Keeper::Pod) => end_in_pods(work, kind).await,
        _ => {
            return refuse(format!(
                "The agent could not start {kind} again: it has no systemd unit of its own."
            ));
        }
    };
    restarted.map_err(failed(format!("The agent could not restart {kind}")))?;
    let is_back = |daemon: &Daemon| daemon.keeper != Keeper::Nobody && !before.contains(daemon);
    let comeback = async {
        while !running(agent, kind).await.iter().flatten().any(is_back) {
            sleep(GLANCE).await;
        }
    };
    match timeout(COMEBACK, comeback).await {
        Ok(()) => Ok(format!("The agent restarted {kind}.")),
        Err(_) => Err(Halt::Failed(format!("After {} s, {kind} has not come back.", COMEBACK.as_secs()))),
    }
}

/// Ends a daemon's processes in pods, for the kubelet to start again.
pub(super) async fn end_in_pods(work: &mut Work<'_>, kind: DaemonKind) -> Result<(), String> {
    let daemons = running(work.agent, kind).await.map_err(|cause| cause.to_string())?;
    for daemon in daemons.iter().filter(|daemon| daemon.keeper == Keeper::Pod) {
        process::end(work, daemon.process).await?;
    }
    Ok(())
}

async fn running(agent: &Agent, kind: DaemonKind) -> Result<Vec<Daemon>, Unsearched> {
    let mut daemons = agent.system.daemons().await?;
    daemons.retain(|daemon| daemon.kind == kind);
    Ok(daemons)
}
