//! Changing one's own password.

use gpuward_protocol::api::{MIN_PASSWORD_CHARS, PasswordChange, Session, SignInMethod};

use crate::data::{Access, Client, Operation};
use crate::pages::entrance::Ways;
use crate::prelude::*;
use crate::ui::button::Button;
use crate::ui::dialog::dialog;
use crate::ui::flow::show_if;
use crate::ui::form::{Field, Form};
use crate::ui::states::notice;
use crate::ui::tags::Tone;

/// Nothing for someone who has no password here.
pub fn button() -> Option<AnyView> {
    let session = Client::current().session()?;
    if session.method == SignInMethod::Oidc || !Ways::current().get_untracked().password {
        return None;
    }
    let is_open = RwSignal::new(false);
    Some(view! {
        {Button::new("Password").testid("own-password").on_click(move || is_open.set(true))}
        {dialog("Change your password", is_open, content)}
    })
}

fn content() -> AnyView {
    let is_done = RwSignal::new(false);
    let done = || {
        let message = notice(Tone::Plain, "Your password is changed, and your other sessions have ended.");
        view! { <div role="status" data-testid="password-changed">{message}</div> }
    };
    (show_if(move || !is_done.get(), move || form(is_done)), show_if(move || is_done.get(), done)).into_any()
}

fn form(is_done: RwSignal<bool>) -> AnyView {
    let (client, operation) = (Client::current(), Operation::new());
    let [current, new, repeated] = [(); 3].map(|()| RwSignal::<String>::default());
    // Whoever came by a one-time link may never have had one.
    let needs_current = client.session().is_some_and(|session| session.method == SignInMethod::Password);
    let submit = move || {
        let new_password = new.get_untracked();
        if new_password != repeated.get_untracked() {
            return operation.refuse("The two passwords differ.".to_owned());
        }
        let body =
            PasswordChange { current_password: needs_current.then(|| current.get_untracked()), new_password };
        let changed = move |()| {
            if let Some(session) = client.session() {
                client.access.set(Access::SignedIn(Session { method: SignInMethod::Password, ..session }));
            }
            is_done.set(true);
        };
        operation.run_then(|client| client.put("/session/password".to_owned(), body), changed);
    };
    let ask_current = needs_current.then(|| {
        view! {
            <Field
                label="Current password"
                value=current
                kind="password"
                autocomplete="current-password"
                testid="password-current"
            />
        }
    });
    view! {
        <Form operation submit="Change it" testid="password-submit" on_submit=submit>
            {ask_current}
            <Field
                label="New password"
                value=new
                kind="password"
                autocomplete="new-password"
                min_length=MIN_PASSWORD_CHARS
                testid="password-new"
            />
            <Field
                label="New password again"
                value=repeated
                kind="password"
                autocomplete="new-password"
                testid="password-repeat"
            />
        </Form>
    }
}
