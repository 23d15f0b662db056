//! Emptying the outbox. Each notice arrives at least once, and in order for its host.
//!
//! The exception is one that expires, a power cycle: it is never repeated where it may have arrived.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{Change, ChannelKind};
use sqlx::PgConnection;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::attempt::{self, Claimed};
use super::destination::Clients;
use super::endpoint::{Endpoint, LEASE};
use super::reply::Verdict;
use super::sender::Sender;
use super::services::alertmanager::REFRESH_EVERY;
use super::{deliveries, muted, power};
use crate::app::App;
use crate::error::Result;
use crate::work::{SERVER, Work};
use crate::worker::Worker;

/// Each channel has its own allowance, so a slow receiver delays no other.
const IN_FLIGHT_PER_CHANNEL: usize = 4;

enum Errand {
    Deliver(Claimed),
    /// Tells Alertmanager again what it has been told.
    Refresh,
}

pub struct Courier {
    clients: Clients,
    attempts: JoinSet<()>,
    /// Each attempt in flight holds a strong reference to its channel's entry.
    in_flight: HashMap<i64, Weak<()>>,
    next_pruning: Timestamp,
}

impl Courier {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            clients: Clients::new()?,
            attempts: JoinSet::new(),
            in_flight: HashMap::new(),
            next_pruning: Timestamp::UNIX_EPOCH,
        })
    }

    async fn serve(&mut self, app: &App, channel: i64) -> Result<()> {
        let busy = self.in_flight.get(&channel).map_or(0, Weak::strong_count);
        let Some((endpoint, errands)) =
            claim(app, channel, IN_FLIGHT_PER_CHANNEL.saturating_sub(busy)).await?
        else {
            return Ok(());
        };
        for errand in errands {
            let entry = self.in_flight.entry(channel).or_default();
            let slot = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&slot);
            let (app, clients, endpoint) = (app.clone(), self.clients.clone(), endpoint.clone());
            self.attempts.spawn(async move {
                if let Err(error) =
                    run(Sender { app: &app, clients: &clients, endpoint: &endpoint }, errand).await
                {
                    let channel = &endpoint.name;
                    tracing::warn!(
                        "cannot record an attempt to notify {channel}, so it will be repeated: {error}"
                    );
                }
                drop(slot);
                tokio::time::sleep(endpoint.rules().gap.unwrap_or_default().to_std().unwrap_or_default())
                    .await;
                app.signals.outbox.notify_one();
            });
        }
        Ok(())
    }
}

impl Worker for Courier {
    const NAME: &str = "sending alerts";
    const PERIOD: Duration = Duration::from_secs(1);

    fn nudge(app: &App) -> Option<&Notify> {
        Some(&app.signals.outbox)
    }

    async fn pass(&mut self, app: &App) -> Result<()> {
        while self.attempts.try_join_next().is_some() {}
        self.in_flight.retain(|_, attempts| attempts.strong_count() > 0);
        power::withdraw_lapsed(app).await?;
        for channel in channels_with_work(app).await? {
            self.serve(app, channel).await?;
        }
        muted::tell_overdue(app).await?;
        if app.clock.now() >= self.next_pruning {
            self.next_pruning = deliveries::prune(app).await?;
        }
        Ok(())
    }
}

async fn channels_with_work(app: &App) -> Result<Vec<i64>> {
    let now = app.clock.now();
    let channels = sqlx::query_scalar(
        "SELECT id FROM channels WHERE ready_at <= $1 AND disabled_reason IS NULL AND (
             EXISTS (SELECT FROM deliveries
                     WHERE channel_id = channels.id AND state = 'pending' AND next_attempt_at <= $1)
             OR refreshed_at <= $2 AND EXISTS (SELECT FROM alertmanager_alerts WHERE channel_id = channels.id))",
    );
    Ok(channels.bind(now).bind(now - REFRESH_EVERY).fetch_all(&app.pool).await?)
}

/// Takes the channel's turn, with as much of its work as `room` and its service allow.
async fn claim(app: &App, channel: i64, room: usize) -> Result<Option<(Endpoint, Vec<Errand>)>> {
    let mut db = app.pool.begin().await?;
    let now = app.clock.now();
    let endpoint = Endpoint::if_ready(&mut db, channel, now).await?;
    let Some(mut endpoint) = endpoint.filter(|it| it.disabled_reason.is_none()) else { return Ok(None) };
    let errands =
        if endpoint.kind == ChannelKind::Alertmanager && endpoint.refreshed_at <= now - REFRESH_EVERY {
            let refreshing = sqlx::query("UPDATE channels SET refreshed_at = $2 WHERE id = $1");
            refreshing.bind(channel).bind(now).execute(&mut *db).await?;
            vec![Errand::Refresh]
        } else {
            let room = if endpoint.rules().gap.is_some() { room.min(1) } else { room };
            lease(&mut db, channel, now, room).await?.into_iter().map(Errand::Deliver).collect()
        };
    if errands.is_empty() {
        return Ok(None);
    }
    endpoint.begin_turn(&mut db, now).await?;
    db.commit().await?;
    Ok(Some((endpoint, errands)))
}

/// One that expires is leased until then, so that no other server repeats it if this one dies.
async fn lease(db: &mut PgConnection, channel: i64, now: Timestamp, limit: usize) -> Result<Vec<Claimed>> {
    let claimed = sqlx::query_as(
        "WITH due AS MATERIALIZED (
             SELECT id FROM deliveries due
             WHERE channel_id = $1 AND state = 'pending' AND next_attempt_at <= $2
               AND (expires_at IS NULL OR expires_at > $2)
               AND NOT EXISTS (
                   SELECT FROM deliveries earlier
                   WHERE earlier.channel_id = $1 AND coalesce(earlier.host_id, 0) = coalesce(due.host_id, 0)
                     AND earlier.id < due.id AND earlier.state = 'pending')
             ORDER BY next_attempt_at, id LIMIT $4
             FOR UPDATE SKIP LOCKED)
         UPDATE deliveries SET next_attempt_at = greatest($3, expires_at), attempts = attempts + 1, is_claimed = true
         FROM due WHERE deliveries.id = due.id RETURNING deliveries.*",
    );
    Ok(claimed.bind(channel).bind(now).bind(now + LEASE).bind(limit as i64).fetch_all(db).await?)
}

async fn run(sender: Sender<'_>, errand: Errand) -> Result<()> {
    let Sender { app, endpoint, .. } = sender;
    match errand {
        // This server was frozen. Another may have sent the notice since, and the one that follows it too.
        Errand::Deliver(delivery) if app.clock.now() >= delivery.leased_until => Ok(()),
        Errand::Deliver(delivery) => {
            let reply = sender.send(&delivery.letter).await;
            attempt::record(app, endpoint, &delivery, reply).await
        }
        Errand::Refresh => {
            let reply = sender.refresh().await;
            let mut work = Work::begin(app, SERVER).await?;
            let now = work.now;
            endpoint.end_turn(work.db(), now, &reply).await?;
            if reply.verdict != Verdict::Accepted {
                work.changed(Change::Incidents);
            }
            work.commit().await
        }
    }
}
