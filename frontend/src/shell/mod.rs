//! What surrounds every page once someone has signed in.

mod automation;
mod password;
mod search;
mod sidebar;
mod theme;
mod top_bar;

use leptos::html::Main;

use crate::data::{Address, Autonomy, Clock, Handover, Live, Overview};
use crate::pages::routes;
use crate::prelude::*;
use crate::text::format;
use crate::ui::confirm::Confirmation;
use crate::ui::flow::switch;
use crate::ui::repair::Following;

pub fn shell() -> AnyView {
    let clock = Clock::provide();
    Address::provide();
    Handover::provide();
    Live::provide();
    Overview::provide(clock);
    Autonomy::provide();
    Confirmation::provide();
    Following::provide();
    let (overview, path) = (Overview::current(), Address::current().path);

    let main = NodeRef::<Main>::new();
    let focus_page = move || _ = main.get_untracked().map(|main| main.focus());
    // The link that led here may be gone, and a screen reader must learn that the page has changed.
    Effect::new(move |earlier: Option<()>| {
        path.track();
        if earlier.is_some() {
            focus_page();
            window().scroll_to_with_x_and_y(0.0, 0.0);
        }
    });
    view! {
        <button type="button" class="skip" on:click=move |_| focus_page()>"Skip to the page"</button>
        <div class="shell">
            {sidebar::sidebar()}
            <div class="sheet">
                {top_bar::top_bar()}
                {automation::banners()}
                <main node_ref=main tabindex="-1" class:disconnected=move || overview.is_disconnected()>
                    {move || disconnection(overview)}
                    {switch(move || path.get(), |path| routes::page(&path))}
                </main>
            </div>
        </div>
        {Following::current().dialog()}
        {Confirmation::current().dialog()}
    }
}

fn disconnection(overview: Overview) -> Option<AnyView> {
    let failure = overview.0.source.failure.get()?;
    let since = overview.read(|fleet| format::moment(fleet.at, fleet.at))?;
    let text = format!("{failure} This page shows how things were at {since} UTC, and keeps trying.");
    Some(view! { <p class="notice bad" role="alert" data-testid="disconnected">{text}</p> })
}
