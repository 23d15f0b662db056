//! The three lists of processes, each in its three versions.

use super::{Handle, MIB, on_gpu};
use crate::{ProcessKind, code};

#[repr(C)]
struct EntryV1 {
    pid: u32,
    bytes: u64,
}

#[repr(C)]
struct EntryV2 {
    v1: EntryV1,
    gpu_instance: u32,
    compute_instance: u32,
}

impl From<EntryV2> for EntryV1 {
    fn from(v2: EntryV2) -> Self {
        v2.v1
    }
}

/// # Safety
/// `out` must have room for `count` entries.
unsafe fn list<Entry: From<EntryV2>>(
    function: &str,
    kind: ProcessKind,
    handle: Handle,
    count: &mut u32,
    out: *mut Entry,
) -> u32 {
    on_gpu(function, handle, |gpu| {
        let listed: Vec<_> = gpu.processes.iter().filter(|process| process.kinds.contains(&kind)).collect();
        let room = std::mem::replace(count, listed.len() as u32);
        if room < *count {
            return Err(code::NVML_INSUFFICIENT_SIZE);
        }
        for (place, process) in listed.into_iter().enumerate() {
            let bytes = process.memory_mib.map_or(u64::MAX, |mebibytes| mebibytes * MIB);
            let (gpu_instance, compute_instance) =
                process.gpu_instance.map_or((u32::MAX, u32::MAX), |id| (id, 0));
            let entry = EntryV2 { v1: EntryV1 { pid: process.pid, bytes }, gpu_instance, compute_instance };
            // SAFETY: there is room, as was just checked.
            unsafe { out.add(place).write(entry.into()) };
        }
        Ok(())
    })
}

macro_rules! lists {
    ($($name:ident: $kind:ident, $entry:ty;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(handle: Handle, count: &mut u32, out: *mut $entry) -> u32 {
            // SAFETY: nvml.h asks for room for `count` entries.
            unsafe { list(stringify!($name), ProcessKind::$kind, handle, count, out) }
        }
    )+};
}

lists! {
    nvmlDeviceGetComputeRunningProcesses: Compute, EntryV1;
    nvmlDeviceGetComputeRunningProcesses_v2: Compute, EntryV2;
    nvmlDeviceGetComputeRunningProcesses_v3: Compute, EntryV2;
    nvmlDeviceGetGraphicsRunningProcesses: Graphics, EntryV1;
    nvmlDeviceGetGraphicsRunningProcesses_v2: Graphics, EntryV2;
    nvmlDeviceGetGraphicsRunningProcesses_v3: Graphics, EntryV2;
    nvmlDeviceGetMPSComputeRunningProcesses: Mps, EntryV1;
    nvmlDeviceGetMPSComputeRunningProcesses_v2: Mps, EntryV2;
    nvmlDeviceGetMPSComputeRunningProcesses_v3: Mps, EntryV2;
}
