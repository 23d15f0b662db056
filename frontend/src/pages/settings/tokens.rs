//! API tokens, and the join tokens that have been made.

use gpuward_protocol::api::{IssuedToken, NewToken, Role, Token, TokenKind};

use super::secret::shown_once;
use super::{expiry, lifetimes, roles};
use crate::data::{Clock, List, Operation};
use crate::pages::ROWS;
use crate::prelude::*;
use crate::ui::button::Destructive;
use crate::ui::flow::rows;
use crate::ui::form::{Field, Form, SelectField};
use crate::ui::layout::{Card, dim, text};
use crate::ui::states::{listed, outcome};
use crate::ui::table::Columns;
use crate::ui::tags::{Tone, tag};
use crate::ui::time;

const COLUMNS: Columns<7> =
    Columns(["Name", "Allows", "Made by", "Made (UTC)", "Last used", "Expires (UTC)", ""]);

pub fn card() -> AnyView {
    let tokens = List::<Token>::get(&[], ROWS, || "/tokens".to_owned());
    let removal = Operation::new();
    let table =
        move || COLUMNS.table(rows(tokens, |token| token.id.to_string(), move |token| row(token, removal)));
    view! {
        <Card title="Tokens">
            {listed(tokens, "There are no tokens.", table)}
            {outcome(removal)}
            {form()}
        </Card>
    }
}

fn row(token: &Token, operation: Operation) -> AnyView {
    let (allows, effect) = match (token.kind, token.role) {
        (TokenKind::Join, _) => {
            let labels: String = token.labels.iter().map(|(key, value)| format!(", {key}={value}")).collect();
            (format!("Joining hosts{labels}"), "No more hosts can join with it. Those that have carry on.")
        }
        (TokenKind::Api, role) => {
            (format!("The API, as {}", role.unwrap_or(Role::Viewer)), "Whatever uses it stops working.")
        }
    };
    let expires = match token.expires_at {
        None => text("Never"),
        Some(at) if at <= Clock::current().now_untracked() => tag(Tone::Warn, "Expired"),
        Some(at) => time::moment(at),
    };
    let question = format!("Revoke the token {}? {effect}", token.name);
    COLUMNS.row([
        text(&token.name),
        text(allows),
        text(&token.created_by),
        time::moment(token.created_at),
        token.last_used_at.map_or_else(|| dim("Never"), time::ago),
        expires,
        Destructive { label: "Revoke", role: Role::Administrator, question, operation }
            .deleting(format!("/tokens/{}", token.id)),
    ])
}

fn form() -> AnyView {
    let name = RwSignal::<String>::default();
    let (role, lifetime) = (RwSignal::new(Role::Viewer.to_string()), RwSignal::new("90".to_owned()));
    let (clock, operation, secret) = (Clock::current(), Operation::new(), RwSignal::new(None));
    let submit = move || {
        let body = NewToken {
            name: name.get_untracked(),
            kind: TokenKind::Api,
            role: role.get_untracked().parse().ok(),
            labels: Default::default(),
            expires_at: expiry(clock.now_untracked(), &lifetime.get_untracked()),
        };
        let show = move |issued: IssuedToken| {
            secret.set(Some(issued.secret));
            name.set(String::new());
        };
        operation.run_then(|client| client.post("/tokens".to_owned(), body), show);
    };
    view! {
        <Form operation submit="Make an API token" on_submit=submit>
            <Field label="API token’s name" value=name />
            <SelectField label="Role" options=roles() value=role />
            <SelectField label="Expires" options=lifetimes() value=lifetime />
        </Form>
        {shown_once("Send this in the Authorization header, after “Bearer”.", secret)}
    }
}
