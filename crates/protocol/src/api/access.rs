use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::IncidentId;

/// A request that changes something and carries a session cookie must send its CSRF token in this header.
pub const CSRF_HEADER: &str = "x-csrf-token";
pub const MIN_PASSWORD_CHARS: usize = 12;

named_enum! {
    /// Each role can do all that the ones before it can.
    pub enum Role {
        Viewer = "viewer",
        /// Also runs repairs and releases holds.
        Operator = "operator",
        /// Also manages hosts, channels, users and tokens.
        Administrator = "administrator",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SessionState {
    /// Null where the caller is not signed in.
    pub session: Option<Session>,
    /// Whether nobody can sign in yet, so that the link in the server's log must be used first.
    pub needs_setup: bool,
    pub password_sign_in: bool,
    pub single_sign_on: bool,
}

named_enum! {
    pub enum SignInMethod {
        Password = "password",
        /// A one-time link. Such a session can set a password without the current one.
        Link = "link",
        Oidc = "oidc",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub user: String,
    pub role: Role,
    pub method: SignInMethod,
    pub csrf_token: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct OidcStart {
    /// The path and query of the page to come back to. Anything that leaves this site stands for `/`.
    pub return_to: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct OidcPage {
    /// Where the browser goes next.
    pub url: String,
}

/// The query with which the identity provider sent the browser back.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct OidcAnswer {
    pub state: String,
    pub code: Option<String>,
    pub error: Option<String>,
    pub error_description: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OidcSession {
    pub session: Session,
    pub return_to: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    /// Needed unless the session began with a one-time link.
    pub current_password: Option<String>,
    #[schema(min_length = 12)]
    pub new_password: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordReset {
    #[schema(min_length = 12)]
    pub password: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SignIn {
    pub name: String,
    pub password: String,
}

/// The secret of a sign-in link, which is the part after `#`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct OneTimeLink {
    pub token: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct FirstAdministrator {
    /// The secret of the set-up link, which is the part after `#`.
    pub token: String,
    pub name: String,
    pub password: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct User {
    pub id: i64,
    pub name: String,
    pub role: Role,
    /// The identity provider that vouches for them. Null for a local user.
    pub issuer: Option<String>,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRole {
    pub role: Role,
}

/// A removed user, whom single sign-on refuses.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct BarredUser {
    pub id: i64,
    pub name: String,
    pub issuer: String,
    pub barred_by: String,
    pub barred_at: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: String,
    pub password: String,
    pub role: Role,
}

named_enum! {
    pub enum TokenKind {
        /// Calls the API, with a role.
        Api = "api",
        /// Enrols hosts, and nothing else.
        Join = "join",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Token {
    pub id: i64,
    pub name: String,
    pub kind: TokenKind,
    pub role: Option<Role>,
    /// What a join token gives the hosts that enrol with it.
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub labels: BTreeMap<String, String>,
    pub created_by: String,
    pub created_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
    /// To the minute.
    pub last_used_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    pub kind: TokenKind,
    /// For an API token; `viewer` by default.
    pub role: Option<Role>,
    /// For a join token: labels for the hosts that enrol with it.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub expires_at: Option<DateTime<Utc>>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    /// Shown this once. The server keeps only its hash.
    pub secret: String,
    /// For a join token: the command that runs an agent with it, with the certificate's pin if one is needed.
    pub agent_command: Option<String>,
    /// For a join token: the command that fetches the agent from this server and installs it as a service.
    /// Options of `gpuward-agent install` can be added at its end.
    pub install_command: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct AuditEntry {
    pub id: i64,
    pub at: DateTime<Utc>,
    /// A user's name, `token:NAME`, or `gpuward` for what the server did by itself.
    pub actor: String,
    /// A dotted name, such as `repair.started`.
    pub action: String,
    pub summary: String,
    pub host: Option<String>,
    /// Whether that host is simulated.
    pub simulated: bool,
    pub incident_id: Option<IncidentId>,
}
