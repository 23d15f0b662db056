use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Deep;
use crate::PciAddress;

named_enum! {
    pub enum ProbeLevel {
        /// Initialises CUDA and counts devices, with no context and no GPU memory.
        Init = "init",
        /// Makes a context, allocates, copies and runs a known-answer kernel on one GPU.
        Quick = "quick",
        /// Tests an empty GPU's memory, arithmetic and links under full load.
        Deep = "deep",
        /// Shows what a fork does to CUDA. It explains, and never fails.
        Fork = "fork",
        /// Compares the time that short kernels take on one GPU with the time that the host waits for them.
        Latency = "latency",
        /// Finds the largest block that a fresh process can allocate on an empty GPU.
        Memory = "memory",
    }
}

named_enum! {
    pub enum ProbeOutcome {
        Pass = "pass",
        Fail = "fail",
        /// It was not run, as on a GPU that is in use.
        Skipped = "skipped",
        /// It cannot run here, as on a host with no CUDA library.
        Unsupported = "unsupported",
        /// The check itself went wrong, which says nothing about the GPU.
        Inconclusive = "inconclusive",
    }
}

named_enum! {
    /// The steps of a probe, in order.
    pub enum ProbeStage {
        Library = "library",
        Init = "init",
        Device = "device",
        Context = "context",
        Allocate = "allocate",
        Copy = "copy",
        Kernel = "kernel",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProbeResult {
    pub level: ProbeLevel,
    /// The GPU that was probed, or null for the whole host.
    pub pci: Option<PciAddress>,
    pub outcome: ProbeOutcome,
    /// Where it stopped, if it began and did not pass.
    #[serde(default, deserialize_with = "super::newer::known_or_null")]
    pub stage: Option<ProbeStage>,
    pub error: Option<CudaError>,
    /// Whether every call succeeded and the data came back wrong.
    #[serde(default)]
    pub wrong_result: bool,
    /// Whether it was ended at its deadline.
    #[serde(default)]
    pub timed_out: bool,
    /// What was tested, or what went wrong, in one sentence.
    pub detail: String,
    /// How many fresh processes tried. A failure is reported only if all of them failed.
    pub attempts: u32,
    pub duration_ms: u64,
    /// What the `deep`, `fork`, `latency` or `memory` probe found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Box<Measured>>,
}

impl ProbeResult {
    pub fn new(level: ProbeLevel, pci: Option<PciAddress>, outcome: ProbeOutcome, detail: String) -> Self {
        Self {
            level,
            pci,
            outcome,
            stage: None,
            error: None,
            wrong_result: false,
            timed_out: false,
            detail,
            attempts: 1,
            duration_ms: 0,
            measured: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CudaError {
    pub code: u32,
    /// Such as `CUDA_ERROR_UNKNOWN`.
    pub name: String,
    /// The driver function that returned it.
    pub call: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Measured {
    Deep(Deep),
    Fork(Vec<ForkArm>),
    Latency(Latency),
    Memory(FreeMemory),
}

named_enum! {
    /// How a process came to be.
    pub enum ProcessOrigin {
        FreshExec = "fresh_exec",
        ForkBeforeInit = "fork_before_init",
        ForkAfterInit = "fork_after_init",
    }
}

/// One try at starting CUDA.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForkArm {
    pub origin: ProcessOrigin,
    pub works: bool,
    /// Null if it worked, and if the process crashed or hung.
    pub error: Option<CudaError>,
}

named_enum! {
    /// Where the time of a stall goes.
    pub enum StallVerdict {
        Device = "device",
        Driver = "driver",
        Host = "host",
        /// None of these: look at the application's runtime.
        None = "none",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Latency {
    pub verdict: StallVerdict,
    /// With a thread that polls for each kernel's end.
    pub spinning: Waits,
    /// With a thread that sleeps until the driver wakes it.
    pub blocking: Waits,
    /// How long the probe itself waited for a CPU. Null where the kernel does not say.
    pub run_queue_us: Option<u64>,
    /// How long a CPU quota held the probe's cgroup back. Null where none can be read.
    pub throttled_us: Option<u64>,
}

/// The same kernels, timed by the GPU's clock and by the host's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waits {
    pub count: u64,
    /// How many of them took 50 ms or more.
    pub stalls: u64,
    pub device: Spread,
    pub host: Spread,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Spread {
    pub p50_us: u64,
    pub p99_us: u64,
    pub max_us: u64,
}

/// A GPU's memory as a fresh process finds it, once it has a context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FreeMemory {
    pub total_mib: u64,
    pub free_mib: u64,
    pub largest_block_mib: u64,
}
