//! Turns what a host reports into incidents.
//!
//! Events and the status each give *signals*: one fault in one place. Related signals form a case, the
//! weightiest of them names it, and it ends when each has been shown to be over.

mod advice;
mod assess;
mod caveats;
mod closing;
mod conditions;
mod cure;
mod escalation;
mod events;
mod fault;
mod grouping;
mod hearsay;
mod host;
mod ladder;
mod limitations;
mod links;
mod load;
mod model;
mod outliers;
mod rank;
mod remedy;
mod signal;
mod surveyed;
mod suspicion;
#[cfg(test)]
mod tests;
mod verdict;
pub(crate) mod victims;
mod wording;

pub use assess::assess;
pub use conditions::next_look;
pub use cure::{Remnant, confirm_cure, remnant};
pub use escalation::{Attempt, PROBATION, RUNGS, escalate, may_follow, next_rung, rung_above};
pub use events::START_UP_ERRORS;
pub use ladder::{checks, ladder};
pub use limitations::limitations;
pub use model::{Case, ExpectedGpu, HostView, Notes, ProgramFault, Sighting, Verdict};
pub use outliers::{Comparison, Member, Placing, compare};
pub use remedy::Target;

pub(crate) use fault::{is_health_check, probe_class};
pub(crate) use ladder::layer_of;
