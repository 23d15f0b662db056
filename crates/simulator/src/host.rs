//! The life of one host: it boots, runs the agent, is struck, and reboots.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use gpuward_agent::clock::Clock;
use gpuward_agent::spool::{self, Spool};
use gpuward_agent::state::StateDir;
use gpuward_agent::supervisor::{Settings, Supervisor, Surroundings, repairs_of_a_host};
use gpuward_agent::uplink::Uplink;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::courtesy::Overheard;
use crate::driver::Tasks;
use crate::machine::Machine;
use crate::model::Build;
use crate::past::{self, Past};
use crate::start_up::StartUp;
use crate::system::SimulatedLinux;
use crate::trace;

const BEFORE_STRIKE: Duration = Duration::from_secs(2);
/// Long enough for a reboot to be verified, so that the fault comes back on a host that looked cured.
const BEFORE_RELAPSE: Duration = Duration::from_secs(20);
/// From the kernel's start to the agent's.
const BOOT_TIME: Duration = Duration::from_secs(5);

pub struct Host {
    pub build: Build,
    pub folder: StateDir,
    pub uplink: Arc<dyn Uplink>,
    pub join_token: String,
    /// How much the agent keeps at full rate.
    pub history: Duration,
    /// Shared by the fleet, whose pasts would swamp the server if they all came at once.
    pub backfill_turn: Arc<Semaphore>,
}

impl Host {
    pub async fn live(self, stop: CancellationToken) -> anyhow::Result<()> {
        let machine = Machine::open(self.build.clone(), self.folder.clone(), Utc::now())?;
        self.live_on(Arc::new(machine), stop).await
    }

    pub async fn live_on(self, machine: Arc<Machine>, stop: CancellationToken) -> anyhow::Result<()> {
        let has_power = watch::Sender::new(true);
        let script = async {
            trace::play(&machine, &has_power).await;
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            ended = self.run(&machine, has_power.subscribe(), stop) => ended,
            never = script => match never {},
        }
    }

    async fn run(
        &self,
        machine: &Arc<Machine>,
        mut has_power: watch::Receiver<bool>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let mut past = (machine.is_new && self.build.has_past).then(|| Past::invent(machine));
        while !stop.is_cancelled() {
            if !*has_power.borrow() {
                stop.run_until_cancelled(has_power.wait_for(|&on| on)).await;
                continue;
            }
            if machine.state().rebooting {
                stop.run_until_cancelled(sleep(StartUp::firmware_time(&self.build))).await;
                machine.change(|state, now| state.boot(&self.build, now));
                stop.run_until_cancelled(sleep(BOOT_TIME)).await;
                continue;
            }
            let spool = Spool::open(self.folder.subfolder("spool")?, spool::DEFAULT_LIMIT)?;
            let supervisor = self.supervisor(machine, spool)?;
            let shutdown = stop.child_token();
            let meanwhile = async {
                tokio::join!(
                    strike(machine, &supervisor),
                    self.backfill(past.take(), &supervisor),
                    shut_down_for_reboot(machine, &shutdown),
                );
                std::future::pending::<Infallible>().await
            };
            tokio::select! {
                ended = supervisor.run(shutdown.clone()) => ended?,
                never = meanwhile => match never {},
                // With no goodbye.
                () = async { drop(has_power.wait_for(|&on| !on).await) } => {}
            }
        }
        Ok(())
    }

    async fn backfill(&self, past: Option<Past>, supervisor: &Supervisor) {
        let Some(past) = past else { return };
        supervisor.settled().await;
        let _turn = self.backfill_turn.acquire().await;
        supervisor.backfill(past.frames(&self.build)).await;
    }

    fn supervisor(&self, machine: &Arc<Machine>, spool: Spool) -> anyhow::Result<Supervisor> {
        let build = &self.build;
        let settings = Settings {
            name: build.name(),
            labels: build.labels(),
            join_token: Some(self.join_token.clone()),
            allowed_repairs: repairs_of_a_host().collect(),
            history: self.history,
            simulated: true,
        };
        let surroundings = Surroundings {
            clock: machine.clone(),
            system: Arc::new(SimulatedLinux(machine.clone())),
            launcher: Arc::new(Tasks(machine.clone())),
            uplink: Arc::new(Overheard::new(self.uplink.clone(), machine.clone())),
            state: self.folder.clone(),
            spool,
        };
        let supervisor = Supervisor::new(settings, surroundings)?;
        let past_began = machine.now().boottime.elapsed().saturating_sub(past::SPAN).into();
        for gpu in (0..build.gpus).filter(|&gpu| build.habit.leaves_idle(gpu)) {
            supervisor.assume_quiet_since(build.pci(gpu), past_began);
        }
        Ok(supervisor)
    }
}

async fn strike(machine: &Machine, supervisor: &Supervisor) {
    let Some(scenario) = machine.build.scenario else { return };
    let delay = match &*machine.state() {
        state if !state.struck.contains(&scenario) => BEFORE_STRIKE,
        state if scenario.relapses() && !state.is_broken() => BEFORE_RELAPSE,
        _ => return,
    };
    supervisor.settled().await;
    sleep(delay).await;
    if let Some(report) = scenario.strike(machine) {
        supervisor.report_job(report);
    }
}

/// Stops the agent as an init system would.
async fn shut_down_for_reboot(machine: &Machine, shutdown: &CancellationToken) {
    machine.until(|state| state.rebooting).await;
    shutdown.cancel();
}
