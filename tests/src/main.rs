//! End-to-end tests, each with a real PostgreSQL of its own.
//!
//! Some run the server in this process, with a clock that they move and an agent that they script. The
//! others run the real programs, and a real browser.

mod support;

mod acceptance;
mod accounts;
mod advice;
mod audit;
mod authorisation;
mod automation;
mod backups;
mod bad_input;
mod blame;
mod browser;
mod charts;
mod crashed_repairs;
mod crashes;
mod errors;
mod events;
mod fleet;
mod history;
mod identity;
mod incidents;
mod ingest;
mod install;
mod inventory;
mod jobs;
mod kubernetes;
mod lists;
mod machines;
mod metrics;
mod node_shortfalls;
mod notices;
mod real_agent;
mod remote;
mod repairs;
mod rules;
mod scenarios;
mod schedulers;
mod servers;
mod sign_in;
mod silence;
mod single_sign_on;
mod soak;
mod telemetry;
mod uninstall;
mod usage;
mod waves;
mod webhooks;
