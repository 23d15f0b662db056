use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::HostSelector;

/// A value, and how many hosts have it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub value: String,
    pub hosts: i64,
}

/// A label's key, as the fleet uses it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Label {
    pub key: String,
    pub hosts: i64,
    pub distinct_values: i64,
    /// The first 1,000, in order.
    pub values: Vec<Tally>,
}

/// What is set or removed here overrides what a host's agent says, until it is restored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LabelChange {
    pub hosts: HostSelector,
    pub set: BTreeMap<String, String>,
    pub remove: Vec<String>,
    /// The keys that go back to what the agent says.
    pub restore: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Relabelled {
    /// Those that were already as asked are not counted.
    pub hosts_changed: u64,
}
