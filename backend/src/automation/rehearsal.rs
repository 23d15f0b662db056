//! What a proposal would have done: the stored faults, put through the live path's own rules in their order.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use axum::Json;
use axum::extract::State;
use chrono::TimeDelta;
use gpuward_protocol::api::{DecisionOutcome, Halt, IncidentDecision, Proposal, Rehearsal, RehearsalCounts};
use gpuward_protocol::{HostId, IncidentId, RepairKind, Timestamp};
use utoipa_axum::routes;

use super::checks::{check_limits, check_policies};
use super::decide::{Past, decide};
use super::faults::{self, Fault};
use super::limits::{DAY, Entry, HOUR, Ledger};
use super::settings::Settings;
use super::{breaker, gate};
use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Routes};
use crate::work::SERVER;

const DEFAULT_DAYS: u32 = 30;
const MOST_DAYS: u32 = 400;
const MOST_FAULTS: usize = 10_000;
const REPAIR_TIME: TimeDelta = TimeDelta::minutes(15);
const BREAKER_OPEN_FOR: TimeDelta = TimeDelta::hours(1);
const ASSUMPTIONS: [&str; 5] = [
    "Each repair can start, and cures its fault.",
    "A repair takes as long as the incident's real repairs did, or 15 minutes where it had none.",
    "A person resets the breaker after an hour.",
    "The fleet's size and labels are today's, and people's own repairs and holds take no share of the limits.",
    "A fault that came during a maintenance window is left alone for good.",
];

pub fn routes(routes: &mut Routes) {
    routes.add(Access::OPERATOR, routes!(rehearse_proposal));
}

/// What these policies and limits would have done over the stored history. It changes nothing
#[utoipa::path(post, path = "/api/v1/automation/rehearsal", tag = "automation", request_body = Proposal,
    responses((status = OK, body = Rehearsal)))]
async fn rehearse_proposal(
    State(app): State<App>,
    Body(proposal): Body<Proposal>,
) -> Result<Json<Rehearsal>> {
    let days = proposal.days.unwrap_or(DEFAULT_DAYS);
    if !(1..=MOST_DAYS).contains(&days) {
        return Err(Error::invalid(format!("`days` must be from 1 to {MOST_DAYS}.")));
    }
    let (mut db, now) = (app.readers.acquire().await?, app.clock.now());
    let present = Settings::read(&mut db).await?;
    let settings = Settings {
        policies: proposal.policies.unwrap_or(present.policies),
        limits: proposal.limits.unwrap_or(present.limits),
        holding: proposal.holding.or(present.holding),
        ..Settings::default()
    };
    check_policies(&settings.policies)?;
    check_limits(&settings.limits)?;

    let asked_since = now - TimeDelta::days(days.into());
    let faults = faults::since(&mut db, asked_since, MOST_FAULTS as i64).await?;
    let since = if faults.len() == MOST_FAULTS { faults[0].heard_at } else { asked_since };
    let spans: Vec<(IncidentId, Timestamp, Timestamp)> = sqlx::query_as(
        "SELECT incident_id, min(started_at), max(ended_at) FROM repairs
         WHERE incident_id IS NOT NULL AND started_at >= $1 AND state IN ('succeeded', 'failed')
           AND repair <> ALL($2) GROUP BY incident_id",
    )
    .bind(since)
    .bind(RepairKind::ALL.iter().copied().filter(|repair| !repair.changes_host()).collect::<Vec<_>>())
    .fetch_all(&mut *db)
    .await?;
    let repair_times = spans.into_iter().map(|(incident, start, end)| (incident, end - start)).collect();
    let stage = Stage::new(settings, gate::fleet_size(&mut db).await?, repair_times);
    drop(db);
    let rehearsal = tokio::task::spawn_blocking(move || stage.play(&faults, since, now));
    Ok(Json(rehearsal.await.map_err(anyhow::Error::from)?))
}

/// The fleet as it would have been.
pub struct Stage {
    settings: Settings,
    hosts: u32,
    repair_times: HashMap<IncidentId, TimeDelta>,
    /// The times at which something happens or a limit has room again.
    moments: BTreeSet<Timestamp>,
    /// The last day's.
    repairs: Vec<Entry>,
    /// For each incident that has a hold, its host and when the hold goes.
    holds: HashMap<IncidentId, (HostId, Option<Timestamp>)>,
    trips: Vec<Halt>,
}

impl Stage {
    pub fn new(settings: Settings, hosts: u32, repair_times: HashMap<IncidentId, TimeDelta>) -> Self {
        let (moments, repairs, holds, trips) = Default::default();
        Self { settings, hosts, repair_times, moments, repairs, holds, trips }
    }

    /// `faults` are in the order in which they were heard of.
    pub fn play(mut self, faults: &[Fault], since: Timestamp, until: Timestamp) -> Rehearsal {
        self.moments.extend(faults.iter().map(|fault| fault.heard_at));
        let mut decisions: Vec<Option<IncidentDecision>> = vec![None; faults.len()];
        let (mut waiting, mut heard) = (Vec::new(), 0);
        while let Some(now) = self.moments.pop_first().filter(|&now| now <= until) {
            waiting.retain(|&index: &usize| faults[index].resolved_at.is_none_or(|resolved| resolved > now));
            let arrived = faults.partition_point(|fault| fault.heard_at <= now);
            waiting.extend(heard..arrived);
            heard = arrived;
            self.watch_breaker(&faults[..heard], now);
            if !waiting.is_empty() {
                let mut ledger = self.ledger(now);
                waiting.retain(|&index| self.settle(&faults[index], &mut decisions[index], &mut ledger, now));
            }
        }
        self.sum_up(faults, decisions, since)
    }

    fn watch_breaker(&mut self, heard: &[Fault], now: Timestamp) {
        let settings = &mut self.settings;
        if settings.breaker.take_if(|trip| now >= trip.since + BREAKER_OPEN_FOR).is_some() {
            settings.breaker_reset_at = Some(now);
        }
        let from = breaker::counts_from(settings, now);
        let recent = &heard[heard.partition_point(|fault| fault.heard_at <= from)..];
        if settings.is_armed()
            && settings.breaker.is_none()
            && let Some(reason) = breaker::surge(recent, &settings.limits, self.hosts)
        {
            let trip = Halt { by: SERVER.to_owned(), since: now, reason };
            self.trips.push(settings.breaker.insert(trip).clone());
            self.moments.insert(now + BREAKER_OPEN_FOR);
        }
    }

    fn ledger(&mut self, now: Timestamp) -> Ledger {
        self.repairs.retain(|entry| entry.ended_at > Some(now - DAY));
        self.holds.retain(|_, (_, until)| until.is_none_or(|until| until > now));
        let held: HashSet<_> = self.holds.values().map(|&(host, _)| host).collect();
        Ledger::new(self.hosts, held, &self.repairs, now)
    }

    /// Decides a fault now, and says whether it is still waiting for something.
    fn settle(
        &mut self,
        fault: &Fault,
        last: &mut Option<IncidentDecision>,
        ledger: &mut Ledger,
        now: Timestamp,
    ) -> bool {
        let was_held = last.as_ref().is_some_and(|last| last.decision.held);
        let is_running = |entry: &Entry| entry.host_id == fault.host_id && entry.ended_at > Some(now);
        // A repair holds its host, so the search is rarely needed.
        let host_is_under_repair =
            ledger.held.contains(&fault.host_id) && self.repairs.iter().any(is_running);
        let past = Past { was_held, held_by_setting: was_held, host_is_under_repair, ..Past::default() };
        let ruling = decide(fault, &past, &self.settings, ledger);
        let mut held_until = fault.resolved_at;
        if let Some(repair) = ruling.start.filter(|repair| repair.changes_host()) {
            let end = now + self.repair_times.get(&fault.incident_id).copied().unwrap_or(REPAIR_TIME);
            let rack = fault.rack().map(str::to_owned);
            let entry = Entry { host_id: fault.host_id, rack, repair, started_at: now, ended_at: Some(end) };
            ledger.enter(&entry, now);
            self.repairs.push(entry);
            self.moments.extend([now + HOUR, now + DAY]);
            held_until = Some(end);
        }
        if ruling.hold || ruling.start.is_some() {
            ledger.held.insert(fault.host_id);
            self.holds.insert(fault.incident_id, (fault.host_id, held_until));
            self.moments.extend(held_until.filter(|&until| until > now));
        }
        let decision = ruling.decision;
        let is_waiting = decision.outcome == DecisionOutcome::HeldBack || decision.why_not_held.is_some();
        if last.as_ref().is_none_or(|last| last.decision != decision) {
            let (host, title) = (fault.host.clone(), fault.title.clone());
            let Fault { incident_id, simulated, .. } = *fault;
            *last = Some(IncidentDecision { incident_id, host, simulated, title, at: now, decision });
        }
        is_waiting && !fault.muted
    }

    fn sum_up(
        self,
        faults: &[Fault],
        decisions: Vec<Option<IncidentDecision>>,
        since: Timestamp,
    ) -> Rehearsal {
        let (mut counts, mut repairs) = (RehearsalCounts::default(), BTreeMap::new());
        for (fault, item) in faults.iter().zip(&decisions) {
            let Some(IncidentDecision { at, decision, .. }) = item else { continue };
            counts.incidents += 1;
            counts.held += u32::from(decision.held);
            match decision.outcome {
                DecisionOutcome::Observed => counts.observed += 1,
                DecisionOutcome::Asked => counts.asked += 1,
                DecisionOutcome::HeldBack => counts.held_back += 1,
                DecisionOutcome::Started => {
                    counts.started += 1;
                    counts.delayed += u32::from(*at > fault.heard_at);
                    decision.repair.into_iter().for_each(|repair| *repairs.entry(repair).or_default() += 1);
                }
            }
        }
        Rehearsal {
            since,
            counts,
            repairs,
            breaker_trips: self.trips,
            assumptions: ASSUMPTIONS.map(str::to_owned).into(),
            decisions: decisions.into_iter().flatten().collect(),
        }
    }
}
