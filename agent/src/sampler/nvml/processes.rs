//! The compute, graphics and MPS processes on a GPU, as one list.

#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuward_protocol::agent::Process;
use gpuward_protocol::agent::limits::PROCESSES_PER_GPU;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlProcessInfo_v1_t, nvmlProcessInfo_v2_t, nvmlReturn_t};

use super::errors::{is_missing, is_unsupported};
use super::memory::mebibytes;
use crate::procfs::Procfs;

/// What NVML gives for memory that it cannot count.
const NOT_AVAILABLE: u64 = u64::MAX;
/// What it gives for the instance of a process on a card that is not in MIG mode.
const NO_INSTANCE: u32 = u32::MAX;
/// A process can change its name, so what /proc said is dropped after this many rounds.
const ROUNDS_TO_REMEMBER: u32 = 10;

type ListFunction<Entry> = unsafe extern "C" fn(nvmlDevice_t, *mut u32, *mut Entry) -> nvmlReturn_t;
/// By pid.
type Usage = BTreeMap<u32, Share>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    /// Where NVML can count them.
    bytes: Option<u64>,
    gpu_instance: Option<u32>,
}

pub struct Processes {
    procfs: Procfs,
    previous: Vec<Process>,
    rounds: u32,
}

impl Processes {
    pub fn new(procfs: Procfs) -> Self {
        Self { procfs, previous: Vec::new(), rounds: 0 }
    }

    /// Those that hold the most memory come first.
    pub fn read(&mut self, device: &Device) -> Result<Vec<Process>, NvmlError> {
        let mut usage: Vec<_> = usage(device)?.into_iter().collect();
        usage.sort_by_key(|&(_, share)| Reverse(share.bytes));
        usage.truncate(PROCESSES_PER_GPU);

        self.rounds = (self.rounds + 1) % ROUNDS_TO_REMEMBER;
        if self.rounds == 0 {
            self.previous.clear();
        }
        let describe = |(pid, Share { bytes, gpu_instance }): (u32, Share)| {
            let known = self.previous.iter().find(|known| known.pid == pid).cloned();
            Process {
                memory_mib: bytes.map(mebibytes),
                gpu_instance,
                ..known.unwrap_or_else(|| self.procfs.process(pid))
            }
        };
        self.previous = usage.into_iter().map(describe).collect();
        Ok(self.previous.clone())
    }
}

fn usage(device: &Device) -> Result<Usage, NvmlError> {
    let lib = device.nvml().lib();
    let mut usage = any_version(
        device,
        [&lib.nvmlDeviceGetComputeRunningProcesses_v2, &lib.nvmlDeviceGetComputeRunningProcesses_v3],
        &lib.nvmlDeviceGetComputeRunningProcesses,
    )?;
    let graphics = any_version(
        device,
        [&lib.nvmlDeviceGetGraphicsRunningProcesses_v2, &lib.nvmlDeviceGetGraphicsRunningProcesses_v3],
        &lib.nvmlDeviceGetGraphicsRunningProcesses,
    );
    let mps = any_version(
        device,
        [&lib.nvmlDeviceGetMPSComputeRunningProcesses_v2, &lib.nvmlDeviceGetMPSComputeRunningProcesses_v3],
        &lib.nvmlDeviceGetMPSComputeRunningProcesses,
    );
    for list in [graphics, mps].into_iter().filter(|list| !list.as_ref().is_err_and(is_unsupported)) {
        // Each list that has a process gives all of its memory, not a share.
        for (pid, share) in list? {
            let known = usage.entry(pid).or_default();
            *known = share.max(*known);
        }
    }
    Ok(usage)
}

/// Version 2 comes before 3, whose entries the first 535 drivers made longer without a new name.
fn any_version<E>(
    device: &Device,
    newer: [&Result<ListFunction<nvmlProcessInfo_v2_t>, E>; 2],
    oldest: &Result<ListFunction<nvmlProcessInfo_v1_t>, E>,
) -> Result<Usage, NvmlError> {
    for &function in newer.into_iter().flatten() {
        let blank = nvmlProcessInfo_v2_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
        match list(device, function, blank) {
            Err(error) if is_missing(&error) => {}
            entries => {
                return Ok(add_up(
                    entries?.iter().map(|entry| (entry.pid, entry.usedGpuMemory, entry.gpuInstanceId)),
                ));
            }
        }
    }
    let &function = oldest.as_ref().map_err(|_| NvmlError::FunctionNotFound)?;
    let entries = list(device, function, nvmlProcessInfo_v1_t { pid: 0, usedGpuMemory: 0 })?;
    Ok(add_up(entries.iter().map(|entry| (entry.pid, entry.usedGpuMemory, NO_INSTANCE))))
}

fn list<Entry: Copy>(
    device: &Device,
    function: ListFunction<Entry>,
    blank: Entry,
) -> Result<Vec<Entry>, NvmlError> {
    let mut room = 16;
    // Processes can start between one call and the next, so one that asks for more room gets some to spare.
    for _ in 0..3 {
        let mut entries = vec![blank; 2 * room as usize];
        let mut count = room;
        // SAFETY: the handle is live, and NVML writes at most `count` entries. The buffer would hold them
        // even if they were twice as long as declared.
        match nvml_try(unsafe { function(device.handle(), &mut count, entries.as_mut_ptr()) }) {
            Err(NvmlError::InsufficientSize(_)) => room = count.max(room).saturating_mul(2).min(1 << 16),
            result => {
                entries.truncate(count as usize);
                return result.map(|()| entries);
            }
        }
    }
    Err(NvmlError::InsufficientSize(None))
}

/// A process has one entry for each MIG instance that it uses.
fn add_up(entries: impl Iterator<Item = (u32, u64, u32)>) -> Usage {
    let mut usage = Usage::new();
    for (pid, bytes, gpu_instance) in entries {
        let share = usage.entry(pid).or_default();
        share.gpu_instance = Some(gpu_instance).filter(|&id| id != NO_INSTANCE);
        if bytes != NOT_AVAILABLE {
            share.bytes = Some(share.bytes.unwrap_or(0).saturating_add(bytes));
        }
    }
    usage
}
