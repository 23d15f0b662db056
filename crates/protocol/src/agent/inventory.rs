use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::NvlinkEnds;
use crate::PciAddress;

/// What a host is made of. It changes rarely.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Inventory {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub agent_version: String,
    pub operating_system: Option<String>,
    pub kernel: Option<String>,
    pub versions: DriverVersions,
    /// The names of the repairs that this host's own settings allow.
    pub allowed_repairs: Vec<String>,
    /// The cards that NVML has named. Whether each is there now is in the status.
    pub cards: Vec<Card>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct DriverVersions {
    /// The loaded kernel module.
    pub driver: Option<String>,
    pub nvml: Option<String>,
    /// The newest CUDA that the driver supports, which is not an installed toolkit.
    pub cuda: Option<String>,
}

/// A card's identity and settings. What it does not support is null.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Card {
    pub pci: PciAddress,
    /// NVML's number for it, as nvidia-smi shows. It can change at a reboot.
    pub index: u32,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub memory_mib: Option<u64>,
    pub compute_capability: Option<String>,
    pub max_pcie_generation: Option<u32>,
    pub max_pcie_width: Option<u32>,
    pub nvlinks: Option<u32>,
    pub nvlink_ends: Option<NvlinkEnds>,
    #[serde(default, deserialize_with = "super::newer::known_or_null")]
    pub compute_mode: Option<ComputeMode>,
    pub persistence_mode: Option<bool>,
    pub ecc_enabled: Option<bool>,
    pub mig_enabled: Option<bool>,
    #[serde(default)]
    pub mig_instances: Vec<MigInstance>,
}

impl Card {
    /// A card of which nothing but its place is known.
    pub fn at(pci: PciAddress, index: u32) -> Self {
        Self {
            pci,
            index,
            uuid: None,
            model: None,
            serial: None,
            vbios: None,
            memory_mib: None,
            compute_capability: None,
            max_pcie_generation: None,
            max_pcie_width: None,
            nvlinks: None,
            nvlink_ends: None,
            compute_mode: None,
            persistence_mode: None,
            ecc_enabled: None,
            mig_enabled: None,
            mig_instances: Vec::new(),
        }
    }
}

named_enum! {
    pub enum ComputeMode {
        Default = "default",
        Prohibited = "prohibited",
        ExclusiveProcess = "exclusive_process",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MigInstance {
    pub uuid: String,
    /// NVML's number for the GPU instance, which several compute instances can share.
    pub gpu_instance: Option<u32>,
    /// Such as `3g.40gb`.
    pub profile: Option<String>,
    pub memory_mib: Option<u64>,
}
