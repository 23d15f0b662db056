//! The load generator: made-up hosts that say what real agents would, through the agent's own client.

mod fleet;
mod host;
mod news;
mod noise;

pub use fleet::{Fleet, Tally};
pub use host::{GPUS, Host, hosts, values_in};
