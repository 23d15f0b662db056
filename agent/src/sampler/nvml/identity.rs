//! A card's identity, settings and MIG instances.

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{Card, ComputeMode};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::ComputeMode as NvmlComputeMode;
use nvml_wrapper::error::NvmlError;

use super::errors::optional;
use super::{memory, mig, nvlink, wiring};

/// Reads the settings afresh. What cannot change is kept from `known`, so a failed call cannot rename a card.
pub fn read(device: &Device, index: u32, known: Option<&Card>) -> Result<Card, NvmlError> {
    let mut card = match known {
        Some(card) => card.clone(),
        None => Card::at(slot(device)?, index),
    };
    fill(&mut card.uuid, || device.uuid())?;
    fill(&mut card.model, || device.name())?;
    fill(&mut card.serial, || device.serial())?;
    fill(&mut card.vbios, || device.vbios_version())?;
    fill(&mut card.memory_mib, || Ok(memory::read(device)?.total_mib))?;
    fill(&mut card.compute_capability, || {
        device.cuda_compute_capability().map(|version| format!("{}.{}", version.major, version.minor))
    })?;
    fill(&mut card.max_pcie_generation, || device.max_pcie_link_gen())?;
    fill(&mut card.max_pcie_width, || device.max_pcie_link_width())?;
    fill(&mut card.nvlinks, || nvlink::count(device))?;
    card.nvlink_ends = wiring::read(device, card.nvlinks.unwrap_or(0), card.nvlink_ends.take())?;

    card.compute_mode = optional(device.compute_mode())?.map(compute_mode);
    card.persistence_mode = optional(device.is_in_persistent_mode())?;
    card.ecc_enabled = optional(device.is_ecc_enabled())?.map(|mode| mode.currently_enabled);
    card.mig_enabled = optional(device.mig_mode())?.map(|mode| mode.current != 0);
    card.mig_instances = if card.mig_enabled == Some(true) { mig::instances(device)? } else { Vec::new() };
    Ok(card)
}

fn fill<T>(value: &mut Option<T>, read: impl FnOnce() -> Result<T, NvmlError>) -> Result<(), NvmlError> {
    if value.is_none() {
        *value = optional(read())?;
    }
    Ok(())
}

fn slot(device: &Device) -> Result<PciAddress, NvmlError> {
    device.pci_info()?.bus_id.parse().map_err(|_| NvmlError::GetPciInfoFailed)
}

fn compute_mode(mode: NvmlComputeMode) -> ComputeMode {
    match mode {
        NvmlComputeMode::Default => ComputeMode::Default,
        NvmlComputeMode::Prohibited => ComputeMode::Prohibited,
        NvmlComputeMode::ExclusiveProcess | NvmlComputeMode::ExclusiveThread => ComputeMode::ExclusiveProcess,
    }
}
