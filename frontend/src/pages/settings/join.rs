//! Making a join token, and the command that installs and enrols a host with it.

use gpuward_protocol::api::{AuditEntry, Change, IssuedToken, NewToken, Role, TokenKind};

use super::automation::holding;
use super::secret::shown_once;
use super::{expiry, lifetimes};
use crate::data::{Clock, List, Operation, url};
use crate::pages::FEW_ROWS;
use crate::prelude::*;
use crate::text::format;
use crate::text::lists::parse_labels;
use crate::ui::button::role_note;
use crate::ui::flow::{rows, show_if};
use crate::ui::form::{Field, Form, SelectField, checkbox};
use crate::ui::layout::Card;
use crate::ui::states::listed;
use crate::ui::{links, time};

/// `command` is set once a token has been made.
pub fn card(command: RwSignal<Option<String>>) -> AnyView {
    let (clock, operation) = (Clock::current(), Operation::new());
    let now = clock.now_untracked();
    let name = RwSignal::new(format!("hosts-{}-{}", now.date_naive(), format::minute(now).replace(':', "")));
    let lifetime = RwSignal::new("7".to_owned());
    let (labels, allows_repairs) = (RwSignal::<String>::default(), RwSignal::new(false));
    let issued_at = RwSignal::<String>::default();

    let submit = move || {
        let labels = match parse_labels(&labels.get_untracked()) {
            Ok(labels) => labels,
            Err(mistake) => return operation.refuse(mistake),
        };
        let expires_at = expiry(clock.now_untracked(), &lifetime.get_untracked());
        let body =
            NewToken { name: name.get_untracked(), kind: TokenKind::Join, role: None, labels, expires_at };
        // Said either way, since a host that is installed again keeps what it is not told.
        let repairs = if allows_repairs.get_untracked() { "all" } else { "none" };
        let show = move |issued: IssuedToken| {
            let line = issued.install_command.map(|line| format!("{line} --allow-repairs={repairs}"));
            command.set(Some(line.unwrap_or(issued.secret)));
            issued_at.set(format::rfc3339(issued.token.created_at));
        };
        operation.run_then(|client| client.post("/tokens".to_owned(), body), show);
    };
    let form = role_note(Role::Administrator).unwrap_or_else(|| {
        view! {
            <Form operation submit="Make the command" testid="make-join-token" on_submit=submit>
                <Field label="Join token’s name" value=name />
                <SelectField label="Expires" options=lifetimes() value=lifetime />
                <Field label="Labels" value=labels example="rack=r12, pool=new" optional=true testid="join-labels" />
                {checkbox("Allow repairs on these hosts", allows_repairs)}
            </Form>
        }
    });
    view! {
        <Card title="Add hosts">
            <p class="dim">
                "One command fetches gpuward-agent from this server, installs it as a service and enrols the host. "
                "It serves any number of hosts, until its join token expires or is revoked."
            </p>
            {form}
            {shown_once("Run this command as root on each host.", command)}
            {show_if(move || !issued_at.read().is_empty(), move || arrivals(issued_at))}
            <details>
                <summary>"Upgrading, uninstalling and hosts with no systemd"</summary>
                <ul>
                    <li><code>"gpuward-agent upgrade"</code>" fetches this server’s agent. It needs no join token."</li>
                    <li><code>"gpuward-agent uninstall"</code>" removes the service. Then retire the host here."</li>
                    <li>
                        <code>"--no-start"</code>
                        " at the end of the command installs the files only, for a disk image or a host with no systemd."
                    </li>
                </ul>
            </details>
        </Card>
        {holding::offer()}
    }
}

/// The hosts that have joined since then, newest first.
fn arrivals(since: RwSignal<String>) -> AnyView {
    let path = move || url::with_query("/audit?action=host.enrolled", &[("from", Some(since.get()))]);
    let entries = List::<AuditEntry>::get(&[Change::Fleet], FEW_ROWS, path);
    let row = |entry: &AuditEntry| {
        let host = entry.host.as_ref().map(|host| links::host(host, entry.simulated));
        view! { <li data-testid="arrival">{host}" joined "{time::ago(entry.at)}</li> }
    };
    let list = move || view! { <ul class="arrivals">{rows(entries, |entry| entry.id.to_string(), row)}</ul> };
    view! { <div role="status" data-testid="arrivals">{listed(entries, "Waiting for a host to join…", list)}</div> }
}
