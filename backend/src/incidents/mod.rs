//! Incidents. The rules are in the diagnosis crate; this stores what they conclude, and what people make of it.

mod alarms;
mod cases;
mod closing;
mod common_ground;
mod dismissals;
mod outages;
mod pages;
mod silences;
pub mod storms;
mod triage;

pub use alarms::{Alarm, clear_alarm, raise_alarm};
pub use cases::{case, diagnose, open_cases, resolve, resolve_all, stays_calm};
pub use outages::fold;
pub use pages::{find, host_of, subject_of};
pub use silences::Silences;
pub use triage::prose;

use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    pages::routes(routes);
    triage::routes(routes);
    silences::routes(routes);
    closing::routes(routes);
}
