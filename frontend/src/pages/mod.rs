//! One module a page. Each has a `page` function, which [`routes`] gives an address.

pub mod entrance;
pub mod errors;
pub mod explain;
pub mod fleet;
pub mod gpu;
pub mod host;
pub mod incident;
pub mod incidents;
pub mod job;
pub mod kubernetes;
pub mod repairs;
pub mod routes;
pub mod settings;
pub mod silences;
pub mod tables;
pub mod usage;
pub mod versions;

use crate::prelude::*;
use crate::ui::layout::PageHeading;

/// How many rows a long list shows at first, and adds each time.
const ROWS: usize = 100;
/// The same for a list that shares its page with others.
const FEW_ROWS: usize = 15;
/// The same for the incidents near the top of a host's or a GPU's page.
const LATEST_INCIDENTS: usize = 3;

pub fn not_found() -> AnyView {
    view! {
        <PageHeading title="No such page" />
        <p>"There is nothing at this address. "<a href="/">"Go to the fleet."</a></p>
    }
}
