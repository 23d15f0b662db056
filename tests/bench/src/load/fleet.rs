//! Hosts that keep reporting, each on a connection of its own.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::Utc;
use gpuward_agent::uplink::{Address, Client, Failure, Uplink};
use gpuward_protocol::agent::limits::REPORT_INTERVAL;
use gpuward_protocol::agent::{ActionPoll, Observation};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Host, values_in};
use crate::rig::say;

/// Enough to keep a server busy, and few enough that none waits long.
const JOINING_AT_ONCE: usize = 8;
const PROGRESS_EVERY: Duration = Duration::from_secs(20);
const JOINING_PATIENCE: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Dropping it drops every connection.
pub struct Fleet {
    shared: Arc<Shared>,
    hosts: JoinSet<Result<()>>,
}

struct Shared {
    address: Address,
    join_token: String,
    door: Semaphore,
    joined: watch::Sender<usize>,
    tally: Mutex<Tally>,
    stop: CancellationToken,
}

/// What the server has acknowledged, and what it has not.
#[derive(Debug, Default)]
pub struct Tally {
    /// For each report with samples, the time from when it was due until its acknowledgement.
    pub waits: Vec<Duration>,
    pub values: u64,
    pub statuses: u64,
    pub events: u64,
    /// The requests that were refused, or got no answer.
    pub failures: u64,
    pub first_failure: Option<Failure>,
}

impl Fleet {
    /// Enrols the hosts, and returns when all are reporting. Without TLS each needs two connections.
    pub async fn start(address: &Address, join_token: &str, hosts: Vec<Host>) -> Result<Self> {
        let shared = Arc::new(Shared {
            address: address.clone(),
            join_token: join_token.to_owned(),
            door: Semaphore::new(JOINING_AT_ONCE),
            joined: watch::Sender::new(0),
            tally: Mutex::default(),
            stop: CancellationToken::new(),
        });
        let (count, began) = (hosts.len(), Instant::now());
        let live = |(place, host)| {
            shared.clone().live(host, began + REPORT_INTERVAL.mul_f64(place as f64 / count as f64))
        };
        let mut hosts: JoinSet<_> = hosts.into_iter().enumerate().map(live).collect();
        let mut joined = shared.joined.subscribe();
        loop {
            tokio::select! {
                _ = joined.wait_for(|&joined| joined == count) => break,
                Some(ended) = hosts.join_next() => bail!("a host could not join: {:?}", ended?),
                () = sleep(PROGRESS_EVERY) => say(format!("{} of {count} hosts have joined", *shared.joined.borrow())),
            }
        }
        Ok(Self { shared, hosts })
    }

    /// What has happened since the last call.
    pub fn take_tally(&self) -> Tally {
        std::mem::take(&mut self.shared.tally())
    }

    /// Waits for the reports in flight, and gives the last tally.
    pub async fn stop(mut self) -> Result<Tally> {
        self.shared.stop.cancel();
        while let Some(ended) = self.hosts.join_next().await {
            ended??;
        }
        Ok(self.take_tally())
    }
}

impl Shared {
    /// The host reports at `turn`, and at every 10 s after it that it has not missed while joining.
    async fn live(self: Arc<Self>, mut host: Host, mut turn: Instant) -> Result<()> {
        let client = self.join(&mut host).await?;
        while turn < Instant::now() {
            turn += REPORT_INTERVAL;
        }
        let (credential, poll) = (host.credential.clone(), ActionPoll { run: host.run.id, except: None });
        tokio::select! {
            () = self.keep_reporting(&client, &mut host, turn) => Ok(()),
            never = self.keep_polling(&client, &credential, poll) => match never {},
        }
    }

    /// Like an agent, it tries again if the server is too busy.
    async fn join(&self, host: &mut Host) -> Result<Client> {
        let _door = self.door.acquire().await?;
        let (client, deadline) = (Client::new(&self.address)?, Instant::now() + JOINING_PATIENCE);
        while let Err(error) = self.introduce(&client, host).await {
            if Instant::now() > deadline {
                return Err(error);
            }
            self.tally().failures += 1;
            sleep(AFTER_FAILURE).await;
        }
        self.joined.send_modify(|joined| *joined += 1);
        Ok(client)
    }

    async fn introduce(&self, client: &Client, host: &mut Host) -> Result<()> {
        host.enrol(client, &self.join_token).await?;
        host.send(client, Vec::new(), Vec::new()).await?;
        Ok(())
    }

    async fn keep_reporting(&self, client: &Client, host: &mut Host, mut turn: Instant) {
        // Its own token, so that thousands of waits do not share one lock.
        let stop = self.stop.child_token();
        while stop.run_until_cancelled(sleep_until(turn)).await.is_some() {
            if let Err(failure) = self.report(client, host, turn).await {
                self.tally().fail(failure);
            }
            turn += REPORT_INTERVAL;
        }
    }

    async fn report(&self, client: &Client, host: &mut Host, due: Instant) -> Result<(), Failure> {
        let frame = host.frame(Utc::now() - due.elapsed());
        let values = values_in(&frame);
        let had_status = host.send(client, vec![frame], Vec::new()).await?;
        self.tally().acknowledge(due.elapsed(), values, had_status);
        // An agent sends each result as soon as it has it.
        for result in host.due_probes() {
            let event = host.event(Utc::now(), Observation::Probe(result));
            let had_status = host.send(client, Vec::new(), vec![event]).await?;
            let mut tally = self.tally();
            tally.events += 1;
            tally.statuses += u64::from(had_status);
        }
        Ok(())
    }

    /// Actions are taken and never run.
    async fn keep_polling(&self, client: &Client, credential: &str, mut poll: ActionPoll) -> Infallible {
        loop {
            match client.next_action(credential, &poll).await {
                Ok(offer) => poll.except = offer.map(|offer| offer.id()).or(poll.except),
                Err(failure) => {
                    self.tally().fail(failure);
                    sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tally {
    fn acknowledge(&mut self, wait: Duration, values: u64, had_status: bool) {
        self.waits.push(wait);
        self.values += values;
        self.statuses += u64::from(had_status);
    }

    fn fail(&mut self, failure: Failure) {
        self.failures += 1;
        self.first_failure.get_or_insert(failure);
    }
}
