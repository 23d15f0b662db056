//! Starts NVML, or says what is missing and what to do.

use std::fs;
use std::path::Path;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{DriverState, DriverStatus, DriverVersions};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Nvml, cuda_driver_version_major, cuda_driver_version_minor};

use super::errors::describe;
use crate::sampler::Driver;

/// NVML is never shut down, which could wait on a stuck call. The sampler lets go of the driver by exiting.
pub fn open(proc_root: &Path) -> Result<(&'static Nvml, Driver), DriverStatus> {
    let nvml = Box::leak(Box::new(Nvml::init().map_err(explain)?));
    let count = nvml.device_count().map_err(explain)?;
    let cuda =
        |version| format!("{}.{}", cuda_driver_version_major(version), cuda_driver_version_minor(version));
    let versions = DriverVersions {
        driver: nvml.sys_driver_version().ok(),
        nvml: nvml.sys_nvml_version().ok(),
        cuda: nvml.sys_cuda_driver_version().ok().map(cuda),
    };
    Ok((nvml, Driver { versions, count, slots: driven_slots(proc_root) }))
}

/// Only the folders' names are read. The files in them ask the GPU, and can hang with it.
fn driven_slots(proc_root: &Path) -> Vec<PciAddress> {
    let folders = fs::read_dir(proc_root.join("driver/nvidia/gpus")).into_iter().flatten().flatten();
    folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect()
}

fn explain(error: NvmlError) -> DriverStatus {
    let (state, detail) = match error {
        NvmlError::LibloadingError(cause) => (
            DriverState::NoLibrary,
            format!(
                "NVIDIA's management library cannot be loaded ({cause}). Install the NVIDIA driver, \
                 or run the container with the NVIDIA runtime."
            ),
        ),
        NvmlError::FailedToLoadSymbol(cause) => (
            DriverState::NoLibrary,
            format!("NVIDIA's management library lacks a function ({cause}). Install a newer NVIDIA driver."),
        ),
        NvmlError::LibraryNotFound | NvmlError::FunctionNotFound => (
            DriverState::NoLibrary,
            "Part of NVIDIA's management library is missing. Install the NVIDIA driver again.".to_owned(),
        ),
        NvmlError::DriverNotLoaded => (
            DriverState::NotLoaded,
            "The NVIDIA kernel module is not loaded. Run `modprobe nvidia`; if that fails, check that the \
             module is built for this kernel and that Secure Boot accepts it."
                .to_owned(),
        ),
        NvmlError::LibRmVersionMismatch => (
            DriverState::VersionMismatch,
            "NVIDIA's library and the loaded kernel module differ in version, as after an upgrade. \
             Reload the NVIDIA modules or reboot."
                .to_owned(),
        ),
        NvmlError::NoPermission | NvmlError::OperatingSystem => (
            DriverState::NoPermission,
            "The agent may not open /dev/nvidiactl. Give its user, and its cgroup or container, access to \
             the /dev/nvidia* devices."
                .to_owned(),
        ),
        other => (
            DriverState::Failed,
            format!("NVML could not start: {}. Look for NVRM lines in the kernel log.", describe(&other)),
        ),
    };
    DriverStatus { state, detail: Some(detail) }
}
