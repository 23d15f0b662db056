//! What the pages about one thing are about.

use anyhow::{Result, ensure};
use chrono::{SecondsFormat, TimeDelta, Utc};
use sqlx::PgPool;

use super::samples::CHARTED;

/// A recent fault of a GPU, and besides it a GPU that has charts, and a running job with its user.
#[derive(Clone, sqlx::FromRow)]
pub struct Subject {
    host: String,
    rack: String,
    gpu: String,
    serial: String,
    pid: String,
    incident: String,
    repair: String,
    charted: String,
    job: String,
    user: String,
}

impl Subject {
    pub async fn choose(sql: &PgPool) -> Result<Vec<Self>> {
        let subjects = sqlx::query_as(
            "SELECT name AS host, labels ->> 'rack' AS rack, public_id AS gpu, card ->> 'serial' AS serial,
                    (100000 + burst)::text AS pid, incident::text, repairs.id::text AS repair,
                    (SELECT public_id FROM gpus WHERE id = 1 + burst * 7919::bigint % ($1 * 8)) AS charted, running.*
             FROM bench.bursts JOIN repairs ON incident_id = incident JOIN hosts ON hosts.id = host JOIN gpus ON gpus.id = gpu_id,
                  LATERAL (SELECT job_id::text AS job, owner AS user FROM uses JOIN jobs ON jobs.id = job_id
                           WHERE until IS NULL AND host_id >= host / 2 + $1 + 1 ORDER BY host_id LIMIT 1) running
             WHERE at > now() - interval '6 days' AND class = 'hardware' ORDER BY burst DESC LIMIT 100",
        );
        let subjects = subjects.bind(CHARTED).fetch_all(sql).await?;
        ensure!(!subjects.is_empty(), "the database has no fault from the last days: fill a new one");
        Ok(subjects)
    }

    /// Fills in the names in braces.
    pub fn complete(&self, path: &str) -> String {
        let now = Utc::now();
        let ago = |hours| (now - TimeDelta::hours(hours)).to_rfc3339_opts(SecondsFormat::Secs, true);
        let names = [
            ("{host}", &self.host),
            ("{rack}", &self.rack),
            ("{gpu}", &self.gpu),
            ("{serial}", &self.serial),
            ("{pid}", &self.pid),
            ("{incident}", &self.incident),
            ("{repair}", &self.repair),
            ("{charted}", &self.charted),
            ("{job}", &self.job),
            ("{user}", &self.user),
            ("{1h}", &ago(1)),
            ("{24h}", &ago(24)),
            ("{7d}", &ago(7 * 24)),
            ("{30d}", &ago(30 * 24)),
        ];
        names.iter().fold(format!("/api/v1{path}"), |path, (name, value)| path.replace(name, value))
    }
}
