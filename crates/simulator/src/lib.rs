//! Simulated GPU hosts under the real agent.
//!
//! Each host is the agent's own supervisor, sampler and probe, as tasks in this process. Only the
//! hardware and the operating system are made up. They give raw signals and never a verdict, and they
//! recover only under a repair that would cure the real thing.

mod chance;
mod courtesy;
mod daemons;
mod deep;
mod demo;
mod driver;
mod fleet;
mod host;
mod machine;
mod model;
mod past;
mod readings;
mod scenario;
mod sketch;
mod start_up;
mod steps;
mod survey;
mod system;
#[cfg(test)]
mod tests;
mod trace;
mod voice;
mod watched;
mod workload;

pub use demo::{Demo, demo};
pub use fleet::{Options, run};
pub use gpuward_agent::child_role;
pub use scenario::Scenario;
pub use sketch::Sketch;
