//! Operators' own rules: a metric past a threshold, or a GPU that is claimed and idle.

mod editor;

use gpuward_protocol::FindingKind;
use gpuward_protocol::api::{Change, HostSelector, NewRule, Role, Rule, Trigger};

use crate::data::{Client, List, Operation};
use crate::pages::ROWS;
use crate::prelude::*;
use crate::text::{format, lists};
use crate::ui::button::{Button, Destructive};
use crate::ui::dialog::dialog;
use crate::ui::flow::rows;
use crate::ui::layout::{Card, note, text};
use crate::ui::links::link;
use crate::ui::states::{listed, outcome};
use crate::ui::table::Columns;
use crate::ui::tags::{self, Tone, tag};

const COLUMNS: Columns<6> = Columns(["Name", "When", "Hosts", "Severity", "State", ""]);

pub fn tab() -> AnyView {
    let rules = List::<Rule>::get(&[Change::Automation, Change::Incidents], ROWS, || "/rules".to_owned());
    let (edited, is_open) = (RwSignal::new(None::<Rule>), RwSignal::new(false));
    let edit = move |rule: Option<Rule>| {
        edited.set(rule);
        is_open.set(true);
    };
    let (operation, may_edit) = (Operation::new(), Client::current().has_role(Role::Operator));
    let line = move |rule: &Rule| row(rule, may_edit.then(|| controls(rule, operation, edit)).into_any());
    let table = move || COLUMNS.table(rows(rules, |rule| rule.id.to_string(), line));
    let add = Button::new("Add a rule").needs(Role::Operator).testid("add-rule").on_click(move || edit(None));
    view! {
        <Card title="Rules" aside=add>
            {note("A rule opens one incident on each host where a GPU meets it. It never takes a GPU out of service or starts a repair.")}
            <div data-testid="rules">{listed(rules, "There are no rules.", table)}</div>
            {outcome(operation)}
            {dialog("Rule", is_open, move || editor::form(edited.get_untracked(), is_open))}
        </Card>
    }
}

fn row(rule: &Rule, controls: AnyView) -> AnyView {
    let state = if rule.enabled { tag(Tone::Active, "On") } else { tag(Tone::Plain, "Off") };
    let kind = if rule.trigger == Trigger::Idle { FindingKind::IdleHolder } else { FindingKind::Threshold };
    let incidents = (rule.open_incidents > 0).then(|| {
        link(format!("/incidents?kind={kind}"), format::count(rule.open_incidents, "open incident"))
    });
    COLUMNS.row([
        view! { <b>{rule.name.clone()}</b> },
        text(rule.settings()),
        text(hosts(&rule.hosts)),
        tags::severity(rule.severity),
        (state, " ", incidents).into_any(),
        controls,
    ])
}

fn hosts(hosts: &HostSelector) -> String {
    match (hosts.labels.is_empty(), hosts.names.is_empty()) {
        (true, true) => "Every host".to_owned(),
        (false, true) => lists::show_labels(&hosts.labels),
        (true, false) => lists::first_few(&hosts.names),
        (false, false) => {
            format!("{}, and {}", lists::show_labels(&hosts.labels), lists::first_few(&hosts.names))
        }
    }
}

fn controls(rule: &Rule, operation: Operation, edit: impl Fn(Option<Rule>) + Send + 'static) -> AnyView {
    let (path, own) = (format!("/rules/{}", rule.id), rule.clone());
    let question = format!("Delete the rule {}? Its open incidents end.", rule.name);
    let delete =
        Destructive { label: "Delete", role: Role::Operator, question, operation }.deleting(path.clone());
    let switched = NewRule { enabled: !rule.enabled, ..rule.settings() };
    let switch = Button::new(if rule.enabled { "Turn off" } else { "Turn on" })
        .on_click(move || operation.run(|client| client.put(path.clone(), switched.clone())));
    let edit = Button::new("Edit").on_click(move || edit(Some(own.clone())));
    view! { <span class="controls">{switch}{edit}{delete}</span> }
}
