//! Finds out who is here, and shows either the dashboard or the way into it.
//!
//! The sign-in form takes the place of whichever page was asked for and leaves the address alone,
//! so signing in leads back to that page with no redirect.

use gpuward_protocol::api::{OidcAnswer, OneTimeLink, Role, SessionState};
use leptos::task::spawn_local;

use crate::data::{Access, Address, Client, Failure};
use crate::pages::entrance::{self, BACK_FROM_PROVIDER, Ways};
use crate::prelude::*;
use crate::shell::shell;
use crate::ui::flow::show_if;

const SIGN_IN: &str = "/sign-in";
const SETUP: &str = "/setup";

#[component]
pub fn App() -> AnyView {
    let (client, ways) = (Client::provide(), Ways::provide());
    let check = Callback::new(move |()| {
        let link = take_link();
        spawn_local(async move {
            client.access.set(identify(client, ways, link).await.unwrap_or_else(Access::CheckFailed))
        });
    });
    check.run(());
    // Pasting a link over the same page changes only the fragment, and loads nothing.
    window_event_listener(leptos::ev::hashchange, move |_| {
        if matches!(path().as_str(), SIGN_IN | SETUP) {
            check.run(());
        }
    });

    let signed_in = move || matches!(*client.access.read(), Access::SignedIn(_));
    let dashboard = || {
        if matches!(path().as_str(), SIGN_IN | SETUP) {
            Address::replace("/");
        }
        shell()
    };
    (show_if(signed_in, dashboard), entrance::page(client, check)).into_any()
}

/// The secret of a one-time link, or of the way back from an identity provider.
enum Link {
    Provider(OidcAnswer),
    SignIn(String),
    Setup(String),
}

/// Reads the link's secret, and takes it out of the address bar and the history.
fn take_link() -> Option<Link> {
    if path() == BACK_FROM_PROVIDER {
        return entrance::take_answer().map(Link::Provider);
    }
    let token = location().hash().ok()?.strip_prefix('#')?.to_owned();
    let link = match path().as_str() {
        SIGN_IN => Link::SignIn(token),
        SETUP => Link::Setup(token),
        _ => return None,
    };
    Address::replace(&path());
    Some(link)
}

async fn identify(client: Client, ways: RwSignal<Ways>, link: Option<Link>) -> Result<Access, Failure> {
    let state: SessionState = client.get("/session".to_owned()).await?;
    ways.set(Ways { password: state.password_sign_in, single_sign_on: state.single_sign_on });
    // A link signs in an administrator, so it is worth more than any lesser session.
    let has_link = matches!(link, Some(Link::SignIn(_)));
    let session = state.session.filter(|session| !has_link || session.role == Role::Administrator);
    Ok(match (session, link) {
        (_, Some(Link::Provider(answer))) => entrance::finish_single_sign_on(client, answer).await,
        (Some(session), _) => Access::SignedIn(session),
        (None, Some(Link::SignIn(token))) => {
            match client.post("/session/link".to_owned(), OneTimeLink { token }).await {
                Ok(session) => Access::SignedIn(session),
                Err(failure) => Access::SignedOut { reason: Some(failure.to_string()) },
            }
        }
        (None, Some(Link::Setup(token))) if state.needs_setup => Access::NeedsSetup { token: Some(token) },
        (None, _) if state.needs_setup => Access::NeedsSetup { token: None },
        (None, _) => Access::SignedOut { reason: None },
    })
}

fn path() -> String {
    location().pathname().unwrap_or_default()
}
