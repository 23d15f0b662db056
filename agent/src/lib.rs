//! The gpuward agent: one program in three roles, because the worst GPU faults hang or poison whichever
//! process touches the driver.
//!
//! The [`supervisor`] reports and acts, and never loads NVML or CUDA. The [`sampler`] reads NVML, and a
//! [`probe`] tests CUDA, each in a child. The supervisor meets the world through [`clock`], [`system`],
//! [`launcher`], [`spool`] and [`uplink`], so that the simulator can run thousands of them in one process.

pub mod cli;
pub mod clock;
mod doctor;
mod epilog;
mod explain;
mod exporter;
pub mod glance;
mod install;
pub mod kernel_log;
pub mod launcher;
pub mod linux;
pub mod probe;
pub mod procfs;
mod runtime;
pub mod sampler;
pub mod spool;
mod stalls;
pub mod state;
pub mod supervisor;
pub mod survey;
pub mod system;
#[cfg(test)]
mod testing;
mod text;
pub mod uplink;
mod watch;

pub use cli::child_role;
