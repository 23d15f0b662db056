//! Keeping one incident's notices back for a time, and announcing it again if it outlasts that.

use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::api::{Incident, IncidentState, NewIncidentSilence};
use gpuward_protocol::{IncidentId, Timestamp};
use utoipa_axum::routes;

use super::triage::Triage;
use crate::access::{Access, Caller};
use crate::alerts;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Path, Routes};
use crate::work::SERVER;
use crate::worker::Worker;

const LONGEST_MINUTES: u32 = 30 * 24 * 60;

pub fn routes(routes: &mut Routes) {
    routes.add(Access::OPERATOR, routes!(silence_incident, unsilence_incident));
}

async fn set(triage: &mut Triage, until: Option<Timestamp>) -> Result<()> {
    let update = sqlx::query("UPDATE incidents SET silenced_until = $2 WHERE id = $1");
    update.bind(triage.incident.id).bind(until).execute(triage.work.db()).await?;
    Ok(())
}

/// Send no notice of an incident for a time, except that of its end. Repairs and holds go on
#[utoipa::path(post, path = "/api/v1/incidents/{id}/silence", tag = "incidents", params(("id" = i64, Path)),
    request_body = NewIncidentSilence, responses((status = OK, body = Incident)))]
async fn silence_incident(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<IncidentId>,
    Body(NewIncidentSilence { minutes }): Body<NewIncidentSilence>,
) -> Result<Json<Incident>> {
    if !(1..=LONGEST_MINUTES).contains(&minutes) {
        return Err(Error::invalid(format!(
            "minutes must be from 1 to {LONGEST_MINUTES}, which is 30 days."
        )));
    }
    let mut triage = Triage::begin(&app, &caller, id).await?.still_open()?;
    let until = triage.work.now + TimeDelta::minutes(minutes.into());
    set(&mut triage, Some(until)).await?;
    triage
        .record("incident.silenced", &format!("Silenced until {}", until.format("%-d %b %H:%M UTC")))
        .await?;
    triage.commit().await
}

/// End a silence early. The channels are told that the incident is still open
#[utoipa::path(delete, path = "/api/v1/incidents/{id}/silence", tag = "incidents", params(("id" = i64, Path)),
    responses((status = OK, body = Incident)))]
async fn unsilence_incident(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<IncidentId>,
) -> Result<Json<Incident>> {
    let mut triage = Triage::begin(&app, &caller, id).await?;
    if triage.incident.silenced_until.is_some() {
        end(&mut triage, "Ended the silence early").await?;
    }
    triage.commit().await
}

async fn end(triage: &mut Triage, summary: &str) -> Result<()> {
    set(triage, None).await?;
    if triage.incident.state != IncidentState::Resolved {
        triage.record("incident.unsilenced", summary).await?;
        alerts::remind(&mut triage.work, triage.incident.id).await?;
    }
    Ok(())
}

/// Ends the silences whose time is up.
pub struct Silences;

impl Worker for Silences {
    const NAME: &str = "ending silences";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn pass(&mut self, app: &App) -> Result<()> {
        let due = sqlx::query_scalar("SELECT id FROM incidents WHERE silenced_until <= $1");
        for id in due.bind(app.clock.now()).fetch_all(&app.pool).await? {
            let mut triage = Triage::begin(app, SERVER, id).await?;
            // Another server may have been first, and a person may have made it longer.
            if triage.incident.silenced_until.is_some_and(|until| until <= triage.work.now) {
                end(&mut triage, "The silence ran out, and the incident is still open").await?;
                triage.work.commit().await?;
            }
        }
        Ok(())
    }
}
