//! The accounts of people who come by single sign-on. Each is known by issuer and subject, never by name.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use gpuward_protocol::api::{BarredUser, Page, Role, User};
use utoipa_axum::routes;

use super::provider::{Person, Provider};
use crate::access::{Access, Caller, sessions, users};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Paging, Path, Routes};
use crate::sql::{Conditions, Select};
use crate::work::{About, Work};

/// It leaves room for a number, within the limit on names.
const NAME_CHARS: usize = 60;
const GROUPS_SHOWN: usize = 20;

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::ADMINISTRATOR, routes!(list_barred_users))
        .add(Access::ADMINISTRATOR, routes!(lift_bar));
}

/// Finds or adds the person's account, with the role of their groups. The inner error is a refusal, and
/// `work` then holds its audit row.
pub async fn admit(work: &mut Work, provider: &Provider, person: &Person) -> Result<Result<User>> {
    users::lock_all(work).await?;
    let barred = sqlx::query_scalar("SELECT name FROM barred_users WHERE issuer = $1 AND subject = $2");
    let barred: Option<String> =
        barred.bind(provider.issuer()).bind(&person.subject).fetch_optional(work.db()).await?;
    if let Some(name) = barred {
        return refuse(work, &name, "An administrator removed this account, and can let it back in.").await;
    }
    let known = sqlx::query_as("SELECT * FROM users WHERE issuer = $1 AND subject = $2");
    let known: Option<User> =
        known.bind(provider.issuer()).bind(&person.subject).fetch_optional(work.db()).await?;
    match (known, provider.roles.highest_role(person.groups.as_deref().unwrap_or_default())) {
        (Some(mut user), Some(role)) => {
            users::change_role(work, &mut user, role).await?;
            Ok(Ok(user))
        }
        (None, Some(role)) => add(work, provider, person, role).await.map(Ok),
        (Some(mut user), None) => {
            // The lowest role also caps the tokens that they made.
            users::change_role(work, &mut user, Role::Viewer).await?;
            sessions::end_all(work, user.id, None).await?;
            refuse(work, &user.name, &no_role(provider, person)).await
        }
        (None, None) => refuse(work, &name_of(person), &no_role(provider, person)).await,
    }
}

async fn refuse(work: &mut Work, name: &str, why: &str) -> Result<Result<User>> {
    work.audit(About::Server, "user.refused", &format!("Refused single sign-on to {name}. {why}")).await?;
    Ok(Err(Error::forbidden(format!("You cannot sign in as {name}. {why}"))))
}

fn no_role(provider: &Provider, person: &Person) -> String {
    let claim = &provider.roles.claim;
    let sent = match person.groups.as_deref() {
        None => format!("no `{claim}` claim"),
        Some([]) => format!("an empty `{claim}` claim"),
        Some(groups) => {
            let shown: Vec<_> = groups.iter().take(GROUPS_SHOWN).map(|group| tidy(group)).collect();
            format!(
                "these: {}{}",
                shown.join(", "),
                if groups.len() > GROUPS_SHOWN { " and more" } else { "" }
            )
        }
    };
    format!("This account is in no group that has a role here. The identity provider sent {sent}.")
}

/// The name is chosen once, so that the audit log keeps meaning one person by it.
async fn add(work: &mut Work, provider: &Provider, person: &Person, role: Role) -> Result<User> {
    let wanted = name_of(person);
    let mut name = wanted.clone();
    for number in 2.. {
        if users::check_user_name(&name).is_ok() && users::find(work.db(), &name).await?.is_none() {
            break;
        }
        name = format!("{wanted} ({number})");
    }
    let user = sqlx::query_as(
        "INSERT INTO users (name, role, issuer, subject, created_at) VALUES ($1, $2, $3, $4, $5) RETURNING *",
    )
    .bind(&name)
    .bind(role)
    .bind(provider.issuer())
    .bind(&person.subject)
    .bind(work.now)
    .fetch_one(work.db())
    .await?;
    let summary = format!("Added the {role} {name}, who is {} at {}", person.subject, provider.issuer());
    work.audit(About::Server, "user.added", &summary).await?;
    Ok(user)
}

fn name_of(person: &Person) -> String {
    let mut names = person.names.iter().chain([&person.subject]).map(|name| tidy(name).replace(':', "-"));
    names.find(|name| !name.is_empty()).unwrap_or_else(|| "user".to_owned())
}

fn tidy(text: &str) -> String {
    let shown: String = text.chars().filter(|letter| !letter.is_control()).take(NAME_CHARS).collect();
    shown.trim().to_owned()
}

/// Keeps a user who is being removed from coming straight back. It does nothing for a local user.
pub async fn bar(work: &mut Work, user: i64) -> Result<()> {
    sqlx::query(
        "INSERT INTO barred_users (name, issuer, subject, barred_by, barred_at)
         SELECT name, issuer, subject, $2, $3 FROM users WHERE id = $1 AND issuer IS NOT NULL",
    )
    .bind(user)
    .bind(work.actor.clone())
    .bind(work.now)
    .execute(work.db())
    .await?;
    Ok(())
}

/// List the removed users whom single sign-on refuses
#[utoipa::path(get, path = "/api/v1/barred-users", tag = "access", params(Paging),
    responses((status = OK, body = Page<BarredUser>)))]
async fn list_barred_users(State(app): State<App>, paging: Paging) -> Result<Json<Page<BarredUser>>> {
    let mut select = Select::new("SELECT * FROM barred_users WHERE true");
    select.and("id > ?", paging.after::<i64>()?).push(" ORDER BY id");
    Ok(Json(paging.fetch(&app.pool, &mut select, |user: &BarredUser| user.id).await?))
}

/// Let a removed user sign in again, if their groups allow it
#[utoipa::path(delete, path = "/api/v1/barred-users/{id}", tag = "access", params(("id" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn lift_bar(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let name: String = sqlx::query_scalar("DELETE FROM barred_users WHERE id = $1 RETURNING name")
        .bind(id)
        .fetch_optional(work.db())
        .await?
        .ok_or_else(|| Error::not_found(format!("barred user {id}")))?;
    work.audit(About::Server, "user.readmitted", &format!("Let {name} sign in again")).await?;
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
