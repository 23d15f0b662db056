//! Signing in and out, with a cookie.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::api::{Session, SessionState, SignIn, SignInMethod, User};
use utoipa_axum::routes;

use super::attempts::{Attempt, client_address};
use super::cookies::{SESSION, SetCookie};
use super::{Access, Caller, passwords, users};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Routes};
use crate::secret;
use crate::signals::Signal;
use crate::work::{About, Work};

const LIFETIME: TimeDelta = TimeDelta::days(7);
/// A link's session can set a password without knowing the old one, so it is brief.
const LINK_LIFETIME: TimeDelta = TimeDelta::hours(24);

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::Public, routes!(get_session))
        .add(Access::Public, routes!(sign_in))
        .add(Access::VIEWER, routes!(sign_out));
}

/// A session that is still good.
pub struct Current {
    pub user_id: i64,
    pub secret_hash: Vec<u8>,
    pub session: Session,
}

/// Who is signed in, if anyone, and the ways to sign in
#[utoipa::path(get, path = "/api/v1/session", tag = "access", responses((status = OK, body = SessionState)))]
async fn get_session(State(app): State<App>, headers: HeaderMap) -> Result<Json<SessionState>> {
    let session = find(&app, &headers).await?.map(|current| current.session);
    Ok(Json(SessionState {
        needs_setup: session.is_none() && app.sign_in.need_setup(&app.pool).await?,
        password_sign_in: app.sign_in.passwords,
        single_sign_on: app.sign_in.provider.is_some(),
        session,
    }))
}

/// Sign in with a password
#[utoipa::path(post, path = "/api/v1/session", tag = "access", request_body = SignIn,
    responses((status = OK, body = Session)))]
async fn sign_in(
    State(app): State<App>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(SignIn { name, password }): Body<SignIn>,
) -> Result<(SetCookie, Json<Session>)> {
    if !app.sign_in.passwords {
        return Err(Error::forbidden("Passwords are turned off on this server. Use single sign-on."));
    }
    let address = client_address(&app, peer, &headers);
    let wrong = || {
        tracing::warn!("a sign-in from {address} failed");
        Error::unauthenticated("The name or the password is wrong.")
    };
    let attempt = Attempt::begin(&app, name.trim(), address).await?;
    let (user, hash) = users::find(&app.pool, name.trim()).await?.unzip();
    let hash = hash.flatten();
    let (true, Some(user)) = (passwords::verify(password, hash.clone()).await?, user) else {
        return Err(wrong());
    };
    attempt.succeeded(&app).await?;
    let mut work = Work::begin(&app, &user.name).await?;
    // The check took a while, and must not outlive a reset or a removal that came in that time.
    let unchanged = sqlx::query("SELECT FROM users WHERE id = $1 AND password_hash = $2 FOR SHARE");
    unchanged.bind(user.id).bind(hash).fetch_optional(work.db()).await?.ok_or_else(wrong)?;
    start(work, user, SignInMethod::Password, &format!("Signed in from {address}")).await
}

/// Sign out
#[utoipa::path(delete, path = "/api/v1/session", tag = "access", responses((status = NO_CONTENT)))]
async fn sign_out(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    headers: HeaderMap,
) -> Result<(StatusCode, SetCookie)> {
    let mut work = Work::begin(&app, &caller).await?;
    let end = sqlx::query("DELETE FROM sessions WHERE secret_hash = ANY($1)").bind(offered(&headers));
    if end.execute(work.db()).await?.rows_affected() > 0 {
        work.audit(About::Server, "user.signed_out", "Signed out").await?;
        work.signal(Signal::Access);
    }
    work.commit().await?;
    Ok((StatusCode::NO_CONTENT, SESSION.set(&app.site, "", TimeDelta::zero())))
}

/// Commits `work` with a new session for `user`.
pub async fn start(
    mut work: Work,
    user: User,
    method: SignInMethod,
    summary: &str,
) -> Result<(SetCookie, Json<Session>)> {
    let lifetime = match (method, &work.app.sign_in.provider) {
        (SignInMethod::Oidc, Some(provider)) => provider.session_lifetime,
        (SignInMethod::Link, _) => LINK_LIFETIME,
        _ => LIFETIME,
    };
    let (cookie, csrf_token) = (secret::generate("gws"), secret::generate("csrf"));
    sqlx::query(
        "INSERT INTO sessions (secret_hash, user_id, method, csrf_token, expires_at)
         VALUES ($1, $2, $3, $4, $5)",
    )
    .bind(secret::hash(&cookie))
    .bind(user.id)
    .bind(method)
    .bind(&csrf_token)
    .bind(work.now + lifetime)
    .execute(work.db())
    .await?;
    work.audit(About::Server, "user.signed_in", summary).await?;
    let header = SESSION.set(&work.app.site, &cookie, lifetime);
    work.commit().await?;
    Ok((header, Json(Session { user: user.name, role: user.role, method, csrf_token })))
}

/// Ends a user's sessions, other than the one with the hash `except`, and their unused links.
pub async fn end_all(work: &mut Work, user: i64, except: Option<&[u8]>) -> Result<()> {
    sqlx::query(
        "WITH links AS (DELETE FROM one_time_links WHERE user_id = $1)
         DELETE FROM sessions WHERE user_id = $1 AND secret_hash IS DISTINCT FROM $2",
    )
    .bind(user)
    .bind(except)
    .execute(work.db())
    .await?;
    work.signal(Signal::Access);
    Ok(())
}

/// A session counts only while the way that began it is still on.
pub async fn find(app: &App, headers: &HeaderMap) -> Result<Option<Current>> {
    let hashes = offered(headers);
    if hashes.is_empty() {
        return Ok(None);
    }
    let row = sqlx::query_as(
        "SELECT user_id, secret_hash, name, role, method, csrf_token
         FROM sessions JOIN users ON users.id = sessions.user_id
         WHERE secret_hash = ANY($1) AND expires_at > $2
           AND CASE method WHEN 'password' THEN $3 WHEN 'oidc' THEN issuer = $4 ELSE true END",
    )
    .bind(hashes)
    .bind(app.clock.now())
    .bind(app.sign_in.passwords)
    .bind(app.sign_in.provider.as_ref().map(|provider| provider.issuer()))
    .fetch_optional(&app.pool)
    .await?;
    Ok(row.map(|(user_id, secret_hash, user, role, method, csrf_token)| Current {
        user_id,
        secret_hash,
        session: Session { user, role, method, csrf_token },
    }))
}

/// The hashes of the session cookies that a request carries.
fn offered(headers: &HeaderMap) -> Vec<Vec<u8>> {
    SESSION.offered(headers).iter().map(|cookie| secret::hash(cookie)).collect()
}
