//! Everything stored about one host, loaded under its lock.

use std::collections::BTreeMap;

use gpuward_diagnosis::health::{ExpectedGpu, HostView};
use gpuward_protocol::agent::{Inventory, ProbeResult, Status};
use gpuward_protocol::api::ProbeRecord;
use gpuward_protocol::{BootId, HostId, PciAddress, Timestamp};
use sqlx::types::Json;
use sqlx::{FromRow, PgConnection, Row};
use uuid::Uuid;

use super::{FRESH_FOR, Liveness};
use crate::error::Result;
use crate::work::Work;

#[derive(Debug, FromRow)]
pub struct HostRecord {
    pub id: HostId,
    pub name: String,
    pub simulated: bool,
    pub credential_hash: Vec<u8>,
    pub revoked: bool,
    pub enrolled_at: Timestamp,
    pub retired_at: Option<Timestamp>,
    #[sqlx(json)]
    pub inventory: Inventory,
    #[sqlx(json)]
    pub status: Status,
    /// The agent's own, overridden by those that people have set.
    #[sqlx(json)]
    pub labels: BTreeMap<String, String>,
    pub state_run: Option<Uuid>,
    pub last_resume_at: Option<Timestamp>,
    pub silent: bool,
    review_at: Option<Timestamp>,
    /// Whether it had no incident, false alarm, repair or timer to attend to when it was loaded.
    #[sqlx(skip)]
    pub was_calm: bool,
    /// `None` until its first report.
    #[sqlx(skip)]
    pub liveness: Option<Liveness>,
    /// The status that the report in hand has replaced, if that was of the same run.
    #[sqlx(skip)]
    pub previous_status: Option<Status>,
    #[sqlx(skip)]
    pub expected: Vec<ExpectedGpu>,
    #[sqlx(skip)]
    pub probes: Vec<ProbeRecord>,
}

impl HostRecord {
    /// Loads a host, and keeps every other change to it waiting until `work` ends.
    pub async fn lock(work: &mut Work, id: HostId) -> Result<Self> {
        let row = sqlx::query_as("SELECT * FROM hosts WHERE id = $1 FOR NO KEY UPDATE").bind(id);
        Self::complete(row.fetch_one(work.db()).await?, work.db()).await
    }

    pub async fn lock_by_name(work: &mut Work, name: &str) -> Result<Option<Self>> {
        let row =
            sqlx::query_as("SELECT * FROM hosts WHERE name = $1 AND retired_at IS NULL FOR NO KEY UPDATE");
        match row.bind(name).fetch_optional(work.db()).await? {
            Some(host) => Self::complete(host, work.db()).await.map(Some),
            None => Ok(None),
        }
    }

    /// Loads a host only to look at it.
    pub async fn read(db: &mut PgConnection, id: HostId) -> Result<Self> {
        let row = sqlx::query_as("SELECT * FROM hosts WHERE id = $1").bind(id);
        Self::complete(row.fetch_one(&mut *db).await?, db).await
    }

    /// It cannot be part of the statement that takes the lock, which sees other rows as they were before it waited.
    async fn complete(mut self, db: &mut PgConnection) -> Result<Self> {
        let rest = sqlx::query(
            "SELECT liveness.*, boots.began_at AS booted_at, boots.superseded,
                    ARRAY(SELECT (pci, (card -> 'index')::integer) FROM gpus
                          WHERE host_id = $1 AND removed_at IS NULL ORDER BY pci) AS expected,
                    ARRAY(SELECT (at, boot, result) FROM probes WHERE host_id = $1 ORDER BY level, slot) AS probes,
                    EXISTS (SELECT FROM incidents WHERE host_id = $1 AND resolved_at IS NULL AND diagnosed)
                        OR EXISTS (SELECT FROM incidents WHERE host_id = $1 AND dismissed_until IS NOT NULL)
                        OR EXISTS (SELECT FROM repairs WHERE host_id = $1 AND state = 'running') AS is_troubled
             FROM (SELECT) host LEFT JOIN (liveness JOIN boots USING (host_id, boot_id)) ON host_id = $1",
        );
        let rest = rest.bind(self.id).fetch_one(db).await?;
        let run: Option<Uuid> = rest.try_get("run_id")?;
        self.liveness = run.map(|_| Liveness::from_row(&rest)).transpose()?;
        let expected: Vec<(PciAddress, Option<i32>)> = rest.try_get("expected")?;
        let expected = expected
            .into_iter()
            .map(|(pci, index)| ExpectedGpu { pci, index: index.map(i32::cast_unsigned) });
        self.expected = expected.collect();
        let probes: Vec<(Timestamp, BootId, Json<ProbeResult>)> = rest.try_get("probes")?;
        self.probes =
            probes.into_iter().map(|(at, boot, Json(result))| ProbeRecord { at, boot, result }).collect();
        self.was_calm = self.review_at.is_none() && !rest.try_get::<bool, _>("is_troubled")?;
        Ok(self)
    }

    pub fn boot(&self) -> BootId {
        self.liveness.as_ref().map_or(BootId::EARLIER, |liveness| liveness.boot_id)
    }

    pub fn is_reporting(&self, now: Timestamp) -> bool {
        !self.revoked && self.liveness.as_ref().is_some_and(|liveness| liveness.is_reporting(now))
    }

    /// Whether its agent has stopped, or has been silent while this server could have heard it.
    pub fn has_gone(&self, work: &Work) -> bool {
        let listening_since = work.app.uptime.since();
        match self.liveness.as_ref().filter(|liveness| liveness.last_report_at >= self.enrolled_at) {
            Some(liveness) => !liveness.may_be_alive(work.now, listening_since),
            None => work.now - self.enrolled_at.max(listening_since) >= FRESH_FOR,
        }
    }

    pub fn last_heard_at(&self) -> Timestamp {
        self.liveness.as_ref().map_or(self.enrolled_at, |liveness| liveness.last_report_at)
    }

    /// The host as diagnosis sees it. `silent` says whether to present it as one that stopped reporting.
    pub fn view(&self, silent: bool) -> HostView<'_> {
        HostView {
            boot: self.boot(),
            booted_at: self.liveness.as_ref().map_or(self.enrolled_at, |liveness| liveness.booted_at),
            inventory: &self.inventory,
            status: &self.status,
            previous: self.previous_status.as_ref(),
            program_faults: &[],
            expected: &self.expected,
            probes: &self.probes,
            last_resume: self.last_resume_at,
            silent_since: silent.then(|| self.last_heard_at()),
        }
    }
}
