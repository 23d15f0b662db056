//! Every host's newest readings, from one query that holds a single host in memory at a time.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use futures_util::TryStreamExt;
use gpuward_diagnosis::rules::Reading;
use gpuward_protocol::api::{HostSelector, NewRule, Trigger};
use gpuward_protocol::{HostId, PciAddress, Timestamp};
use sqlx::PgConnection;

use crate::error::Result;
use crate::hosts::FRESH_FOR;
use crate::telemetry::StoredFrame;

/// `liveness.sampled_at` is the key of a host's newest frame, so no other is read.
const HOSTS: &str = "
    SELECT id, name, labels, sampled_at, last_report_at, gpu_ids, slots, are_read, quiet_since,
           (NOT revoked AND NOT stopped AND last_report_at > $1) IS TRUE AS is_reporting,
           CASE WHEN $2 AND sampled_at > $1 THEN (
               SELECT data FROM recent_frames WHERE host_id = hosts.id AND last_at = sampled_at AND received_at > $1 LIMIT 1
           ) END AS frames
    FROM hosts LEFT JOIN liveness ON host_id = id
    JOIN (SELECT host_id AS id, array_agg(id) AS gpu_ids, array_agg(pci) AS slots,
                 array_agg(condition IN ('free', 'in_use')) AS are_read, array_agg(quiet_since) AS quiet_since
          FROM gpus WHERE removed_at IS NULL GROUP BY host_id) cards USING (id)
    WHERE retired_at IS NULL";

#[derive(sqlx::FromRow)]
pub struct Host {
    pub id: HostId,
    name: String,
    #[sqlx(json)]
    labels: BTreeMap<String, String>,
    is_reporting: bool,
    sampled_at: Option<Timestamp>,
    last_report_at: Option<Timestamp>,
    gpu_ids: Vec<i64>,
    slots: Vec<PciAddress>,
    are_read: Vec<bool>,
    quiet_since: Vec<Option<Timestamp>>,
    frames: Option<Vec<u8>>,
    #[sqlx(skip)]
    newest: Option<StoredFrame>,
}

impl Host {
    /// Each GPU that the rule covers, with its reading if it has a fresh one.
    pub fn readings(&self, rule: &NewRule) -> impl Iterator<Item = (i64, Option<Reading>)> {
        let covered = if self.is_among(&rule.hosts) { self.gpu_ids.as_slice() } else { &[] };
        covered.iter().enumerate().map(move |(place, &gpu)| (gpu, self.reading(rule, place)))
    }

    /// When it last sent what a trigger reads, however long ago.
    pub fn last_heard(&self, trigger: Trigger) -> Option<Timestamp> {
        if trigger.metric().is_some() { self.sampled_at } else { self.last_report_at }
    }

    fn is_among(&self, hosts: &HostSelector) -> bool {
        let has_labels = || hosts.labels.iter().all(|(key, value)| self.labels.get(key) == Some(value));
        hosts.is_empty() || hosts.names.contains(&self.name) || (!hosts.labels.is_empty() && has_labels())
    }

    fn reading(&self, rule: &NewRule, place: usize) -> Option<Reading> {
        let at = self.last_heard(rule.trigger).filter(|_| self.is_reporting && self.are_read[place])?;
        let (Trigger::Above { metric, threshold } | Trigger::Below { metric, threshold }) = rule.trigger
        else {
            let since = self.quiet_since[place].unwrap_or(at);
            let matches = at - since >= TimeDelta::minutes(rule.minutes.into());
            return Some(Reading { at, value: (at - since).as_seconds_f64() / 60.0, matches, since });
        };
        let value = metric.scale(self.newest.as_ref()?.sample(self.slots[place])?.get(metric)? as f64);
        let is_ceiling = matches!(rule.trigger, Trigger::Above { .. });
        let matches = if is_ceiling { value > threshold } else { value < threshold };
        Some(Reading { at, value, matches, since: at })
    }
}

/// Visits every host that has GPUs. Samples are read only if they are wanted.
pub async fn visit_hosts(
    db: &mut PgConnection,
    now: Timestamp,
    wants_samples: bool,
    mut visit: impl FnMut(&Host),
) -> Result<()> {
    // A plan that was kept from when the hour's partition was empty would scan all of it for each host.
    let hosts = sqlx::query_as::<_, Host>(HOSTS).persistent(false);
    let mut hosts = hosts.bind(now - FRESH_FOR).bind(wants_samples).fetch(db);
    while let Some(mut host) = hosts.try_next().await? {
        // A damaged frame is one host with no reading, and must not stop the rules for the rest.
        host.newest = host.frames.as_deref().and_then(|data| StoredFrame::newest_in(data).ok()?);
        visit(&host);
    }
    Ok(())
}
