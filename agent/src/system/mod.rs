//! What the supervisor needs from the operating system.

mod daemon;
mod step;

use std::collections::BTreeSet;
use std::fmt;

use async_trait::async_trait;
use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::Survey;

pub use self::daemon::{Daemon, DaemonKind, Keeper, Launch};
pub use self::step::{DeviceFile, Module, MpsRequest, Performed, Step};
use crate::kernel_log::{Cursor, KernelLog};

/// Nothing here may wait on the GPU driver without a deadline.
#[async_trait]
pub trait System: Send + Sync + 'static {
    fn release(&self) -> Release;

    /// The NVIDIA display devices on the PCI bus, in order of address.
    fn pci_devices(&self) -> Vec<PciDevice>;

    /// Opens the kernel log after `cursor`, or at its start.
    fn kernel_log(&self, cursor: Option<Cursor>) -> Box<dyn KernelLog>;

    /// The other processes that have a device open, as far as this user can see.
    async fn holders(&self, device: Device) -> Result<Vec<Holder>, Unsearched>;

    /// The processes of the known daemons, whether or not they hold a device.
    async fn daemons(&self) -> Result<Vec<Daemon>, Unsearched>;

    /// The driver's modules that are loaded.
    fn modules(&self) -> Vec<Module>;

    /// The process that has a pid now, unless it has ended.
    fn process(&self, pid: u32) -> Option<Running>;

    /// What lies around the GPUs. The supervisor asks for one at a time, and waits for it on the side.
    async fn survey(&self) -> Survey;

    /// The numbers and UUIDs of the GPUs that a scheduler has given to jobs, where that can be seen.
    async fn allocated_gpus(&self) -> Result<BTreeSet<String>, Unsearched> {
        Ok(BTreeSet::new())
    }

    /// Runs a step of a repair to its end or its deadline.
    async fn perform(&self, step: Step<'_>) -> Performed;

    /// Whether a step is still running, as one can be after the agent that began it has gone.
    fn is_performing(&self) -> bool {
        false
    }
}

/// A search of the host's processes has no answer, which is not the same as finding nobody.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a search of /proc did not finish")]
pub struct Unsearched;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Release {
    pub operating_system: Option<String>,
    pub kernel: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PciDevice {
    pub pci: PciAddress,
    /// The kernel driver that is bound to it.
    pub driver: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    /// Unified memory, which every CUDA process opens.
    Uvm,
    Gpu(PciAddress),
    /// Any file of the driver's.
    Any,
}

/// A pid is used again, but never with the same start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProcessId {
    pub pid: u32,
    pub start_ticks: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Running {
    pub name: String,
    pub start_ticks: u64,
    /// It is the first process, a kernel thread, the agent or a child of the agent's.
    pub is_protected: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub pid: u32,
    pub name: Option<String>,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name.as_deref().unwrap_or("a process"), self.pid)
    }
}
