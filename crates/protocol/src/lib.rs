//! The types that gpuward's programs exchange. There is no I/O here, and it all builds for wasm.
//!
//! [`agent`] is what passes between an agent and the server, and [`api`] is what the server gives to
//! the dashboard and to scripts. Both are promises: a field may be added with a default, and none
//! is renamed or removed.

#[macro_use]
mod text;

pub mod agent;
pub mod api;
mod finding;
mod ids;
pub mod json;
mod metric;
mod pci;
mod repair;
mod time;

pub use finding::{Class, Finding, FindingKind, Severity};
pub use ids::{ActionId, BootId, EventId, HostId, IncidentId, RepairId};
pub use metric::{Metric, RecoveryAction, Sample, ThrottleReason, Unit};
pub use pci::{InvalidPciAddress, PciAddress};
pub use repair::{MpsSettings, RepairKind, Service};
pub use text::UnknownName;
pub use time::{Boottime, Stamp, Timestamp};
