//! Readings. Those that no scenario sets have fixed values that differ from each other.

use super::identity::{gpu_instance, instance};
use super::{Handle, MIB, numbers, on_gpu, put};
use crate::call::log;
use crate::{Gpu, code};

/// What the driver keeps for itself, which only the older memory call counts as used.
const RESERVED: u64 = 480 * MIB;
const NVLINK_COUNT_FIELD: u32 = 91;
const PCIE_BYTE_FIELDS: [u32; 2] = [197, 198];

#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct FieldValue {
    id: u32,
    scope: u32,
    timestamp: i64,
    latency: i64,
    value_type: u32,
    code: u32,
    value: u64,
}

numbers! {
    nvmlDeviceGetPowerUsage: u32 = |gpu| gpu.power_milliwatts;
    nvmlDeviceGetEnforcedPowerLimit: u32 = |_| 700_000;
    nvmlDeviceGetTotalEnergyConsumption: u64 = |_| 5_000_000_000;
    nvmlDeviceGetCurrentClocksThrottleReasons: u64 = |gpu| u64::from(gpu.utilization == 0);
    nvmlDeviceGetPerformanceState: u32 = |_| 2;
    nvmlDeviceGetCurrPcieLinkGeneration: u32 = |_| 5;
    nvmlDeviceGetCurrPcieLinkWidth: u32 = |_| 16;
    nvmlDeviceGetPcieReplayCounter: u32 = |_| 7;
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(handle: Handle, out: &mut [u32; 2]) -> u32 {
    on_gpu("nvmlDeviceGetUtilizationRates", handle, |gpu| match gpu.mig_instances[..] {
        [] => put(out, [gpu.utilization, gpu.utilization / 2]),
        _ => Err(code::NVML_NOT_SUPPORTED),
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetEncoderUtilization(handle: Handle, out: &mut u32, period: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetEncoderUtilization", handle, |gpu| put(out, gpu.utilization / 4).and(put(period, 1)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetDecoderUtilization(handle: Handle, out: &mut u32, period: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetDecoderUtilization", handle, |gpu| put(out, gpu.utilization / 8).and(put(period, 1)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperature(handle: Handle, _sensor: u32, out: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetTemperature", handle, |gpu| put(out, gpu.temperature))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetFanSpeed_v2(handle: Handle, _fan: u32, out: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetFanSpeed_v2", handle, |_| put(out, 30))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetClockInfo(handle: Handle, clock: u32, out: &mut u32) -> u32 {
    // Graphics, SM, memory and video.
    let megahertz = [1_975, 1_980, 2_619, 1_755].get(clock as usize).ok_or(code::NVML_INVALID_ARGUMENT);
    on_gpu("nvmlDeviceGetClockInfo", handle, |_| put(out, *megahertz?))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkState(handle: Handle, link: u32, out: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetNvLinkState", handle, |gpu| {
        put(out, u32::from(*gpu.nvlinks.get(link as usize).ok_or(code::NVML_NOT_SUPPORTED)?))
    })
}

fn total_and_used(gpu: &Gpu, handle: Handle) -> (u64, u64) {
    let total = instance(gpu, handle).map_or(gpu.memory_mib, |instance| instance.memory_mib);
    let id = gpu_instance(handle);
    let processes = gpu.processes.iter().filter(|process| id.is_none() || process.gpu_instance == id);
    (total * MIB, processes.filter_map(|process| process.memory_mib).sum::<u64>() * MIB)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(handle: Handle, out: &mut [u64; 3]) -> u32 {
    on_gpu("nvmlDeviceGetMemoryInfo", handle, |gpu| {
        let (total, used) = total_and_used(gpu, handle);
        put(out, [total, total.saturating_sub(used + RESERVED), used + RESERVED])
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, out: &mut MemoryV2) -> u32 {
    on_gpu("nvmlDeviceGetMemoryInfo_v2", handle, |gpu| {
        let version = size_of::<MemoryV2>() as u32 | 2 << 24;
        if out.version != version {
            return Err(code::NVML_INVALID_ARGUMENT);
        }
        let (total, used) = total_and_used(gpu, handle);
        put(
            out,
            MemoryV2 {
                version,
                total,
                reserved: RESERVED,
                free: total.saturating_sub(used + RESERVED),
                used,
            },
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(handle: Handle, count: i32, entries: *mut FieldValue) -> u32 {
    // SAFETY: nvml.h asks for this many entries.
    let entries = unsafe { std::slice::from_raw_parts_mut(entries, count as usize) };
    on_gpu("nvmlDeviceGetFieldValues", handle, |gpu| {
        for entry in entries {
            let links = Some(gpu.nvlinks.len() as u64).filter(|&links| links > 0);
            let value =
                if entry.id == NVLINK_COUNT_FIELD { links } else { gpu.fields.get(&entry.id).copied() };
            // Type 1 is 32 bits wide, and type 3 is 64.
            entry.value_type = if PCIE_BYTE_FIELDS.contains(&entry.id) { 1 } else { 3 };
            (entry.code, entry.value) = value.map_or((code::NVML_NOT_SUPPORTED, 0), |value| (0, value));
            if value.is_none() {
                log(&format!("field-{}", entry.id));
            }
        }
        Ok(())
    })
}
