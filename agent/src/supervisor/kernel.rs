//! Turns kernel lines and NVML's Xids into events, one for each Xid whichever of them saw it first.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use gpuward_diagnosis::kernel::{KernelFact, parse};
use gpuward_protocol::agent::{DriverState, LineOrigin, Loss, Lost, Observation};
use gpuward_protocol::{PciAddress, Stamp};
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::agent::Agent;
use super::flood::{Gate, Kind};
use crate::kernel_log::{Chunk, Cursor, Entry, KernelLog};
use crate::text::clip;

/// How long a line that proves nothing by itself waits for NVML to announce the same Xid.
const WAIT_FOR_NVML: Duration = Duration::from_millis(100);
/// How long NVML's announcement waits for the kernel line, which says much more.
const WAIT_FOR_LINE: Duration = Duration::from_secs(2);
/// For this long after a line, NVML's announcement of its Xid is an echo.
const ECHO: Duration = Duration::from_secs(5);
/// How often a flood's counts, and a cursor that has passed only other lines, are stored.
const TALLY: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);
const RECENT_LINES: usize = 48;
const RECENT_LINE_BYTES: usize = 400;

type Xid = (PciAddress, u32);

pub(super) struct Watcher<'a> {
    agent: &'a Agent,
    log: Box<dyn KernelLog>,
    /// Set while the log is unreadable.
    retry_at: Option<Instant>,
    from_nvml: Receiver<Xid>,
    /// NVML's announcements that no line has matched, oldest first.
    announced: VecDeque<(Xid, Stamp, Instant)>,
    logged: BTreeMap<Xid, Instant>,
    /// The chunk in hand, whose lines are waiting for NVML.
    waiting: Option<Chunk>,
    gate: Gate,
    /// NVML's announcements that the gate has turned away since the last tally.
    unsent: u64,
    unsaved_cursor: Option<Cursor>,
    tally_at: Instant,
}

impl<'a> Watcher<'a> {
    pub fn new(agent: &'a Agent, from_nvml: Receiver<Xid>) -> Self {
        let cursor = agent.spool().cursor();
        Self {
            agent,
            log: agent.system.kernel_log(cursor),
            retry_at: None,
            from_nvml,
            announced: VecDeque::new(),
            logged: BTreeMap::new(),
            waiting: None,
            gate: Gate::new(),
            unsent: 0,
            unsaved_cursor: None,
            tally_at: Instant::now(),
        }
    }

    pub async fn run(&mut self) -> Infallible {
        loop {
            let unmatched_at = self.announced.front().map(|&(_, _, heard)| heard + WAIT_FOR_LINE);
            let has_tally = self.unsaved_cursor.is_some() || self.gate.is_folding() || self.unsent > 0;
            let (log, retry_at) = (&mut self.log, self.retry_at);
            let reading = async move {
                if let Some(at) = retry_at {
                    sleep_until(at).await;
                }
                log.read().await
            };
            tokio::select! {
                biased;
                () = sleep_until(self.tally_at), if has_tally => self.tally(),
                Some(xid) = self.from_nvml.recv() => self.hear(xid),
                read = reading => self.take(read).await,
                () = sleep_until(unmatched_at.unwrap_or(self.tally_at)), if unmatched_at.is_some() => {}
            }
            while self.announced.front().is_some_and(|&(_, _, heard)| heard.elapsed() >= WAIT_FOR_LINE) {
                self.send_unmatched();
            }
        }
    }

    /// Stores everything in hand, for a stop.
    pub fn finish(&mut self) {
        self.store_waiting();
        while !self.announced.is_empty() {
            self.send_unmatched();
        }
        self.tally();
    }

    fn hear(&mut self, xid: Xid) {
        self.logged.retain(|_, at| at.elapsed() < ECHO);
        if !self.logged.contains_key(&xid) {
            self.announced.push_back((xid, self.agent.clock.now(), Instant::now()));
        }
    }

    fn send_unmatched(&mut self) {
        let Some(((pci, code), at, _)) = self.announced.pop_front() else { return };
        self.agent.update(|view| view.set_last_xid(pci, code));
        if self.gate.admit(Some(Kind::Numbered(pci, code))) {
            self.agent.send(self.agent.event(at, Observation::NvmlXid { pci, code }));
            self.agent.notice_fault(Some(pci));
        } else {
            self.unsent += 1;
        }
    }

    async fn take(&mut self, read: Result<Chunk, String>) {
        let was_failing = self.retry_at.is_some();
        self.retry_at = read.is_err().then(|| Instant::now() + RETRY);
        if was_failing != read.is_err() {
            let error = read.as_ref().err().cloned().inspect(|error| tracing::warn!("{error}"));
            self.agent.update(|view| view.set_kernel_log_error(error));
            self.agent.report_due.notify_one();
        }
        let Ok(chunk) = read else { return };
        let mut unproven = chunk.entries.iter().filter(|entry| entry.line.origin != LineOrigin::Kernel);
        let first_xid = unproven.find_map(|entry| xid_of(entry, parse(&entry.line.text).as_ref()));
        self.waiting = Some(chunk);
        if let Some(xid) = first_xid {
            self.wait_for_nvml(xid).await;
        }
        self.store_waiting();
        // A long backlog must not keep the other loops waiting.
        tokio::task::yield_now().await;
    }

    async fn wait_for_nvml(&mut self, xid: Xid) {
        let deadline = Instant::now() + WAIT_FOR_NVML;
        let is_repeat = self.logged.get(&xid).is_some_and(|at| at.elapsed() < ECHO);
        if is_repeat || self.agent.view().driver().state != DriverState::Ready {
            return;
        }
        while !self.announced.iter().any(|(announced, ..)| *announced == xid)
            && let Ok(Some(heard)) = timeout_at(deadline, self.from_nvml.recv()).await
        {
            self.hear(heard);
        }
        while let Ok(heard) = self.from_nvml.try_recv() {
            self.hear(heard);
        }
    }

    fn store_waiting(&mut self) {
        let Some(chunk) = self.waiting.take() else { return };
        let agent = self.agent;
        self.lose(Lost::KernelLines, chunk.missed, "the kernel overwrote them before they were read");
        // NVML may never announce anything, and a log can name any number of Xids.
        self.logged.retain(|_, at| at.elapsed() < ECHO);
        let mut admitted = Vec::new();
        let (boot, mut last_xids) = (agent.clock.now().boot, Vec::new());
        for mut entry in chunk.entries {
            let fact = parse(&entry.line.text);
            if let Some(xid) = xid_of(&entry, fact.as_ref()) {
                let unmatched = self.announced.len();
                self.announced.retain(|(announced, ..)| *announced != xid);
                entry.line.seen_by_nvml = self.announced.len() < unmatched;
                self.logged.insert(xid, Instant::now());
                last_xids.extend(Some(xid).filter(|_| entry.at.boot == boot));
            }
            self.gate.pass(fact.as_ref().map(Kind::from), entry, &mut admitted);
        }
        if !last_xids.is_empty() {
            agent.update(|view| last_xids.into_iter().for_each(|(pci, code)| view.set_last_xid(pci, code)));
        }
        self.unsaved_cursor = chunk.cursor.or(self.unsaved_cursor);
        self.store(admitted);
    }

    fn store(&mut self, entries: Vec<Entry>) {
        let (agent, Some(last)) = (self.agent, entries.last()) else { return };
        self.unsaved_cursor.take_if(|cursor| *cursor == last.cursor);
        entries.iter().for_each(|entry| remember(agent, entry));
        let facts: Vec<_> = entries.iter().filter_map(|entry| parse(&entry.line.text)).collect();
        let event =
            |entry: Entry| (agent.event(entry.at, Observation::Kernel(entry.line)), Some(entry.cursor));
        agent.spool().push_events(entries.into_iter().map(event));
        agent.report_due.notify_one();
        facts.iter().for_each(|fact| react(agent, fact));
    }

    fn tally(&mut self) {
        let (folds, unsent) = (self.gate.take_folds().collect(), std::mem::take(&mut self.unsent));
        self.store(folds);
        self.lose(Lost::Events, unsent, "NVML announced them in a flood; the first of each Xid was kept");
        if let Some(cursor) = self.unsaved_cursor.take() {
            self.agent.spool().move_cursor(cursor);
        }
        self.tally_at = Instant::now() + TALLY;
    }

    fn lose(&self, what: Lost, count: u64, reason: &str) {
        if count > 0 {
            self.agent.emit(Observation::Loss(Loss { what, count, reason: reason.to_owned() }));
        }
    }
}

/// What a program wrote cannot stand in for NVML's own word.
fn xid_of(entry: &Entry, fact: Option<&KernelFact>) -> Option<Xid> {
    match fact {
        Some(KernelFact::Xid(xid)) if entry.line.origin != LineOrigin::Userspace => Some((xid.pci, xid.code)),
        _ => None,
    }
}

fn remember(agent: &Agent, entry: &Entry) {
    let mut lines = agent.recent_lines();
    if lines.len() == RECENT_LINES {
        lines.pop_front();
    }
    lines.push_back(format!(
        "{} {}",
        entry.at.wall.format("%FT%TZ"),
        clip(&entry.line.text, RECENT_LINE_BYTES)
    ));
}

fn react(agent: &Agent, fact: &KernelFact) {
    match fact {
        KernelFact::Xid(_) | KernelFact::FallenOffBus { .. } | KernelFact::InitFailed { .. } => {
            let known = fact.pci().filter(|&pci| agent.view().card(pci).is_some());
            agent.notice_fault(known);
        }
        KernelFact::Sxid(_) => agent.keep_history(),
        KernelFact::Resume => {
            agent.notice_resume();
            agent.schedule().suspect(None);
        }
        _ => {}
    }
}
