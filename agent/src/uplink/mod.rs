//! The agent's requests to the server.

mod address;
mod client;
mod connections;
#[cfg(test)]
mod tests;
mod tls;

use std::time::Duration;

use async_trait::async_trait;
use gpuward_protocol::ActionId;
use gpuward_protocol::agent::{Action, ActionPoll, Enrolled, Enrolment, Receipt, Report, limits};
use gpuward_protocol::api::ProblemCode;
use serde::Deserialize;

pub(crate) use self::address::parse_url;
pub use self::address::{Address, Pin};
pub use self::client::Client;

#[async_trait]
pub trait Uplink: Send + Sync + 'static {
    async fn enrol(&self, join_token: &str, enrolment: &Enrolment) -> Result<Enrolled, Failure>;

    async fn report(&self, credential: &str, report: &Report) -> Result<Receipt, Failure>;

    async fn next_action(&self, credential: &str, poll: &ActionPoll) -> Result<Option<Offer>, Failure>;
}

/// Catches a token that no server would accept, without showing it. Space around it is dropped.
pub fn check_join_token(token: &str) -> anyhow::Result<String> {
    let token = token.trim();
    let (length, least) = (token.chars().count(), limits::SECRET_CHARS);
    anyhow::ensure!(
        length >= least,
        "the join token is invalid: it has {length} characters, and needs {least}"
    );
    anyhow::ensure!(
        !token.contains(char::is_control),
        "the join token is invalid: it has a line break or a tab"
    );
    Ok(token.to_owned())
}

/// An answer to a poll for actions.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum Offer {
    Known(Action),
    /// A command from a newer server.
    Unknown {
        id: ActionId,
    },
}

impl Offer {
    pub fn id(&self) -> ActionId {
        match self {
            Self::Known(Action { id, .. }) | Self::Unknown { id } => *id,
        }
    }
}

/// Why a request came to nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    /// What the server, or a proxy before it, objected to. `None` where neither said.
    pub code: Option<ProblemCode>,
    pub cause: String,
    /// How long the answer asked its sender to stay away.
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// Whether the same content would be refused again.
    pub fn blames_content(&self) -> bool {
        matches!(self.code, Some(ProblemCode::Invalid | ProblemCode::TooLarge))
    }
}
