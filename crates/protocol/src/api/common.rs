use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Part of a list. Pass `next` as `cursor` to get the part after it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

/// An error, as an RFC 9457 problem document.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// The cause and, where there is one, the fix.
    pub detail: String,
    pub code: ProblemCode,
}

named_enum! {
    /// The kind of a problem, for programs.
    pub enum ProblemCode {
        /// The request will never be accepted as it is.
        Invalid = "invalid",
        TooLarge = "too_large",
        /// The body broke off or came too slowly. Trying again is safe.
        Incomplete = "incomplete",
        /// The credential is missing, wrong or expired. An agent enrols again.
        Unauthenticated = "unauthenticated",
        /// An administrator withdrew this agent's credential. It does not enrol again by itself.
        Revoked = "revoked",
        Forbidden = "forbidden",
        NotFound = "not_found",
        /// The request does not fit the present state of things.
        Conflict = "conflict",
        /// The server has already accepted this report, or a later one of the same run.
        Replayed = "replayed",
        /// Another live agent has this name or credential. The caller keeps its data and tries later.
        Claimed = "claimed",
        /// An administrator found this agent to be a clone. It makes a new credential and enrols again.
        Cloned = "cloned",
        TooManyRequests = "too_many_requests",
        /// The database cannot be reached. Trying again later is safe.
        Unavailable = "unavailable",
        Internal = "internal",
    }
}

named_enum! {
    /// A hint, sent as the data of a server-sent event, that something is worth fetching again.
    pub enum Change {
        /// Hosts, GPUs, holds or claims.
        Fleet = "fleet",
        Events = "events",
        Incidents = "incidents",
        Repairs = "repairs",
        /// Policies, limits, the stop, the breaker or maintenance windows.
        Automation = "automation",
    }
}

impl Change {
    /// How often the dashboard fetches everything, since telemetry and staleness send no hint.
    pub const POLL: Duration = Duration::from_secs(10);

    /// Whether somebody may be waiting for it. The other topics never rest in a large fleet.
    pub const fn is_urgent(self) -> bool {
        !matches!(self, Self::Fleet | Self::Events)
    }

    /// How long the dashboard waits before it acts on this hint. With none, it leaves that to the poll.
    ///
    /// It acts on a beat, which is slower the larger the fleet is. Each page's beat began when that page was
    /// opened, so that browsers that get a hint together do not ask together.
    pub fn wait(self, gpus: u64, page_age: Duration) -> Option<Duration> {
        let beat = match self {
            Self::Fleet => (gpus / 10).max(300),
            Self::Events => (gpus / 50).max(300),
            _ => (gpus / 250).clamp(100, 400),
        };
        let left = beat - (page_age.as_millis() % u128::from(beat)) as u64;
        (Duration::from_millis(beat) < Self::POLL).then(|| Duration::from_millis(left))
    }
}
