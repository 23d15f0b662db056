//! What an administrator looks after: hosts, automation, schedulers, alert channels, tokens and users.

mod automation;
mod channels;
mod claims;
mod heartbeat;
mod inventory;
pub mod join;
mod rules;
mod schedulers;
mod secret;
mod tokens;
mod users;

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{Fleet, Role};

use crate::data::Client;
use crate::prelude::*;
use crate::text::Words;
use crate::ui::form::{Options, options};
use crate::ui::layout::PageHeading;
use crate::ui::states::notice;
use crate::ui::tabs::{tab, tabs};
use crate::ui::tags::Tone;

pub fn badge(fleet: &Fleet) -> (i64, Tone) {
    (fleet.claims, Tone::Warn)
}

pub fn page() -> AnyView {
    let hosts = || {
        [join::card(RwSignal::new(None)), claims::card(), inventory::hosts(), inventory::missing_cards()]
            .into_any()
    };
    let access = || (users::card(), tokens::card()).into_any();
    let alerts = || (channels::cards(), heartbeat::card()).into_any();
    let mut parts = vec![
        tab("hosts", "Hosts", for_administrators("Adding, labelling and retiring hosts", hosts)),
        tab("automation", "Automation", automation::tab),
        tab("schedulers", "Schedulers", schedulers::tab),
        tab("rules", "Rules", rules::tab),
        tab("alerts", "Alerts", for_administrators("Seeing and changing where alerts go", alerts)),
        tab("access", "Users and tokens", for_administrators("Managing users and tokens", access)),
    ];
    // The first tab is the default, and should be one that the user can read.
    if !Client::current().has_role(Role::Administrator) {
        parts[..4].rotate_left(1);
    }
    view! { <PageHeading title="Settings" />{tabs(parts)} }
}

fn for_administrators(task: &'static str, content: fn() -> AnyView) -> impl Fn() -> AnyView {
    move || {
        if Client::current().has_role(Role::Administrator) {
            return content();
        }
        view! { <div data-testid="read-only">{notice(Tone::Plain, format!("{task} needs the administrator role."))}</div> }
    }
}

fn roles() -> Options {
    options(Role::ALL.iter().map(|role| (role.as_str(), role.words())))
}

/// How long a token may last, in days.
fn lifetimes() -> Options {
    options([
        ("1", "In a day"),
        ("7", "In a week"),
        ("90", "In 90 days"),
        ("365", "In a year"),
        ("", "Never"),
    ])
}

fn expiry(now: Timestamp, days: &str) -> Option<Timestamp> {
    Some(now + TimeDelta::days(days.parse().ok()?))
}
