//! What the stand-ins pretend.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Return codes, from nvml.h and cuda.h.
pub mod code {
    pub const NVML_INVALID_ARGUMENT: u32 = 2;
    pub const NVML_NOT_SUPPORTED: u32 = 3;
    pub const NVML_NO_PERMISSION: u32 = 4;
    pub const NVML_NOT_FOUND: u32 = 6;
    pub const NVML_INSUFFICIENT_SIZE: u32 = 7;
    pub const NVML_DRIVER_NOT_LOADED: u32 = 9;
    pub const NVML_TIMEOUT: u32 = 10;
    pub const NVML_GPU_IS_LOST: u32 = 15;
    pub const NVML_VERSION_MISMATCH: u32 = 18;
    pub const NVML_UNKNOWN: u32 = 999;

    pub const CUDA_INVALID_VALUE: u32 = 1;
    pub const CUDA_OUT_OF_MEMORY: u32 = 2;
    pub const CUDA_NOT_INITIALIZED: u32 = 3;
    pub const CUDA_STUB_LIBRARY: u32 = 34;
    pub const CUDA_DEVICE_UNAVAILABLE: u32 = 46;
    pub const CUDA_NO_DEVICE: u32 = 100;
    pub const CUDA_INVALID_DEVICE: u32 = 101;
    pub const CUDA_INVALID_CONTEXT: u32 = 201;
    pub const CUDA_NO_BINARY_FOR_GPU: u32 = 209;
    pub const CUDA_ECC_UNCORRECTABLE: u32 = 214;
    pub const CUDA_UNSUPPORTED_PTX_VERSION: u32 = 222;
    pub const CUDA_NOT_FOUND: u32 = 500;
    pub const CUDA_UNKNOWN: u32 = 999;
}

/// What a function does in place of its work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    Error(u32),
    /// It does not return while the scenario says so.
    Hang,
    /// It aborts the process.
    Crash,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scenario {
    pub driver_version: String,
    pub gpus: Vec<Gpu>,
    /// By exported name, such as `cuInit` or `nvmlInit_v2`. These strike whichever GPU is asked about.
    pub faults: BTreeMap<String, Fault>,
}

impl Scenario {
    /// Idle cards that are like an H100.
    pub fn healthy(gpus: u8) -> Self {
        Self {
            driver_version: "580.65.06".to_owned(),
            gpus: (0..gpus).map(Gpu::healthy).collect(),
            faults: BTreeMap::new(),
        }
    }

    pub fn fail(&mut self, function: &str, fault: Fault) {
        self.faults.insert(function.to_owned(), fault);
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gpu {
    pub bus: u8,
    pub uuid: String,
    pub model: String,
    pub memory_mib: u64,
    pub utilization: u32,
    pub temperature: u32,
    pub power_milliwatts: u32,
    /// NVML's number: 0 default, 2 prohibited, 3 exclusive process.
    pub compute_mode: u32,
    /// The memory in use is the sum of theirs.
    pub processes: Vec<Process>,
    /// MIG is on if there are any.
    pub mig_instances: Vec<MigInstance>,
    /// Whether each link is active. A GPU with none has no peers.
    pub nvlinks: Vec<bool>,
    /// The bus of the GPU that its links lead to. With none they lead to switches.
    pub bridged_to: Option<u8>,
    /// NVML's numbers for its fabric's state and status. State 0 is no fabric.
    pub fabric: (u8, u32),
    /// NVML's numbered fields. Any other is unsupported, and one about a link is the same for every link.
    pub fields: BTreeMap<u32, u64>,
    /// The performance monitor's numbered metrics. A GPU with none has no such monitor.
    pub profile: BTreeMap<u32, f64>,
    /// `None` where it needs no licence.
    pub vgpu_licensed: Option<bool>,
    /// Each one that is appended is announced to those who are listening by then.
    pub xids: Vec<u32>,
    /// It has fallen off the bus.
    pub lost: bool,
    pub multiprocessors: u32,
    /// As CUDA gives it.
    pub compute_capability: (u32, u32),
    /// The major version of the newest PTX that the driver compiles.
    pub newest_ptx: u32,
    pub wrong_multiprocessor: Option<u32>,
    /// The offset, in the memory that the deep probe tests, of a word whose lowest bit is always set.
    pub stuck_bit_at: Option<u64>,
    pub garbles_peer_copies: bool,
    /// How fast the deep probe's work goes, beside a healthy card.
    pub speed_percent: u32,
    /// The largest allocation that succeeds, where memory is fragmented.
    pub largest_block_mib: Option<u64>,
    /// How long each kernel takes.
    pub kernel_ms: u64,
    /// How long the driver then takes to say so.
    pub wake_up_ms: u64,
    /// By exported name, such as `nvmlDeviceGetTemperature` or `cuLaunchKernel`.
    pub faults: BTreeMap<String, Fault>,
}

impl Gpu {
    pub fn healthy(index: u8) -> Self {
        // ECC totals, remapped rows, the recovery action, and the errors of each NVLink.
        let zeroes = [3, 4, 5, 6, 142, 143, 144, 145, 230, 161, 162, 163].map(|field| (field, 0));
        // The memory's temperature, and the counters of PCIe and NVLink traffic.
        let others = [(82, 43), (197, 4_000_000), (198, 9_000_000), (138, 5_000), (139, 6_000)];
        Self {
            bus: 0x1a + index,
            uuid: format!("GPU-57a9d100-0000-4000-8000-{index:012x}"),
            model: "NVIDIA H100 80GB HBM3".to_owned(),
            memory_mib: 81_559,
            utilization: 0,
            temperature: 35,
            power_milliwatts: 71_500,
            compute_mode: 0,
            processes: Vec::new(),
            mig_instances: Vec::new(),
            nvlinks: vec![true; 18],
            bridged_to: None,
            fabric: (0, 0),
            fields: zeroes.into_iter().chain(others).collect(),
            profile: [1, 2, 3, 5, 10, 11, 12, 13, 20, 21].map(|id| (id, 0.0)).into(),
            vgpu_licensed: None,
            xids: Vec::new(),
            lost: false,
            multiprocessors: 132,
            compute_capability: (9, 0),
            newest_ptx: 9,
            wrong_multiprocessor: None,
            stuck_bit_at: None,
            garbles_peer_copies: false,
            speed_percent: 100,
            largest_block_mib: None,
            kernel_ms: 0,
            wake_up_ms: 0,
            faults: BTreeMap::new(),
        }
    }

    pub fn fail(&mut self, function: &str, fault: Fault) {
        self.faults.insert(function.to_owned(), fault);
    }

    /// Its slot as gpuward writes it, such as `0000:1a:00`.
    pub fn slot(&self) -> String {
        format!("0000:{:02x}:00", self.bus)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub uid: u32,
    /// `None` where NVML cannot count it.
    pub memory_mib: Option<u64>,
    /// The first MIG instance's GPU instance is 1, the second's 2, and so on.
    pub gpu_instance: Option<u32>,
    /// The lists that it is in.
    pub kinds: Vec<ProcessKind>,
}

impl Process {
    /// A compute process of root's.
    pub fn new(pid: u32, name: &str, memory_mib: u64) -> Self {
        Self {
            pid,
            name: name.to_owned(),
            uid: 0,
            memory_mib: Some(memory_mib),
            gpu_instance: None,
            kinds: vec![ProcessKind::Compute],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessKind {
    Compute,
    Graphics,
    Mps,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MigInstance {
    pub uuid: String,
    /// Such as `3g.40gb`.
    pub profile: String,
    pub memory_mib: u64,
}
