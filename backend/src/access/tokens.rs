//! API tokens, for scripts, and join tokens, for agents that have not enrolled yet.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::agent::limits::LABELS_PER_HOST;
use gpuward_protocol::api::{IssuedToken, NewToken, Page, Role, Token, TokenKind, User};
use utoipa_axum::routes;

use super::guard::Owner;
use super::{Access, Caller};
use crate::app::{App, Site};
use crate::error::{Error, Result};
use crate::http::{Body, Paging, Path, Routes};
use crate::secret;
use crate::signals::Signal;
use crate::sql::{Conditions, Select};
use crate::text::{check_label, check_name};
use crate::work::{About, SERVER, Work};

/// A busy token costs one write in this time.
const USE_PRECISION: TimeDelta = TimeDelta::minutes(1);

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::ADMINISTRATOR, routes!(list_tokens, create_token))
        .add(Access::ADMINISTRATOR, routes!(revoke_token));
}

/// The labels of the join token that a request bears.
#[derive(Debug, Clone)]
pub struct JoinLabels(pub BTreeMap<String, String>);

#[derive(sqlx::FromRow)]
pub struct Presented {
    id: i64,
    name: String,
    kind: TokenKind,
    role: Option<Role>,
    pub owner_id: Option<i64>,
    owner_role: Option<Role>,
    last_used_at: Option<Timestamp>,
    #[sqlx(json)]
    pub labels: BTreeMap<String, String>,
    expires_at: Option<Timestamp>,
    revoked_at: Option<Timestamp>,
}

impl Presented {
    pub fn caller(&self) -> Caller {
        Caller(format!("token:{}", self.name))
    }

    /// Its own, or its maker's where that has become lower.
    pub fn role(&self) -> Option<Role> {
        self.role.map(|role| role.min(self.owner_role.unwrap_or(role)))
    }

    async fn note_use(&self, app: &App) {
        let now = app.clock.now();
        if self.last_used_at.is_some_and(|last| now - last < USE_PRECISION) {
            return;
        }
        // Of thousands of scrapes at once, one writes and none waits.
        let update = sqlx::query(
            "UPDATE tokens SET last_used_at = $2 WHERE id = (
                 SELECT id FROM tokens WHERE id = $1 AND last_used_at IS NOT DISTINCT FROM $3
                 FOR NO KEY UPDATE SKIP LOCKED)",
        );
        if let Err(error) = update.bind(self.id).bind(now).bind(self.last_used_at).execute(&app.pool).await {
            tracing::debug!("cannot note the use of the token {}: {error}", self.name);
        }
    }
}

/// The token that a request bears, if it is good for `kind`.
pub async fn find(app: &App, secret: &str, kind: TokenKind) -> Result<Presented> {
    let token = look_up(app, secret, kind).await?;
    token.note_use(app).await;
    Ok(token)
}

async fn look_up(app: &App, secret: &str, kind: TokenKind) -> Result<Presented> {
    let token: Option<Presented> = sqlx::query_as(
        "SELECT tokens.*, users.role AS owner_role
         FROM tokens LEFT JOIN users ON users.id = owner_id WHERE secret_hash = $1",
    )
    .bind(secret::hash(secret))
    .fetch_optional(&app.pool)
    .await?;
    let fault = match token {
        None => "is not one that this server knows".to_owned(),
        Some(token) if token.kind != kind => format!("is wrong: that is a {}", noun(token.kind)),
        Some(token) if token.revoked_at.is_some() => "has been revoked".to_owned(),
        Some(token) if token.expires_at.is_some_and(|expiry| expiry <= app.clock.now()) => {
            "has expired".to_owned()
        }
        Some(Presented {
            kind: TokenKind::Join, owner_role: Some(Role::Viewer | Role::Operator), ..
        }) => "was made by someone who is no longer an administrator".to_owned(),
        Some(token) => return Ok(token),
    };
    Err(Error::unauthenticated(format!("The {} {fault}.", noun(kind))))
}

fn noun(kind: TokenKind) -> &'static str {
    match kind {
        TokenKind::Api => "token for the API",
        TokenKind::Join => "join token",
    }
}

/// Stores the tokens that the environment gives. Each replaces the one that it gave before.
pub async fn seed_tokens(app: &App, admin: Option<&str>, join: Option<&str>) -> Result<()> {
    let mut work = Work::begin(app, SERVER).await?;
    let seeds = [
        (admin, "GPUWARD_ADMIN_TOKEN", TokenKind::Api, Some(Role::Administrator)),
        (join, "GPUWARD_JOIN_TOKEN", TokenKind::Join, None),
    ];
    for (secret, name, kind, role) in seeds {
        let Some(secret) = secret.map(str::trim) else { continue };
        let hash = secret::hash(secret);
        sqlx::query(
            "DELETE FROM tokens WHERE seeded AND kind = $1 AND secret_hash <> $2 AND revoked_at IS NULL",
        )
        .bind(kind)
        .bind(&hash)
        .execute(work.db())
        .await?;
        let added = sqlx::query(
            "INSERT INTO tokens (name, kind, role, secret_hash, seeded, created_by, created_at)
             VALUES ($1, $2, $3, $4, true, $5, $6) ON CONFLICT DO NOTHING",
        )
        .bind(name)
        .bind(kind)
        .bind(role)
        .bind(&hash)
        .bind(SERVER)
        .bind(work.now)
        .execute(work.db())
        .await?;
        if added.rows_affected() > 0 {
            work.audit(About::Server, "token.created", &format!("Took the {} from {name}", noun(kind)))
                .await?;
        } else if let Err(Error::Refused(_, why)) = look_up(app, secret, kind).await {
            tracing::warn!("{name} will not work. {why}");
        }
    }
    work.commit().await
}

/// List tokens
#[utoipa::path(get, path = "/api/v1/tokens", tag = "access", params(Paging),
    responses((status = OK, body = Page<Token>)))]
async fn list_tokens(State(app): State<App>, paging: Paging) -> Result<Json<Page<Token>>> {
    let mut select = Select::new("SELECT * FROM tokens WHERE revoked_at IS NULL");
    select.and("id > ?", paging.after::<i64>()?).push(" ORDER BY id");
    Ok(Json(paging.fetch(&app.pool, &mut select, |token: &Token| token.id).await?))
}

/// Make a token
#[utoipa::path(post, path = "/api/v1/tokens", tag = "access", request_body = NewToken,
    responses((status = CREATED, body = IssuedToken)))]
async fn create_token(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Extension(Owner(owner)): Extension<Owner>,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>)> {
    let name = new.name.trim();
    check_name("token's name", name)?;
    check_labels(&new)?;
    if new.expires_at.is_some_and(|expiry| expiry <= app.clock.now()) {
        return Err(Error::invalid("The token's expiry is in the past."));
    }
    let (secret, role) = match (new.kind, new.role) {
        (TokenKind::Api, role) => (secret::generate("gwa"), Some(role.unwrap_or(Role::Viewer))),
        (TokenKind::Join, None) => (secret::generate("gwj"), None),
        (TokenKind::Join, Some(_)) => return Err(Error::invalid("A join token has no role.")),
    };
    let mut work = Work::begin(&app, &caller).await?;
    let token = sqlx::query_as(
        "INSERT INTO tokens (name, kind, role, secret_hash, created_by, created_at, expires_at, labels, owner_id)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING *",
    )
    .bind(name)
    .bind(new.kind)
    .bind(role)
    .bind(secret::hash(&secret))
    .bind(&caller)
    .bind(work.now)
    .bind(new.expires_at)
    .bind(sqlx::types::Json(&new.labels))
    .bind(owner)
    .fetch_one(work.db())
    .await?;
    let purpose = role.map_or("join", Role::as_str);
    work.audit(About::Server, "token.created", &format!("Made the {purpose} token {name}")).await?;
    work.commit().await?;
    let agent_command = (new.kind == TokenKind::Join).then(|| agent_command(&app.site, &secret));
    let install_command = (new.kind == TokenKind::Join).then(|| crate::install::command(&app, &secret));
    Ok((StatusCode::CREATED, Json(IssuedToken { token, secret, agent_command, install_command })))
}

fn check_labels(new: &NewToken) -> Result<()> {
    if new.kind == TokenKind::Api && !new.labels.is_empty() {
        return Err(Error::invalid("Only a join token has labels."));
    }
    if new.labels.len() > LABELS_PER_HOST {
        return Err(Error::invalid(format!("A join token has at most {LABELS_PER_HOST} labels.")));
    }
    new.labels.iter().try_for_each(|(key, value)| check_label(key, value))
}

/// The token goes in a variable, since any user of the host can read a process's flags.
fn agent_command(site: &Site, token: &str) -> String {
    let pin = site.pin.as_ref().map(|pin| format!(" --pin {pin}")).unwrap_or_default();
    let plain = if site.is_https() { "" } else { " --allow-http" };
    format!("GPUWARD_JOIN_TOKEN={token} gpuward-agent run --server {}{pin}{plain}", site.url)
}

/// Revoke a token. Hosts that joined with it stay enrolled
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "access", params(("id" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn revoke_token(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<i64>,
) -> Result<StatusCode> {
    let mut work = Work::begin(&app, &caller).await?;
    let name: String = sqlx::query_scalar(
        "UPDATE tokens SET revoked_at = $2 WHERE id = $1 AND revoked_at IS NULL RETURNING name",
    )
    .bind(id)
    .bind(work.now)
    .fetch_optional(work.db())
    .await?
    .ok_or_else(|| Error::not_found(format!("token {id}")))?;
    work.audit(About::Server, "token.revoked", &format!("Revoked the token {name}")).await?;
    work.signal(Signal::Access);
    work.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Revokes the tokens of a user who is being removed. `keep` spares those that do not outrank them.
pub async fn revoke_those_of(work: &mut Work, user: &User, keep: bool) -> Result<()> {
    let spared: Vec<Role> = Role::ALL.iter().copied().filter(|&role| keep && role <= user.role).collect();
    let names: Vec<String> = sqlx::query_scalar(
        "UPDATE tokens SET revoked_at = $2
         WHERE owner_id = $1 AND revoked_at IS NULL AND coalesce(role, 'administrator') <> ALL($3)
         RETURNING name",
    )
    .bind(user.id)
    .bind(work.now)
    .bind(spared)
    .fetch_all(work.db())
    .await?;
    for name in names {
        let summary = format!("Revoked the token {name}, which {} made", user.name);
        work.audit(About::Server, "token.revoked", &summary).await?;
    }
    Ok(())
}
