//! Storing a report that changes something: one transaction, from the report to the outbox.

use gpuward_protocol::agent::{Receipt, Report};
use gpuward_protocol::api::{Change, ClaimKind, ProblemCode};
use gpuward_protocol::{BootId, Boottime, Timestamp};
use sqlx::types::Json;

use super::admission::{self, Admission, Applicant, Incumbent};
use super::{Boot, Timeline};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::claims::NewClaim;
use crate::hosts::{self, Agent, HostRecord, Liveness};
use crate::signals::Signal;
use crate::telemetry::{self, FrameRow};
use crate::work::{SERVER, Work};
use crate::{events, gpus, history, incidents, repairs, usage};

pub async fn store(app: &App, agent: &Agent, mut report: Report, received: Timestamp) -> Result<Receipt> {
    let mut work = Work::begin(app, SERVER).await?;
    let mut host = HostRecord::lock(&mut work, agent.host_id).await?;
    agent.confirm(app, &host)?;
    let timeline = load_timeline(&mut work, &host, &report, received).await?;
    if let Some(refusal) = refusal(&mut work, &host, &report, &timeline).await? {
        // All that this commits is the claim of a clone.
        work.commit().await?;
        return Err(refusal);
    }

    let before = hosts::Snapshot::of(&host);
    let previous_report_at = host.last_heard_at();
    let frames = FrameRow::new(host.id, &timeline, &report.frames)?;
    let liveness = store_liveness(&mut work, &host, &report, &timeline, frames.as_ref()).await?;
    // Cards are changed between reports, and nearly always while the agent is down.
    let cards_moved_at = previous_report_at.max(liveness.run_started_at()).min(received);
    let previous = host.liveness.replace(liveness);
    let is_new_run = previous.as_ref().is_none_or(|previous| previous.run_id != report.run.id);
    let was_misnamed = host.inventory.name != host.name;
    let has_new_state = store_state(&mut work, &mut host, &mut report, is_new_run).await?;
    if has_new_state {
        if was_misnamed || host.inventory.name != host.name {
            hosts::adopt_name(&mut work, &mut host).await?;
        }
        gpus::reconcile(&mut work, &mut host, cards_moved_at).await?;
    }
    telemetry::insert(app, work.db(), frames.as_slice()).await?;
    let news = events::store(&mut work, &mut host, &timeline, &report.events).await?;
    before.record_changes(&mut work, &host).await?;
    history::record(&mut work, &host, &news).await?;
    repairs::record_results(&mut work, host.id, &news).await?;
    if !incidents::stays_calm(&host, &news, work.now) {
        hosts::review(&mut work, &host, &news).await?;
    }
    usage::record(&mut work, &host, previous.as_ref(), has_new_state).await?;
    work.commit().await?;
    app.agents.remember(Agent { boot: Some((report.sent.boot, timeline.boot().clone())), ..agent.clone() });
    app.meters.count_events(news.len());
    Ok(Receipt { wants_state: host.state_run != Some(report.run.id) })
}

async fn load_timeline(
    work: &mut Work,
    host: &HostRecord,
    report: &Report,
    received: Timestamp,
) -> Result<Timeline> {
    let stamps =
        report.frames.iter().map(|frame| &frame.at).chain(report.events.iter().map(|event| &event.at));
    let mut mentioned: Vec<BootId> = stamps.chain([&report.sent]).map(|stamp| stamp.boot).collect();
    mentioned.dedup();
    let boots = match &host.liveness {
        Some(last) if mentioned == [last.boot_id] => {
            vec![(last.boot_id, last.booted_at, Json(last.superseded.clone()))]
        }
        _ => {
            let boots = sqlx::query_as(
                "SELECT boot_id, began_at, superseded FROM boots WHERE host_id = $1 AND boot_id = ANY($2)",
            );
            boots.bind(host.id).bind(mentioned).fetch_all(work.db()).await?
        }
    };
    let boots = boots.into_iter().map(|(id, began_at, Json(superseded))| (id, Boot { began_at, superseded }));
    let last = host.liveness.as_ref().filter(|last| last.boot_id == report.sent.boot);
    let last_sent = last.map(|last| Boottime(last.last_sent.cast_unsigned()));
    Ok(Timeline::new(report.sent, received, boots.collect(), last_sent))
}

/// Why the report is not accepted, if it is not.
async fn refusal(
    work: &mut Work,
    host: &HostRecord,
    report: &Report,
    timeline: &Timeline,
) -> Result<Option<Error>> {
    let claim = NewClaim {
        kind: ClaimKind::Credential,
        holder: host.id,
        claimant: None,
        subject: report.run.id.to_string(),
        summary: match &report.inventory {
            Some(inventory) => {
                format!("A second agent, called {}, uses the credential of {}", inventory.name, host.name)
            }
            None => format!("A second agent uses the credential of {}", host.name),
        },
    };
    let (mut standing, mut past_sequence) = (None, None);
    if host.liveness.as_ref().is_some_and(|current| current.run_id != report.run.id) {
        standing = claim.standing(work).await?;
        past_sequence =
            sqlx::query_scalar("SELECT sequence FROM past_runs WHERE host_id = $1 AND run_id = $2")
                .bind(host.id)
                .bind(report.run.id)
                .fetch_optional(work.db())
                .await?;
    }
    let applicant =
        Applicant { report, booted_at: timeline.booted_at(), past_sequence, known_clone: standing.is_some() };
    let incumbent = host.liveness.as_ref().map(|liveness| Incumbent {
        liveness,
        inventory: &host.inventory,
        may_be_alive: liveness.may_be_alive(work.now, work.app.uptime.since()),
    });
    let (code, detail) = match admission::judge(&applicant, incumbent.as_ref()) {
        Admission::TakesOver if standing.is_some() => return claim.withdraw(work).await.map(|()| None),
        Admission::Continues | Admission::TakesOver => return Ok(None),
        Admission::Replayed => {
            (ProblemCode::Replayed, "This report, or a later one, has been accepted already.")
        }
        Admission::Undecided => (
            ProblemCode::Claimed,
            "Another agent reported with this credential a moment ago. This one takes over once that one is silent.",
        ),
        Admission::Clone if standing.is_some_and(|claim| claim.accepted) => (
            ProblemCode::Cloned,
            "This agent is a clone. It must make a credential of its own and enrol again.",
        ),
        Admission::Clone => {
            claim.file(work).await?;
            (
                ProblemCode::Claimed,
                "Another running agent has this credential, as after a disk is cloned. Have an administrator accept \
                 this one's claim in Settings, or start it with an empty state folder.",
            )
        }
    };
    Ok(Some(Error::new(code, detail)))
}

/// It keeps the newest readings too, unless they are from a backlog that newer ones have overtaken.
async fn store_liveness(
    work: &mut Work,
    host: &HostRecord,
    report: &Report,
    timeline: &Timeline,
    frames: Option<&FrameRow>,
) -> Result<Liveness> {
    let liveness = Liveness {
        run_id: report.run.id,
        run_started: report.run.started.0.cast_signed(),
        boot_id: report.sent.boot,
        booted_at: timeline.booted_at(),
        superseded: timeline.boot().superseded.clone(),
        sequence: report.sequence.cast_signed(),
        stopped: report.stopping,
        last_sent: report.sent.boottime.0.cast_signed(),
        last_report_at: timeline.received(),
        turned_away_at: None,
    };
    sqlx::query(
        "WITH boot AS (
             INSERT INTO boots AS stored (host_id, boot_id, began_at) VALUES ($1, $4, $5)
             ON CONFLICT (host_id, boot_id) DO UPDATE SET began_at = $5, superseded = $12 WHERE stored.began_at <> $5
         ), followed AS (
             INSERT INTO past_runs SELECT host_id, run_id, sequence FROM liveness WHERE host_id = $1 AND run_id <> $2
             ON CONFLICT (host_id, run_id) DO UPDATE SET sequence = excluded.sequence
         )
         INSERT INTO liveness AS stored
             (host_id, run_id, run_started, boot_id, sequence, stopped, last_report_at, last_sent, sampled_at, readings)
         VALUES ($1, $2, $3, $4, $6, $7, $8, $9, $10, $11)
         ON CONFLICT (host_id) DO UPDATE
         SET run_id = $2, run_started = $3, boot_id = $4, sequence = $6, stopped = $7, last_report_at = $8,
             last_sent = $9, turned_away_at = NULL, sampled_at = greatest($10, stored.sampled_at),
             readings = CASE WHEN $10 = greatest($10, stored.sampled_at) THEN $11 ELSE stored.readings END",
    )
    .bind(host.id)
    .bind(liveness.run_id)
    .bind(liveness.run_started)
    .bind(liveness.boot_id)
    .bind(liveness.booted_at)
    .bind(liveness.sequence)
    .bind(liveness.stopped)
    .bind(liveness.last_report_at)
    .bind(liveness.last_sent)
    .bind(frames.map(|frames| frames.newest.at))
    .bind(frames.map(|frames| &frames.newest.readings))
    .bind(Json(&liveness.superseded))
    .execute(work.db())
    .await?;
    if host.is_reporting(work.now) == liveness.stopped {
        work.changed(Change::Fleet);
    }
    Ok(liveness)
}

/// Moves the report's inventory and status into the host. Says whether there was anything to store.
async fn store_state(
    work: &mut Work,
    host: &mut HostRecord,
    report: &mut Report,
    is_new_run: bool,
) -> Result<bool> {
    if !is_new_run && !host.silent && report.inventory.is_none() && report.status.is_none() {
        return Ok(false);
    }
    if is_new_run {
        // What another run saw, perhaps in another boot, says nothing of the present.
        (host.status, host.state_run) = Default::default();
        // Its poll for actions may have come before this report.
        work.signal(Signal::ActionFor(host.id));
    }
    if report.inventory.is_some() && report.status.is_some() {
        host.state_run = Some(report.run.id);
    }
    let new_inventory = report.inventory.take().filter(|inventory| *inventory != host.inventory);
    if let Some(status) = report.status.take() {
        host.previous_status = Some(std::mem::replace(&mut host.status, status)).filter(|_| !is_new_run);
    }
    host.silent = false;
    Json(host.labels) = sqlx::query_scalar(
        "UPDATE hosts SET inventory = coalesce($2, inventory), status = $3, state_run = $4, silent = false
         WHERE id = $1 RETURNING labels",
    )
    .bind(host.id)
    .bind(new_inventory.as_ref().map(Json))
    .bind(Json(&host.status))
    .bind(host.state_run)
    .fetch_one(work.db())
    .await?;
    if let Some(inventory) = new_inventory {
        host.inventory = inventory;
    }
    Ok(true)
}
