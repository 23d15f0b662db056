//! The operators' jobs, one a file. Each starts at the first page in Chromium and goes on by clicks alone.

mod accept_a_rack;
mod add_a_rule;
mod cuda_is_broken;
mod dark_hosts;
mod first_host;
mod handover;
mod idle_gpus;
mod memory_error;
mod paged;
mod pending_pods;
mod repair_in_waves;
mod return_a_card;
mod straggler;
mod turn_on_a_policy;
mod upgrade_driver;
mod weekly_review;

use gpuward_protocol::api::Role;

use crate::sign_in::{PASSWORD, add_user};
use crate::support::{Api, Browser};

/// The first page on a desktop, as a new user who is named after their role.
pub async fn first_page(api: &Api, role: Role) -> Browser {
    arrive(Browser::open().await, api, role).await
}

/// The same, on a screen 390 pixels wide.
pub async fn first_page_on_a_phone(api: &Api, role: Role) -> Browser {
    arrive(Browser::open_on_a_phone().await, api, role).await
}

async fn arrive(browser: Browser, api: &Api, role: Role) -> Browser {
    // With no administrator, the dashboard only asks to be set up.
    if role != Role::Administrator {
        add_user(api, "founder", Role::Administrator).await;
    }
    add_user(api, role.as_str(), role).await;
    browser.visit(&api.url).await;
    browser.sign_in(role.as_str(), PASSWORD).await;
    browser
}
