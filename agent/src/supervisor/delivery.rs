//! Makes reports, and keeps one part that the server refuses from holding up the rest.

use std::time::Duration;

use gpuward_protocol::agent::{Inventory, Report, Status};
use tokio::time::Instant;

use super::agent::Agent;
use super::restating;
use crate::spool::{Record, RecordId};
use crate::uplink::Failure;

/// How long before an inventory or a status that was refused is offered again unchanged.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);

/// Something that a report can do without.
enum Part {
    Inventory(Inventory),
    Status(Status),
    Record(RecordId, Record),
}

/// An inventory or a status that the server has answered.
struct Answered<T> {
    value: T,
    at: Instant,
    refused: bool,
}

impl<T> Answered<T> {
    fn new(value: T, refused: bool) -> Self {
        Self { value, at: Instant::now(), refused }
    }

    fn is_worth_retrying(&self) -> bool {
        self.refused && self.at.elapsed() >= REFUSAL_MEMORY
    }
}

pub(super) struct Courier<'a> {
    agent: &'a Agent,
    sequence: u64,
    inventory: Option<Answered<Inventory>>,
    status: Option<Answered<Status>>,
}

impl<'a> Courier<'a> {
    pub fn new(agent: &'a Agent) -> Self {
        Self { agent, sequence: 0, inventory: None, status: None }
    }

    /// Has the inventory and the status sent again.
    pub fn forget_state(&mut self) {
        self.inventory.take_if(|inventory| !inventory.refused);
        self.status.take_if(|status| !status.refused);
    }

    /// Sends the host's state, where it has changed, and the newest records.
    pub async fn deliver_news(&mut self, credential: &str) -> Result<(), Failure> {
        self.deliver(credential, &self.news()).await
    }

    /// Sends some of the oldest records.
    pub async fn deliver_backlog(&mut self, credential: &str) -> Result<(), Failure> {
        let records = self.agent.spool().oldest();
        self.deliver(credential, &self.with_state(records)).await
    }

    /// Sends one report. If its content is refused, halves it until the part at fault is found.
    async fn deliver(&mut self, credential: &str, parts: &[Part]) -> Result<(), Failure> {
        let mut pending = vec![parts];
        while let Some(some) = pending.pop() {
            let refusal = match self.send(credential, some, false).await {
                Err(failure) if failure.blames_content() && !some.is_empty() => failure,
                sent => {
                    sent?;
                    continue;
                }
            };
            if some.len() == parts.len() || some.len() == 1 {
                // If even an empty report is refused, the fault is not in any part.
                self.send(credential, &[], false).await?;
            }
            if let [part] = some {
                // The refusal may have been a proxy's, and have ended before the empty report.
                match self.send(credential, some, false).await {
                    Err(failure) if failure.blames_content() => self.set_aside(part, &refusal),
                    sent => sent?,
                }
            } else {
                let (first, second) = some.split_at(some.len() / 2);
                pending.extend([second, first]);
            }
        }
        Ok(())
    }

    /// Whatever is not acknowledged stays in the spool for the next run.
    pub async fn farewell(&mut self, credential: &str) {
        let parts = self.news();
        if self.send(credential, &parts, true).await.is_err_and(|failure| failure.blames_content()) {
            let _ = self.send(credential, &[], true).await;
        }
    }

    fn news(&self) -> Vec<Part> {
        let records = self.agent.spool().newest();
        self.with_state(records)
    }

    /// No record may overtake a change of state, since the server judges an action's result by the status.
    fn with_state(&self, records: Vec<(RecordId, Record)>) -> Vec<Part> {
        let inventory = self.agent.inventory();
        let status = self.agent.view().status();
        let mut parts = Vec::new();
        if self.inventory.as_ref().is_none_or(|last| last.value != inventory || last.is_worth_retrying()) {
            parts.push(Part::Inventory(inventory));
        }
        let has_changed =
            |last: &Answered<Status>| restating::is_due(&last.value, last.at.elapsed(), &status);
        if self.status.as_ref().is_none_or(|last| has_changed(last) || last.is_worth_retrying()) {
            parts.push(Part::Status(status));
        }
        parts.extend(records.into_iter().map(|(id, record)| Part::Record(id, record)));
        parts
    }

    async fn send(&mut self, credential: &str, parts: &[Part], stopping: bool) -> Result<(), Failure> {
        self.sequence += 1;
        let mut report = Report {
            sent: self.agent.clock.now(),
            run: self.agent.run,
            sequence: self.sequence,
            inventory: None,
            status: None,
            frames: Vec::new(),
            events: Vec::new(),
            stopping,
        };
        let mut ids = Vec::new();
        for part in parts {
            match part {
                Part::Inventory(inventory) => report.inventory = Some(inventory.clone()),
                Part::Status(status) => report.status = Some(status.clone()),
                Part::Record(id, record) => {
                    ids.push(*id);
                    match record {
                        Record::Event(event) => report.events.push(event.clone()),
                        Record::Frame(frame) => report.frames.push(frame.clone()),
                    }
                }
            }
        }
        // With no answer, the server may or may not hold what was sent.
        self.inventory.take_if(|_| report.inventory.is_some());
        self.status.take_if(|_| report.status.is_some());
        let receipt = self.agent.uplink.report(credential, &report).await?;
        self.agent.spool().acknowledge(&ids);
        let was_whole = report.inventory.is_some() && report.status.is_some();
        self.inventory = report.inventory.map(|sent| Answered::new(sent, false)).or(self.inventory.take());
        self.status = report.status.map(|sent| Answered::new(sent, false)).or(self.status.take());
        if receipt.wants_state && !was_whole {
            self.offer_state_again();
        }
        Ok(())
    }

    /// A server that has refused one half of the state will go on asking, and is not answered at once.
    fn offer_state_again(&mut self) {
        let inventory_accepted = self.inventory.as_ref().is_some_and(|inventory| !inventory.refused);
        if inventory_accepted && self.status.as_ref().is_some_and(|status| !status.refused) {
            self.agent.report_due.notify_one();
        }
        self.forget_state();
    }

    fn set_aside(&mut self, part: &Part, refusal: &Failure) {
        match part {
            Part::Inventory(inventory) => {
                tracing::warn!("this host's inventory was refused: {refusal}");
                self.inventory = Some(Answered::new(inventory.clone(), true));
            }
            Part::Status(status) => {
                tracing::warn!("this host's status was refused: {refusal}");
                self.status = Some(Answered::new(status.clone(), true));
            }
            Part::Record(id, record) => {
                tracing::warn!("setting a record aside: {refusal}");
                self.agent.spool().reject(*id, record, &refusal.cause);
            }
        }
    }
}
