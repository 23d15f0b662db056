//! The formats in which samples are stored. There is no SQL, I/O or clock here.
//!
//! [`frames`] are quick to write, and hold one report. A [`Chunk`] is small, and holds a host's hour. A
//! [`Rollup`] sums up to a day of chunks. All three are exact.
//!
//! Databases hold these bytes for years, so no constant or rule of the coding may change. A better coding
//! takes the next format number, and the reader of this one stays.

mod chunk;
mod coder;
mod column;
pub mod frames;
pub mod fuzz;
mod numbers;
mod rollup;
mod stored;
#[cfg(test)]
mod tests;

pub use chunk::Chunk;
pub use rollup::{Rollup, Summary};
pub use stored::Stored;

/// Samples are timed in milliseconds since 1970.
pub type Millis = i64;

pub const HOUR: Millis = 3_600_000;
pub const DAY: Millis = 24 * HOUR;

/// How many different slots a chunk or a rollup holds.
pub const MOST_SLOTS: usize = 128;
pub const MOST_METRICS: usize = 256;
/// How many different times a chunk holds: ten for each second.
pub const MOST_ROWS: usize = 36_000;
/// A chunk's times, multiplied by its slots and its metrics. This bounds the memory of coding one.
pub const MOST_CELLS: usize = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("stored telemetry is damaged")]
    Damaged,
    #[error("stored telemetry has the unknown format {0}")]
    UnknownFormat(u8),
}

pub type Result<T> = std::result::Result<T, Error>;

fn intact(holds: bool) -> Result<()> {
    holds.then_some(()).ok_or(Error::Damaged)
}

/// A decoded number as the narrower type that it should fit.
fn narrow<T: TryFrom<N>, N>(number: N) -> Result<T> {
    T::try_from(number).map_err(|_| Error::Damaged)
}
