//! Changing one's own password, and resetting someone else's.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, StatusCode};
use gpuward_protocol::api::{PasswordChange, PasswordReset, SignInMethod, User};
use utoipa_axum::routes;

use super::attempts::{self, Attempt, client_address};
use super::{Access, Caller, passwords, sessions, users};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Path, Routes};
use crate::work::{About, Work};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(change_password)).add(Access::ADMINISTRATOR, routes!(reset_password));
}

/// Change the signed-in user's password, which ends their other sessions
#[utoipa::path(put, path = "/api/v1/session/password", tag = "access", request_body = PasswordChange,
    responses((status = NO_CONTENT)))]
async fn change_password(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(change): Body<PasswordChange>,
) -> Result<StatusCode> {
    let current = sessions::find(&app, &headers).await?.filter(|current| current.session.user == caller);
    let current =
        current.ok_or_else(|| Error::conflict("Only someone who is signed in has a password to change."))?;
    if !app.sign_in.passwords {
        return Err(Error::conflict("Passwords are turned off on this server."));
    }
    if current.session.method == SignInMethod::Password {
        let attempt = Attempt::begin(&app, &caller, client_address(&app, peer, &headers)).await?;
        let hash = users::find(&app.pool, &caller).await?.and_then(|(_, hash)| hash);
        if !passwords::verify(change.current_password.unwrap_or_default(), hash).await? {
            return Err(Error::invalid("The current password is wrong."));
        }
        attempt.succeeded(&app).await?;
    }
    let hash = passwords::hash(change.new_password).await?;

    let mut work = Work::begin(&app, &caller).await?;
    let user = users::lock(&mut work, current.user_id).await?;
    // A link's session has used its one chance. And a reset that came while we were hashing stands.
    sqlx::query("UPDATE sessions SET method = $2 WHERE secret_hash = $1 RETURNING user_id")
        .bind(&current.secret_hash)
        .bind(SignInMethod::Password)
        .fetch_optional(work.db())
        .await?
        .ok_or_else(|| Error::unauthenticated("Your session has ended."))?;
    store(&mut work, &user, hash, Some(&current.secret_hash)).await?;
    work.audit(About::Server, "user.password_changed", "Changed their password").await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Give a user a new password, which ends their sessions
#[utoipa::path(put, path = "/api/v1/users/{id}/password", tag = "access", params(("id" = i64, Path)),
    request_body = PasswordReset, responses((status = NO_CONTENT)))]
async fn reset_password(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
    Body(PasswordReset { password }): Body<PasswordReset>,
) -> Result<StatusCode> {
    let hash = passwords::hash(password).await?;
    let mut work = Work::begin(&app, &caller).await?;
    let user = users::lock(&mut work, id).await?;
    store(&mut work, &user, hash, None).await?;
    work.audit(About::Server, "user.password_reset", &format!("Reset the password of {}", user.name)).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn store(work: &mut Work, user: &User, hash: String, kept_session: Option<&[u8]>) -> Result<()> {
    if user.issuer.is_some() {
        let name = &user.name;
        return Err(Error::conflict(format!("{name} uses single sign-on, and has no password here.")));
    }
    let update = sqlx::query("UPDATE users SET password_hash = $2 WHERE id = $1");
    update.bind(user.id).bind(hash).execute(work.db()).await?;
    attempts::forget(work.db(), &user.name).await?;
    sessions::end_all(work, user.id, kept_session).await
}
