//! People's accounts.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::api::{NewRole, NewUser, Page, Role, User};
use serde::Deserialize;
use sqlx::PgExecutor;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Access, Caller, oidc, passwords, tokens};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Paging, Path, Query, Routes};
use crate::signals::Signal;
use crate::sql::{Conditions, Select};
use crate::text::check_name;
use crate::work::{About, SERVER, Work};

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::ADMINISTRATOR, routes!(list_users, create_user))
        .add(Access::ADMINISTRATOR, routes!(set_user_role))
        .add(Access::ADMINISTRATOR, routes!(delete_user));
}

/// List users
#[utoipa::path(get, path = "/api/v1/users", tag = "access", params(Paging),
    responses((status = OK, body = Page<User>)))]
async fn list_users(State(app): State<App>, paging: Paging) -> Result<Json<Page<User>>> {
    let mut select = Select::new("SELECT id, name, role, issuer, created_at FROM users WHERE true");
    select.and("id > ?", paging.after::<i64>()?).push(" ORDER BY id");
    Ok(Json(paging.fetch(&app.pool, &mut select, |user: &User| user.id).await?))
}

/// Add a user who has a password
#[utoipa::path(post, path = "/api/v1/users", tag = "access", request_body = NewUser,
    responses((status = CREATED, body = User)))]
async fn create_user(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(new): Body<NewUser>,
) -> Result<(StatusCode, Json<User>)> {
    let hash = passwords::hash(new.password).await?;
    let mut work = Work::begin(&app, &caller).await?;
    let user = create(&mut work, new.name.trim(), Some(hash), new.role).await?;
    work.commit().await?;
    Ok((StatusCode::CREATED, Json(user)))
}

/// Change a user's role, which holds at once for their sessions and tokens
#[utoipa::path(put, path = "/api/v1/users/{id}/role", tag = "access", params(("id" = i64, Path)),
    request_body = NewRole, responses((status = OK, body = User)))]
async fn set_user_role(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
    Body(NewRole { role }): Body<NewRole>,
) -> Result<Json<User>> {
    let mut work = Work::begin(&app, &caller).await?;
    let mut user = lock(&mut work, id).await?;
    if user.issuer.is_some() {
        let name = user.name;
        return Err(Error::conflict(format!(
            "{name} has the role of their groups at the identity provider."
        )));
    }
    if role != Role::Administrator {
        keep_an_administrator(&mut work, &user).await?;
    }
    change_role(&mut work, &mut user, role).await?;
    work.commit().await?;
    Ok(Json(user))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Removal {
    /// Leave the tokens that they made working. The default revokes them, since they have seen the secrets.
    keep_tokens: Option<bool>,
}

/// Remove a user
///
/// Their sessions end. One who came by single sign-on is barred from signing in again.
#[utoipa::path(delete, path = "/api/v1/users/{id}", tag = "access", params(("id" = i64, Path), Removal),
    responses((status = NO_CONTENT)))]
async fn delete_user(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
    Query(removal): Query<Removal>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let user = lock(&mut work, id).await?;
    keep_an_administrator(&mut work, &user).await?;
    let keep_tokens = removal.keep_tokens == Some(true);
    tokens::revoke_those_of(&mut work, &user, keep_tokens).await?;
    oidc::bar(&mut work, id).await?;
    sqlx::query("DELETE FROM users WHERE id = $1").bind(id).execute(work.db()).await?;
    let summary =
        format!("Removed the user {}{}", user.name, if keep_tokens { ", and kept their tokens" } else { "" });
    work.audit(About::Server, "user.removed", &summary).await?;
    work.signal(Signal::Access);
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Accounts change one at a time, so that two administrators cannot each remove the other. Readers go on.
pub async fn lock_all(work: &mut Work) -> Result<()> {
    sqlx::query("LOCK TABLE users IN EXCLUSIVE MODE").execute(work.db()).await?;
    Ok(())
}

pub async fn lock(work: &mut Work, id: i64) -> Result<User> {
    lock_all(work).await?;
    let user = sqlx::query_as("SELECT * FROM users WHERE id = $1").bind(id).fetch_optional(work.db()).await?;
    user.ok_or_else(|| Error::not_found(format!("user {id}")))
}

/// Only those count who could sign in: not those of a former provider, nor one who only ever had a link.
async fn keep_an_administrator(work: &mut Work, leaving: &User) -> Result<()> {
    let issuer = work.app.sign_in.provider.as_ref().map(|provider| provider.issuer().to_owned());
    let administrators: Vec<i64> = sqlx::query_scalar(
        "SELECT id FROM users
         WHERE role = $1 AND (issuer = $2 OR issuer IS NULL AND $3 AND (password_hash IS NOT NULL OR id = $4))
         LIMIT 2",
    )
    .bind(Role::Administrator)
    .bind(issuer)
    .bind(work.app.sign_in.passwords)
    .bind(leaving.id)
    .fetch_all(work.db())
    .await?;
    if administrators == [leaving.id] {
        return Err(Error::conflict("This is the last administrator. Add another first."));
    }
    Ok(())
}

pub async fn change_role(work: &mut Work, user: &mut User, role: Role) -> Result<()> {
    let was = std::mem::replace(&mut user.role, role);
    if was != role {
        let update = sqlx::query("UPDATE users SET role = $2 WHERE id = $1");
        update.bind(user.id).bind(role).execute(work.db()).await?;
        let summary = format!("Changed the role of {} from {was} to {role}", user.name);
        work.audit(About::Server, "user.role_changed", &summary).await?;
    }
    Ok(())
}

pub fn check_user_name(name: &str) -> Result<()> {
    check_name("user's name", name)?;
    if name.eq_ignore_ascii_case(SERVER) || name.contains(':') {
        return Err(Error::invalid(format!(
            "A user cannot be called {SERVER} or have a colon: the audit log uses those for the server and for tokens."
        )));
    }
    Ok(())
}

pub async fn create(work: &mut Work, name: &str, password_hash: Option<String>, role: Role) -> Result<User> {
    check_user_name(name)?;
    let user = sqlx::query_as(
        "INSERT INTO users (name, password_hash, role, created_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT DO NOTHING RETURNING *",
    )
    .bind(name)
    .bind(password_hash)
    .bind(role)
    .bind(work.now)
    .fetch_optional(work.db())
    .await?
    .ok_or_else(|| Error::conflict(format!("There is already a user called {name}.")))?;
    work.audit(About::Server, "user.added", &format!("Added the {role} {name}")).await?;
    Ok(user)
}

/// A user, with their password's hash if they have a password.
pub async fn find(db: impl PgExecutor<'_>, name: &str) -> Result<Option<(User, Option<String>)>> {
    #[derive(sqlx::FromRow)]
    struct Account {
        #[sqlx(flatten)]
        user: User,
        password_hash: Option<String>,
    }
    let query = sqlx::query_as::<_, Account>("SELECT * FROM users WHERE lower(name) = lower($1)").bind(name);
    Ok(query.fetch_optional(db).await?.map(|account| (account.user, account.password_hash)))
}

/// Whether any administrator has a password.
pub async fn any_can_sign_in(db: impl PgExecutor<'_>) -> Result<bool> {
    let query = "SELECT EXISTS (SELECT FROM users WHERE role = $1 AND password_hash IS NOT NULL)";
    Ok(sqlx::query_scalar(query).bind(Role::Administrator).fetch_one(db).await?)
}
