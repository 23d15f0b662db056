//! Where alerts go, and whether they arrived.

mod deliveries;
mod editor;
mod wording;

use std::sync::Arc;

use gpuward_protocol::api::{Change, Channel, ChannelKind, ChannelTest, CreatedChannel, Role};
use web_sys::Element;

use self::editor::Editor;
use super::secret::shown_once;
use crate::data::{List, Operation};
use crate::pages::ROWS;
use crate::prelude::*;
use crate::ui::button::{Button, Destructive};
use crate::ui::flow::{draw, each, show_if};
use crate::ui::layout::{Card, note};
use crate::ui::states::{loaded, notice, outcome};
use crate::ui::tags::Tone;

const SIGNED: &str = "The receiver checks Standard Webhooks signatures with this secret.";
const ROTATED: &str = "Give the receiver this new secret within a day. Until then the old one signs too.";

pub fn cards() -> AnyView {
    let all = List::<Channel>::get(&[Change::Incidents], ROWS, || "/channels".to_owned());
    let only = move |power_cycles: bool| -> Vec<_> {
        all.items().into_iter().filter(|it| (it.kind == ChannelKind::PowerCycle) == power_cycles).collect()
    };
    let list = move |power_cycles: bool, editor: Editor| {
        let channels =
            each(move || only(power_cycles), |it| it.id.to_string(), move |it| channel(it, editor));
        (channels, shown_once(SIGNED, editor.secret), editor.dialog()).into_any()
    };
    loaded(all.listing.query, move |_| {
        let (alerts, power) = (Editor::new(ChannelKind::Slack), Editor::new(ChannelKind::PowerCycle));
        let nobody = || notice(Tone::Warn, "There is none, so nobody is told when an incident opens.");
        let add = Button::new("Add a channel").class("primary").testid("add-channel");
        let add = add.on_click(move || alerts.open(None));
        let add_endpoint = show_if(
            move || only(true).is_empty(),
            move || Button::new("Add the endpoint").on_click(move || power.open(None)),
        );
        view! {
            <Card title="Alert channels" aside=add>
                {show_if(move || only(false).is_empty(), nobody)}
                {list(false, alerts)}
            </Card>
            <Card title="Power-cycle webhook" aside=add_endpoint>
                {note("gpuward talks to no BMC. Name one endpoint that does, and an operator can ask it to cycle a host \
                       that has not come back from a reboot. Nothing sends that unasked.")}
                {list(true, power)}
            </Card>
        }
    })
}

fn channel(channel: Memo<Channel>, editor: Editor) -> AnyView {
    let Channel { id, kind, .. } = channel.get_untracked();
    let (operation, is_open) = (Operation::new(), RwSignal::new(false));
    let (tested, secret) = (RwSignal::new(None::<ChannelTest>), RwSignal::new(None));

    let test = move || {
        tested.set(None);
        let path = format!("/channels/{id}/test");
        operation.run_then(|client| client.post(path, ()), move |result| tested.set(Some(result)));
    };
    let test = (kind != ChannelKind::PowerCycle)
        .then(|| Button::new("Test").testid("test-channel").running(operation).on_click(test));
    let edit = Button::new("Edit").testid("edit-channel");
    let edit = edit.on_click(move || editor.open(Some(channel.get_untracked())));
    let rotate = move || {
        let (path, show) =
            (format!("/channels/{id}/secret"), move |new: CreatedChannel| secret.set(new.secret));
        operation.run_then(|client| client.post(path, ()), show);
    };
    let asking_first = move |channel: &Channel| {
        let (name, role) = (&channel.name, Role::Administrator);
        let question =
            format!("Make a new signing secret for {name}? The present one stops working in a day.");
        let rotation = Destructive { label: "New secret", role, question, operation };
        let question = format!("Remove the channel {name}? Nothing more is sent to it.");
        let removal = Destructive { label: "Remove", role, question, operation };
        (
            kind.is_signed().then(|| rotation.calling(Arc::new(rotate))),
            removal.deleting(format!("/channels/{id}")),
        )
            .into_any()
    };
    let result = move || {
        let ChannelTest { delivered, answer } = tested.get()?;
        let (tone, verdict) = if delivered { (Tone::Good, "went through") } else { (Tone::Bad, "failed") };
        Some(
            view! { <div role="status" data-testid="test-result">{notice(tone, format!("The test {verdict}. {answer}"))}</div> },
        )
    };
    view! {
        <div class="channel" data-testid="channel">
            <header>
                {draw(channel, summary)}
                <div class="controls">{test}{edit}{draw(channel, asking_first)}</div>
            </header>
            {draw(channel, move |channel| trouble(channel, operation, tested.read().is_some()))}
            {outcome(operation)}
            {result}
            {shown_once(ROTATED, secret)}
            <details on:toggle=move |event| is_open.set(event_target::<Element>(&event).has_attribute("open"))>
                <summary data-testid="deliveries">"Deliveries"</summary>
                {show_if(move || is_open.get(), move || deliveries::log(id, kind))}
            </details>
        </div>
    }
}

fn summary(channel: &Channel) -> AnyView {
    let parts = wording::parts(channel).into_iter().map(|part| view! { <span>{part}</span> });
    view! { <p><b>{channel.name.clone()}</b>" "<small class="parts">{parts.collect_view()}</small></p> }
}

/// A test's result says the same as the last error, so only one of them is shown.
fn trouble(channel: &Channel, operation: Operation, was_tested: bool) -> AnyView {
    let path = format!("/channels/{}/enable", channel.id);
    match (&channel.disabled_reason, &channel.last_error) {
        (Some(reason), _) => {
            let enable = move || operation.run(|client| client.command(path.clone()));
            let enable = Button::new("Enable").running(operation).on_click(enable);
            view! { <p class="notice bad">{format!("Nothing more is sent. {reason}")}{enable}</p> }
        }
        (None, Some(error)) if !was_tested => {
            notice(Tone::Warn, format!("The latest request failed. {error}"))
        }
        _ => ().into_any(),
    }
}
