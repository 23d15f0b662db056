//! What the supervisor's loops share.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpuward_protocol::agent::{Event, Inventory, Observation, Run, limits};
use gpuward_protocol::{PciAddress, Stamp};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::history::History;
use super::holds::Holds;
use super::schedule::Schedule;
use super::view::View;
use super::{Settings, Surroundings, VERSION};
use crate::clock::Clock;
use crate::launcher::Launcher;
use crate::spool::Spool;
use crate::state::StateDir;
use crate::system::{Release, System};
use crate::text::clip;
use crate::uplink::Uplink;

/// A smaller step in the time asleep is noise between two clocks.
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Agent {
    pub settings: Settings,
    pub run: Run,
    pub clock: Arc<dyn Clock>,
    pub system: Arc<dyn System>,
    pub launcher: Arc<dyn Launcher>,
    pub uplink: Arc<dyn Uplink>,
    pub state: StateDir,
    pub holds: Holds,
    /// The credential, while the server is accepting this run's reports. It is set at each one.
    pub accepted: watch::Sender<Option<String>>,
    pub report_due: Notify,
    pub survey_due: Notify,
    pub history_due: Notify,
    /// Held by whoever is taking a survey.
    pub survey_turn: tokio::sync::Mutex<()>,
    /// Fires when the first report need wait for the sampler no longer.
    pub ready_to_report: CancellationToken,
    view: watch::Sender<View>,
    release: Release,
    spool: Mutex<Spool>,
    history: Mutex<History>,
    schedule: Mutex<Schedule>,
    recent_lines: Mutex<VecDeque<String>>,
    next_event: Mutex<u64>,
    time_asleep: Mutex<Duration>,
}

impl Agent {
    pub fn new(settings: Settings, surroundings: Surroundings, run: Run) -> Self {
        let Surroundings { clock, system, launcher, uplink, state, spool } = surroundings;
        Self {
            holds: Holds::recover(&state, clock.now()),
            accepted: watch::Sender::new(None),
            report_due: Notify::new(),
            survey_due: Notify::new(),
            history_due: Notify::new(),
            survey_turn: tokio::sync::Mutex::default(),
            ready_to_report: CancellationToken::new(),
            view: watch::Sender::new(View::new(system.pci_devices())),
            release: system.release(),
            spool: Mutex::new(spool),
            history: Mutex::new(History::new(settings.history)),
            schedule: Mutex::default(),
            recent_lines: Mutex::default(),
            next_event: Mutex::new(1),
            time_asleep: Mutex::new(clock.time_asleep()),
            settings,
            run,
            clock,
            system,
            launcher,
            uplink,
            state,
        }
    }

    pub fn spool(&self) -> MutexGuard<'_, Spool> {
        lock(&self.spool)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    pub fn schedule(&self) -> MutexGuard<'_, Schedule> {
        lock(&self.schedule)
    }

    /// The last kernel lines that this run has sent, for evidence.
    pub fn recent_lines(&self) -> MutexGuard<'_, VecDeque<String>> {
        lock(&self.recent_lines)
    }

    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    /// Changes the view, and reports at once if the server should not wait to hear of it.
    pub fn update(&self, change: impl FnOnce(&mut View)) {
        let before = self.view().outline();
        self.view.send_modify(change);
        let after = self.view().outline();
        if after != before {
            self.report_now();
            for pci in after.new_faults(&before) {
                self.notice_fault(Some(pci));
            }
        }
    }

    /// Waits until the view meets a condition, which is tried at each change.
    pub async fn observe(&self, condition: impl FnMut(&View) -> bool) {
        // The sender is ours, so the channel cannot close.
        let _ = self.view.subscribe().wait_for(condition).await;
    }

    /// Waits until the server is accepting reports, and gives the credential that it accepts.
    pub async fn credential(&self) -> String {
        let mut accepted = self.accepted.subscribe();
        accepted
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|credential| credential.clone())
            .unwrap_or_default()
    }

    /// Waits until enough has been acknowledged for the spool to meet a condition.
    pub async fn delivered(&self, condition: impl Fn(&Spool) -> bool) {
        let _ = self.accepted.subscribe().wait_for(|_| condition(&self.spool())).await;
    }

    pub fn inventory(&self) -> Inventory {
        let view = self.view();
        let short = |text: &Option<String>| text.as_deref().map(|text| clip(text, limits::NAME_BYTES));
        Inventory {
            name: self.settings.name.clone(),
            labels: self.settings.labels.clone(),
            agent_version: VERSION.to_owned(),
            operating_system: short(&self.release.operating_system),
            kernel: short(&self.release.kernel),
            versions: view.versions().clone(),
            allowed_repairs: self.settings.allowed_repairs.iter().map(ToString::to_string).collect(),
            cards: view.cards().to_vec(),
        }
    }

    /// Gives an observation its key. It is not yet in the spool.
    pub fn event(&self, at: Stamp, observation: Observation) -> Event {
        let mut next = lock(&self.next_event);
        *next += 1;
        Event { spool: self.run.id, sequence: *next - 1, at, observation }
    }

    pub fn send(&self, event: Event) {
        self.spool().push_events([(event, None)]);
        self.report_due.notify_one();
    }

    pub fn emit(&self, observation: Observation) {
        self.send(self.event(self.clock.now(), observation));
    }

    pub fn spool_latest_frame(&self) {
        let frame = self.history().take_latest();
        if let Some(frame) = frame {
            self.spool().push_frame(frame);
        }
    }

    pub fn report_now(&self) {
        self.spool_latest_frame();
        self.report_due.notify_one();
    }

    /// Spools the recent samples that have not been spooled yet.
    pub fn spool_history(&self) {
        let frames = self.history().take_all();
        let mut spool = self.spool();
        frames.into_iter().for_each(|frame| spool.push_frame(frame));
        self.report_due.notify_one();
    }

    pub fn report_losses(&self) {
        let losses = self.spool().take_losses();
        for loss in losses {
            tracing::warn!("lost {} {}: {}", loss.count, loss.what, loss.reason);
            self.emit(Observation::Loss(loss));
        }
    }

    /// Keeps the minutes before a fault, and has CUDA checked.
    pub fn notice_fault(&self, pci: Option<PciAddress>) {
        self.keep_history();
        let mut schedule = self.schedule();
        schedule.suspect(None);
        schedule.suspect(pci);
    }

    /// Has the recent samples spooled, unless a fault has just done so.
    pub fn keep_history(&self) {
        if self.history().may_replay() {
            self.history_due.notify_one();
        }
    }

    pub fn notice_resume(&self) {
        let now = self.clock.time_asleep();
        let mut known = lock(&self.time_asleep);
        let slept = now.saturating_sub(*known);
        if slept >= SHORTEST_SLEEP {
            *known = now;
            self.emit(Observation::Resumed { asleep_seconds: slept.as_secs_f64().round() as u64 });
            self.schedule().check_host_now();
        }
    }

    pub fn scan_bus(&self) {
        let devices = self.system.pci_devices();
        self.update(|view| view.set_bus(devices));
    }
}

/// No lock is held across an await, and a panic ends the whole run, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
