//! A server that stores what it is sent, and refuses what a test tells it to.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use gpuward_protocol::HostId;
use gpuward_protocol::agent::{Action, ActionPoll, Enrolled, Enrolment, Event, Receipt, Report};
use gpuward_protocol::api::ProblemCode;
use tokio::time::sleep;
use uuid::Uuid;

use crate::uplink::{Failure, Offer, Uplink};

const LATENCY: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<ServerState>>);

type Rule = fn(&Report) -> Option<ProblemCode>;

#[derive(Default)]
pub struct ServerState {
    pub down: bool,
    pub enrolment_refusal: Option<ProblemCode>,
    /// Given once, to the next report.
    pub next_refusal: Option<ProblemCode>,
    pub rule: Option<Rule>,
    /// Goes with every refusal.
    pub retry_after: Option<Duration>,
    pub wants_state: bool,
    /// Offered to every poll, even one that has asked not to be.
    pub offered: Option<Action>,
    /// The credential of each enrolment.
    pub enrolments: Vec<String>,
    pub attempts: usize,
    pub reports: Vec<Report>,
    /// Each key once.
    pub events: Vec<Event>,
    keys: HashSet<(Uuid, u64)>,
}

impl Server {
    pub fn state(&self) -> MutexGuard<'_, ServerState> {
        self.0.lock().unwrap()
    }
}

impl ServerState {
    fn admit(&self, refusal: Option<ProblemCode>) -> Result<(), Failure> {
        let retry_after = self.retry_after;
        match (self.down, refusal) {
            (true, _) => Err(Failure { code: None, cause: "down".to_owned(), retry_after }),
            (false, Some(code)) => Err(Failure { code: Some(code), cause: code.to_string(), retry_after }),
            (false, None) => Ok(()),
        }
    }

    fn store(&mut self, report: &Report) -> Result<Receipt, Failure> {
        self.attempts += 1;
        let refusal = self.next_refusal.take().or_else(|| self.rule.and_then(|rule| rule(report)));
        self.admit(refusal)?;
        let last = self.reports.iter().rfind(|earlier| earlier.run.id == report.run.id);
        assert!(last.is_none_or(|last| last.sequence < report.sequence), "a sequence was used again");
        for event in &report.events {
            if self.keys.insert((event.spool, event.sequence)) {
                self.events.push(event.clone());
            }
        }
        self.reports.push(report.clone());
        self.wants_state &= report.status.is_none() || report.inventory.is_none();
        Ok(Receipt { wants_state: self.wants_state })
    }
}

#[async_trait]
impl Uplink for Server {
    async fn enrol(&self, _join_token: &str, enrolment: &Enrolment) -> Result<Enrolled, Failure> {
        let mut state = self.state();
        state.admit(state.enrolment_refusal)?;
        state.enrolments.push(enrolment.credential.clone());
        Ok(Enrolled { host_id: HostId(1) })
    }

    /// The report is stored before the answer leaves, so a crash can fall between the two.
    async fn report(&self, _credential: &str, report: &Report) -> Result<Receipt, Failure> {
        let answer = self.state().store(report);
        sleep(LATENCY).await;
        answer
    }

    async fn next_action(&self, _credential: &str, _poll: &ActionPoll) -> Result<Option<Offer>, Failure> {
        sleep(LATENCY).await;
        let state = self.state();
        state.admit(None)?;
        Ok(state.offered.clone().map(Offer::Known))
    }
}
