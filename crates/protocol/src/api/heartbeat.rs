use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewHeartbeat {
    /// It is not shown again.
    pub url: String,
    /// 60 by default.
    #[schema(minimum = 10, maximum = 3600)]
    pub every_seconds: Option<i32>,
}

/// A URL that is called for as long as alerts can be sent, so that something else notices when they cannot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Heartbeat {
    /// The URL's scheme, host and port. Null while none is set.
    pub destination: Option<String>,
    pub every_seconds: Option<i32>,
    pub last_success_at: Option<DateTime<Utc>>,
    /// Why the latest call failed or was not made. Null if it succeeded.
    pub last_error: Option<String>,
}
