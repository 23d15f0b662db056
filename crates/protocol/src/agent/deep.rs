//! What the `deep` probe measures on one GPU.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{PciAddress, ThrottleReason};

/// A part that did not run is null. Rates are decimal: a megabyte is a million bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Deep {
    pub memory: Option<MemoryTest>,
    /// Null on a card with no tensor cores.
    pub tensor: Option<Arithmetic>,
    pub ordinary: Option<Arithmetic>,
    pub host_to_device_mb_per_s: Option<u64>,
    pub device_to_host_mb_per_s: Option<u64>,
    pub peers: Vec<PeerLink>,
    pub load: Option<Load>,
}

impl Deep {
    pub const DEFAULT_SECONDS: u32 = 60;
    /// The shortest run, and the longest burn-in.
    pub const SECONDS: std::ops::RangeInclusive<u32> = 5..=86_400;
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct MemoryTest {
    pub free_mib: u64,
    pub tested_mib: u64,
    /// How often all of that was written, and then read and compared.
    pub passes: u64,
    /// Bytes read and written by the test.
    pub mb_per_s: u64,
    /// Bytes read and written by the driver's own copy within the card.
    pub copy_mb_per_s: u64,
    pub errors: u64,
    /// The first few of them.
    pub bad_words: Vec<BadWord>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BadWord {
    /// In bytes, from the start of the tested memory.
    pub offset: u64,
    pub expected: u32,
    pub found: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Arithmetic {
    /// Which kernel ran. Only the rates of the same kernel can be compared.
    pub kernel: String,
    pub gflops: u64,
    /// How many matrix products were checked.
    pub products: u64,
    pub multiprocessors: u32,
    /// How many of those multiprocessors had their work checked.
    pub covered: u32,
    /// The multiprocessors that gave a wrong answer.
    pub wrong: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PeerLink {
    /// The GPU that was copied to.
    pub pci: PciAddress,
    pub mb_per_s: u64,
}

/// How the card ran during the matrix products. Clocks and power are medians.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Load {
    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub power_watts: Option<u32>,
    pub power_limit_watts: Option<u32>,
    pub max_temperature_celsius: Option<u32>,
    pub pcie_generation: Option<u32>,
    pub pcie_width: Option<u32>,
    /// What held its clocks down for most of the time.
    #[serde(deserialize_with = "super::newer::known_only")]
    pub throttled_by: Vec<ThrottleReason>,
}
