//! Takes the server's actions by long poll, and runs each at most once.

mod deep;
mod evidence;
mod holders;
mod journal;
mod mps;
mod process;
mod repairs;
mod services;
mod undo;
mod verify;
mod work;

use std::convert::Infallible;
use std::time::Duration;

use gpuward_protocol::ActionId;
use gpuward_protocol::agent::{
    Action, ActionOutcome, ActionPoll, ActionResult, Command, Deep, ProbeLevel, ProbeResult, limits,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub(super) use self::journal::Journal;
use self::undo::Promises;
use self::work::Work;
use super::agent::Agent;
use super::backoff::Backoff;
use super::holds;
use crate::system::{ProcessId, Step};
use crate::text::clip;
use crate::uplink::Offer;

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
/// Keeps the agent from spinning on a server or a proxy that answers at once with nothing new.
const SHORTEST_IDLE_POLL: Duration = Duration::from_secs(1);
/// How long a reboot waits for the server to hear of it.
const LAST_DELIVERY: Duration = Duration::from_secs(5);
/// How long a failure of the reboot program is held back, in case the shutdown itself ended the program.
const SHUTDOWN_SIGN: Duration = Duration::from_secs(2);
/// How long a program of the last run is waited for, which is longer than any step may take.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(210);
const GLANCE: Duration = Duration::from_millis(100);

/// A host is not left unwatched for longer on one word from the server.
const LONGEST_WINDOW: Duration = Duration::from_secs(90 * 24 * 3600);

/// How an action ended.
#[derive(Debug)]
struct Ending {
    outcome: ActionOutcome,
    detail: String,
    output: String,
    probes: Vec<ProbeResult>,
}

impl Ending {
    fn new(outcome: ActionOutcome, detail: impl Into<String>) -> Self {
        Self { outcome, detail: detail.into(), output: String::new(), probes: Vec::new() }
    }

    fn refused(detail: impl Into<String>) -> Self {
        Self::new(ActionOutcome::Refused, detail)
    }

    fn into_result(self, id: ActionId) -> ActionResult {
        let (detail, output) =
            (clip(&self.detail, limits::TEXT_BYTES), clip(&self.output, limits::TEXT_BYTES));
        ActionResult { id, outcome: self.outcome, detail, output, probes: self.probes }
    }
}

pub(super) async fn run(agent: &Agent, mut journal: Journal) -> Infallible {
    pick_up(agent, &mut journal).await;
    let mut retry = RETRY;
    let mut except = journal.last();
    loop {
        let credential = agent.credential().await;
        let asked = Instant::now();
        let offer =
            match agent.uplink.next_action(&credential, &ActionPoll { run: agent.run.id, except }).await {
                Ok(offer) => offer,
                Err(failure) => {
                    tracing::debug!("cannot poll for actions: {failure}");
                    sleep(retry.delay_after(&failure)).await;
                    continue;
                }
            };
        retry.reset();
        except = offer.as_ref().map(Offer::id).or(except);
        match offer.filter(|offer| !journal.has_seen(offer.id())) {
            Some(Offer::Known(action)) => take(agent, &mut journal, &action).await,
            Some(Offer::Unknown { id }) => {
                journal.finish(agent, id, Ending::refused("This agent is too old to know that command."));
            }
            None => sleep_until(asked + SHORTEST_IDLE_POLL).await,
        }
    }
}

/// Restores what the last run had stopped for a repair, and only then reports that repair. It needs no server.
///
/// A repair that had only prepared is not reported but taken again, and a reboot that was still to come is made.
async fn pick_up(agent: &Agent, journal: &mut Journal) {
    let detail = "The agent stopped while this ran, and will not run it again.";
    let restoring = match Promises::left_over(agent) {
        Ok(None) if !agent.system.is_performing() => Ending::new(ActionOutcome::Done, detail),
        Ok(promises) => {
            let _turn = agent.holds.action_turn().await;
            let mut work = Work::new(agent, promises.unwrap_or_else(|| Promises::none(agent)));
            // Nothing may open a card that is still being reset.
            let _ = work.stop_sampler().await;
            let began = Instant::now();
            while agent.system.is_performing() && began.elapsed() < ORPHAN_PATIENCE {
                sleep(GLANCE).await;
            }
            work.restore_after(ActionOutcome::Done, detail.to_owned()).await
        }
        Err(error) => {
            Ending::new(ActionOutcome::Failed, format!("{detail} Nothing was restored: {error:#}."))
        }
    };
    if restoring.outcome == ActionOutcome::Done {
        journal.forget_unbegun(agent);
    }
    if let Some(id) = journal.interrupted() {
        journal.finish(agent, id, Ending { outcome: ActionOutcome::Interrupted, ..restoring });
    }
    if let Some(action) = journal.reboot_due().cloned() {
        let _turn = agent.holds.action_turn().await;
        match objection_to_reboot(agent, &action).await {
            None => run_reboot_program(agent, journal, action.id).await,
            Some(reason) => {
                journal.settle_reboot(agent);
                let detail = format!("The agent stopped before it could reboot the host. {reason}");
                journal.finish(agent, action.id, Ending::new(ActionOutcome::Failed, detail));
            }
        }
    }
}

async fn take(agent: &Agent, journal: &mut Journal, action: &Action) {
    // Evidence matters most when something else is stuck in the driver, and standing aside needs no sampler.
    let turn = match action.command {
        Command::SaveEvidence | Command::StandAside { .. } => None,
        _ => Some(agent.holds.action_turn().await),
    };
    if let Some(reason) = objection(agent, action) {
        return journal.finish(agent, action.id, Ending::refused(reason));
    }
    // Looking twice does no harm, so only a repair depends on the journal.
    if let (Err(error), Some(_)) = (journal.start(agent, action), action.command.repair()) {
        let reason = format!("The agent cannot record the action, and so might run it twice: {error:#}.");
        return journal.finish(agent, action.id, Ending::refused(reason));
    }
    /// Runs a repair, and restores what it promised to. It is boxed, as every simulated host would carry its size.
    macro_rules! repair {
        ($repair:path $(, $argument:expr)*) => {
            Box::pin(async {
                let mut work = Work::new(agent, Promises::none(agent));
                let outcome = $repair(&mut work $(, $argument)*).await;
                work.end(outcome).await
            })
            .await
        };
    }
    let ending = match &action.command {
        Command::DeepProbe { gpus, seconds } => deep::probe(agent, action.id, gpus, *seconds).await,
        Command::Probe { level: ProbeLevel::Deep, gpus } => {
            deep::probe(agent, action.id, gpus, Deep::DEFAULT_SECONDS).await
        }
        Command::Probe { level, gpus } => verify::probe(agent, *level, gpus).await,
        Command::SaveEvidence => evidence::save(agent),
        Command::StandAside { seconds } => stand_aside(agent, Duration::from_secs(*seconds)).await,
        Command::RefreshCdi => repair!(repairs::refresh_cdi),
        Command::RestoreDeviceFiles => repair!(repairs::restore_device_files),
        Command::SetComputeMode { pci, uuid, mode } => repair!(repairs::set_compute_mode, *pci, uuid, *mode),
        Command::ConfigureMps { settings, interrupt_jobs } => {
            repair!(mps::configure, *settings, *interrupt_jobs)
        }
        Command::RestartService { service } => repair!(services::restart, *service),
        &Command::StopProcess { pid, start_ticks } => repair!(process::stop, ProcessId { pid, start_ticks }),
        Command::ReloadUvm => repair!(repairs::reload_uvm),
        Command::ResetGpu { pci, uuid } => repair!(repairs::reset_gpu, *pci, uuid),
        Command::ReloadDriver => repair!(repairs::reload_driver),
        Command::Reboot { .. } => return reboot(agent, journal, action).await,
    };
    journal.finish(agent, action.id, ending);
    if turn.is_some() {
        agent.holds.lend_sampler();
    }
}

async fn stand_aside(agent: &Agent, duration: Duration) -> Ending {
    let duration = duration.min(LONGEST_WINDOW);
    let length = humantime::format_duration(duration);
    match holds::stand_aside(agent, duration).await {
        Ok(()) if duration.is_zero() => Ending::new(ActionOutcome::Done, "The agent no longer stands aside."),
        Ok(()) => {
            Ending::new(ActionOutcome::Done, format!("The agent has let go of the driver for {length}."))
        }
        Err(cause) => Ending::new(ActionOutcome::Failed, format!("The agent stands aside, but {cause}.")),
    }
}

fn objection(agent: &Agent, action: &Action) -> Option<String> {
    let now = agent.clock.now();
    if action.boot != now.boot {
        return Some("The host has rebooted since this was asked for.".to_owned());
    }
    if action.expires < now.boottime {
        return Some("It expired before it could run.".to_owned());
    }
    let repair = action.command.repair()?;
    if !agent.settings.allowed_repairs.contains(&repair) {
        return Some(format!(
            "This host does not allow {repair}. Start its agent with --allow-repairs={repair}."
        ));
    }
    agent.holds.is_paused().then(|| verify::PAUSED.to_owned())
}

/// The result goes first, since the agent will not be there to send it afterwards.
async fn reboot(agent: &Agent, journal: &mut Journal, action: &Action) {
    if let Some(reason) = objection_to_reboot(agent, action).await {
        return journal.finish(agent, action.id, Ending::refused(reason));
    }
    journal.promise_reboot(agent, action);
    run_reboot_program(agent, journal, action.id).await;
}

async fn objection_to_reboot(agent: &Agent, action: &Action) -> Option<String> {
    let jobs = match action.command {
        Command::Reboot { interrupt_jobs: true } => Ok(None),
        _ => repairs::running_jobs(agent).await,
    };
    match jobs {
        Ok(None) => objection(agent, action),
        Ok(Some(jobs)) => Some(format!("A reboot would interrupt {jobs}.")),
        Err(cause) => Some(format!("A reboot might interrupt jobs: NVML does not list them, and {cause}.")),
    }
}

async fn run_reboot_program(agent: &Agent, journal: &mut Journal, id: ActionId) {
    let _ = timeout(LAST_DELIVERY, agent.delivered(|spool| !spool.has_events())).await;
    journal.settle_reboot(agent);
    let performed = agent.system.perform(Step::Reboot).await;
    if let Err(cause) = performed.result {
        sleep(SHUTDOWN_SIGN).await;
        let failed = Ending::new(ActionOutcome::Failed, format!("The host did not reboot: {cause}."));
        journal.finish(agent, id, Ending { output: performed.transcript, ..failed });
    }
}
