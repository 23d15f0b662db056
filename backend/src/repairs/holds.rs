//! Holds: a host or a slot out of service, with an owner and a reason.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_diagnosis::health::RUNGS;
use gpuward_protocol::api::{Change, Hold, HoldState, NoticeKind, Page, SchedulerNode, StepKind};
use gpuward_protocol::{HostId, IncidentId, PciAddress, RepairId, RepairKind};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Run;
use super::plan::{gpu_names, holds_slots};
use crate::access::{Access, Caller};
use crate::app::App;
use crate::automation::HOLDING;
use crate::error::{Error, Result};
use crate::hosts::HostRecord;
use crate::http::{Paging, Path, Query, Routes};
use crate::sql::{Conditions, Select};
use crate::work::{About, SERVER, Work};
use crate::{alerts, incidents, schedulers};

const SELECT: &str =
    "SELECT holds.*, hosts.name AS host, simulated FROM holds JOIN hosts ON hosts.id = host_id WHERE true";

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_holds)).add(Access::OPERATOR, routes!(release_hold));
}

struct NewHolds<'a> {
    /// A slot of `None` is the whole host.
    slots: &'a [Option<PciAddress>],
    owner: &'a str,
    reason: &'a str,
    incident: Option<IncidentId>,
    repair: Option<RepairId>,
}

/// Holds these slots in the name of `work`'s actor, unless the incident has them held already.
pub async fn place(
    work: &mut Work,
    host: &HostRecord,
    slots: &[Option<PciAddress>],
    reason: &str,
    incident: Option<IncidentId>,
) -> Result<()> {
    let (owner, slots) = (work.actor.clone(), &not_yet_held(work, host, slots, incident).await?);
    insert(work, host, NewHolds { slots, owner: &owner, reason, incident, repair: None }).await
}

/// Holds what a repair touches. A drain always adds its own hold, since that is its whole purpose.
pub(super) async fn place_for(work: &mut Work, host: &HostRecord, run: &Run) -> Result<()> {
    let slots = match holds_slots(run.repair, &run.slots, host) {
        true => run.slots.iter().copied().map(Some).collect(),
        false => vec![None],
    };
    let incident = run.incident_id;
    let slots =
        &not_yet_held(work, host, &slots, incident.filter(|_| run.repair != RepairKind::Drain)).await?;
    let reason = &match (&run.arguments.reason, incident) {
        (Some(reason), _) => reason.clone(),
        (None, Some(incident)) => incidents::case(work.db(), incident).await?.verdict.title,
        (None, None) => run.repair.label().to_owned(),
    };
    insert(work, host, NewHolds { slots, owner: &run.started_by, reason, incident, repair: Some(run.id) })
        .await
}

async fn not_yet_held(
    work: &mut Work,
    host: &HostRecord,
    slots: &[Option<PciAddress>],
    incident: Option<IncidentId>,
) -> Result<Vec<Option<PciAddress>>> {
    let mut holds = on_host(work.db(), host.id).await?;
    holds.retain(|hold| incident.is_some() && hold.incident_id == incident);
    Ok(slots.iter().copied().filter(|&slot| holds.iter().all(|hold| hold.pci != slot)).collect())
}

async fn insert(work: &mut Work, host: &HostRecord, new: NewHolds<'_>) -> Result<()> {
    if new.slots.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO holds (host_id, pci, owner, reason, incident_id, repair_id, since)
         SELECT $1, unnest($2::text[]), $3, $4, $5, $6, $7",
    )
    .bind(host.id)
    .bind(new.slots)
    .bind(new.owner)
    .bind(new.reason)
    .bind(new.incident)
    .bind(new.repair)
    .bind(work.now)
    .execute(work.db())
    .await?;
    let held = match new.slots.iter().copied().collect::<Option<Vec<_>>>() {
        Some(slots) => format!("{} of {}", gpu_names(host, &slots), host.name),
        None => host.name.clone(),
    };
    let summary = format!("{} took {held} out of service: {}", new.owner, new.reason);
    // A repair's step has its own row.
    if new.repair.is_none() {
        work.audit(About::of(host.id, new.incident), "hold.placed", &summary).await?;
    }
    announce(work, host.id, new.incident, NoticeKind::HoldPlaced, &summary).await
}

async fn announce(
    work: &mut Work,
    host: HostId,
    incident: Option<IncidentId>,
    kind: NoticeKind,
    summary: &str,
) -> Result<()> {
    work.changed(Change::Fleet);
    work.changed(Change::Repairs);
    schedulers::nudge(work);
    alerts::tell(work, host, incident, kind, summary).await
}

/// Releases what a verified repair answers for, and says what still keeps the host out of service.
pub(super) async fn release_verified(
    work: &mut Work,
    host: &HostRecord,
    node: Option<&SchedulerNode>,
    run: &Run,
) -> Result<String> {
    let within = holds_slots(run.repair, &run.slots, host).then(|| run.slots.clone());
    match run.repair {
        RepairKind::TestGpus => release_own(work, run).await?,
        // A hold that came after it began was placed for something that it did not look at.
        RepairKind::ReturnToService => {
            release(work, host.id, |holds| {
                holds.and("pci = ANY(?)", within).and("since <= ?", Some(run.started_at))
            })
            .await?;
        }
        _ if run.incident_id.is_some() => release_cured(work, run).await?,
        repair => {
            release_own(work, run).await?;
            // Those of the rungs below it, which failed.
            let rungs: Vec<_> = RUNGS.into_iter().filter(|&rung| rung <= repair).collect();
            release(work, host.id, |holds| {
                let theirs =
                    "repair_id IN (SELECT id FROM repairs WHERE host_id = holds.host_id AND repair = ANY(?))";
                holds.and("pci = ANY(?)", within).and(theirs, Some(rungs)).push(" AND incident_id IS NULL")
            })
            .await?;
        }
    }
    let ours = on_host(work.db(), host.id)
        .await?
        .into_iter()
        .map(|hold| format!("{} ({})", hold.owner, hold.reason));
    let outside = node.into_iter().flat_map(|node| {
        node.outside_holds.iter().map(|hold| {
            format!("{} in {} ({})", hold.owner.as_deref().unwrap_or("someone"), node.scheduler, hold.reason)
        })
    });
    Ok(match ours.chain(outside).collect::<Vec<_>>().join(", ") {
        owners if owners.is_empty() => "Back in service.".to_owned(),
        owners => format!("It is still held by {owners}, which this repair leaves alone."),
    })
}

/// Releases the holds that were placed for the incident that `run` has cured. A person's drain is theirs to end.
pub(super) async fn release_cured(work: &mut Work, run: &Run) -> Result<()> {
    let Some(incident) = run.incident_id else { return Ok(()) };
    release(work, run.host_id, |holds| {
        holds.and("incident_id = ?", Some(incident)).push(
            " AND NOT EXISTS (SELECT FROM repairs
                              WHERE repairs.id = repair_id AND repair = 'drain' AND origin IN ('person', 'rollout'))",
        )
    })
    .await
}

pub(super) async fn release_own(work: &mut Work, run: &Run) -> Result<()> {
    release(work, run.host_id, |holds| holds.and("repair_id = ?", Some(run.id))).await
}

pub async fn release_owned(work: &mut Work, host: HostId, incident: IncidentId, owner: &str) -> Result<()> {
    let owner = owner.to_owned();
    release(work, host, |holds| holds.and("incident_id = ?", Some(incident)).and("owner = ?", Some(owner)))
        .await
}

/// Ends the holds of a host that is being retired. Nothing has shown it fit, so nobody is told to give it work.
pub async fn abandon(work: &mut Work, host: &HostRecord) -> Result<()> {
    let end = sqlx::query("UPDATE holds SET released_at = $2 WHERE host_id = $1 AND released_at IS NULL");
    if end.bind(host.id).bind(work.now).execute(work.db()).await?.rows_affected() == 0 {
        return Ok(());
    }
    schedulers::leave_closed(work, host.id).await?;
    let summary = format!(
        "{} was retired while held. gpuward will not reopen it to jobs: do that once it is fit.",
        host.name
    );
    work.audit(About::Host(host.id), "hold.abandoned", &summary).await?;
    announce(work, host.id, None, NoticeKind::PersonNeeded, &summary).await
}

/// Asks for a person where holds outlast their incident, whose end would otherwise read as "back in service".
pub async fn tell_of_leftovers(work: &mut Work, host: HostId, incident: IncidentId) -> Result<()> {
    let running = Run::running_on(work, host).await?.map(|run| run.id);
    let holds = on_host(work.db(), host).await?;
    let ends_by_itself = |hold: &Hold| {
        (running.is_some() && hold.repair_id == running) || (hold.owner == HOLDING && work.actor == SERVER)
    };
    let is_left = |hold: &&Hold| hold.incident_id == Some(incident) && !ends_by_itself(hold);
    let Some(Hold { host: name, owner, reason, .. }) = holds.iter().find(is_left) else { return Ok(()) };
    let summary = format!(
        "Incident {incident} is over, but {owner} still holds {name} for it ({reason}). \
         Run return-to-service, or release the hold."
    );
    alerts::tell(work, host, Some(incident), NoticeKind::PersonNeeded, &summary).await
}

async fn release(
    work: &mut Work,
    host: HostId,
    which: impl FnOnce(&mut Select) -> &mut Select,
) -> Result<()> {
    let mut update = Select::new("UPDATE holds SET released_at = ");
    update.push_bind(work.now).push(" WHERE released_at IS NULL").and("host_id = ?", Some(host));
    which(&mut update).push(" RETURNING incident_id, reason, (SELECT name FROM hosts WHERE id = host_id)");
    let released: Vec<(Option<IncidentId>, String, String)> =
        update.build_query_as().fetch_all(work.db()).await?;
    let Some((incident, reason, name)) = released.first() else { return Ok(()) };
    let summary = match released.len() {
        1 => format!("Released a hold on {name}: {reason}"),
        several => format!("Released {several} holds on {name}"),
    };
    announce(work, host, *incident, NoticeKind::HoldReleased, &summary).await
}

pub async fn on_host(db: &mut PgConnection, host: HostId) -> Result<Vec<Hold>> {
    let mut select = Select::new(SELECT);
    select.and("host_id = ?", Some(host)).push(" AND released_at IS NULL ORDER BY holds.id");
    Ok(select.build_query_as().fetch_all(db).await?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// A host's name.
    host: Option<String>,
    /// `active` by default.
    #[param(inline)]
    state: Option<HoldState>,
}

/// List holds, oldest first
#[utoipa::path(get, path = "/api/v1/holds", tag = "repairs", params(Filter, Paging),
    responses((status = OK, body = Page<Hold>)))]
async fn list_holds(
    State(app): State<App>,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Json<Page<Hold>>> {
    let mut select = Select::new(SELECT);
    select.push(match filter.state.unwrap_or_default() {
        HoldState::Active => " AND released_at IS NULL",
        HoldState::Released => " AND released_at IS NOT NULL",
    });
    select
        .and("hosts.name = ?", filter.host)
        .and("holds.id > ?", paging.after::<i64>()?)
        .push(" ORDER BY holds.id");
    Ok(Json(paging.fetch(&app.readers, &mut select, |hold: &Hold| hold.id).await?))
}

/// Release a hold without a test. The repair `return-to-service` tests first
#[utoipa::path(delete, path = "/api/v1/holds/{id}", tag = "repairs", params(("id" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn release_hold(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let (host, incident, repair): (HostId, Option<IncidentId>, Option<RepairId>) = sqlx::query_as(
        "SELECT host_id, incident_id, repair_id FROM holds WHERE id = $1 AND released_at IS NULL",
    )
    .bind(id)
    .fetch_optional(work.db())
    .await?
    .ok_or_else(|| Error::not_found(format!("hold {id}")))?;
    let host = HostRecord::lock(&mut work, host).await?;
    let needs_it = |run: Run| {
        let is_its_own = repair == Some(run.id) || (incident.is_some() && incident == run.incident_id);
        run.repair == RepairKind::ReturnToService || (is_its_own && run.has(StepKind::Hold))
    };
    if Run::running_on(&mut work, host.id).await?.is_some_and(needs_it) {
        return Err(Error::conflict("A running repair needs this hold. Cancel the repair, or let it end."));
    }
    release(&mut work, host.id, |holds| holds.and("id = ?", Some(id))).await?;
    let summary = format!("Released a hold on {} without verifying it", host.name);
    work.audit(About::of(host.id, incident), "hold.released", &summary).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
