//! Stops one process that uses a GPU.

use std::time::Duration;

use gpuward_protocol::agent::MpsDaemon;
use tokio::time::{sleep, timeout};

use super::work::{Halt, Outcome, Work, failed, refuse};
use super::{mps, verify};
use crate::supervisor::agent::Agent;
use crate::supervisor::surveying;
use crate::system::{Device, Holder, MpsRequest, ProcessId, Step};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
/// Freeing a large context takes seconds.
const DYING: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(100);

pub(super) async fn stop(work: &mut Work<'_>, process: ProcessId) -> Outcome {
    let (agent, pid) = (work.agent, process.pid);
    let Some(found) = agent.system.process(pid) else {
        return refuse(format!("There is no process with pid {pid}."));
    };
    if found.start_ticks != process.start_ticks {
        return refuse(format!("That process has ended, and another has taken pid {pid}."));
    }
    let target = Holder { pid, name: Some(found.name) };
    if found.is_protected {
        return refuse(format!(
            "The agent never stops {target}, which is part of the system or of the agent."
        ));
    }
    let daemons = surveying::afresh(agent).await.and_then(|survey| survey.mps).unwrap_or_default();
    for daemon in &daemons {
        spare_clients(agent, daemon, &target).await?;
    }
    let is_a_client = leave_mps(work, &daemons, &target).await?;
    if !is_a_client && !uses_a_gpu(agent, pid).await {
        return refuse(format!("No GPU is used by {target}."));
    }
    let how = end(work, process).await.map_err(failed(format!("The agent could not stop {target}")))?;
    Ok(format!("The agent stopped {target} with {how}."))
}

/// Refuses where the end of `target` could cost MPS clients their work, and MPS cannot prevent it.
async fn spare_clients(agent: &Agent, daemon: &MpsDaemon, target: &Holder) -> Result<(), Halt> {
    let possible = mps::possible_clients(agent, daemon).await?;
    if mps::runs_as(daemon, target.pid) && (mps::clients(daemon).next().is_some() || !possible.is_empty()) {
        return refuse(format!("The agent will not stop {target}, since MPS clients depend on it."));
    }
    if possible.len() > 1 && possible.iter().any(|client| client.pid == target.pid) {
        return refuse(format!("MPS does not answer, so a signal to {target} could hurt its other clients."));
    }
    Ok(())
}

/// A client that is killed with work on the GPU can hang or corrupt the others, so MPS ends that work first.
/// Says whether the process is a client at all.
async fn leave_mps(work: &mut Work<'_>, daemons: &[MpsDaemon], target: &Holder) -> Result<bool, Halt> {
    for daemon in daemons {
        let Some((server, client)) = mps::clients(daemon).find(|(_, client)| client.pid == target.pid) else {
            continue;
        };
        let request = MpsRequest::TerminateClient { server, client: client.pid };
        let answer = work.perform(Step::TellMps { daemon: daemon.pid, request }).await;
        let is_alone = mps::clients(daemon).count() == 1;
        // The answer is a CUDA error code.
        if !is_alone && !answer.is_ok_and(|code| code.trim() == "0") {
            return Err(Halt::Failed(format!(
                "MPS did not end the work of {target}, and a signal could hurt its other clients."
            )));
        }
        return Ok(true);
    }
    Ok(false)
}

/// /proc comes first, since it answers while NVML hangs.
async fn uses_a_gpu(agent: &Agent, pid: u32) -> bool {
    if agent.system.holders(Device::Any).await.iter().flatten().any(|holder| holder.pid == pid) {
        return true;
    }
    verify::look_afresh(agent, &[]).await;
    agent.view().listed().flat_map(|slot| slot.processes.iter().flatten()).any(|process| process.pid == pid)
}

/// Asks a process to end, and then makes it. Says which signal it took.
pub(super) async fn end(work: &mut Work<'_>, process: ProcessId) -> Result<&'static str, String> {
    let signals = [(Step::Terminate(process), GRACE, "SIGTERM"), (Step::Kill(process), DYING, "SIGKILL")];
    for (step, patience, signal) in signals {
        let sent = work.perform(step).await;
        if has_gone(work.agent, process, if sent.is_ok() { patience } else { Duration::ZERO }).await {
            return Ok(signal);
        }
        sent?;
    }
    Err("it outlasted SIGKILL, and so is stuck in the kernel".to_owned())
}

pub(super) async fn has_gone(agent: &Agent, process: ProcessId, patience: Duration) -> bool {
    let waiting = async {
        while agent.system.process(process.pid).is_some_and(|found| found.start_ticks == process.start_ticks)
        {
            sleep(GLANCE).await;
        }
    };
    timeout(patience, waiting).await.is_ok()
}
