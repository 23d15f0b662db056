use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::HostSelector;
use crate::{Class, FindingKind};

/// It mutes the incidents that match all of `hosts`, `kind`, `code` and `class`. Give at least one of those.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    /// Every host if it is empty.
    #[serde(default)]
    pub hosts: HostSelector,
    pub kind: Option<FindingKind>,
    /// The Xid, SXid or CUDA error number.
    #[schema(maximum = 4_294_967_295_u32, format = Int64)]
    pub code: Option<u32>,
    pub class: Option<Class>,
    pub reason: String,
    /// At most 30 days from now.
    pub ends_at: DateTime<Utc>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Silence {
    pub id: i64,
    /// Every host if it is empty.
    #[cfg_attr(feature = "sqlx", sqlx(json))]
    pub hosts: HostSelector,
    pub kind: Option<FindingKind>,
    pub code: Option<i64>,
    pub class: Option<Class>,
    pub reason: String,
    pub created_by: String,
    pub created_at: DateTime<Utc>,
    pub ends_at: DateTime<Utc>,
    /// Who ended it early.
    pub ended_by: Option<String>,
    pub active: bool,
    /// How many open incidents it mutes. One that several silences match counts for the one that ends last.
    pub incidents: i64,
}
