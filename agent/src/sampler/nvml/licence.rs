//! Whether a vGPU has its licence. nvml-wrapper lacks the call.

#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::nvmlGridLicensableFeatures_t;

/// A card that needs no licence does not support this.
pub fn is_held(device: &Device) -> Result<bool, NvmlError> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetGridLicensableFeatures_v4.as_ref())?;
    // SAFETY: the struct holds only integers, for which zero is valid.
    let mut answer: nvmlGridLicensableFeatures_t = unsafe { std::mem::zeroed() };
    // SAFETY: the handle is live, and NVML writes one such struct.
    nvml_try(unsafe { function(device.handle(), &mut answer) })?;
    if answer.isGridLicenseSupported == 0 {
        return Err(NvmlError::NotSupported);
    }
    let mut features = answer.gridLicensableFeatures.iter().take(answer.licensableFeaturesCount as usize);
    Ok(features.any(|feature| feature.featureState != 0))
}
