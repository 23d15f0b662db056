//! Benchmarks and the soak. They run the real programs as children, on loopback, and know them only from outside.

pub mod disk;
pub mod fleet;
pub mod latency;
pub mod load;
pub mod queries;
pub mod refusals;
pub mod remote;
pub mod rig;
pub mod soak;
