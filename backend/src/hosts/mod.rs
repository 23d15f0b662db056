//! Hosts: who they are, what they last said, and keeping their incidents and repairs in step with it.

mod agents;
mod changes;
pub mod claims;
mod enrolment;
mod labels;
mod liveness;
mod pages;
mod record;
mod removal;
mod review;
mod selection;
mod timeline;
mod watch;

pub use agents::{Agent, Agents};
pub use changes::Snapshot;
pub use enrolment::adopt_name;
pub use liveness::{FRESH_FOR, Liveness, Uptime, with_states};
pub use record::HostRecord;
pub use review::{review, review_soon};
pub use selection::{lock_named, select};
pub use watch::Watch;

use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    pages::routes(routes);
    labels::routes(routes);
    timeline::routes(routes);
    removal::routes(routes);
    enrolment::routes(routes);
    claims::routes(routes);
}
