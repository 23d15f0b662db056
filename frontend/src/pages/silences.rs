//! Silences that match many incidents.

use chrono::TimeDelta;
use gpuward_protocol::api::{Change, HostSelector, NewSilence, Role, Silence};
use gpuward_protocol::{Class, FindingKind};

use super::incident::triage::SILENCES;
use super::{FEW_ROWS, ROWS};
use crate::data::{Clock, List, Operation};
use crate::prelude::*;
use crate::text::{Words, format, lists};
use crate::ui::button::{Button, Destructive};
use crate::ui::dialog::dialog;
use crate::ui::flow::rows;
use crate::ui::form::{Field, Form, SelectField, options, options_or};
use crate::ui::layout::{Card, PageHeading, dim, note, text};
use crate::ui::states::{listed, outcome};
use crate::ui::table::Columns;
use crate::ui::{links, suggestions, time};

const ACTIVE: Columns<6> = Columns(["Matches", "Reason", "Owner", "Ends", "Mutes", ""]);
const ENDED: Columns<5> = Columns(["Matched", "Reason", "Owner", "Ended", "By"]);

pub fn page() -> AnyView {
    let list = |is_active: bool, limit| {
        List::<Silence>::get(&[Change::Incidents], limit, move || format!("/silences?active={is_active}"))
    };
    let (active, ended) = (list(true, ROWS), list(false, FEW_ROWS));
    let (is_open, ending) = (RwSignal::new(false), Operation::new());
    let key = |silence: &Silence| silence.id.to_string();
    let active_table = move || ACTIVE.table(rows(active, key, move |silence| active_row(silence, ending)));
    let ended_table = move || ENDED.table(rows(ended, key, ended_row));
    let add = Button::new("Add a silence").class("primary").testid("new-silence").needs(Role::Operator);
    view! {
        <PageHeading title="Silences">{add.on_click(move || is_open.set(true))}</PageHeading>
        {dialog("Add a silence", is_open, move || form(is_open))}
        <Card title="In force" aside=time::zone_note()>
            {listed(active, "None is in force.", active_table)}
            {outcome(ending)}
        </Card>
        <Card title="Ended">{listed(ended, "None has ended yet.", ended_table)}</Card>
    }
}

fn scope(silence: &Silence) -> AnyView {
    let hosts = [lists::show_labels(&silence.hosts.labels), lists::first_few(&silence.hosts.names)];
    let hosts = hosts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" and ");
    let fault = [
        silence.kind.map(|kind| kind.to_string()),
        silence.code.map(|code| format!("code {code}")),
        silence.class.map(|class| class.words().to_owned()),
    ];
    view! {
        <div data-testid="silence" data-active=silence.active.to_string()>
            <b>{if hosts.is_empty() { "Every host".to_owned() } else { hosts }}</b>" "
            <small class="parts">{fault.into_iter().flatten().map(|part| view! { <span>{part}</span> }).collect_view()}</small>
        </div>
    }
}

fn active_row(silence: &Silence, operation: Operation) -> AnyView {
    let (id, muted) = (silence.id, format::count(silence.incidents, "incident"));
    let question = "End this silence? What it muted and is still open is announced now.".to_owned();
    let end = Destructive { label: "End", role: Role::Operator, question, operation };
    ACTIVE.row([
        scope(silence),
        text(&silence.reason),
        text(&silence.created_by),
        time::moment(silence.ends_at),
        links::link(format!("/incidents?silence={id}"), muted),
        view! { <span data-testid="end-silence">{end.posting(format!("/silences/{id}/end"))}</span> },
    ])
}

fn ended_row(silence: &Silence) -> AnyView {
    ENDED.row([
        scope(silence),
        text(&silence.reason),
        text(&silence.created_by),
        time::moment(silence.ends_at),
        silence.ended_by.as_ref().map_or_else(|| dim("It ran out"), text),
    ])
}

fn form(is_open: RwSignal<bool>) -> AnyView {
    let [labels, names, kind, code, class, reason, minutes] =
        ["", "", "", "", "", "", SILENCES[0].0].map(|text| RwSignal::new(text.to_owned()));
    let (operation, clock) = (Operation::new(), Clock::current());
    let silence = move || -> Result<_, String> {
        let code = Some(code.get_untracked().trim().to_owned()).filter(|code| !code.is_empty());
        Ok(NewSilence {
            hosts: HostSelector {
                names: lists::words_in(&names.get_untracked()).map(str::to_owned).collect(),
                labels: lists::parse_labels(&labels.get_untracked())?,
            },
            kind: kind.get_untracked().parse().ok(),
            code: code
                .map(|code| code.parse())
                .transpose()
                .map_err(|_| "The code is a number, such as 79.")?,
            class: class.get_untracked().parse().ok(),
            reason: reason.get_untracked(),
            ends_at: clock.now_untracked()
                + TimeDelta::minutes(minutes.get_untracked().parse().unwrap_or_default()),
        })
    };
    let submit = move || match silence() {
        Ok(body) => {
            operation
                .run_then(|client| client.submit("/silences".to_owned(), body), move |()| is_open.set(false));
        }
        Err(mistake) => operation.refuse(mistake),
    };
    let kinds = options_or("Any kind", FindingKind::ALL.iter().map(|it| (it.as_str(), it.as_str())));
    let classes = options_or("Any cause", Class::ALL.iter().map(|it| (it.as_str(), it.words())));
    view! {
        {note("No channel hears of the incidents that match, now or later, until it ends. What is still open then is \
               announced. Repairs and holds go on. Leave both host fields empty for every host.")}
        <Form operation submit="Silence them" on_submit=submit testid="add-silence">
            <Field label="Hosts with all of these labels" value=labels example="rack=r12" suggestions=suggestions::LABELS optional=true testid="host-labels" />
            {suggestions::labels()}
            <Field label="And these hosts, by name" value=names example="gpu-01, gpu-02" optional=true />
            <SelectField label="Kind" options=kinds value=kind />
            <Field label="Xid, SXid or CUDA code" value=code example="79" optional=true testid="silence-code" />
            <SelectField label="Cause" options=classes value=class />
            <Field label="Reason" value=reason example="Risers on order" testid="silence-reason" />
            <SelectField label="For" options=options(SILENCES) value=minutes />
        </Form>
    }
}
