//! Backups, restores, and programs of different ages.

mod agents;
mod packing;
mod restoring;
mod tools;
