//! The sections, the theme and the account. On a phone they fold into a menu.

use super::{password, theme};
use crate::data::{Access, Address, Client, Live, Operation, Overview};
use crate::pages::routes::{SECTIONS, Section};
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::button::Button;
use crate::ui::states::outcome;
use crate::ui::tags::tag;

pub fn sidebar() -> AnyView {
    let is_open = RwSignal::new(false);
    view! {
        <aside class="sidebar">
            <a class="brand" href="/">"gpuward"</a>
            <button
                type="button"
                class="menu"
                data-testid="menu"
                aria-expanded=move || is_open.get().to_string()
                on:click=move |_| is_open.set(!is_open.get())
            >
                "Menu"
            </button>
            <nav aria-label="Sections" on:click=move |_| is_open.set(false)>
                {SECTIONS.iter().map(entry).collect_view()}
            </nav>
            <footer>{theme::switch()}{account()}</footer>
        </aside>
    }
}

fn entry(section: &'static Section) -> AnyView {
    let (overview, path) = (Overview::current(), Address::current().path);
    let current = move || section.holds(&path.get()).then_some("page");
    let badge = move || {
        let (count, tone) = overview.read(section.badge?)?;
        (count > 0).then(|| tag(tone, format::number(count)))
    };
    view! { <a href=section.href() data-testid="section" aria-current=current>{section.label}{badge}</a> }
}

fn account() -> AnyView {
    let (client, operation) = (Client::current(), Operation::new());
    Live::current().pause_while(operation.busy);
    let sign_out = move || {
        let signed_out = move |()| client.access.set(Access::SignedOut { reason: None });
        operation.run_then(|client| client.delete("/session".to_owned()), signed_out);
    };
    let user =
        client.session().map(|session| view! { <p>{session.user}<small>{session.role.words()}</small></p> });
    view! {
        <div class="account">
            {user}
            <div class="controls">
                {password::button()}
                {Button::new("Sign out").testid("sign-out").running(operation).on_click(sign_out)}
            </div>
            {outcome(operation)}
        </div>
    }
}
