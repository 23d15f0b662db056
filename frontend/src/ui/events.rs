//! Events, each with its meaning and its raw line.

use gpuward_protocol::Class;
use gpuward_protocol::api::{EventKind, EventRecord};

use super::flow::{Items, rows};
use super::states::listed;
use super::tags::{Tone, tag};
use super::{links, time};
use crate::data::List;
use crate::prelude::*;
use crate::text::{Words, fault_name};

/// The page that a list is on, so that its rows do not link back to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Within {
    Fleet,
    Host,
    Incident,
}

pub fn event_list(list: List<EventRecord>, within: Within, if_empty: &'static str) -> AnyView {
    listed(list, if_empty, move || event_rows(list, within))
}

pub fn event_rows(events: impl Items<EventRecord>, within: Within) -> AnyView {
    let rows = rows(events, |event| event.id.to_string(), move |event| event_row(event, within));
    view! { <ul class="events">{rows}</ul> }
}

fn event_row(event: &EventRecord, within: Within) -> AnyView {
    let tone = tone_of(event.class);
    let is_log_line = matches!(event.kind, EventKind::Xid | EventKind::Sxid | EventKind::Kernel);
    let about = [
        (event.count > 1).then(|| format!("{} times", event.count).into_any()),
        (within == Within::Fleet).then(|| links::host(&event.host, event.simulated)),
        event.pci.map(|pci| pci.to_string().into_any()),
        event
            .driver
            .as_ref()
            .filter(|_| within == Within::Fleet)
            .map(|driver| format!("driver {driver}").into_any()),
        event.class.map(|class| class.words().into_any()),
        (is_log_line || !event.source.is_trusted())
            .then(|| format!("from {}", event.source.words()).into_any()),
        event.incident_id.filter(|_| within != Within::Incident).map(links::incident),
    ];
    let about = about.into_iter().flatten().map(|part| view! { <span>{part}</span> }).collect_view();
    // Other events are sentences already, and need no box of their own.
    let headline = event.meaning.clone().or_else(|| (!is_log_line).then(|| event.message.clone()));
    let raw = (is_log_line || event.meaning.is_some()).then(|| view! { <pre>{event.message.clone()}</pre> });
    view! {
        <li data-testid="event-row" data-kind=event.kind.as_str()>
            {time::moment(event.at)}
            <div>
                <p>
                    {tag(tone, fault_name(event.kind, event.code))}" "{headline}" "
                    <small class="parts">{about}</small>
                </p>
                {raw}
            </div>
        </li>
    }
}

/// For an event of this class, or of none.
pub fn tone_of(class: Option<Class>) -> Tone {
    match class {
        None => Tone::Plain,
        Some(Class::Hardware | Class::Driver) => Tone::Bad,
        Some(Class::Application | Class::Configuration | Class::Unknown) => Tone::Warn,
    }
}
