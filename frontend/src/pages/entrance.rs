//! Signing in, and making the first administrator.

use gpuward_protocol::api::{
    FirstAdministrator, MIN_PASSWORD_CHARS, OidcAnswer, OidcPage, OidcSession, OidcStart, SignIn,
};
use web_sys::UrlSearchParams;

use crate::data::{Access, Address, Client, Operation};
use crate::prelude::*;
use crate::ui::button::Button;
use crate::ui::form::{Field, Form};
use crate::ui::layout::{note, set_title};
use crate::ui::states::{notice, outcome, problem};
use crate::ui::tags::Tone;

/// The page to which an identity provider sends the browser back.
pub const BACK_FROM_PROVIDER: &str = "/sign-in/oidc";

/// The ways to sign in that the server offers.
#[derive(Clone, Copy, Default)]
pub struct Ways {
    pub password: bool,
    pub single_sign_on: bool,
}

impl Ways {
    pub fn provide() -> RwSignal<Self> {
        let ways = RwSignal::default();
        provide_context(ways);
        ways
    }

    pub fn current() -> RwSignal<Self> {
        expect_context()
    }
}

/// Empty while someone is signed in. `check` asks the server again who that is.
pub fn page(client: Client, check: Callback<()>) -> AnyView {
    (move || match client.access.get() {
        Access::SignedIn(_) => None,
        Access::Checking => Some(view! { <p class="loading entrance" role="status">"Loading…"</p> }),
        Access::CheckFailed(failure) => {
            let retry = view! { <button type="button" on:click=move |_| check.run(())>"Try again"</button> };
            Some(frame("Not connected", (problem(failure.to_string()), retry).into_any()))
        }
        Access::NeedsSetup { token: Some(token) } => {
            Some(frame("Create the first administrator", setup(client, token)))
        }
        Access::NeedsSetup { token: None } => {
            // Other users can exist already, as when they were added with an administrator's token.
            let advice = "No administrator has a password yet. Open the one-time link that the server printed \
                          when it started, or sign in if you have been given an account.";
            Some(frame("Not set up yet", (note(advice), sign_in(client, None)).into_any()))
        }
        Access::SignedOut { reason } => Some(frame("Sign in", sign_in(client, reason))),
    })
    .into_any()
}

fn frame(title: &'static str, content: AnyView) -> AnyView {
    set_title(title);
    view! {
        <main class="entrance">
            <p class="brand">"gpuward"</p>
            <section class="card"><h1>{title}</h1>{content}</section>
        </main>
    }
}

fn sign_in(client: Client, reason: Option<String>) -> AnyView {
    let ways = Ways::current().get_untracked();
    view! {
        {reason.map(|reason| view! { <div data-testid="sign-in-reason">{notice(Tone::Warn, reason)}</div> })}
        {ways.single_sign_on.then(single_sign_on)}
        {(ways.single_sign_on && ways.password).then(|| note("Or, with an account of this server’s own:"))}
        {ways.password.then(|| by_password(client))}
    }
}

fn single_sign_on() -> AnyView {
    let operation = Operation::new();
    let begin = move || {
        let here = location();
        let page = [here.pathname(), here.search(), here.hash()].into_iter().flatten().collect();
        let body = OidcStart { return_to: Some(page) };
        let leave = |page: OidcPage| _ = location().assign(&page.url);
        operation.run_then(|client| client.post("/session/oidc".to_owned(), body), leave);
    };
    let button = Button::new("Sign in with single sign-on").class("primary").testid("single-sign-on");
    (button.running(operation).on_click(begin), outcome(operation)).into_any()
}

/// Reads what the provider sent, and takes it out of the address bar and the history.
pub fn take_answer() -> Option<OidcAnswer> {
    let query = UrlSearchParams::new_with_str(&location().search().ok()?).ok()?;
    Address::replace("/");
    Some(OidcAnswer {
        state: query.get("state")?,
        code: query.get("code"),
        error: query.get("error"),
        error_description: query.get("error_description"),
    })
}

pub async fn finish_single_sign_on(client: Client, answer: OidcAnswer) -> Access {
    match client.post("/session/oidc/callback".to_owned(), answer).await {
        Ok(OidcSession { session, return_to }) => {
            Address::replace(&return_to);
            Access::SignedIn(session)
        }
        Err(failure) => Access::SignedOut { reason: Some(failure.to_string()) },
    }
}

fn by_password(client: Client) -> AnyView {
    let (name, password) = (RwSignal::default(), RwSignal::default());
    let operation = Operation::new();
    let submit = move || {
        let body = SignIn { name: name.get_untracked(), password: password.get_untracked() };
        let enter = move |session| client.access.set(Access::SignedIn(session));
        operation.run_then(|client| client.post("/session".to_owned(), body), enter);
    };
    view! {
        <Form operation submit="Sign in" testid="sign-in-submit" on_submit=submit>
            <Field label="Name" value=name autocomplete="username" testid="sign-in-name" />
            <Field
                label="Password"
                value=password
                kind="password"
                autocomplete="current-password"
                testid="sign-in-password"
            />
        </Form>
    }
}

fn setup(client: Client, token: String) -> AnyView {
    let (name, password, repeated) =
        (RwSignal::default(), RwSignal::default(), RwSignal::<String>::default());
    let operation = Operation::new();
    let submit = move || {
        let password = password.get_untracked();
        if password != repeated.get_untracked() {
            return operation.refuse("The two passwords differ.".to_owned());
        }
        let body = FirstAdministrator { token: token.clone(), name: name.get_untracked(), password };
        let enter = move |session| client.access.set(Access::SignedIn(session));
        operation.run_then(|client| client.post("/setup".to_owned(), body), enter);
    };
    view! {
        <Form operation submit="Create and sign in" testid="setup-submit" on_submit=submit>
            <Field label="Name" value=name autocomplete="username" testid="setup-name" />
            <Field
                label="Password"
                value=password
                kind="password"
                autocomplete="new-password"
                min_length=MIN_PASSWORD_CHARS
                testid="setup-password"
            />
            <Field
                label="Password again"
                value=repeated
                kind="password"
                autocomplete="new-password"
                testid="setup-repeat"
            />
        </Form>
    }
}
