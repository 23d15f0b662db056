//! What passes between an agent and the server: JSON over HTTP, always dialled by the agent.
//!
//! | Request | Bearer | Body | Answer |
//! |---|---|---|---|
//! | `POST` [`ENROL_PATH`] | the join token | [`Enrolment`] | [`Enrolled`] |
//! | `POST` [`REPORT_PATH`] | the agent's credential | [`Report`] | [`Receipt`], once it is committed |
//! | `GET` [`ACTIONS_PATH`] with an [`ActionPoll`] | the agent's credential | | an [`Action`], or 204 |
//!
//! A refusal is a [`Problem`](crate::api::Problem), whose [code](crate::api::ProblemCode) says what to do.

mod action;
mod check;
mod deep;
mod enrolment;
mod event;
mod inventory;
mod job;
pub mod limits;
mod newer;
mod probe;
#[cfg(test)]
mod promises;
mod report;
mod status;
mod survey;
mod topology;

pub use action::{Action, ActionOutcome, ActionPoll, ActionResult, Command};
pub use deep::{Arithmetic, BadWord, Deep, Load, MemoryTest, PeerLink};
pub use enrolment::{Enrolled, Enrolment};
pub use event::{Event, KernelLine, LineOrigin, Loss, Lost, Observation};
pub use inventory::{Card, ComputeMode, DriverVersions, Inventory, MigInstance};
pub use job::JobReport;
pub use probe::{
    CudaError, ForkArm, FreeMemory, Latency, Measured, ProbeLevel, ProbeOutcome, ProbeResult, ProbeStage,
    ProcessOrigin, Spread, StallVerdict, Waits,
};
pub use report::{Frame, InstanceSample, Receipt, Report, Run, SlotSample};
pub use status::{
    DriverState, DriverStatus, Fabric, Process, Reach, SlotStatus, Status, UnderLoad, Workload,
};
pub use survey::{
    CdiSpec, Container, ContainerEngine, DriverFiles, InfinibandPort, MpsDaemon, MpsServer, Survey,
};
pub use topology::{NvlinkEnds, PciePath};

pub const ENROL_PATH: &str = "/agent/v1/enrol";
pub const REPORT_PATH: &str = "/agent/v1/reports";
pub const ACTIONS_PATH: &str = "/agent/v1/actions";
/// With `/ARCHITECTURE` after it, gives the agent's program and that one's SHA-256 in [`CHECKSUM_HEADER`].
pub const UPGRADE_PATH: &str = "/agent/v1/upgrade";
pub const CHECKSUM_HEADER: &str = "x-checksum-sha256";
