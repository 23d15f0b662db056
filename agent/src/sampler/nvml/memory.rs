//! GPU memory, counted as nvidia-smi counts it.

use gpuward_protocol::Metric;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::nvmlMemory_t;

use super::errors::is_missing;
use super::sources::Values;

pub struct Memory {
    pub total_mib: u64,
    used_mib: u64,
    free_mib: u64,
    reserved_mib: Option<u64>,
}

/// The newer call leaves out what the driver reserves for itself. Drivers before 510 have only the older one.
pub fn read(device: &Device) -> Result<Memory, NvmlError> {
    let (bytes, reserved) = match device.memory_info() {
        Err(error) if is_missing(&error) => read_v1(device).map(|v1| ([v1.total, v1.used, v1.free], None))?,
        result => result.map(|v2| ([v2.total, v2.used, v2.free], Some(v2.reserved)))?,
    };
    let [total_mib, used_mib, free_mib] = bytes.map(mebibytes);
    Ok(Memory { total_mib, used_mib, free_mib, reserved_mib: reserved.map(mebibytes) })
}

pub fn values(device: &Device) -> Result<Values, NvmlError> {
    let Memory { used_mib, free_mib, reserved_mib, .. } = read(device)?;
    let values = [(Metric::MemoryUsed, used_mib), (Metric::MemoryFree, free_mib)].into_iter();
    let values = values.chain(reserved_mib.map(|reserved| (Metric::MemoryReserved, reserved)));
    Ok(values.map(|(metric, mebibytes)| (metric, mebibytes.cast_signed())).collect())
}

/// Rounded up, as nvidia-smi does.
pub fn mebibytes(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

#[allow(unsafe_code)]
fn read_v1(device: &Device) -> Result<nvmlMemory_t, NvmlError> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle is live, and NVML writes one `nvmlMemory_t`.
    nvml_try(unsafe { function(device.handle(), &mut memory) })?;
    Ok(memory)
}
