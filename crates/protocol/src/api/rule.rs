use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::HostSelector;
use crate::{Metric, PciAddress, Severity, Unit};

/// What a rule looks for on each GPU. A `threshold` is in its metric's unit, and a reading equal to it does not match.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Trigger {
    Above { metric: Metric, threshold: f64 },
    Below { metric: Metric, threshold: f64 },
    Idle,
}

impl Trigger {
    pub fn metric(self) -> Option<Metric> {
        match self {
            Self::Above { metric, .. } | Self::Below { metric, .. } => Some(metric),
            Self::Idle => None,
        }
    }

    /// A reading with its unit, such as "91 °C". That of an idle GPU is in minutes.
    pub fn quantity(self, reading: f64) -> String {
        let Some(metric) = self.metric() else { return span(reading as i64) };
        let number = (reading * 1000.0).round() / 1000.0;
        match metric.unit() {
            Unit::Count | Unit::Code => number.to_string(),
            Unit::Percent => format!("{number}%"),
            unit => format!("{number} {unit}"),
        }
    }
}

fn span(minutes: i64) -> String {
    match (minutes / 60, minutes % 60) {
        (0, minutes) => format!("{minutes} min"),
        (hours, 0) => format!("{hours} h"),
        (hours, minutes) => format!("{hours} h {minutes} min"),
    }
}

/// A rule as an operator writes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
#[serde(deny_unknown_fields)]
pub struct NewRule {
    pub name: String,
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub trigger: Trigger,
    /// How long a GPU must match before an incident opens.
    #[schema(minimum = 1, maximum = 10080)]
    pub minutes: i32,
    /// `warning` by default. Even `critical` takes no GPU out of service.
    #[serde(default = "warning")]
    pub severity: Severity,
    /// Here an empty one picks every host.
    #[serde(default)]
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub hosts: HostSelector,
    #[serde(default = "on")]
    pub enabled: bool,
}

fn warning() -> Severity {
    Severity::Warning
}

fn on() -> bool {
    true
}

/// Its condition, such as "Temperature above 85 °C for 10 min".
impl fmt::Display for NewRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = span(self.minutes.into());
        let (metric, side, threshold) = match self.trigger {
            Trigger::Above { metric, threshold } => (metric, "above", threshold),
            Trigger::Below { metric, threshold } => (metric, "below", threshold),
            Trigger::Idle => return write!(f, "Claimed but idle for {span}"),
        };
        write!(f, "{} {side} {} for {span}", metric.label(), self.trigger.quantity(threshold))
    }
}

/// A condition that opens an incident on each host where a GPU meets it for long enough.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Rule {
    pub id: i64,
    pub name: String,
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub trigger: Trigger,
    pub minutes: i32,
    pub severity: Severity,
    /// Empty for every host.
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub hosts: HostSelector,
    pub enabled: bool,
    pub open_incidents: i64,
    /// Null for the idle-holder rule as it is shipped.
    pub changed_by: Option<String>,
    pub changed_at: Option<DateTime<Utc>>,
}

impl Rule {
    pub fn settings(&self) -> NewRule {
        let Self { name, trigger, minutes, severity, hosts, enabled, .. } = self.clone();
        NewRule { name, trigger, minutes, severity, hosts, enabled }
    }
}

/// What a rule finds at this moment. A threshold's duration is not counted, and an idle GPU's is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RulePreview {
    /// The GPUs of the hosts that it picks.
    pub gpus: i64,
    pub matching: i64,
    /// The hosts of those that match, each of which would get one incident.
    pub matching_hosts: i64,
    /// Those with no fresh reading, which neither match nor count as recovered.
    pub unread: i64,
    /// Up to five that match, the furthest past the threshold first.
    pub examples: Vec<RuleMatch>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct RuleMatch {
    /// The GPU's `id`.
    pub gpu: String,
    pub host: String,
    pub simulated: bool,
    pub pci: PciAddress,
    pub index: Option<i32>,
    /// In the metric's unit, or the minutes for which it has been idle.
    pub reading: f64,
}
