//! What GPU errors mean. Everything here is a pure function of its arguments: no SQL, HTTP, NVML or clock.
//!
//! [`kernel`] reads log lines, [`catalogue`] says what their codes mean, [`describe`] puts one event into
//! words, [`health`] turns a host's events and status into incidents, and [`explain`] finds the faults in any text.

pub mod catalogue;
pub mod compat;
mod describe;
pub mod desktop;
pub mod doctor;
pub mod explain;
pub mod exposition;
pub mod fitness;
pub mod health;
pub mod job;
pub mod kernel;
pub mod kubernetes;
pub mod offenders;
pub mod rules;
pub mod sharing;
pub mod survey;
#[cfg(test)]
mod testing;
mod text;

pub use describe::{Description, describe};
