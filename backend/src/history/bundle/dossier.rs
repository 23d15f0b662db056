//! Everything stored about one card that may leave the site. Whatever says who ran what is left behind or scrubbed.

use gpuward_protocol::agent::{Card, Observation, ProbeResult};
use gpuward_protocol::api::{
    EventKind, EventSource, GpuTest, Placement, RepairState, Step, StepKind, StepState,
};
use gpuward_protocol::{Class, FindingKind, IncidentId, Metric, RepairId, RepairKind, Severity, Timestamp};
use serde::Serialize;
use sqlx::PgPool;
use sqlx::types::Json;

use super::privacy::scrub;
use crate::app::App;
use crate::error::Result;
use crate::history::results;
use crate::sql::{Conditions, Select};
use crate::{gpus, telemetry};

/// Of each kind of record, the newest so many are taken.
pub const MOST_LINES: usize = 10_000;
pub const MOST_RECORDS: usize = 500;

const COUNTERS: [Metric; 8] = [
    Metric::EccCorrected,
    Metric::EccUncorrected,
    Metric::EccCorrectedLifetime,
    Metric::EccUncorrectedLifetime,
    Metric::RemappedRowsCorrected,
    Metric::RemappedRowsUncorrected,
    Metric::RemapPending,
    Metric::RemapFailed,
];

/// The events of the card's slots, while it was in them, other than the probes that found nothing.
const EVENTS: &str = "
    FROM placements stay JOIN hosts ON hosts.id = stay.host_id
    JOIN events ON events.host_id = stay.host_id AND events.pci = stay.pci
               AND (first_in_slot OR at >= since) AND (until IS NULL OR at < until)
    WHERE NOT routine";

/// Every list is oldest first.
pub struct Dossier {
    pub made_at: Timestamp,
    pub identity: Identity,
    pub stays: Vec<Placement>,
    pub lines: Vec<Line>,
    /// The hours in which each counter changed, with its highest value in them.
    pub counters: Vec<(Metric, Vec<(Timestamp, i64)>)>,
    /// The lighter probes that failed.
    pub probes: Vec<FailedProbe>,
    pub tests: Vec<GpuTest>,
    pub incidents: Vec<Fault>,
    pub repairs: Vec<Attempt>,
}

#[derive(Serialize, sqlx::FromRow)]
pub struct Identity {
    pub id: String,
    pub simulated: bool,
    pub removed_at: Option<Timestamp>,
    #[sqlx(json(nullable))]
    pub card: Option<Card>,
    /// Of the host that it is in or was in last, as that host is now.
    pub driver: Option<String>,
    pub kernel: Option<String>,
    pub operating_system: Option<String>,
}

#[derive(sqlx::FromRow)]
pub struct Line {
    pub at: Timestamp,
    pub host: String,
    pub kind: EventKind,
    pub source: EventSource,
    pub code: Option<i64>,
    pub meaning: Option<String>,
    pub class: Option<Class>,
    pub message: String,
    /// How many lines of a flood it stands for.
    pub count: i64,
}

#[derive(Serialize)]
pub struct FailedProbe {
    pub at: Timestamp,
    pub host: String,
    pub result: ProbeResult,
}

/// An incident without its summary, which names the jobs that it hit.
#[derive(Serialize, sqlx::FromRow)]
pub struct Fault {
    pub id: IncidentId,
    pub host: String,
    pub kind: FindingKind,
    pub code: Option<i64>,
    pub class: Class,
    pub severity: Severity,
    pub title: String,
    /// Whether the kernel, NVML or a probe vouches for it, and not only a line in a file.
    pub trusted: bool,
    pub opened_at: Timestamp,
    pub last_seen_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
}

/// A repair, with only the steps that touched or tested the card.
#[derive(Serialize, sqlx::FromRow)]
pub struct Attempt {
    pub id: RepairId,
    pub incident_id: Option<IncidentId>,
    pub host: String,
    pub repair: RepairKind,
    pub state: RepairState,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    #[sqlx(json)]
    pub steps: Vec<Step>,
    #[serde(skip)]
    #[sqlx(skip)]
    pub evidence: Option<String>,
}

impl Dossier {
    pub async fn gather(app: &App, id: &str) -> Result<Self> {
        let (pool, made_at) = (&app.readers, app.clock.now());
        let key = gpus::key_of(pool, id).await?;
        let identity = sqlx::query_as(
            "SELECT public_id AS id, simulated, removed_at, card, inventory #>> '{versions,driver}' AS driver,
                    inventory ->> 'kernel' AS kernel, inventory ->> 'operating_system' AS operating_system
             FROM gpus JOIN hosts ON hosts.id = host_id WHERE gpus.id = $1",
        );
        let stays = sqlx::query_as(
            "SELECT name AS host, pci, since, until FROM placements JOIN hosts ON hosts.id = host_id
             WHERE gpu_id = $1 ORDER BY placements.id",
        );
        let mut counters = Vec::new();
        for metric in COUNTERS {
            let mut hours = telemetry::hourly_peaks(app, key, metric, made_at).await?;
            hours.dedup_by_key(|(_, value)| *value);
            counters.push((metric, hours));
        }
        Ok(Self {
            made_at,
            identity: identity.bind(key).fetch_one(pool).await?,
            stays: stays.bind(key).fetch_all(pool).await?,
            lines: lines(pool, key).await?,
            counters,
            probes: failed_probes(pool, key).await?,
            tests: tests(pool, key).await?,
            incidents: incidents(pool, key).await?,
            repairs: repairs(pool, key).await?,
        })
    }
}

/// Runs a query that ends in an order from the newest, and gives its first rows the other way round.
async fn newest<T>(pool: &PgPool, select: &mut Select, most: usize) -> Result<Vec<T>>
where
    T: for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow> + Send + Unpin,
{
    let mut rows = select.push(" LIMIT ").push_bind(most as i64).build_query_as().fetch_all(pool).await?;
    rows.reverse();
    Ok(rows)
}

async fn lines(pool: &PgPool, key: i64) -> Result<Vec<Line>> {
    let mut select =
        Select::new("SELECT at, name AS host, kind, source, code, meaning, class, message, count");
    select.push(EVENTS).and("gpu_id = ?", Some(key));
    // An application's Xids come last, so that a flood of them cannot crowd out the card's own.
    select.push(
        " AND kind IN ('xid', 'sxid', 'kernel')
         ORDER BY class IS NOT DISTINCT FROM 'application', at DESC, events.id DESC",
    );
    let mut lines: Vec<Line> = newest(pool, &mut select, MOST_LINES).await?;
    lines.sort_by_key(|line| line.at);
    lines.iter_mut().for_each(|line| scrub(&mut line.message));
    Ok(lines)
}

async fn failed_probes(pool: &PgPool, key: i64) -> Result<Vec<FailedProbe>> {
    let mut select = Select::new("SELECT at, name, observation");
    select.push(EVENTS).and("gpu_id = ?", Some(key)).push(
        " AND kind = 'probe' AND observation ->> 'outcome' = 'fail' AND observation ->> 'level' <> 'deep'
         ORDER BY at DESC",
    );
    let rows: Vec<(Timestamp, String, Json<Observation>)> = newest(pool, &mut select, MOST_RECORDS).await?;
    let probes = rows.into_iter().filter_map(|(at, host, Json(observation))| {
        let Observation::Probe(mut result) = observation else { return None };
        scrub(&mut result.detail);
        Some(FailedProbe { at, host, result })
    });
    Ok(probes.collect())
}

async fn tests(pool: &PgPool, key: i64) -> Result<Vec<GpuTest>> {
    let mut select = Select::new(results::SELECT);
    select
        .and("gpu_id = ?", Some(key))
        .push(" AND verdict <> 'not_tested' ORDER BY at DESC, gpu_tests.id DESC");
    let mut tests: Vec<GpuTest> = newest(pool, &mut select, MOST_RECORDS).await?;
    tests.iter_mut().for_each(|test| scrub(&mut test.result.detail));
    Ok(tests)
}

async fn incidents(pool: &PgPool, key: i64) -> Result<Vec<Fault>> {
    let mut select = Select::new(
        "SELECT incidents.*, name AS host FROM incidents JOIN hosts ON hosts.id = host_id
         WHERE class NOT IN ('application', 'configuration') AND kind <> 'host-silent' AND diagnosed",
    );
    select.and("gpu_ids @> ARRAY[?]", Some(key)).push(" ORDER BY incidents.id DESC");
    let mut incidents: Vec<Fault> = newest(pool, &mut select, MOST_RECORDS).await?;
    incidents.iter_mut().for_each(|incident| scrub(&mut incident.title));
    Ok(incidents)
}

async fn repairs(pool: &PgPool, key: i64) -> Result<Vec<Attempt>> {
    let mut select = Select::new(
        "SELECT repairs.*, name AS host FROM repairs JOIN hosts ON hosts.id = host_id
         WHERE repair NOT IN ('drain', 'stop-process', 'configure-mps', 'refresh-cdi') AND repairs.id IN (
             SELECT done.id FROM placements stay JOIN repairs done USING (host_id)
             WHERE stay.pci = ANY(slots) AND started_at >= since AND (until IS NULL OR started_at < until)",
    );
    select.and("gpu_id = ?", Some(key)).push(") ORDER BY repairs.id DESC");
    let mut repairs: Vec<Attempt> = newest(pool, &mut select, MOST_RECORDS).await?;
    for Attempt { steps, evidence, .. } in &mut repairs {
        steps.iter_mut().flat_map(|step| step.detail.iter_mut().chain(&mut step.output)).for_each(scrub);
        *evidence = steps
            .iter_mut()
            .find(|step| step.kind == StepKind::SaveEvidence)
            .and_then(|step| step.output.take());
        // A step that was cut short says who cancelled it.
        steps.retain(|step| {
            matches!(
                step.kind,
                StepKind::Act | StepKind::PowerCycle | StepKind::WaitForBoot | StepKind::Verify
            ) && matches!(step.state, StepState::Done | StepState::Failed)
        });
    }
    Ok(repairs)
}
