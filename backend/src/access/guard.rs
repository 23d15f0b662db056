//! The check in front of every route. It runs before the body is read.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use gpuward_protocol::api::{CSRF_HEADER, Role, TokenKind};

use super::{sessions, tokens};
use crate::app::App;
use crate::error::{Error, Result};
use crate::{hosts, secret};

/// Who may call a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Public,
    /// The bearer of a join token. The handler gets a [`Caller`].
    Join,
    /// An enrolled agent. The handler gets a [`hosts::Agent`].
    Agent,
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
            Self::Agent => "agent",
            Self::Role(role) => role.as_str(),
        }
    }
}

/// The name under which a request's changes are audited.
#[derive(Debug, Clone)]
pub struct Caller(pub String);

pub async fn guard(
    State((app, access)): State<(App, Access)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let bearer = bearer(&parts.headers)?;
    match (access, bearer) {
        (Access::Public, _) => {}
        (Access::Join, Some(token)) => {
            let token = tokens::find(&app, token, TokenKind::Join).await?;
            parts.extensions.insert(token.caller());
            parts.extensions.insert(tokens::JoinLabels(token.labels));
        }
        (Access::Agent, Some(credential)) => {
            let agent = hosts::Agent::authenticate(&app, credential).await?;
            parts.extensions.insert(agent);
        }
        (Access::Join | Access::Agent, None) => {
            return Err(Error::unauthenticated("Send the credential as `Authorization: Bearer …`."));
        }
        (Access::Role(needed), Some(token)) => {
            let token = tokens::find(&app, token, TokenKind::Api).await?;
            require(needed, token.role)?;
            parts.extensions.insert(token.caller());
        }
        (Access::Role(needed), None) => {
            let session = sessions::find(&app, &parts.headers).await?.ok_or_else(|| {
                Error::unauthenticated("Sign in, or send an API token as `Authorization: Bearer …`.")
            })?;
            if !parts.method.is_safe() {
                check_csrf(&parts.headers, &session.csrf_token)?;
            }
            require(needed, Some(session.role))?;
            parts.extensions.insert(Caller(session.user));
        }
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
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
