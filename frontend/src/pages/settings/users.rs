//! Who can sign in.

use gpuward_protocol::api::{BarredUser, MIN_PASSWORD_CHARS, NewRole, NewUser, PasswordReset, Role, User};

use super::roles;
use crate::data::{Client, List, Operation};
use crate::pages::ROWS;
use crate::pages::entrance::Ways;
use crate::prelude::*;
use crate::text::Words;
use crate::ui::button::{Button, Destructive};
use crate::ui::dialog::dialog;
use crate::ui::flow::{rows, show_if};
use crate::ui::form::{Field, Form, SelectField, checkbox};
use crate::ui::layout::{Card, dim, note, text};
use crate::ui::states::{listed, outcome};
use crate::ui::table::Columns;
use crate::ui::time;

const COLUMNS: Columns<5> = Columns(["Name", "Role", "Signs in with", "Added (UTC)", ""]);
const BARRED: Columns<4> = Columns(["Name", "Removed by", "Removed (UTC)", ""]);

pub fn card() -> AnyView {
    let users = List::<User>::get(&[], ROWS, || "/users".to_owned());
    let (editing, resetting, removing) = (Task::new(), Task::new(), Task::new());
    let row = move |user: &User| row(user, [editing, resetting, removing]);
    let table = move || COLUMNS.table(rows(users, |user| user.id.to_string(), row));
    let ways = Ways::current().get_untracked();
    view! {
        <Card title="Users">
            <p class="dim">
                "A viewer can look. An operator also runs repairs, releases holds and presses the global stop. "
                "An administrator also changes the settings."
                {ways.single_sign_on.then_some(" Single sign-on adds its users as they come, with the role of their groups.")}
            </p>
            <div data-testid="users">{listed(users, "There are no users.", table)}</div>
            {ways.password.then(new_user)}
            {editing.dialog("Change a role", role_form)}
            {resetting.dialog("Reset a password", password_form)}
            {removing.dialog("Remove a user", removal_form)}
        </Card>
        {ways.single_sign_on.then(barred)}
    }
}

/// A dialogue about one user. It lives outside the rows, which are redrawn.
#[derive(Clone, Copy)]
struct Task {
    user: StoredValue<Option<User>>,
    is_open: RwSignal<bool>,
}

impl Task {
    fn new() -> Self {
        Self { user: StoredValue::new(None), is_open: RwSignal::new(false) }
    }

    fn button(self, label: &'static str, user: &User) -> AnyView {
        let user = user.clone();
        Button::new(label).on_click(move || {
            self.user.set_value(Some(user.clone()));
            self.is_open.set(true);
        })
    }

    fn dialog(self, title: &'static str, form: fn(User, Self) -> AnyView) -> AnyView {
        dialog(title, self.is_open, move || self.user.get_value().map(|user| form(user, self)).into_any())
    }

    fn close(self) -> impl FnOnce(()) {
        move |()| self.is_open.set(false)
    }
}

fn row(user: &User, [editing, resetting, removing]: [Task; 3]) -> AnyView {
    let is_self = Client::current().session().is_some_and(|session| session.user == user.name);
    let is_local = user.issuer.is_none();
    let controls = view! {
        <span class="controls">
            {is_local.then(|| (editing.button("Change role", user), resetting.button("Reset password", user)))}
            {removing.button("Remove", user)}
        </span>
    };
    COLUMNS.row([
        text(&user.name),
        text(user.role.words()),
        text(if is_local { "A password" } else { "Single sign-on" }),
        time::moment(user.created_at),
        if is_self { dim("This is you") } else { controls },
    ])
}

fn role_form(user: User, task: Task) -> AnyView {
    let (operation, role) = (Operation::new(), RwSignal::new(user.role.to_string()));
    let submit = move || {
        let body = NewRole { role: role.get_untracked().parse().unwrap_or(Role::Viewer) };
        operation.run_then(|client| client.put(format!("/users/{}/role", user.id), body), task.close());
    };
    view! {
        <p>{format!("The new role holds at once for {}, and limits the tokens that they made.", user.name)}</p>
        <Form operation submit="Change it" testid="user-submit" on_submit=submit>
            <SelectField label="Role" options=roles() value=role testid="user-role" />
        </Form>
    }
}

fn password_form(user: User, task: Task) -> AnyView {
    let (operation, password) = (Operation::new(), RwSignal::<String>::default());
    let submit = move || {
        let body = PasswordReset { password: password.get_untracked() };
        operation.run_then(|client| client.put(format!("/users/{}/password", user.id), body), task.close());
    };
    view! {
        <p>{format!("{} is signed out everywhere. Tell them the new password, which they can then change.", user.name)}</p>
        <Form operation submit="Reset it" testid="user-submit" on_submit=submit>
            <Field
                label="New password"
                value=password
                kind="password"
                autocomplete="new-password"
                min_length=MIN_PASSWORD_CHARS
                testid="user-password"
            />
        </Form>
    }
}

fn removal_form(user: User, task: Task) -> AnyView {
    let (operation, revoke) = (Operation::new(), RwSignal::new(true));
    let submit = move || {
        let path = format!("/users/{}?keep_tokens={}", user.id, !revoke.get_untracked());
        operation.run_then(|client| client.delete(path), task.close());
    };
    view! {
        <p>{format!("Remove {}? They are signed out, and cannot sign in again.", user.name)}</p>
        <Form operation submit="Remove" testid="user-submit" on_submit=submit>
            {checkbox("Revoke the tokens that they made", revoke)}
        </Form>
    }
}

fn barred() -> AnyView {
    let users = List::<BarredUser>::get(&[], ROWS, || "/barred-users".to_owned());
    let operation = Operation::new();
    let row = move |user: &BarredUser| {
        let question = format!("Let {} sign in again, with the role of their groups?", user.name);
        let readmit = Destructive { label: "Let back in", role: Role::Administrator, question, operation };
        BARRED.row([
            text(&user.name),
            text(&user.barred_by),
            time::moment(user.barred_at),
            readmit.deleting(format!("/barred-users/{}", user.id)),
        ])
    };
    let table = move || BARRED.table(rows(users, |user| user.id.to_string(), row));
    let card = move || {
        view! {
            <Card title="Removed users">
                {note("Single sign-on refuses these people, whatever their groups.")}
                <div data-testid="barred-users">{listed(users, "There are none.", table)}</div>
                {outcome(operation)}
            </Card>
        }
    };
    show_if(move || users.listing.count() != Some(0), card)
}

fn new_user() -> AnyView {
    let (name, password) = (RwSignal::<String>::default(), RwSignal::<String>::default());
    let role = RwSignal::new(Role::Viewer.to_string());
    let operation = Operation::new();
    let submit = move || {
        let body = NewUser {
            name: name.get_untracked(),
            password: password.get_untracked(),
            role: role.get_untracked().parse().unwrap_or(Role::Viewer),
        };
        let clear = move |()| {
            name.set(String::new());
            password.set(String::new());
        };
        operation.run_then(|client| client.submit("/users".to_owned(), body), clear);
    };
    view! {
        <Form operation submit="Add a user" on_submit=submit>
            <Field label="User’s name" value=name />
            <Field
                label="Password"
                value=password
                kind="password"
                autocomplete="new-password"
                min_length=MIN_PASSWORD_CHARS
            />
            <SelectField label="Role" options=roles() value=role />
        </Form>
    }
}
