//! The rows of the tables of hosts and GPUs, and the answers of the search box.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Gpu, Host, Tally};

/// A reading is null unless it is fresh.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListedGpu {
    #[serde(flatten)]
    pub gpu: Gpu,
    pub driver_version: Option<String>,
    /// Whose processes are on it. Null where that is not known.
    pub users: Option<Vec<String>>,
    pub utilization_percent: Option<i32>,
    pub temperature_celsius: Option<i32>,
    pub power_watts: Option<i32>,
    pub memory_free_mib: Option<i64>,
}

/// A reading is null unless it is fresh, and covers the GPUs that gave one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListedHost {
    #[serde(flatten)]
    pub host: Host,
    /// The driver's kernel module on disk, which the next boot will load.
    pub installed_version: Option<String>,
    /// The driver's user-space libraries.
    pub library_version: Option<String>,
    pub kernel: Option<String>,
    pub agent_version: Option<String>,
    /// Whether a maintenance window covers it now.
    pub in_maintenance: bool,
    /// The mean of its GPUs.
    pub utilization_percent: Option<i32>,
    /// Its hottest GPU.
    pub temperature_celsius: Option<i32>,
    /// The sum of its GPUs.
    pub power_watts: Option<i32>,
    /// The most on any one of its GPUs.
    pub memory_free_mib: Option<i64>,
}

/// What the tables can be filtered by, besides labels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Facets {
    pub models: Vec<Tally>,
    pub drivers: Vec<Tally>,
}

named_enum! {
    pub enum HitKind {
        Incident = "incident",
        Xid = "xid",
        Host = "host",
        Gpu = "gpu",
        Job = "job",
        User = "user",
    }
}

/// One thing that a search found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct Hit {
    pub kind: HitKind,
    /// What the routes of its kind know it by: a name, an `id` or a number.
    pub id: String,
    pub title: String,
    pub detail: String,
    pub simulated: bool,
}
