//! Where a cluster's GPUs go missing between the PCI bus and the scheduler, and why its pods wait.
//!
//! [`assess`] compares each node's counts layer by layer, and [`explain`] tries one pending pod on every
//! assessed node. Neither knows the Kubernetes API: the server fills in the plain types here.

mod counts;
mod fit;
mod hosts;
mod model;
mod offer;
mod pending;
mod placement;
mod resources;
#[cfg(test)]
mod tests;

pub use counts::{Assessed, assess};
pub use hosts::{Host, HostGpus, NODE_LABEL, pair};
pub use model::{Daemon, Node, Pod, Ruling};
pub use offer::Offer;
pub use pending::explain;
pub use placement::{Placement, Requirement, Subject, Taint, Toleration};
pub use resources::{InitContainer, Resources};
