//! The role that reads NVML.

mod hardware;
mod message;
mod nvml;
mod role;
mod roster;
mod serve;
#[cfg(test)]
mod tests;

pub use hardware::{Driver, GpuError, Hardware, Measurement};
pub use message::{Reading, SamplerMessage};
pub use role::run;
pub use serve::{PROFILING, SUBCOMMAND, serve};
