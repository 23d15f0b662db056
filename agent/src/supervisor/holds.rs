//! Who may touch the driver: the sampler, a probe, an action, or someone for whom the agent has made way.

use std::time::Duration;

use gpuward_protocol::agent::Observation;
use gpuward_protocol::{BootId, Boottime, Stamp};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::agent::Agent;
use crate::state::StateDir;

const PAUSE_FILE: &str = "pause.json";
const WINDOW_FILE: &str = "maintenance.json";
/// In a maintenance window the sampler stays this long after an action, so that the server can judge the result
/// by a status with readings.
const LOAN: Duration = Duration::from_secs(30);
/// How long the agent's children get to leave the driver.
const LEAVING: Duration = Duration::from_secs(15);
const STUCK: &str = "the agent's sampler is stuck in the driver, and cannot be ended";

#[derive(Debug)]
pub(super) struct Holds {
    state: watch::Sender<State>,
    /// Keeps probes and actions apart.
    turn: Mutex<()>,
}

#[derive(Debug, Clone, Copy, Default)]
struct State {
    paused_until: Option<Instant>,
    /// The end of a maintenance window. Unlike a pause it is the server's, and lets actions run.
    aside_until: Option<Instant>,
    /// Until when the sampler stays in spite of a window.
    lent_until: Option<Instant>,
    /// An action has the turn, or is waiting for it.
    acting: bool,
    repairing: bool,
    /// A repair needs the sampler gone.
    barring: bool,
    sampler_alive: bool,
}

/// Why there is no sampler.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Absence {
    Pause,
    Repair,
    Maintenance,
}

impl Absence {
    pub const fn reason(self) -> &'static str {
        match self {
            Self::Pause => "Paused with gpuward-agent pause.",
            Self::Repair => "Paused for a repair.",
            Self::Maintenance => "Paused for a maintenance window.",
        }
    }
}

/// A pause or a window outlasts the agent, which a driver upgrade may restart, and ends at a reboot.
#[derive(Serialize, Deserialize)]
struct SavedPause {
    boot: BootId,
    until: Boottime,
}

/// Lowers a flag when it is dropped.
pub(super) struct Raised<'a> {
    holds: &'a Holds,
    flag: fn(&mut State) -> &mut bool,
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.holds.state.send_modify(|state| *(self.flag)(state) = false);
    }
}

impl State {
    fn is_paused(&self) -> bool {
        is_ahead(self.paused_until)
    }

    fn absence(&self) -> Option<Absence> {
        let is_aside = is_ahead(self.aside_until) && !self.acting && !is_ahead(self.lent_until);
        let pause = self.is_paused().then_some(Absence::Pause);
        pause.or(self.barring.then_some(Absence::Repair)).or(is_aside.then_some(Absence::Maintenance))
    }

    fn wants_no_probe(&self) -> bool {
        self.is_paused() || is_ahead(self.aside_until) || self.acting
    }

    /// When it next changes by itself.
    fn next_change(&self) -> Option<Instant> {
        [self.paused_until, self.aside_until, self.lent_until]
            .into_iter()
            .filter(|&end| is_ahead(end))
            .flatten()
            .min()
    }
}

fn is_ahead(end: Option<Instant>) -> bool {
    end.is_some_and(|end| Instant::now() < end)
}

impl Holds {
    pub fn recover(state: &StateDir, now: Stamp) -> Self {
        let [paused_until, aside_until] = [PAUSE_FILE, WINDOW_FILE].map(|file| {
            let saved: Option<SavedPause> = state.load_or_ignore(file);
            let saved = saved.filter(|saved| saved.boot == now.boot)?;
            Instant::now().checked_add(saved.until.since(now.boottime))
        });
        let state = State { paused_until, aside_until, ..State::default() };
        Self { state: watch::Sender::new(state), turn: Mutex::new(()) }
    }

    pub fn is_paused(&self) -> bool {
        self.state.borrow().is_paused()
    }

    pub fn absence(&self) -> Option<Absence> {
        self.state.borrow().absence()
    }

    pub fn wants_no_probe(&self) -> bool {
        self.state.borrow().wants_no_probe()
    }

    pub async fn sampler_must_leave(&self) {
        self.until(|state| state.absence().is_some()).await;
    }

    pub async fn absence_ends(&self, absence: Absence) {
        self.until(|state| state.absence() != Some(absence)).await;
    }

    pub async fn probe_must_leave(&self) {
        self.until(State::wants_no_probe).await;
    }

    pub async fn paused(&self) {
        self.until(State::is_paused).await;
    }

    pub async fn no_repair(&self) {
        self.until(|state| !state.repairing).await;
    }

    pub fn sampler_started(&self) -> Raised<'_> {
        self.raise(|state| &mut state.sampler_alive)
    }

    pub async fn probe_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// Goes ahead of the scheduled probes.
    pub async fn action_turn(&self) -> (Raised<'_>, MutexGuard<'_, ()>) {
        (self.raise(|state| &mut state.acting), self.turn.lock().await)
    }

    /// Call it at the end of an action, before giving up the turn.
    pub fn lend_sampler(&self) {
        self.state.send_modify(|state| state.lent_until = Some(Instant::now() + LOAN));
    }

    /// A stop of the agent waits until the result is dropped.
    pub fn begin_repair(&self) -> Raised<'_> {
        self.raise(|state| &mut state.repairing)
    }

    /// Waits until the sampler has really gone, and keeps it away until the result is dropped.
    pub async fn stop_sampler(&self) -> Result<Raised<'_>, &'static str> {
        let barring = self.raise(|state| &mut state.barring);
        timeout(LEAVING, self.until(|state| !state.sampler_alive)).await.map_err(|_| STUCK)?;
        Ok(barring)
    }

    fn raise(&self, flag: fn(&mut State) -> &mut bool) -> Raised<'_> {
        self.state.send_modify(|state| *flag(state) = true);
        Raised { holds: self, flag }
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        let mut changes = self.state.subscribe();
        loop {
            let state = *changes.borrow_and_update();
            let next_change = state.next_change();
            if condition(&state) {
                return;
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(next_change.unwrap_or_else(Instant::now)), if next_change.is_some() => {}
            }
        }
    }
}

pub(super) async fn pause(agent: &Agent, duration: Duration) -> Result<(), String> {
    let holds = &agent.holds;
    let until = Instant::now().checked_add(duration).ok_or("that is too long a pause")?;
    holds.state.send_modify(|state| state.paused_until = Some(until));
    save(agent, PAUSE_FILE, duration);
    tracing::info!("pausing for {}", humantime::format_duration(duration));
    agent.emit(Observation::Paused { seconds: duration.as_secs() });
    timeout(LEAVING, holds.until(|state| !state.sampler_alive)).await.map_err(|_| STUCK)?;
    let busy = "an action from the server is still using the driver";
    timeout(LEAVING, holds.probe_turn()).await.map(drop).map_err(|_| busy.to_owned())
}

pub(super) fn resume(agent: &Agent) -> bool {
    let was_paused = agent.holds.is_paused();
    agent.holds.state.send_modify(|state| state.paused_until = None);
    save(agent, PAUSE_FILE, Duration::ZERO);
    was_paused
}

/// Begins a maintenance window, moves its end, or with zero ends it. Returns once no child holds the driver.
pub(super) async fn stand_aside(agent: &Agent, duration: Duration) -> Result<(), &'static str> {
    let holds = &agent.holds;
    holds
        .state
        .send_modify(|state| (state.aside_until, state.lent_until) = (Some(Instant::now() + duration), None));
    save(agent, WINDOW_FILE, duration);
    let leaving = async {
        holds.until(|state| !state.sampler_alive || state.absence().is_none()).await;
        drop(holds.probe_turn().await);
    };
    if duration.is_zero() { Ok(()) } else { timeout(LEAVING, leaving).await.map_err(|_| STUCK) }
}

fn save(agent: &Agent, file: &str, duration: Duration) {
    let now = agent.clock.now();
    if let Err(error) = agent.state.save(file, &SavedPause { boot: now.boot, until: now.boottime + duration })
    {
        tracing::warn!("a restart would forget this change to the pause: {error:#}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_format_is_kept;

    #[test]
    fn the_format_of_a_pause_does_not_change() {
        assert_format_is_kept::<SavedPause>(PAUSE_FILE);
        assert_format_is_kept::<SavedPause>(WINDOW_FILE);
    }
}
