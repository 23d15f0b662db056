//! Where alerts go, and whether they arrived.

use gpuward_protocol::Severity;
use gpuward_protocol::api::{
    Change, Channel, ChannelKind, CreatedChannel, Delivery, NewChannel, Role, Topic,
};
use web_sys::Element;

use super::secret::shown_once;
use crate::data::{List, Operation};
use crate::pages::{FEW_ROWS, ROWS};
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::button::Destructive;
use crate::ui::flow::{draw, each, rows, show_if};
use crate::ui::form::{Field, Form, SelectField, checkbox, options};
use crate::ui::layout::{Card, note, text};
use crate::ui::states::{listed, loaded, notice, outcome};
use crate::ui::table::Columns;
use crate::ui::tags::Tone;
use crate::ui::{links, tags, time};

const DELIVERIES: Columns<5> = Columns(["Time (UTC)", "Notice", "State", "Attempts", "Last error"]);
const SIGNED: &str = "The receiver checks Standard Webhooks signatures with this secret.";

pub fn cards() -> AnyView {
    let all = List::<Channel>::get(&[], ROWS, || "/channels".to_owned());
    let of_kind =
        move |kind| -> Vec<_> { all.items().into_iter().filter(|channel| channel.kind == kind).collect() };
    let has = move |kind| !of_kind(kind).is_empty();
    let list = move |kind| {
        let removal = Operation::new();
        let channels =
            each(move || of_kind(kind), |channel| channel.id.to_string(), move |it| channel(it, removal));
        (channels, outcome(removal)).into_any()
    };
    loaded(all.listing.query, move |_| {
        let nobody = || notice(Tone::Warn, "There is none, so nobody is told when an incident opens.");
        view! {
            <Card title="Alert channels">
                {show_if(move || !has(ChannelKind::Webhook), nobody)}
                {list(ChannelKind::Webhook)}
                {webhook_form()}
            </Card>
            <Card title="Power-cycle webhook">
                {note("gpuward talks to no BMC. Name one endpoint that does, and an operator can ask it to cycle a host \
                       that has not come back from a reboot. Nothing sends that unasked.")}
                {list(ChannelKind::PowerCycle)}
                {power_cycle_form(move || has(ChannelKind::PowerCycle))}
            </Card>
        }
    })
}

const fn subject(topic: Topic) -> &'static str {
    match topic {
        Topic::Incidents => "Incidents",
        Topic::Attention => "Work that needs a person",
        Topic::Holds => "Holds, for a script that drains hosts",
    }
}

const fn coverage(least: Severity) -> &'static str {
    match least {
        Severity::Info => "Every incident",
        Severity::Warning => "Warning and critical",
        Severity::Critical => "Critical only",
    }
}

fn channel(channel: Memo<Channel>, removal: Operation) -> AnyView {
    let id = channel.read_untracked().id;
    let is_open = RwSignal::new(false);
    view! {
        <div class="channel">
            {draw(channel, move |channel| summary(channel, removal))}
            <details on:toggle=move |event| is_open.set(event_target::<Element>(&event).has_attribute("open"))>
                <summary>"Deliveries"</summary>
                {show_if(move || is_open.get(), move || deliveries(id))}
            </details>
        </div>
    }
}

fn summary(channel: &Channel, operation: Operation) -> AnyView {
    let question = format!("Remove the channel {}? Nothing more is sent to it.", channel.name);
    let remove = Destructive { label: "Remove", role: Role::Administrator, question, operation };
    let topic = |&topic: &Topic| {
        let least = (topic == Topic::Incidents)
            .then(|| format!(": {}", coverage(channel.min_severity).to_ascii_lowercase()));
        view! { <span>{subject(topic)}{least}</span> }
    };
    let disabled = channel.disabled_reason.as_deref();
    view! {
        <header>
            <p>
                <b>{channel.name.clone()}</b>" "
                <small class="parts">
                    <span>{channel.destination.clone()}</span>
                    {channel.topics.iter().map(topic).collect_view()}
                </small>
            </p>
            {remove.deleting(format!("/channels/{}", channel.id))}
        </header>
        {disabled.map(|reason| notice(Tone::Bad, format!("Nothing more is sent. {}", format::sentence(reason))))}
    }
}

fn deliveries(channel: i64) -> AnyView {
    let list = List::<Delivery>::get(&[Change::Incidents], FEW_ROWS, move || {
        format!("/channels/{channel}/deliveries")
    });
    let row = |delivery: &Delivery| {
        DELIVERIES.row([
            time::moment(delivery.created_at),
            (delivery.incident_id.map(links::incident), " ", delivery.kind.words()).into_any(),
            tags::delivery_state(delivery.state),
            text(delivery.attempts),
            delivery.last_error.clone().into_any(),
        ])
    };
    let table = move || DELIVERIES.table(rows(list, |delivery| delivery.id.to_string(), row));
    listed(list, "Nothing has been sent yet.", table)
}

fn webhook_form() -> AnyView {
    let [name, url, least] = ["", "", Severity::Warning.as_str()].map(|text| RwSignal::new(text.to_owned()));
    let topics: Vec<_> =
        Topic::ALL.iter().map(|&topic| (topic, RwSignal::new(topic != Topic::Holds))).collect();
    let ticks = topics.iter().map(|&(topic, is_ticked)| checkbox(subject(topic), is_ticked)).collect_view();
    let (operation, secret) = (Operation::new(), RwSignal::new(None));
    let submit = move || {
        let topics: Vec<_> =
            topics.iter().filter(|(_, is_ticked)| is_ticked.get_untracked()).map(|it| it.0).collect();
        if topics.is_empty() {
            return operation.refuse("Tick at least one thing for it to hear of.".to_owned());
        }
        let body = NewChannel {
            name: name.get_untracked(),
            kind: ChannelKind::Webhook,
            url: Some(url.get_untracked()),
            min_severity: least.get_untracked().parse().ok(),
            topics: Some(topics),
            ..NewChannel::default()
        };
        add(body, operation, secret, [name, url]);
    };
    let severities = options(Severity::ALL.iter().map(|&severity| (severity.as_str(), coverage(severity))));
    view! {
        <Form operation submit="Add a webhook" on_submit=submit>
            <Field label="Channel’s name" value=name />
            <Field label="URL" value=url kind="url" />
            <SelectField label="Which incidents" options=severities value=least />
            <div class="topics" role="group" aria-label="What it hears of">{ticks}</div>
        </Form>
        {shown_once(SIGNED, secret)}
    }
}

/// The form goes once the site has its one endpoint, and the secret stays.
fn power_cycle_form(exists: impl Fn() -> bool + Send + Sync + 'static) -> AnyView {
    let [name, url] = ["power-cycle", ""].map(|text| RwSignal::new(text.to_owned()));
    let (operation, secret) = (Operation::new(), RwSignal::new(None));
    let submit = move || {
        let (kind, min_severity, topics) = (ChannelKind::PowerCycle, None, None);
        let body = NewChannel {
            name: name.get_untracked(),
            kind,
            url: Some(url.get_untracked()),
            min_severity,
            topics,
            ..NewChannel::default()
        };
        add(body, operation, secret, [name, url]);
    };
    let form = move || {
        view! {
            <Form operation submit="Add the endpoint" on_submit=submit>
                <Field label="Endpoint’s name" value=name />
                <Field label="Endpoint’s URL" value=url kind="url" />
            </Form>
        }
    };
    (show_if(move || !exists(), form), shown_once(SIGNED, secret)).into_any()
}

fn add(
    body: NewChannel,
    operation: Operation,
    secret: RwSignal<Option<String>>,
    fields: [RwSignal<String>; 2],
) {
    let show = move |created: CreatedChannel| {
        secret.set(created.secret);
        fields.iter().for_each(|field| field.set(String::new()));
    };
    operation.run_then(|client| client.post("/channels".to_owned(), body), show);
}
