//! What the sampler needs of a host's GPUs. NVML provides it, and so does the simulator.

use gpuward_protocol::agent::{Card, DriverStatus, DriverVersions, Fabric, InstanceSample, Process};
use gpuward_protocol::{PciAddress, Sample};

/// A driver and its GPUs, which are numbered from zero as nvidia-smi numbers them.
///
/// Any of these futures may stay pending for ever. The sampler makes one call at a time about each GPU,
/// and drops a future only when it stops.
pub trait Hardware: Send + Sync + 'static {
    /// Starts the driver. It is called once, before anything else.
    fn open(&self) -> impl Future<Output = Result<Driver, DriverStatus>> + Send;

    /// A card's identity and settings. It is asked first, and again every few seconds.
    fn identify(&self, index: u32) -> impl Future<Output = Result<Card, GpuError>> + Send;

    /// A card's metrics and processes. It is asked once a second.
    fn read(&self, index: u32) -> impl Future<Output = Result<Measurement, GpuError>> + Send;

    /// Waits for the next Xid, and gives its slot and code.
    fn next_xid(&self) -> impl Future<Output = (PciAddress, u32)> + Send;

    /// What a GPU that is late was last asked for, such as `memory`.
    fn last_question(&self, _index: u32) -> Option<&'static str> {
        None
    }
}

/// A driver that has started.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Driver {
    pub versions: DriverVersions,
    /// How many GPUs it lists.
    pub count: u32,
    /// The slots that the kernel module drives, which place a GPU that cannot say where it is.
    pub slots: Vec<PciAddress>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Measurement {
    pub sample: Sample,
    pub instances: Vec<InstanceSample>,
    /// `None` where the list cannot be read.
    pub processes: Option<Vec<Process>>,
    /// `None` where the card is in no NVSwitch fabric.
    pub fabric: Option<Fabric>,
}

/// Why a GPU gave no answer at all, in words for an operator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GpuError {
    /// It has fallen off the bus.
    Lost(String),
    Failing(String),
}
