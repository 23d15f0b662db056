//! Wake-ups between servers, through PostgreSQL's `NOTIFY`.
//!
//! A signal is only a hint. Whoever waits for one also has a timer, and reads the truth from the tables.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use gpuward_protocol::HostId;
use gpuward_protocol::api::Change;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::postgres::PgListener;
use sqlx::types::Json;
use tokio::sync::{Notify, broadcast, watch};

use crate::app::App;

const CHANNEL: &str = "gpuward";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Changed(Change),
    ActionFor(HostId),
    Outbox,
    Schedulers,
    /// A session or a token has been ended.
    Access,
}

pub async fn send(db: &mut PgConnection, signals: &BTreeSet<Signal>) -> sqlx::Result<()> {
    if !signals.is_empty() {
        sqlx::query("SELECT pg_notify($1, $2::text)").bind(CHANNEL).bind(Json(signals)).execute(db).await?;
    }
    Ok(())
}

/// The signals that have reached this server.
pub struct Signals {
    changes: broadcast::Sender<Change>,
    actions: Mutex<HashMap<HostId, watch::Sender<()>>>,
    pub access: Notify,
    pub outbox: Notify,
    pub rollouts: Notify,
    pub slurm: Notify,
    pub kubernetes: Notify,
}

impl Default for Signals {
    fn default() -> Self {
        Self {
            changes: broadcast::Sender::new(64),
            actions: Mutex::default(),
            access: Notify::new(),
            outbox: Notify::new(),
            rollouts: Notify::new(),
            slurm: Notify::new(),
            kubernetes: Notify::new(),
        }
    }
}

impl Signals {
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    pub fn actions_for(&self, host: HostId) -> watch::Receiver<()> {
        self.actions.lock().unwrap_or_else(PoisonError::into_inner).entry(host).or_default().subscribe()
    }

    fn deliver(&self, signal: Signal) {
        if signal == Signal::Changed(Change::Repairs) {
            self.rollouts.notify_one();
        }
        match signal {
            // It fails only where no browser is listening.
            Signal::Changed(change) => drop(self.changes.send(change)),
            Signal::ActionFor(host) => {
                if let Some(waiter) = self.actions.lock().unwrap_or_else(PoisonError::into_inner).get(&host) {
                    waiter.send_replace(());
                }
            }
            Signal::Access => self.access.notify_waiters(),
            Signal::Outbox => self.outbox.notify_one(),
            Signal::Schedulers => [&self.slurm, &self.kubernetes].into_iter().for_each(Notify::notify_one),
        }
    }

    fn deliver_all(&self) {
        let hosts: Vec<_> =
            self.actions.lock().unwrap_or_else(PoisonError::into_inner).keys().copied().collect();
        let changes = Change::ALL.iter().copied().map(Signal::Changed);
        for signal in hosts.into_iter().map(Signal::ActionFor).chain(changes).chain([
            Signal::Outbox,
            Signal::Schedulers,
            Signal::Access,
        ]) {
            self.deliver(signal);
        }
    }
}

/// Passes notifications on for ever, through any outage of the database.
pub async fn listen(app: App) {
    loop {
        if let Err(error) = listen_until_cut_off(&app).await {
            tracing::debug!("cannot listen for notifications: {error}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn listen_until_cut_off(app: &App) -> sqlx::Result<()> {
    let mut listener = PgListener::connect_with(&app.pool).await?;
    listener.eager_reconnect(false);
    listener.listen(CHANNEL).await?;
    // Any signal may have been missed while nobody listened.
    app.signals.deliver_all();
    while let Some(notification) = listener.try_recv().await? {
        match serde_json::from_str::<Vec<Signal>>(notification.payload()) {
            Ok(signals) => signals.into_iter().for_each(|signal| app.signals.deliver(signal)),
            // It came from a newer server.
            Err(_) => app.signals.deliver_all(),
        }
    }
    Ok(())
}
