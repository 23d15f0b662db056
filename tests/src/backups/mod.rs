//! Backups, restores, and programs of different ages.

mod agents;
mod external;
mod packing;
mod restoring;
mod tools;
