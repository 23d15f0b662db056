//! Operators' own rules: when a GPU has matched one for long enough, and what its incident says.

mod streak;
mod wording;

pub use streak::{RECOVERY, Reading, Round, Streak};
pub use wording::verdict;
