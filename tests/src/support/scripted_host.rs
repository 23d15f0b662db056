//! An agent whose every word the test chooses.

use chrono::TimeDelta;
use gpuward::Clock;
use gpuward_protocol::agent::*;
use gpuward_protocol::{ActionId, BootId, Metric, PciAddress, RepairKind, Stamp, Timestamp};
use uuid::Uuid;

use super::{Answer, Api, JOIN_TOKEN, Site};

pub fn slot(index: u8) -> PciAddress {
    PciAddress { domain: 0, bus: 0x10 + index, device: 0 }
}

pub fn xid_line(index: u8, code: u32, message: &str) -> String {
    format!("NVRM: Xid (PCI:{}): {code}, {message}", slot(index))
}

/// Cloning one is cloning its disk and its memory.
#[derive(Clone)]
pub struct ScriptedHost {
    pub inventory: Inventory,
    pub status: Status,
    pub credential: String,
    /// How far its wall clock is from the truth.
    pub clock_error: TimeDelta,
    /// What the next report carries.
    pub events: Vec<Event>,
    pub frames: Vec<Frame>,
    pub run: Run,
    api: Api,
    clock: Clock,
    boot: BootId,
    booted_at: Timestamp,
    sequence: u64,
    last_action: Option<ActionId>,
}

impl ScriptedHost {
    /// A host that booted a day ago. Its cards are `GPU-NAME-0` and `GPU-NAME-1`.
    pub fn new(site: &Site, name: &str) -> Self {
        Self::calling(site, &site.clock, name)
    }

    /// The same, for a server that need not be in this process.
    pub fn calling(api: &Api, clock: &Clock, name: &str) -> Self {
        let card = |index: u8| Card {
            uuid: Some(format!("GPU-{name}-{index}")),
            model: Some("NVIDIA H100 80GB HBM3".into()),
            ..Card::at(slot(index), index.into())
        };
        let mut host = Self {
            inventory: Inventory {
                name: name.to_owned(),
                allowed_repairs: RepairKind::ALL.iter().map(ToString::to_string).collect(),
                cards: vec![card(0), card(1)],
                ..Inventory::default()
            },
            status: Self::healthy_status(),
            credential: format!("credential-{}", Uuid::new_v4()),
            clock_error: TimeDelta::zero(),
            events: Vec::new(),
            frames: Vec::new(),
            run: Run { id: Uuid::nil(), started: Default::default() },
            api: api.clone(),
            clock: clock.clone(),
            boot: BootId(Uuid::new_v4()),
            booted_at: clock.now() - TimeDelta::days(1),
            sequence: 0,
            last_action: None,
        };
        host.restart();
        host
    }

    pub fn healthy_status() -> Status {
        let free = |index| SlotStatus {
            processes: Some(Vec::new()),
            remap_pending: Some(false),
            ..SlotStatus::new(slot(index), Reach::Answering)
        };
        let driver = DriverStatus { state: DriverState::Ready, detail: None };
        Status { driver, slots: vec![free(0), free(1)], ..Status::default() }
    }

    pub fn as_agent(&self) -> Api {
        self.api.with_token(&self.credential)
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn stamp(&self, at: Timestamp) -> Stamp {
        Stamp {
            boot: self.boot,
            boottime: (at - self.booted_at).to_std().unwrap().into(),
            wall: at + self.clock_error,
        }
    }

    pub fn restart(&mut self) {
        self.run = Run { id: Uuid::new_v4(), started: self.stamp(self.clock.now()).boottime };
        self.last_action = None;
    }

    pub fn reboot(&mut self) {
        (self.boot, self.booted_at) = (BootId(Uuid::new_v4()), self.clock.now());
        self.clock.advance(TimeDelta::seconds(5));
        self.restart();
    }

    pub fn observe(&mut self, observation: Observation) -> &mut Event {
        self.sequence += 1;
        let at = self.stamp(self.clock.now());
        self.events.push(Event { spool: self.run.id, sequence: self.sequence, at, observation });
        self.events.last_mut().unwrap()
    }

    pub fn log(&mut self, text: String) -> &mut Event {
        let sequence = Some(self.sequence);
        self.observe(Observation::Kernel(KernelLine {
            text,
            origin: LineOrigin::Kernel,
            sequence,
            seen_by_nvml: false,
            folded: 0,
        }))
    }

    /// Samples the power of the first GPU.
    pub fn sample(&mut self, at: Timestamp, watts: i64) {
        let values = [(Metric::Power, watts * 1000)].into_iter().collect();
        self.frames.push(Frame { at: self.stamp(at), gpus: vec![SlotSample::new(slot(0), values)] });
    }

    pub async fn enrol(&self) -> Answer {
        let enrolment = Enrolment {
            name: self.inventory.name.clone(),
            credential: self.credential.clone(),
            simulated: false,
        };
        self.api.with_token(JOIN_TOKEN).post(ENROL_PATH, enrolment).await
    }

    /// The next report, with the whole state.
    pub fn draft(&mut self) -> Report {
        self.sequence += 1;
        Report {
            sent: self.stamp(self.clock.now()),
            run: self.run,
            sequence: self.sequence,
            inventory: Some(self.inventory.clone()),
            status: Some(self.status.clone()),
            frames: std::mem::take(&mut self.frames),
            events: std::mem::take(&mut self.events),
            stopping: false,
        }
    }

    pub async fn send(&self, report: &Report) -> Answer {
        self.as_agent().post(REPORT_PATH, report).await
    }

    pub async fn report(&mut self) -> Answer {
        let report = self.draft();
        self.send(&report).await
    }

    /// Reports with no inventory or status, as an agent does while they stay the same.
    pub async fn report_routinely(&mut self) -> Answer {
        let report = Report { inventory: None, status: None, ..self.draft() };
        self.send(&report).await
    }

    /// Goes on reporting during `work`, so that a slow browser does not find it stale.
    pub async fn report_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            self.report().await.ok();
            if let Ok(value) = tokio::time::timeout(std::time::Duration::from_secs(5), &mut work).await {
                return value;
            }
        }
    }

    pub async fn say_goodbye(&mut self) {
        let report = Report { stopping: true, ..self.draft() };
        self.send(&report).await.ok();
    }

    pub async fn next_action(&mut self) -> Action {
        let poll = ActionPoll { run: self.run.id, except: self.last_action };
        let action: Action =
            Answer::to(self.as_agent().request(reqwest::Method::GET, ACTIONS_PATH).query(&poll)).await.json();
        self.last_action = Some(action.id);
        action
    }

    pub async fn answer(&mut self, action: &Action, outcome: ActionOutcome, probes: &[ProbeOutcome]) {
        let probes = (0..).zip(probes).map(|(index, &outcome)| {
            ProbeResult::new(
                ProbeLevel::Quick,
                Some(slot(index)),
                outcome,
                format!("The probe says {outcome}."),
            )
        });
        let detail = format!("The action says {outcome}.");
        let result = ActionResult {
            id: action.id,
            outcome,
            detail,
            output: "its output".into(),
            probes: probes.collect(),
        };
        self.observe(Observation::Action(result));
        self.report().await.ok();
    }

    /// Takes the next action, which must be `expected`, and reports it as done.
    pub async fn carry_out(&mut self, expected: Command) {
        let action = self.next_action().await;
        assert_eq!((&action.command, action.boot), (&expected, self.boot));
        assert!(action.expires > self.stamp(self.clock.now()).boottime);
        self.answer(&action, ActionOutcome::Done, &[]).await;
    }
}
