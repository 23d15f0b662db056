//! The check in front of every route. It runs before the body is read.

use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use gpuward_protocol::api::{CSRF_HEADER, Role, TokenKind};

use super::{sessions, tokens};
use crate::app::App;
use crate::error::{Error, Result};
use crate::hosts::Agent;
use crate::secret;

/// How often a stream's credential is checked, besides when a signal says that one has ended.
const RECHECK: Duration = Duration::from_secs(30);

/// Who may call a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Public,
    /// The bearer of a join token. The handler gets a [`Caller`].
    Join,
    /// An enrolled agent. The handler gets an [`Agent`].
    Agent,
    /// The same, for the routes that every agent calls all the time. The server may know the credential only
    /// from memory, so the handler must check it again wherever it stores or hands out anything.
    KnownAgent,
    /// A user or an API token with this role or a higher one. The handler gets a [`Caller`].
    Role(Role),
}

impl Access {
    pub const VIEWER: Self = Self::Role(Role::Viewer);
    pub const OPERATOR: Self = Self::Role(Role::Operator);
    pub const ADMINISTRATOR: Self = Self::Role(Role::Administrator);

    pub const fn name(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Join => "join",
            Self::Agent | Self::KnownAgent => "agent",
            Self::Role(role) => role.as_str(),
        }
    }
}

/// The name under which a request's changes are audited.
#[derive(Debug, Clone)]
pub struct Caller(pub String);

/// The user who answers for a request: the one signed in, or the maker of its token.
#[derive(Debug, Clone, Copy)]
pub struct Owner(pub Option<i64>);

/// The bearer of a session or an API token.
struct Identity {
    caller: Caller,
    owner: Owner,
    role: Option<Role>,
    csrf_token: Option<String>,
}

/// Refuses a request that lacks `access`, and otherwise notes in its extensions who made it.
pub async fn guard(app: &App, access: Access, request: &mut Parts) -> Result<()> {
    let Parts { method, headers, extensions, .. } = request;
    let bearer = bearer(headers)?;
    let credential =
        || bearer.ok_or_else(|| Error::unauthenticated("Send the credential as `Authorization: Bearer …`."));
    match access {
        Access::Public => {}
        Access::Join => {
            let token = tokens::find(app, credential()?, TokenKind::Join).await?;
            extensions.insert(token.caller());
            extensions.insert(tokens::JoinLabels(token.labels));
        }
        Access::Agent => {
            extensions.insert(Agent::authenticate(app, secret::hash(credential()?)).await?);
        }
        Access::KnownAgent => {
            extensions.insert(Agent::recognise(app, secret::hash(credential()?)).await?);
        }
        Access::Role(needed) => {
            let Identity { caller, owner, role, csrf_token } = identify(app, headers).await?;
            if let Some(expected) = csrf_token.filter(|_| !method.is_safe()) {
                check_csrf(headers, &expected)?;
            }
            require(needed, role)?;
            extensions.insert(caller);
            extensions.insert(owner);
        }
    }
    Ok(())
}

/// Returns once the session or the API token in `headers` no longer works, for an answer that never ends.
pub async fn lapsed(app: App, headers: HeaderMap) {
    let mut jumps = app.clock.jumps();
    loop {
        let ended = app.signals.access.notified();
        if let Err(Error::Refused(..)) = identify(&app, &headers).await {
            return;
        }
        tokio::select! {
            () = ended => {}
            () = tokio::time::sleep(RECHECK) => {}
            _ = jumps.changed() => {}
        }
    }
}

async fn identify(app: &App, headers: &HeaderMap) -> Result<Identity> {
    if let Some(secret) = bearer(headers)? {
        let token = tokens::find(app, secret, TokenKind::Api).await?;
        return Ok(Identity {
            caller: token.caller(),
            owner: Owner(token.owner_id),
            role: token.role(),
            csrf_token: None,
        });
    }
    let sessions::Current { user_id, session, .. } =
        sessions::find(app, headers).await?.ok_or_else(|| {
            Error::unauthenticated("Sign in, or send an API token as `Authorization: Bearer …`.")
        })?;
    Ok(Identity {
        caller: Caller(session.user),
        owner: Owner(Some(user_id)),
        role: Some(session.role),
        csrf_token: Some(session.csrf_token),
    })
}

/// Other schemes are left alone: a proxy in front may ask for its own.
fn bearer(headers: &HeaderMap) -> Result<Option<&str>> {
    let Some(value) = headers.get(header::AUTHORIZATION) else { return Ok(None) };
    let value = std::str::from_utf8(value.as_bytes())
        .map_err(|_| Error::unauthenticated("The Authorization header is not text."))?;
    Ok(value
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim()))
}

fn require(needed: Role, held: Option<Role>) -> Result<()> {
    match held >= Some(needed) {
        true => Ok(()),
        false => Err(Error::forbidden(format!("This needs the {needed} role."))),
    }
}

fn check_csrf(headers: &HeaderMap, expected: &str) -> Result<()> {
    let given = headers.get(CSRF_HEADER).and_then(|token| token.to_str().ok()).unwrap_or_default();
    // Comparing hashes takes the same time however much of the token is right.
    match secret::hash(given) == secret::hash(expected) {
        true => Ok(()),
        false => {
            Err(Error::forbidden(format!("The {CSRF_HEADER} header is missing or wrong. Reload the page.")))
        }
    }
}
