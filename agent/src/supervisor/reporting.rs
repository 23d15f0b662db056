//! Enrols, keeps reporting, and decides what each refusal calls for.
//!
//! News and the backlog go in separate reports, each at its own pace. A server that a whole fleet returns
//! to can then turn backlogs away, and still hear what is happening now.

use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use gpuward_protocol::agent::Enrolment;
use gpuward_protocol::api::ProblemCode;
use tokio::time::{Instant, sleep, sleep_until};

use super::agent::Agent;
use super::backoff::{Backoff, jitter};
use super::delivery::Courier;
use super::identity::Identity;
use crate::uplink::Failure;

/// Short enough that a restarted server hears from every agent within about 15 s.
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));
const BACKLOG_RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
/// After an outage a backlog sets out at a random moment, within this time for each of its records.
const SPREAD_PER_RECORD: Duration = Duration::from_millis(20);
const WIDEST_SPREAD: Duration = Duration::from_secs(60);
const WHILE_CLAIMED: Duration = Duration::from_secs(4);
/// For what only a person can put right.
const RARELY: Duration = Duration::from_secs(5 * 60);
const REMEMBERED_COMPLAINTS: usize = 16;

pub(super) struct Reporter<'a> {
    agent: &'a Agent,
    identity: Identity,
    must_enrol: bool,
    courier: Courier<'a>,
    retry: Backoff,
    backlog_retry: Backoff,
    backlog_at: Instant,
    /// What has been logged since the last success, so that a long outage is logged once.
    complaints: Vec<String>,
}

impl<'a> Reporter<'a> {
    pub fn new(agent: &'a Agent, identity: Identity) -> Self {
        let must_enrol = identity.host.is_none();
        Self {
            agent,
            identity,
            must_enrol,
            courier: Courier::new(agent),
            retry: RETRY,
            backlog_retry: BACKLOG_RETRY,
            backlog_at: Instant::now(),
            complaints: Vec::new(),
        }
    }

    /// Returns only if the server refuses this host's first enrolment.
    pub async fn run(&mut self) -> anyhow::Error {
        loop {
            let Err(failure) = self.exchange().await else {
                self.catch_up_until_news().await;
                continue;
            };
            self.agent.accepted.send_replace(None);
            match self.recover_from(&failure) {
                Some(delay) => sleep(delay).await,
                None if failure.code == Some(ProblemCode::Unauthenticated) => {
                    return anyhow!("the join token was refused: {failure}");
                }
                None => return anyhow!("this host cannot enrol: {failure}"),
            }
        }
    }

    /// Tells the server that this run is over, along with what fits in one report.
    pub async fn farewell(&mut self) {
        if !self.must_enrol {
            self.courier.farewell(&self.identity.credential).await;
        }
    }

    async fn exchange(&mut self) -> Result<(), Failure> {
        if self.must_enrol {
            self.enrol().await?;
        }
        self.agent.ready_to_report.cancelled().await;
        // This report answers every call for one so far.
        self.agent.report_due.notified().now_or_never();
        self.courier.deliver_news(&self.identity.credential).await?;
        if self.agent.accepted.borrow().is_none() {
            tracing::info!("the server is accepting reports from {}", self.agent.settings.name);
        }
        if !self.complaints.is_empty() {
            let spread = SPREAD_PER_RECORD.mul_f64(self.agent.spool().len() as f64).min(WIDEST_SPREAD);
            self.backlog_at = Instant::now() + spread.mul_f64(rand::random());
        }
        self.retry.reset();
        self.complaints.clear();
        self.note_delivery();
        Ok(())
    }

    /// Any part of the backlog that is due goes before the next news, so that neither starves the other.
    async fn catch_up_until_news(&mut self) {
        loop {
            if self.backlog_at <= Instant::now() && !self.agent.spool().is_empty() {
                self.send_backlog().await;
            }
            let has_backlog = !self.agent.spool().is_empty();
            tokio::select! {
                biased;
                () = self.agent.report_due.notified() => return,
                () = sleep_until(self.backlog_at), if has_backlog => {}
            }
        }
    }

    /// Its failure puts off only the backlog. If the cause is wider, the next news meets it too.
    async fn send_backlog(&mut self) {
        match self.courier.deliver_backlog(&self.identity.credential).await {
            Ok(()) => {
                self.backlog_retry.reset();
                self.note_delivery();
            }
            Err(failure) => {
                tracing::debug!("putting off the backlog: {failure}");
                self.backlog_at = Instant::now() + self.backlog_retry.delay_after(&failure);
            }
        }
    }

    fn note_delivery(&self) {
        self.agent.accepted.send_replace(Some(self.identity.credential.clone()));
        self.agent.report_losses();
    }

    async fn enrol(&mut self) -> Result<(), Failure> {
        let settings = &self.agent.settings;
        let (name, credential) = (settings.name.clone(), self.identity.credential.clone());
        let enrolment = Enrolment { name, credential, simulated: settings.simulated };
        let join_token = settings.join_token.as_deref().unwrap_or_default();
        let enrolled = self.agent.uplink.enrol(join_token, &enrolment).await?;
        tracing::info!("enrolled as {}, host {}", settings.name, enrolled.host_id);
        if let Err(error) = self.identity.enrolled_as(&self.agent.state, enrolled.host_id) {
            tracing::warn!("the next start will need the join token again: {error:#}");
        }
        self.must_enrol = false;
        self.courier.forget_state();
        Ok(())
    }

    /// Prepares the next try and says how long to wait for it, or `None` if there should be none.
    fn recover_from(&mut self, failure: &Failure) -> Option<Duration> {
        use ProblemCode::{Claimed, Cloned, Forbidden, Invalid, Replayed, Revoked, Unauthenticated};
        let has_token = self.agent.settings.join_token.is_some();
        let soon = self.retry.delay_after(failure);
        let (advice, delay) = match failure.code {
            Some(Unauthenticated | Forbidden | Invalid | Revoked) if self.identity.host.is_none() => {
                return None;
            }
            Some(Replayed) => return Some(soon),
            Some(Revoked) => {
                ("an administrator has withdrawn this host's credential; its data is kept", RARELY)
            }
            Some(Claimed) => ("keeping the data until the other agent falls silent", jitter(WHILE_CLAIMED)),
            Some(Unauthenticated) if self.must_enrol => {
                // The old credential may come back, as when the right database is restored.
                self.must_enrol = false;
                ("the join token was refused; restart the agent with a valid --join-token", soon)
            }
            Some(Unauthenticated) if has_token => {
                self.must_enrol = true;
                ("enrolling again", soon)
            }
            Some(Cloned) if has_token => match self.identity.renew_credential(&self.agent.state) {
                Ok(()) => {
                    self.must_enrol = true;
                    ("enrolling with a new credential", soon)
                }
                Err(_) => ("a new credential cannot be stored in the state folder", soon),
            },
            Some(Unauthenticated | Cloned) => ("restart the agent with --join-token to enrol again", soon),
            _ => ("keeping the data and trying again", soon),
        };
        self.complain(format!("{}; {advice}", failure.cause.trim_end_matches('.')));
        Some(delay)
    }

    fn complain(&mut self, complaint: String) {
        if !self.complaints.contains(&complaint) && self.complaints.len() < REMEMBERED_COMPLAINTS {
            tracing::warn!("{complaint}");
            self.complaints.push(complaint);
        }
    }
}
