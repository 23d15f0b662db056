//! Wake-ups between servers, through PostgreSQL's `NOTIFY`.
//!
//! A signal is only a hint. Whoever waits for one also has a timer, and reads the truth from the tables.

mod doorbells;

use std::collections::BTreeSet;
use std::time::Duration;

use gpuward_protocol::HostId;
use gpuward_protocol::api::Change;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::postgres::PgListener;
use sqlx::types::Json;
use tokio::sync::{Notify, watch};

use self::doorbells::Doorbells;
use crate::app::App;

const CHANNEL: &str = "gpuward";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Changed(Change),
    ActionFor(HostId),
    /// Its credential no longer works.
    Revoked(HostId),
    Outbox,
    /// An incident waits for the router alone.
    Routing,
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
#[derive(Default)]
pub struct Signals {
    changes: [watch::Sender<()>; Change::ALL.len()],
    pub doorbells: Doorbells,
    /// Any signal may have been missed.
    pub gap: Notify,
    pub routing: Notify,
    pub access: Notify,
    pub outbox: Notify,
    pub rollouts: Notify,
    pub slurm: Notify,
    pub kubernetes: Notify,
}

impl Signals {
    /// How many streams follow the changes.
    pub fn followers(&self) -> usize {
        self.changes[0].receiver_count()
    }

    pub fn changes(&self, topic: Change) -> watch::Receiver<()> {
        self.changes[topic as usize].subscribe()
    }

    fn deliver(&self, signal: Signal) {
        if signal == Signal::Changed(Change::Repairs) {
            self.rollouts.notify_one();
        }
        match signal {
            Signal::Changed(change) => self.changes[change as usize].send_replace(()),
            Signal::ActionFor(host) | Signal::Revoked(host) => self.doorbells.ring(host),
            Signal::Routing => self.routing.notify_one(),
            Signal::Access => self.access.notify_waiters(),
            Signal::Outbox => self.outbox.notify_one(),
            Signal::Schedulers => [&self.slurm, &self.kubernetes].into_iter().for_each(Notify::notify_one),
        }
    }

    fn deliver_all(&self) {
        self.gap.notify_one();
        let changes = Change::ALL.iter().copied().map(Signal::Changed);
        for signal in changes.chain([Signal::Outbox, Signal::Schedulers, Signal::Access]) {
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
            Ok(signals) => {
                for signal in signals {
                    if let Signal::Revoked(host) = signal {
                        app.agents.forget(host);
                    }
                    app.signals.deliver(signal);
                }
            }
            // It came from a newer server.
            Err(_) => app.signals.deliver_all(),
        }
    }
    Ok(())
}
