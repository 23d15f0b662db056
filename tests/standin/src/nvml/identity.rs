//! Names, modes and MIG instances.

use std::ffi::c_char;

use super::{Buffer, Handle, numbers, on_gpu, put};
use crate::{Gpu, MigInstance, code};

#[repr(C)]
struct PciInfo {
    legacy_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_id: u32,
    subsystem_id: u32,
    bus_id: [u8; 32],
}

/// Instances sit in every other place, as they can on a real card once some have been destroyed.
pub(super) fn instance(gpu: &Gpu, handle: Handle) -> Option<&MigInstance> {
    gpu.mig_instances.get(handle.instance().filter(|place| place % 2 == 0)? / 2)
}

pub(super) fn gpu_instance(handle: Handle) -> Option<u32> {
    handle.instance().map(|place| place as u32 / 2 + 1)
}

/// Exports functions that give one string about a GPU, or about one of its MIG instances.
macro_rules! strings {
    ($($name:ident = |$gpu:pat_param, $instance:pat_param| $text:expr;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(handle: Handle, out: *mut c_char, length: u32) -> u32 {
            // SAFETY: nvml.h asks for a buffer of this length.
            let out = unsafe { Buffer::new(out, length) };
            on_gpu(stringify!($name), handle, |gpu| {
                let ($gpu, $instance) = (gpu, instance(gpu, handle));
                out.put(&$text)
            })
        }
    )+};
}

strings! {
    nvmlDeviceGetUUID = |gpu, instance| instance.map_or(&gpu.uuid, |instance| &instance.uuid).clone();
    nvmlDeviceGetName = |gpu, instance| match instance {
        Some(instance) => format!("{} MIG {}", gpu.model, instance.profile),
        None => gpu.model.clone(),
    };
    nvmlDeviceGetSerial = |gpu, _| format!("1650000000{:03}", gpu.bus);
    nvmlDeviceGetVbiosVersion = |_, _| String::from("96.00.74.00.01");
}

numbers! {
    nvmlDeviceGetMaxPcieLinkGeneration: u32 = |_| 5;
    nvmlDeviceGetMaxPcieLinkWidth: u32 = |_| 16;
    nvmlDeviceGetComputeMode: u32 = |gpu| gpu.compute_mode;
    nvmlDeviceGetPersistenceMode: u32 = |_| 1;
    nvmlDeviceGetMaxMigDeviceCount: u32 = |_| 7;
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(handle: Handle, out: &mut PciInfo) -> u32 {
    on_gpu("nvmlDeviceGetPciInfo_v3", handle, |gpu| {
        (out.domain, out.bus, out.device) = (0, gpu.bus.into(), 0);
        (out.device_id, out.subsystem_id) = (0x2330_10de, 0x16c1_10de);
        Buffer(&mut out.legacy_bus_id).put(&format!("0000:{:02X}:00.0", gpu.bus))?;
        Buffer(&mut out.bus_id).put(&format!("00000000:{:02X}:00.0", gpu.bus))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemoteDeviceType(handle: Handle, _link: u32, out: &mut u32) -> u32 {
    const GPU: u32 = 0;
    const SWITCH: u32 = 2;
    on_gpu("nvmlDeviceGetNvLinkRemoteDeviceType", handle, |gpu| {
        put(out, gpu.bridged_to.map_or(SWITCH, |_| GPU))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemotePciInfo_v2(handle: Handle, _link: u32, out: &mut PciInfo) -> u32 {
    on_gpu("nvmlDeviceGetNvLinkRemotePciInfo_v2", handle, |gpu| {
        let bus = gpu.bridged_to.ok_or(code::NVML_NOT_SUPPORTED)?;
        Buffer(&mut out.bus_id).put(&format!("00000000:{bus:02X}:00.0"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCudaComputeCapability(handle: Handle, major: &mut i32, minor: &mut i32) -> u32 {
    on_gpu("nvmlDeviceGetCudaComputeCapability", handle, |_| put(major, 9).and(put(minor, 0)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetEccMode(handle: Handle, current: &mut u32, pending: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetEccMode", handle, |_| put(current, 1).and(put(pending, 1)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuInstanceId(handle: Handle, out: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetGpuInstanceId", handle, |_| {
        put(out, gpu_instance(handle).ok_or(code::NVML_NOT_SUPPORTED)?)
    })
}

/// The answer begins with whether licences apply, how many features follow, and the first one's code and state.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGridLicensableFeatures_v4(handle: Handle, out: &mut [u32; 4]) -> u32 {
    on_gpu("nvmlDeviceGetGridLicensableFeatures_v4", handle, |gpu| {
        put(out, gpu.vgpu_licensed.map_or([0; 4], |licensed| [1, 1, 1, licensed.into()]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(handle: Handle, current: &mut u32, pending: &mut u32) -> u32 {
    on_gpu("nvmlDeviceGetMigMode", handle, |gpu| {
        let enabled = u32::from(!gpu.mig_instances.is_empty());
        put(current, enabled).and(put(pending, enabled))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(parent: Handle, place: u32, out: &mut Handle) -> u32 {
    on_gpu("nvmlDeviceGetMigDeviceHandleByIndex", parent, |gpu| {
        let handle = parent.of_instance(place as usize);
        instance(gpu, handle).ok_or(code::NVML_NOT_FOUND)?;
        put(out, handle)
    })
}
