//! How a machine becomes a host, and changes its name.

use axum::extract::State;
use axum::{Extension, Json};
use gpuward_protocol::HostId;
use gpuward_protocol::agent::limits::SECRET_CHARS;
use gpuward_protocol::agent::{Enrolled, Enrolment};
use gpuward_protocol::api::{Change, ClaimKind, ProblemCode};
use utoipa_axum::routes;

use super::agents::revoked;
use super::claims::{self, NewClaim};
use super::{HostRecord, labels};
use crate::access::{Access, Caller, JoinLabels};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Routes};
use crate::secret;
use crate::signals::Signal;
use crate::text::check_name;
use crate::work::{About, Work};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::Join, routes!(enrol));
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
    work.signal(Signal::Revoked(holder.id));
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
