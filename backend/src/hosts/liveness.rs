//! Whether a host is reporting.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use chrono::TimeDelta;
use gpuward_protocol::{BootId, Boottime, HostId, Timestamp};
use uuid::Uuid;

use crate::sql::Select;

/// After three missed reports, what a host last said no longer counts as true.
pub const FRESH_FOR: TimeDelta = TimeDelta::seconds(35);
/// After this long with no report it is an incident.
pub const SILENT_AFTER: TimeDelta = TimeDelta::seconds(60);
/// An agent that said it was stopping gets the time that a reboot takes.
pub const SILENT_AFTER_GOODBYE: TimeDelta = TimeDelta::minutes(10);

/// Begins a query that can read `host_states`: the hosts, each with whether it is `reporting`.
pub fn with_states(now: Timestamp) -> Select {
    let mut select = Select::new(
        "WITH host_states AS NOT MATERIALIZED (
             SELECT hosts.*, last_report_at, (NOT revoked AND NOT stopped AND last_report_at > ",
    );
    select
        .push_bind(now - FRESH_FOR)
        .push(") IS TRUE AS reporting FROM hosts LEFT JOIN liveness ON host_id = id) ");
    select
}

/// The run of a host's agent whose reports are being accepted.
#[derive(Debug, Clone, PartialEq, Eq, sqlx::FromRow)]
pub struct Liveness {
    pub run_id: Uuid,
    /// In microseconds since the boot.
    pub run_started: i64,
    pub boot_id: BootId,
    pub booted_at: Timestamp,
    /// See [`Boot`](crate::ingest::Boot).
    #[sqlx(json)]
    pub superseded: Vec<(Timestamp, Boottime)>,
    pub sequence: i64,
    pub stopped: bool,
    /// In microseconds since the boot.
    pub last_sent: i64,
    pub last_report_at: Timestamp,
    /// When a server last could not take its report.
    pub turned_away_at: Option<Timestamp>,
}

impl Liveness {
    pub fn is_reporting(&self, now: Timestamp) -> bool {
        !self.stopped && now - self.last_report_at < FRESH_FOR
    }

    /// Whether the agent may still be running. Unlike [`Self::is_reporting`], it gives the agent the
    /// benefit of any time in which this server could not have heard it.
    pub fn may_be_alive(&self, now: Timestamp, listening_since: Timestamp) -> bool {
        !self.stopped && now - self.excused_until(listening_since).max(self.last_report_at) < FRESH_FOR
    }

    pub fn is_silent(&self, now: Timestamp, listening_since: Timestamp) -> bool {
        let patience = if self.stopped { SILENT_AFTER_GOODBYE } else { SILENT_AFTER };
        now - self.last_report_at >= patience && now - self.excused_until(listening_since) >= SILENT_AFTER
    }

    fn excused_until(&self, listening_since: Timestamp) -> Timestamp {
        self.turned_away_at.map_or(listening_since, |at| at.max(listening_since))
    }

    pub fn run_started_at(&self) -> Timestamp {
        self.booted_at + TimeDelta::microseconds(self.run_started)
    }

    /// The last moment at which the run is known to have been alive. A report can arrive long after that.
    pub fn last_sent_at(&self) -> Timestamp {
        self.booted_at + TimeDelta::microseconds(self.last_sent)
    }

    /// What the host's own clock shows at `moment`.
    pub fn boottime_at(&self, moment: Timestamp) -> Boottime {
        (moment - self.booted_at).to_std().unwrap_or_default().into()
    }
}

/// When this server could not take reports. Its own downtime or overload is no host's silence.
pub struct Uptime {
    since: Mutex<Timestamp>,
    turned_away: Mutex<HashSet<HostId>>,
    writing_since: Mutex<Option<Timestamp>>,
}

impl Uptime {
    pub fn starting(now: Timestamp) -> Self {
        Self { since: Mutex::new(now), turned_away: Mutex::default(), writing_since: Mutex::default() }
    }

    pub fn since(&self) -> Timestamp {
        *self.since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn restart(&self, now: Timestamp) {
        *self.since.lock().unwrap_or_else(PoisonError::into_inner) = now;
    }

    /// When the write of a batch of reports began, or `None` once it has ended.
    pub fn note_writing(&self, since: Option<Timestamp>) {
        *self.writing_since.lock().unwrap_or_else(PoisonError::into_inner) = since;
    }

    /// Whether reports wait behind a write that hangs, as on a lock. Their agents give up with no answer.
    pub(super) fn is_stuck(&self, now: Timestamp) -> bool {
        self.writing_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .is_some_and(|since| now - since > FRESH_FOR)
    }

    /// The watch stores this within a second, for every server to see.
    pub fn note_turned_away(&self, host: HostId) {
        self.turned_away.lock().unwrap_or_else(PoisonError::into_inner).insert(host);
    }

    pub(super) fn take_turned_away(&self) -> Vec<HostId> {
        self.turned_away.lock().unwrap_or_else(PoisonError::into_inner).drain().collect()
    }
}
