use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::GpuState;

named_enum! {
    /// What the `value`s of a map measure.
    #[derive(Default)]
    pub enum MapColour {
        /// Nothing: every value is null.
        #[default]
        State = "state",
        /// In percent.
        Utilization = "utilization",
        /// In °C.
        Temperature = "temperature",
        /// In percent of the GPU's limit.
        Power = "power",
        /// In percent of the GPU's memory.
        Memory = "memory",
    }
}

/// The fleet, or a part of it. Up to 128 hosts are given GPU by GPU, and more are summed up in tiles.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FleetMap {
    /// What the hosts are grouped by: `model`, `driver` or `label:NAME`.
    pub group: String,
    pub colour: MapColour,
    /// The names of the 50 commonest labels, the commonest first.
    pub labels: Vec<String>,
    /// In natural order, where `r2` comes before `r10`.
    pub groups: Vec<MapGroup>,
    /// In a map of tiles, the groups of up to 64 hosts. Each has a tile, unless there are so many that
    /// neighbours must share one.
    pub small_groups: Vec<MapTile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MapGroup {
    /// What its hosts share, or else [`Self::NONE`] or [`Self::MIXED`].
    pub name: String,
    /// Empty in a map of tiles.
    pub hosts: Vec<MapHost>,
    /// In a map of tiles, its hosts in runs.
    pub tiles: Vec<MapTile>,
}

impl MapGroup {
    /// The hosts without the label, or whose driver or model is unknown.
    pub const NONE: &str = "(none)";
    /// The hosts with GPUs of several models.
    pub const MIXED: &str = "(mixed)";
}

/// A run of groups, or a run of one group's hosts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MapTile {
    /// The names at its two ends. Ask for `from` and `to`, or `from_host` and `to_host`, to look inside.
    pub first: String,
    pub last: String,
    pub hosts: u32,
    /// How many of those hosts are simulated.
    pub simulated: u32,
    /// How many GPUs are out of service, unknown, degraded, idle, working and free.
    pub states: Vec<u32>,
    /// The highest temperature, or the mean of any other measure. Null where no GPU has a fresh reading.
    pub value: Option<i32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MapHost {
    pub name: String,
    pub simulated: bool,
    /// By slot.
    pub gpus: Vec<MapGpu>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MapGpu {
    pub id: String,
    pub index: Option<i32>,
    pub state: GpuState,
    /// Null without a fresh reading.
    pub value: Option<i32>,
    /// Given only in a fleet of up to 16 hosts and 32 GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occupancy: Option<MapOccupancy>,
}

/// Who is on a GPU, and how much room is left.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MapOccupancy {
    pub model: Option<String>,
    pub memory_mib: Option<i64>,
    pub memory_free_mib: Option<i64>,
    /// Those that are known. Empty while its host is not reporting.
    pub users: Vec<String>,
}
