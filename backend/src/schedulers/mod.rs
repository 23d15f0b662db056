//! Slurm and Kubernetes: a host that gpuward holds is closed to new work there, and no other is.
//!
//! Repairs never call a scheduler. They store holds and wishes, and read back what was last seen. A worker
//! for each scheduler closes the gap, outside any transaction. Start at `reconciler`.

mod binding;
mod intent;
mod lease;
mod node;
mod pages;
mod reconciler;
mod scheduler;
mod slurm;
mod store;
mod wish;

pub use binding::{leave_closed, unsought_in};
pub use intent::Errand;
pub use node::{Sighting, node_of};
pub use pages::routes;
pub use reconciler::Reconciler;
pub use scheduler::{Reading, Scheduler};
pub use slurm::{Slurm, SlurmOptions};
pub use wish::{Wish, has_queued_reboot, nudge, reboots, wish};
