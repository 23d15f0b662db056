//! One-time links, which stand in for a default password.
//!
//! A link's secret follows a `#`, so it reaches no proxy's log.

use axum::Json;
use axum::extract::State;
use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{FirstAdministrator, OneTimeLink, Role, Session, SignInMethod, User};
use sqlx::PgConnection;
use utoipa_axum::routes;

use super::cookies::SetCookie;
use super::{Access, passwords, sessions, users};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Routes};
use crate::secret;
use crate::work::{About, SERVER, Work};

const LIFETIME: TimeDelta = TimeDelta::hours(24);

pub fn routes(routes: &mut Routes) {
    routes.add(Access::Public, routes!(set_up)).add(Access::Public, routes!(sign_in_by_link));
}

/// A link that sets up the first administrator, unless there is one already.
pub async fn setup_link(app: &App) -> Result<Option<String>> {
    if !app.sign_in.need_setup(&app.pool).await? {
        return Ok(None);
    }
    issue(Work::begin(app, SERVER).await?, "setup", None).await.map(Some)
}

/// A link that signs in as the administrator `name`, who is made, with no password, if need be.
pub async fn administrator_link(app: &App, name: &str) -> Result<String> {
    let existing = users::find(&app.pool, name).await?;
    let mut work = Work::begin(app, SERVER).await?;
    let user = match existing {
        Some((user, _)) => user,
        None => users::create(&mut work, name, None, Role::Administrator).await?,
    };
    work.audit(About::Server, "link.issued", &format!("Printed a sign-in link for {name}")).await?;
    issue(work, "sign-in", Some(user.id)).await
}

async fn issue(mut work: Work, page: &str, user: Option<i64>) -> Result<String> {
    let expires_at = work.now + LIFETIME;
    let token = store(work.db(), user, expires_at).await?;
    let link = format!("{}/{page}#{token}", work.app.site.url);
    work.commit().await?;
    Ok(link)
}

/// Gives the secret of a new link.
pub async fn store(db: &mut PgConnection, user: Option<i64>, expires_at: Timestamp) -> Result<String> {
    let token = secret::generate("gwl");
    sqlx::query("INSERT INTO one_time_links (secret_hash, user_id, expires_at) VALUES ($1, $2, $3)")
        .bind(secret::hash(&token))
        .bind(user)
        .bind(expires_at)
        .execute(db)
        .await?;
    Ok(token)
}

/// Set up the first administrator, and sign in
#[utoipa::path(post, path = "/api/v1/setup", tag = "access", request_body = FirstAdministrator,
    responses((status = OK, body = Session)))]
async fn set_up(
    State(app): State<App>,
    Body(request): Body<FirstAdministrator>,
) -> Result<(SetCookie, Json<Session>)> {
    let name = request.name.trim();
    let mut work = Work::begin(&app, name).await?;
    // Every start of the server prints another link. Using one ends them all.
    let spent = sqlx::query(
        "DELETE FROM one_time_links WHERE user_id IS NULL AND EXISTS (
             SELECT FROM one_time_links WHERE secret_hash = $1 AND user_id IS NULL AND expires_at > $2)",
    )
    .bind(secret::hash(&request.token))
    .bind(work.now)
    .execute(work.db())
    .await?;
    if spent.rows_affected() == 0 || !app.sign_in.need_setup(work.db()).await? {
        return Err(spent_link());
    }
    let hash = passwords::hash(request.password).await?;
    let user = users::create(&mut work, name, Some(hash), Role::Administrator).await?;
    sessions::start(work, user, SignInMethod::Password, "Signed in with the set-up link").await
}

/// Sign in with a one-time link
#[utoipa::path(post, path = "/api/v1/session/link", tag = "access", request_body = OneTimeLink,
    responses((status = OK, body = Session)))]
async fn sign_in_by_link(
    State(app): State<App>,
    Body(link): Body<OneTimeLink>,
) -> Result<(SetCookie, Json<Session>)> {
    let mut work = Work::begin(&app, SERVER).await?;
    let user: User = sqlx::query_as(
        "DELETE FROM one_time_links USING users
         WHERE secret_hash = $1 AND expires_at > $2 AND users.id = user_id
         RETURNING users.*",
    )
    .bind(secret::hash(&link.token))
    .bind(work.now)
    .fetch_optional(work.db())
    .await?
    .ok_or_else(spent_link)?;
    work.actor.clone_from(&user.name);
    sessions::start(work, user, SignInMethod::Link, "Signed in with a one-time link").await
}

fn spent_link() -> Error {
    Error::unauthenticated(
        "This link has been used or has expired. `gpuward recover-admin` prints a new one.",
    )
}
