//! The gpuward server: stateless over PostgreSQL, so that any number can share one database.
//!
//! Each feature has a module with its routes, its SQL and its logic. Data flows from `ingest` through
//! `hosts`, `gpus`, `events` and `telemetry` to `incidents` and `alerts`. Intent flows back through `repairs`.

mod access;
mod advice;
mod alerts;
mod app;
mod audit;
mod automation;
mod backup;
mod census;
pub mod cli;
mod clock;
mod coalesced;
mod database;
mod error;
mod events;
mod fleet;
mod gpus;
mod history;
mod hosts;
mod http;
mod incidents;
mod ingest;
mod install;
mod kubernetes;
mod listener;
mod lists;
mod metrics;
mod options;
mod repairs;
mod rules;
mod schedulers;
mod secret;
mod server;
mod signals;
mod sql;
mod steady;
mod telemetry;
mod text;
mod tls;
mod usage;
mod vitals;
mod waves;
mod work;
mod worker;

pub use clock::Clock;
pub use options::ServeOptions;
pub use server::Server;
