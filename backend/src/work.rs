//! A transaction that commits a change together with its audit rows and its notifications.

use std::collections::BTreeSet;

use gpuward_protocol::api::Change;
use gpuward_protocol::{HostId, IncidentId, Timestamp};
use sqlx::{PgConnection, PgTransaction};

use crate::app::App;
use crate::audit::Watch;
use crate::error::Result;
use crate::signals::{self, Signal};

/// The actor of what the server does by itself.
pub const SERVER: &str = "gpuward";

/// The actor of a command that works on the database directly: the account that runs it.
pub fn local_actor() -> String {
    let uid = nix::unistd::getuid();
    let user = nix::unistd::User::from_uid(uid).ok().flatten();
    format!("local:{}", user.map_or_else(|| uid.to_string(), |user| user.name))
}

pub struct Work {
    pub app: App,
    pub now: Timestamp,
    /// Whose name goes in the audit log.
    pub actor: String,
    transaction: PgTransaction<'static>,
    signals: BTreeSet<Signal>,
    watch: Option<Watch>,
}

/// What an audit row is about.
#[derive(Debug, Clone, Copy)]
pub enum About {
    Server,
    Host(HostId),
    Incident(HostId, IncidentId),
    /// An incident of many hosts.
    Outage(IncidentId),
}

impl About {
    pub fn incident(host: Option<HostId>, incident: IncidentId) -> Self {
        host.map_or(Self::Outage(incident), |host| Self::Incident(host, incident))
    }

    pub fn of(host: HostId, incident: Option<IncidentId>) -> Self {
        incident.map_or(Self::Host(host), |incident| Self::Incident(host, incident))
    }
}

impl Work {
    pub async fn begin(app: &App, actor: &str) -> Result<Self> {
        let mut transaction = app.pool.begin().await?;
        Ok(Self {
            watch: Watch::begin(&mut transaction).await?,
            transaction,
            app: app.clone(),
            now: app.clock.now(),
            actor: actor.to_owned(),
            signals: BTreeSet::new(),
        })
    }

    pub fn db(&mut self) -> &mut PgConnection {
        &mut self.transaction
    }

    /// Wakes whoever waits for `signal`, on every server, once this commits.
    pub fn signal(&mut self, signal: Signal) {
        self.signals.insert(signal);
    }

    /// Tells browsers, once this commits.
    pub fn changed(&mut self, change: Change) {
        self.signal(Signal::Changed(change));
    }

    pub async fn audit(&mut self, about: About, action: &str, summary: &str) -> Result<()> {
        Ok(audit(&mut self.transaction, self.now, &self.actor, about, action, summary).await?)
    }

    pub async fn commit(mut self) -> Result<()> {
        if let Some(watch) = self.watch {
            watch.check(&mut self.transaction, self.now).await?;
        }
        signals::send(&mut self.transaction, &self.signals).await?;
        Ok(self.transaction.commit().await?)
    }
}

/// Writes an audit row. Only what runs without a server calls it directly.
pub async fn audit(
    db: &mut PgConnection,
    at: Timestamp,
    actor: &str,
    about: About,
    action: &str,
    summary: &str,
) -> sqlx::Result<()> {
    let (host, incident) = match about {
        About::Server => (None, None),
        About::Host(host) => (Some(host), None),
        About::Incident(host, incident) => (Some(host), Some(incident)),
        About::Outage(incident) => (None, Some(incident)),
    };
    let insert = sqlx::query(
        "INSERT INTO audit_log (at, actor, action, summary, host_id, incident_id) VALUES ($1, $2, $3, $4, $5, $6)",
    );
    insert
        .bind(at)
        .bind(actor)
        .bind(action)
        .bind(summary)
        .bind(host)
        .bind(incident)
        .execute(db)
        .await
        .map(drop)
}
