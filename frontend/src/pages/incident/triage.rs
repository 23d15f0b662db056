//! What people make of an incident: acknowledging, assigning, silencing and closing it.

use gpuward_protocol::api::{
    Assignee, Assignment, Incident, IncidentDetail, IncidentState, NewIncidentSilence, Page, Resolution, Role,
};

use crate::data::{Client, Operation, Query, url};
use crate::prelude::*;
use crate::ui::button::{Button, role_note};
use crate::ui::dialog::dialog;
use crate::ui::flow::{show_if, switch};
use crate::ui::form::{Field, Form, SelectField, options};
use crate::ui::layout::note;
use crate::ui::states::outcome;
use crate::ui::tags::{Tone, tag};
use crate::ui::time;

pub const SILENCES: [(&str, &str); 6] = [
    ("60", "1 hour"),
    ("240", "4 hours"),
    ("480", "8 hours"),
    ("1440", "1 day"),
    ("4320", "3 days"),
    ("10080", "1 week"),
];

/// Who has it, and what they have said of it.
pub fn standing(incident: &Incident) -> AnyView {
    let by =
        |words, name: &Option<String>| name.as_ref().map(|name| tag(Tone::Plain, format!("{words} {name}")));
    let silence = incident
        .silenced_until
        .map(|until| view! { <span class="tag active">"Silenced until "{time::moment_utc(until)}</span> });
    let matched =
        incident.silence_id.map(|_| view! { <a class="tag active" href="/silences">"Silenced"</a> });
    let false_alarm = incident.false_alarm.then(|| tag(Tone::Plain, "False alarm"));
    [
        false_alarm,
        by("Acknowledged by", &incident.acknowledged_by),
        by("Assigned to", &incident.assignee),
        silence,
        matched,
    ]
    .into_any()
}

/// Those who can be chosen, and `chosen` even if it no longer can. A viewer is not told who they are.
pub fn assignee_names(chosen: impl Fn() -> Option<String> + Send + Sync + 'static) -> Memo<Vec<String>> {
    let may_ask = Client::current().has_role(Role::Operator);
    let known = may_ask.then(|| Query::<Page<Assignee>>::get(&[], || "/assignees?limit=1000".to_owned()));
    Memo::new(move |_| {
        let names =
            known.and_then(|known| known.read(|page| page.items.iter().map(|it| it.name.clone()).collect()));
        let mut names: Vec<_> = names.unwrap_or_default();
        names.extend(chosen().filter(|name| !names.contains(name)));
        names
    })
}

#[derive(Clone, Copy)]
struct Triage {
    detail: Memo<IncidentDetail>,
    operation: Operation,
    is_allowed: bool,
}

pub fn controls(detail: Memo<IncidentDetail>) -> AnyView {
    let refusal = role_note(Role::Operator);
    let triage = Triage { detail, operation: Operation::new(), is_allowed: refusal.is_none() };
    let is = move |wanted: fn(&Incident) -> bool| move || wanted(&detail.read().incident);
    let while_open = move || {
        view! {
            {show_if(is(|it| it.acknowledged_by.is_none()), move || triage.acknowledge())}
            {show_if(is(|it| it.acknowledged_by.is_some()), move || triage.undo("Unacknowledge", "acknowledgement"))}
            {triage.asking("Assign", "assign", "Assign this incident", Triage::assign)}
            {show_if(is(|it| it.silenced_until.is_some()), move || triage.undo("End the silence", "silence"))}
            {show_if(
                is(|it| it.silenced_until.is_none() && it.parent_id.is_none()),
                move || triage.asking("Silence", "silence", "Silence this incident", Triage::silence),
            )}
        }
    };
    let can_close = is(|it| it.state == IncidentState::Open && it.hosts_under().is_none());
    let can_dismiss =
        is(|it| it.state != IncidentState::Repairing && it.hosts_under().is_none() && !it.false_alarm);
    view! {
        <div class="controls" role="group" aria-label="Triage">
            {show_if(is(|it| it.resolved_at.is_none()), while_open)}
            {show_if(can_close, move || triage.asking("Resolve", "resolve", "Resolve by hand", Triage::resolve))}
            {show_if(can_dismiss, move || triage.asking("False alarm", "false-alarm", "Mark as a false alarm", Triage::dismiss))}
            {refusal}
        </div>
        {outcome(triage.operation)}
    }
}

impl Triage {
    fn path(self, part: &str) -> String {
        format!("{}/{part}", url::incident(self.detail.read_untracked().incident.id))
    }

    fn button(self, label: &'static str, testid: &'static str) -> Button {
        Button::new(label).testid(testid).disabled_if(move || !self.is_allowed)
    }

    fn acknowledge(self) -> AnyView {
        let on_click = move || self.operation.run(|client| client.command(self.path("acknowledgement")));
        self.button("Acknowledge", "acknowledge").running(self.operation).on_click(on_click)
    }

    fn undo(self, label: &'static str, part: &'static str) -> AnyView {
        let on_click = move || self.operation.run(|client| client.delete(self.path(part)));
        self.button(label, "undo").running(self.operation).on_click(on_click)
    }

    /// A button and its dialogue. `form` is given what keeps that open.
    fn asking(
        self,
        label: &'static str,
        testid: &'static str,
        title: &'static str,
        form: fn(Self, RwSignal<bool>) -> AnyView,
    ) -> AnyView {
        let is_open = RwSignal::new(false);
        let content = move || form(Self { operation: Operation::new(), ..self }, is_open);
        (self.button(label, testid).on_click(move || is_open.set(true)), dialog(title, is_open, content))
            .into_any()
    }

    fn assign(self, is_open: RwSignal<bool>) -> AnyView {
        let (operation, present) = (self.operation, self.detail.read_untracked().incident.assignee.clone());
        let value = RwSignal::new(present.clone().unwrap_or_default());
        let names = assignee_names(move || present.clone());
        let choice = move |_| {
            let mut choices = options([("", "Nobody")]);
            choices.extend(names.read().iter().map(|name| (name.clone(), name.clone())));
            view! { <SelectField label="To" options=choices value /> }
        };
        let submit = move || {
            let body = Assignment { assignee: Some(value.get_untracked()).filter(|name| !name.is_empty()) };
            operation
                .run_then(|client| client.put(self.path("assignee"), body), move |()| is_open.set(false));
        };
        view! {
            <Form operation submit="Assign" on_submit=submit testid="triage-submit">
                <div data-testid="assignee">{switch(move || names.read().join("\n"), choice)}</div>
            </Form>
        }
    }

    fn silence(self, is_open: RwSignal<bool>) -> AnyView {
        let (operation, value) = (self.operation, RwSignal::new(SILENCES[0].0.to_owned()));
        let submit = move || {
            let body = NewIncidentSilence { minutes: value.get_untracked().parse().unwrap_or_default() };
            operation
                .run_then(|client| client.submit(self.path("silence"), body), move |()| is_open.set(false));
        };
        let effect = "No channel hears of it until then, unless it is resolved. If it is still open afterwards, it is \
                      announced again. Repairs and holds go on.";
        view! {
            {note(effect)}
            <Form operation submit="Silence" on_submit=submit testid="triage-submit">
                <SelectField label="For" options=options(SILENCES) value />
            </Form>
        }
    }

    fn resolve(self, is_open: RwSignal<bool>) -> AnyView {
        let effect = "For a fault that was dealt with elsewhere. If it is still there, this is refused or a new incident opens.";
        self.close("resolve", "Resolve", effect, is_open)
    }

    fn dismiss(self, is_open: RwSignal<bool>) -> AnyView {
        let effect = "This closes it and keeps it out of repeat offenders, probation and reliability figures. The same \
                      readings open nothing for a day, but a new error does. It cannot be undone.";
        self.close("false-alarm", "Mark as a false alarm", effect, is_open)
    }

    fn close(
        self,
        part: &'static str,
        verb: &'static str,
        effect: &'static str,
        is_open: RwSignal<bool>,
    ) -> AnyView {
        let (operation, reason) = (self.operation, RwSignal::<String>::default());
        let submit = move || {
            let body = Resolution { reason: reason.get_untracked() };
            operation.run_then(|client| client.submit(self.path(part), body), move |()| is_open.set(false));
        };
        let holds = !self.detail.read_untracked().holds.is_empty();
        view! {
            {note(effect)}
            {holds.then(|| view! { <p class="notice warn">"Its GPUs stay on hold until someone releases them."</p> })}
            <Form operation submit=verb on_submit=submit testid="triage-submit">
                <Field label="Reason" value=reason testid="triage-reason" />
            </Form>
        }
    }
}
