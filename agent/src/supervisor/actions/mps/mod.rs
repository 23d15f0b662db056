//! Stops and starts the host's own MPS daemon. Anyone can start another, which the agent leaves alone.

mod configure;
mod limits;

use std::time::Duration;

use gpuward_protocol::agent::limits::SERVERS_PER_MPS_DAEMON;
use gpuward_protocol::agent::{MpsDaemon, Process};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

pub(super) use self::configure::configure;
use self::limits::Limits;
use super::process;
use super::repairs::name;
use super::undo::Undo;
use super::work::{Halt, Outcome, Work, failed, refuse};
use crate::supervisor::agent::Agent;
use crate::supervisor::{surveying, usage};
use crate::system::{Daemon, Device, Holder, Keeper, Launch, MpsRequest, ProcessId, Step};

/// How long a daemon waits for clients whose work has been ended, and then how long it has to go.
const LAST_CALL_SECONDS: u64 = 5;
const QUITTING: Duration = Duration::from_secs(20);
const LOOKS_AT_START: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// All that it takes to start a daemon as it was.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Setup {
    unit: Option<String>,
    launch: Launch,
    limits: Limits,
}

pub(super) fn runs_as(daemon: &MpsDaemon, pid: u32) -> bool {
    daemon.pid == pid || daemon.servers.iter().any(|server| server.pid == pid)
}

/// Each client, after its server's pid.
pub(super) fn clients(daemon: &MpsDaemon) -> impl Iterator<Item = (u32, &Process)> {
    daemon.servers.iter().flat_map(|server| server.clients.iter().map(|client| (server.pid, client)))
}

/// Where the host's daemon does not name its clients, any CUDA process might be one.
pub(super) async fn possible_clients(agent: &Agent, daemon: &MpsDaemon) -> Result<Vec<Holder>, Halt> {
    if !daemon.owned_by_host || names_every_client(daemon) || daemon.servers.is_empty() {
        return Ok(Vec::new());
    }
    let mut holders = agent.system.holders(Device::Uvm).await?;
    holders.retain(|holder| !runs_as(daemon, holder.pid) && usage::is_job(holder.name.as_deref()));
    Ok(holders)
}

/// A full list of servers may have been cut short.
fn names_every_client(daemon: &MpsDaemon) -> bool {
    daemon.answering == Some(true) && daemon.servers.len() < SERVERS_PER_MPS_DAEMON
}

pub(super) fn is_idle_and_the_hosts(daemon: &MpsDaemon) -> bool {
    let is_idle = clients(daemon).next().is_none() && daemon.waiting.is_empty();
    daemon.owned_by_host && names_every_client(daemon) && is_idle
}

pub(super) async fn restart(work: &mut Work<'_>) -> Outcome {
    let Some(daemon) = hosts_daemon(work.agent).await? else {
        return refuse("No MPS daemon is running. Use configure-mps to start one.");
    };
    spare_clients(work.agent, &daemon).await?;
    let setup = stand_down(work, &daemon, false).await?;
    bring_up(work, &setup).await.map_err(failed("The MPS daemon did not start"))?;
    work.promises.withdraw(work.agent, |undo| matches!(undo, Undo::Mps(_)));
    Ok(match daemon.answering {
        Some(true) => {
            "The agent restarted the MPS daemon, with the options and limits that it had.".to_owned()
        }
        _ => "The agent restarted the MPS daemon. The old one did not answer, so its limits are lost."
            .to_owned(),
    })
}

async fn hosts_daemon(agent: &Agent) -> Result<Option<MpsDaemon>, Halt> {
    let Some(daemons) = surveying::afresh(agent).await.and_then(|survey| survey.mps) else {
        return refuse("The agent cannot see whether an MPS daemon is running.");
    };
    let (mut own, others): (Vec<_>, Vec<_>) = daemons.into_iter().partition(|daemon| daemon.owned_by_host);
    match (own.len(), others.first()) {
        (0, Some(other)) => refuse(format!(
            "The MPS daemon (pid {}) is not the installed program run by the host's root, so it is left alone.",
            other.pid
        )),
        (0 | 1, _) => Ok(own.pop()),
        (count, _) => {
            refuse(format!("The host runs {count} MPS daemons, and the agent cannot tell which is meant."))
        }
    }
}

/// Refuses while a restart would cost anyone their work.
async fn spare_clients(agent: &Agent, daemon: &MpsDaemon) -> Result<(), Halt> {
    let known = clients(daemon).map(|(_, client)| client).chain(&daemon.waiting);
    let mut hit: Vec<_> = known.map(|client| Holder { pid: client.pid, name: client.name.clone() }).collect();
    hit.extend(possible_clients(agent, daemon).await?);
    name(hit).map_or(Ok(()), |hit| refuse(format!("A restart of the MPS daemon would interrupt {hit}.")))
}

/// Stops a daemon, with a promise to start it again as it was.
pub(super) async fn stand_down(
    work: &mut Work<'_>,
    daemon: &MpsDaemon,
    interrupt: bool,
) -> Result<Setup, Halt> {
    let mut family = work.agent.system.daemons().await?;
    family.retain(|member| runs_as(daemon, member.process.pid));
    let Some(Daemon { keeper, launch, .. }) = family.iter().find(|member| member.process.pid == daemon.pid)
    else {
        return refuse("The MPS daemon has just ended.");
    };
    let unit = if let Keeper::Unit(unit) = keeper { Some(unit.clone()) } else { None };
    let setup = Setup { unit, launch: launch.clone(), limits: Limits::of(work, daemon).await };
    work.promise(Undo::Mps(setup.clone()))?;
    for (server, client) in clients(daemon).filter(|_| interrupt) {
        let request = MpsRequest::TerminateClient { server, client: client.pid };
        // Where this fails, the end of its server does the same less gently.
        let _ = work.perform(Step::TellMps { daemon: daemon.pid, request }).await;
    }
    let family: Vec<_> = family.iter().map(|member| member.process).collect();
    let stopped = match &setup.unit {
        Some(unit) => work.perform(Step::StopUnit(unit)).await.map(drop),
        None => quit(work, daemon, &family, interrupt).await,
    };
    stopped.map_err(failed("The MPS daemon did not stop"))?;
    Ok(setup)
}

async fn quit(
    work: &mut Work<'_>,
    daemon: &MpsDaemon,
    family: &[ProcessId],
    interrupt: bool,
) -> Result<(), String> {
    if daemon.answering != Some(true) {
        for &member in family {
            process::end(work, member).await?;
        }
        return Ok(());
    }
    let request =
        if interrupt { MpsRequest::QuitWithin { seconds: LAST_CALL_SECONDS } } else { MpsRequest::Quit };
    work.perform(Step::TellMps { daemon: daemon.pid, request }).await?;
    for &member in family {
        if !process::has_gone(work.agent, member, QUITTING).await {
            return Err("it is waiting for a client to leave".to_owned());
        }
    }
    Ok(())
}

/// Starts a daemon unless one is running, and sets its limits.
pub(super) async fn bring_up(work: &mut Work<'_>, setup: &Setup) -> Result<(), String> {
    let daemon = start(work, setup).await?;
    setup.limits.apply(work, &daemon).await
}

async fn start(work: &mut Work<'_>, setup: &Setup) -> Result<MpsDaemon, String> {
    let is_this_one = |daemon: &MpsDaemon| daemon.owned_by_host && daemon.answering == Some(true);
    for look in 0..=LOOKS_AT_START {
        let daemons = surveying::afresh(work.agent).await.and_then(|survey| survey.mps).unwrap_or_default();
        if let Some(daemon) = daemons.into_iter().find(is_this_one) {
            return Ok(daemon);
        }
        if look == 0 {
            work.perform(setup.unit.as_deref().map_or(Step::StartMps(&setup.launch), Step::StartUnit))
                .await?;
        } else {
            sleep(BETWEEN_LOOKS).await;
        }
    }
    Err("it does not answer".to_owned())
}
