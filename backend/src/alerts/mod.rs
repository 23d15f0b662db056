//! Alerts: channels, the outbox that is written with each change, and the courier that empties it.

mod attempt;
mod channels;
mod courier;
mod deliveries;
mod destination;
mod disabling;
mod endpoint;
mod folding;
pub mod heartbeat;
mod message;
mod muted;
mod outbox;
mod power;
mod reply;
mod routing;
mod sender;
mod services;
mod settings;
mod trial;
mod webhook;

pub use channels::routes;
pub use courier::Courier;
pub use destination::is_loopback;
pub use outbox::{tell, tell_fleet};
pub use power::{can_power_cycle, power_cycle};
pub use routing::{Router, announce, remind, silences};
