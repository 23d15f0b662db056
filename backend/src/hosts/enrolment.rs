//! How a machine becomes a host, proves that it is that host, and changes its name.

use axum::extract::State;
use axum::{Extension, Json};
use gpuward_protocol::agent::limits::SECRET_CHARS;
use gpuward_protocol::agent::{Enrolled, Enrolment};
use gpuward_protocol::api::{Change, ClaimKind, ProblemCode};
use gpuward_protocol::{BootId, HostId, Timestamp};
use utoipa_axum::routes;
use uuid::Uuid;

use super::claims::{self, NewClaim};
use super::{HostRecord, labels};
use crate::access::{Access, Caller, JoinLabels};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Routes};
use crate::secret;
use crate::text::check_name;
use crate::work::{About, Work};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::Join, routes!(enrol));
}

/// The host that a request speaks for, and as much of its state as a routine report needs.
#[derive(Debug, Clone, sqlx::FromRow)]
pub struct Agent {
    pub host_id: HostId,
    revoked: bool,
    pub run_id: Option<Uuid>,
    pub boot_id: Option<BootId>,
    pub booted_at: Option<Timestamp>,
    /// Whether the server has this run's state and takes the host to be reporting.
    pub settled: bool,
}

impl Agent {
    pub async fn authenticate(app: &App, credential: &str) -> Result<Self> {
        let agent: Self = sqlx::query_as(
            "SELECT hosts.id AS host_id, revoked, run_id, liveness.boot_id, began_at AS booted_at,
                    (state_run = run_id AND NOT silent AND NOT stopped) IS TRUE AS settled
             FROM hosts
             LEFT JOIN liveness ON liveness.host_id = hosts.id
             LEFT JOIN boots ON boots.host_id = hosts.id AND boots.boot_id = liveness.boot_id
             WHERE credential_hash = $1",
        )
        .bind(secret::hash(credential))
        .fetch_optional(&app.pool)
        .await?
        .ok_or_else(|| Error::unauthenticated("This credential belongs to no host here. Enrol again."))?;
        if agent.revoked { Err(revoked()) } else { Ok(agent) }
    }
}

pub fn revoked() -> Error {
    Error::new(ProblemCode::Revoked, "An administrator revoked this agent's credential, or retired its host.")
}

/// Enrol a host
#[utoipa::path(post, path = "/agent/v1/enrol", tag = "agent", request_body = Enrolment,
    responses((status = OK, body = Enrolled)))]
async fn enrol(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Extension(JoinLabels(labels)): Extension<JoinLabels>,
    Body(enrolment): Body<Enrolment>,
) -> Result<Json<Enrolled>> {
    check_host_name(&enrolment.name)?;
    if enrolment.credential.chars().count() < SECRET_CHARS {
        return Err(Error::invalid(format!("The credential needs at least {SECRET_CHARS} characters.")));
    }
    let credential = secret::hash(&enrolment.credential);
    let mut work = Work::begin(&app, &caller).await?;
    let added = sqlx::query_scalar(
        "INSERT INTO hosts (name, simulated, credential_hash, enrolled_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT DO NOTHING RETURNING id",
    )
    .bind(&enrolment.name)
    .bind(enrolment.simulated)
    .bind(&credential)
    .bind(work.now)
    .fetch_optional(work.db())
    .await?;
    let outcome = match added {
        Some(id) => {
            work.audit(About::Host(id), "host.enrolled", &format!("{} joined", enrolment.name)).await?;
            work.changed(Change::Fleet);
            Ok(id)
        }
        None => enrol_again(&mut work, &enrolment, &credential).await?,
    };
    if let Ok(host) = outcome
        && !labels.is_empty()
    {
        labels::give(&mut work, host, labels).await?;
    }
    // A refusal is committed too, since it may have filed a claim.
    work.commit().await?;
    outcome.map(|host_id| Json(Enrolled { host_id }))
}

/// The credential or the name is known. The inner error is a refusal.
async fn enrol_again(work: &mut Work, enrolment: &Enrolment, credential: &[u8]) -> Result<Result<HostId>> {
    let known = sqlx::query_as("SELECT id, revoked FROM hosts WHERE credential_hash = $1").bind(credential);
    if let Some((id, is_revoked)) = known.fetch_optional(work.db()).await? {
        return Ok(if is_revoked { Err(revoked()) } else { Ok(id) });
    }
    let name = &enrolment.name;
    let holder = HostRecord::lock_by_name(work, name).await?;
    let holder =
        holder.ok_or_else(|| Error::new(ProblemCode::Claimed, "The name was changing hands. Try again."))?;
    let claim = NewClaim {
        kind: ClaimKind::Name,
        holder: holder.id,
        claimant: None,
        subject: hex::encode(credential),
        summary: format!("A new agent asks to join as {name}, and a host has that name"),
    };
    let standing = claim.standing(work).await?;
    let are_two_machines = standing.as_ref().is_some_and(|claim| claim.needs_a_decision(&holder));
    let is_reinstall = !are_two_machines
        && !holder.revoked
        && holder.simulated == enrolment.simulated
        && holder.has_gone(work);
    if !is_reinstall && !standing.is_some_and(|claim| claim.accepted) {
        claim.file(work).await?;
        let detail = format!(
            "A host called {name} is already enrolled. If this is a reinstall, it joins once the old agent has \
             gone. Otherwise give it another --name, or have an administrator accept its claim in Settings."
        );
        return Ok(Err(Error::new(ProblemCode::Claimed, detail)));
    }
    sqlx::query("UPDATE hosts SET credential_hash = $2, simulated = $3, revoked = false, enrolled_at = $4 WHERE id = $1")
        .bind(holder.id)
        .bind(credential)
        .bind(enrolment.simulated)
        .bind(work.now)
        .execute(work.db())
        .await?;
    // The old agent can no longer report, so its run must not keep the new one waiting.
    sqlx::query("UPDATE liveness SET stopped = true WHERE host_id = $1")
        .bind(holder.id)
        .execute(work.db())
        .await?;
    claim.withdraw(work).await?;
    let summary = format!("{name} joined again with a new credential, and keeps its history");
    work.audit(About::Host(holder.id), "host.reinstalled", &summary).await?;
    work.changed(Change::Fleet);
    Ok(Ok(holder.id))
}

/// Gives a host the name that its inventory states. If another host has it, the old name stays.
pub async fn adopt_name(work: &mut Work, host: &mut HostRecord) -> Result<()> {
    let wanted = host.inventory.name.clone();
    let mut contested = Vec::new();
    if wanted != host.name && check_host_name(&wanted).is_ok() {
        let holder =
            sqlx::query_scalar("SELECT id FROM hosts WHERE name = $1 AND retired_at IS NULL").bind(&wanted);
        if let Some(holder) = holder.fetch_optional(work.db()).await? {
            let summary = format!("{} now calls itself {wanted}, and another host has that name", host.name);
            let claimant = Some(host.id);
            contested.push(NewClaim { kind: ClaimKind::Rename, holder, claimant, subject: wanted, summary });
        } else {
            sqlx::query("UPDATE hosts SET name = $2 WHERE id = $1")
                .bind(host.id)
                .bind(&wanted)
                .execute(work.db())
                .await?;
            work.audit(About::Host(host.id), "host.renamed", &format!("{} is now {wanted}", host.name))
                .await?;
            work.changed(Change::Fleet);
            host.name = wanted;
        }
    }
    claims::keep_only(work, ClaimKind::Rename, host.id, &contested).await
}

fn check_host_name(name: &str) -> Result<()> {
    check_name("host's name", name)?;
    // A browser folds these away, so the host's page could never be opened.
    match name {
        "." | ".." => {
            Err(Error::invalid("A host cannot be called . or .. because its name is part of a URL."))
        }
        _ => Ok(()),
    }
}
