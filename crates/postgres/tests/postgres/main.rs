//! Tests against a real PostgreSQL. They pass as root and as an ordinary user.

mod client;
mod crashes;
mod fixture;
mod programs;
mod replacing;
mod starting;
