use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Hold, Incident};
use crate::{Class, IncidentId, RepairId, Severity};

named_enum! {
    #[derive(Default)]
    pub enum ChannelKind {
        /// A JSON `POST`, signed as Standard Webhooks specifies.
        #[default]
        Webhook = "webhook",
        Slack = "slack",
        Discord = "discord",
        /// A Microsoft Teams workflow.
        Teams = "teams",
        PagerDuty = "pagerduty",
        Alertmanager = "alertmanager",
        /// A webhook that gets requests to cycle a host's power, and nothing else. A site has at most one.
        PowerCycle = "power-cycle",
    }
}

impl ChannelKind {
    /// Whether its requests are signed, so that it has a signing secret.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::Webhook | Self::PowerCycle)
    }
}

named_enum! {
    /// What a channel can hear of.
    pub enum Topic {
        Incidents = "incidents",
        /// Work that cannot go on without a person.
        Attention = "attention",
        /// Every hold that is placed or released, for a script that drains hosts.
        Holds = "holds",
    }
}

/// A channel's settings. When it is changed, a secret that is left out is kept, and a filter takes its default.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewChannel {
    pub name: String,
    pub kind: ChannelKind,
    /// Only PagerDuty has a default.
    pub url: Option<String>,
    /// The URLs of the other instances of an Alertmanager cluster. They are replaced together with `url`.
    #[serde(default)]
    pub peers: Vec<String>,
    /// PagerDuty's integration key.
    pub routing_key: Option<String>,
    /// `incidents` and `attention` by default.
    pub topics: Option<Vec<Topic>>,
    /// The mildest incident that it hears of; `warning` by default.
    pub min_severity: Option<Severity>,
    /// The classes of incident that it hears of. With none, it hears of all.
    #[serde(default)]
    pub classes: Vec<Class>,
    /// It hears only of hosts that have all of these.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// How often it is reminded of an incident that is still open; never by default.
    #[schema(minimum = 1, maximum = 10080)]
    pub remind_minutes: Option<i32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Channel {
    pub id: i64,
    pub name: String,
    pub kind: ChannelKind,
    /// The scheme, host and port of each URL. The rest is often a secret, and is not shown again.
    pub destination: String,
    pub topics: Vec<Topic>,
    pub min_severity: Severity,
    pub classes: Vec<Class>,
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub labels: BTreeMap<String, String>,
    pub remind_minutes: Option<i32>,
    /// Why nothing more is sent, as after a 410 from the receiver.
    pub disabled_reason: Option<String>,
    /// What went wrong with the latest request, if anything did.
    pub last_error: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CreatedChannel {
    #[serde(flatten)]
    pub channel: Channel,
    /// The signing secret, shown this once. Null for a kind that is not signed.
    pub secret: Option<String>,
}

/// What came of a test message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChannelTest {
    /// Whether the receiver accepted it; for a cluster, every instance.
    pub delivered: bool,
    /// The receiver's status and the start of its body, or why there was none.
    pub answer: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Retried {
    /// How many notices are due again.
    pub deliveries: i64,
}

named_enum! {
    pub enum NoticeKind {
        Opened = "incident.opened",
        /// It became more severe after this channel was told of it.
        Escalated = "incident.escalated",
        /// A reminder, or its silence ended before it did.
        StillOpen = "incident.still_open",
        Resolved = "incident.resolved",
        /// What has become of a storm's incidents since the last notice of it.
        Digest = "incident.digest",
        HoldPlaced = "hold.placed",
        HoldReleased = "hold.released",
        /// A repair cannot go on by itself, as when jobs outlast its deadline or no harsher one is left.
        PersonNeeded = "host.needs_person",
        HostNotBack = "host.not_back",
        PowerCycle = "host.power_cycle",
        RolloutStopped = "rollout.stopped",
        BreakerTripped = "breaker.tripped",
        Test = "channel.test",
    }
}

impl NoticeKind {
    /// `None` for a power cycle or a test, which no channel can ask for.
    pub const fn topic(self) -> Option<Topic> {
        match self {
            Self::Opened | Self::Escalated | Self::StillOpen | Self::Resolved | Self::Digest => {
                Some(Topic::Incidents)
            }
            Self::HoldPlaced | Self::HoldReleased => Some(Topic::Holds),
            Self::PersonNeeded | Self::HostNotBack | Self::RolloutStopped | Self::BreakerTripped => {
                Some(Topic::Attention)
            }
            Self::PowerCycle | Self::Test => None,
        }
    }
}

/// The body of an `incident.*` webhook.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    #[serde(rename = "type")]
    pub kind: NoticeKind,
    pub timestamp: DateTime<Utc>,
    pub data: Incident,
    /// The incident's page.
    pub url: String,
    /// The labels of its host.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Only in `incident.digest`, whose `data` is the storm's parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

/// A storm's incidents, told together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Digest {
    pub since: DateTime<Utc>,
    /// How many have opened since then.
    pub opened: u32,
    /// How many have been resolved since then.
    pub resolved: u32,
    /// How many are open now.
    pub open: u32,
    pub hosts: u32,
    /// At most 20 of them, one a line.
    pub lines: Vec<String>,
}

/// The body of a `hold.*` or `host.*` webhook.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HostNotice {
    #[serde(rename = "type")]
    pub kind: NoticeKind,
    pub timestamp: DateTime<Utc>,
    pub data: HostNews,
    /// The incident's page, or else the host's.
    pub url: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HostNews {
    pub host: String,
    pub simulated: bool,
    /// Its agent's, with those that people have set over them.
    pub labels: BTreeMap<String, String>,
    pub summary: String,
    pub incident_id: Option<IncidentId>,
    /// The repair that is running on it.
    pub repair_id: Option<RepairId>,
    /// Every hold that the host has after this change. With none, it is in service.
    pub holds: Vec<Hold>,
    /// When a power cycle must no longer be carried out.
    pub expires_at: Option<DateTime<Utc>>,
}

/// The body of a `rollout.*`, `breaker.*` or `channel.test` webhook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FleetNotice {
    #[serde(rename = "type")]
    pub kind: NoticeKind,
    pub timestamp: DateTime<Utc>,
    pub data: FleetNews,
    /// The dashboard.
    pub url: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FleetNews {
    pub summary: String,
}

named_enum! {
    pub enum DeliveryState {
        Pending = "pending",
        Delivered = "delivered",
        /// Every attempt failed, or the receiver refused it for good.
        Abandoned = "abandoned",
        /// A power cycle that expired or was no longer needed.
        Withdrawn = "withdrawn",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Delivery {
    pub id: i64,
    /// Null for a notice about the fleet.
    pub host: Option<String>,
    pub incident_id: Option<IncidentId>,
    pub kind: NoticeKind,
    pub state: DeliveryState,
    pub attempts: i32,
    pub last_error: Option<String>,
    pub created_at: DateTime<Utc>,
    pub next_attempt_at: Option<DateTime<Utc>>,
}
