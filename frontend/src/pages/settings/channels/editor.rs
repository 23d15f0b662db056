//! Adding or changing a channel. Its secrets are never fetched, so an empty field keeps them.

use gpuward_protocol::api::{Channel, ChannelKind, CreatedChannel, NewChannel, Topic};
use gpuward_protocol::{Class, Severity};

use super::wording;
use crate::data::Operation;
use crate::prelude::*;
use crate::text::{Words, lists};
use crate::ui::dialog::dialog;
use crate::ui::flow::{show_if, switch};
use crate::ui::form::{Field, Form, SelectField, checkbox, options};
use crate::ui::suggestions;

const KEPT: &str = "Unchanged";

#[derive(Clone, Copy)]
pub struct Editor {
    /// The signing secret of the channel that was just added.
    pub secret: RwSignal<Option<String>>,
    first_kind: ChannelKind,
    is_open: RwSignal<bool>,
    old: RwSignal<Option<Channel>>,
}

impl Editor {
    pub fn new(first_kind: ChannelKind) -> Self {
        Self {
            secret: RwSignal::new(None),
            first_kind,
            is_open: RwSignal::new(false),
            old: RwSignal::new(None),
        }
    }

    pub fn open(self, old: Option<Channel>) {
        self.old.set(old);
        self.is_open.set(true);
    }

    pub fn dialog(self) -> AnyView {
        dialog("Channel", self.is_open, move || self.form(self.old.get_untracked().as_ref()))
    }

    fn form(self, old: Option<&Channel>) -> AnyView {
        let (id, first_kind) = (old.map(|old| old.id), old.map_or(self.first_kind, |old| old.kind));
        let [name, kind, urls, key] = [old.map_or("", |old| &old.name), first_kind.as_str(), "", ""]
            .map(|it| RwSignal::new(it.to_owned()));
        let is_alerting = first_kind != ChannelKind::PowerCycle;
        let filters = is_alerting.then(|| Filters::of(old));
        let fields = filters.as_ref().map(Filters::fields);

        let settings = move || -> Result<NewChannel, String> {
            let kind = kind.get_untracked().parse().unwrap_or(first_kind);
            let (urls, key) = (urls.get_untracked(), key.get_untracked());
            let mut urls = urls.split_whitespace().map(|url| url.trim_end_matches(',').to_owned());
            Ok(NewChannel {
                name: name.get_untracked(),
                kind,
                url: urls.next(),
                peers: urls.collect(),
                routing_key: Some(key).filter(|key| kind == ChannelKind::PagerDuty && !key.is_empty()),
                ..filters.as_ref().map(Filters::read).transpose()?.unwrap_or_default()
            })
        };
        let operation = Operation::new();
        let done = move |secret| {
            self.secret.set(secret);
            self.is_open.set(false);
        };
        let submit = move || match (settings(), id) {
            (Err(mistake), _) => operation.refuse(mistake),
            (Ok(body), Some(id)) => {
                operation
                    .run_then(|client| client.put(format!("/channels/{id}"), body), move |()| done(None));
            }
            (Ok(body), None) => operation.run_then(
                |client| client.post("/channels".to_owned(), body),
                move |created: CreatedChannel| done(created.secret),
            ),
        };

        let kinds = ChannelKind::ALL.iter().filter(|&&kind| kind != ChannelKind::PowerCycle);
        let kinds = options(kinds.map(|&kind| (kind.as_str(), wording::kind(kind))));
        let choice = (is_alerting && id.is_none()).then(
            || view! { <SelectField label="Service" options=kinds value=kind testid="channel-kind" /> },
        );
        let address =
            move |kind: String| address(kind.parse().unwrap_or(first_kind), id.is_some(), urls, key);
        view! {
            <Form operation submit="Save" testid="save-channel" on_submit=submit>
                {choice}
                <Field label="Name" value=name testid="channel-name" />
                {switch(move || kind.get(), address)}
                {fields}
            </Form>
        }
    }
}

fn address(kind: ChannelKind, is_kept: bool, urls: RwSignal<String>, key: RwSignal<String>) -> AnyView {
    let (is_pager, example) = (kind == ChannelKind::PagerDuty, if is_kept { KEPT } else { "" });
    let key = is_pager.then(
        || view! { <Field label="Integration key (Events API v2)" value=key example optional=is_kept /> },
    );
    let (label, optional) = (wording::url(kind), is_kept || is_pager);
    (key, view! { <Field label value=urls example optional testid="channel-url" /> }).into_any()
}

/// What a channel hears of.
struct Filters {
    topics: Vec<(Topic, RwSignal<bool>)>,
    classes: Vec<(Class, RwSignal<bool>)>,
    least: RwSignal<String>,
    labels: RwSignal<String>,
    reminder: RwSignal<String>,
}

impl Filters {
    fn of(old: Option<&Channel>) -> Self {
        let hears = |topic: &Topic| old.map_or(*topic != Topic::Holds, |old| old.topics.contains(topic));
        let has = |class: &Class| old.is_none_or(|old| old.classes.is_empty() || old.classes.contains(class));
        let [least, labels, reminder] = [
            old.map_or(Severity::Warning, |old| old.min_severity).to_string(),
            old.map(|old| lists::show_labels(&old.labels)).unwrap_or_default(),
            old.and_then(|old| old.remind_minutes).map(|minutes| minutes.to_string()).unwrap_or_default(),
        ]
        .map(RwSignal::new);
        Self {
            topics: Topic::ALL.iter().map(|topic| (*topic, RwSignal::new(hears(topic)))).collect(),
            classes: Class::ALL.iter().map(|class| (*class, RwSignal::new(has(class)))).collect(),
            least,
            labels,
            reminder,
        }
    }

    fn fields(&self) -> AnyView {
        let Self { least, labels, reminder, .. } = *self;
        let topics = self.topics.iter().map(|&(it, tick)| checkbox(wording::topic(it), tick)).collect_view();
        let incidents =
            self.topics.iter().find(|(topic, _)| *topic == Topic::Incidents).map(|&(_, tick)| tick);
        let classes = self.classes.clone();
        let for_incidents = move || {
            let severities = options(Severity::ALL.iter().map(|&it| (it.as_str(), wording::coverage(it))));
            let classes = classes.iter().map(|&(class, tick)| checkbox(class.words(), tick)).collect_view();
            view! {
                <SelectField label="Which incidents" options=severities value=least />
                <div class="topics" role="group" aria-label="Which classes of fault">{classes}</div>
                <Field label="Minutes between reminders" value=reminder kind="number" example="No reminders" optional=true />
            }
        };
        view! {
            <div class="topics" role="group" aria-label="What it hears of">{topics}</div>
            <Field label="Only hosts with all of these labels, such as pool=new" value=labels example="Any" suggestions=suggestions::LABELS optional=true testid="channel-labels" />
            {suggestions::labels()}
            {show_if(move || incidents.is_some_and(|tick| tick.get()), for_incidents)}
        }
    }

    fn read(&self) -> Result<NewChannel, String> {
        let (topics, classes) = (ticked(&self.topics), ticked(&self.classes));
        if topics.is_empty() {
            return Err("Tick at least one thing for it to hear of.".to_owned());
        }
        if classes.is_empty() && topics.contains(&Topic::Incidents) {
            return Err("Tick at least one class of fault.".to_owned());
        }
        let minutes = Some(self.reminder.get_untracked()).filter(|minutes| !minutes.is_empty());
        let minutes = minutes.map(|minutes| minutes.parse()).transpose();
        Ok(NewChannel {
            topics: Some(topics),
            min_severity: self.least.get_untracked().parse().ok(),
            classes: if classes.len() == Class::ALL.len() { Vec::new() } else { classes },
            labels: lists::parse_labels(&self.labels.get_untracked())?,
            remind_minutes: minutes.map_err(|_| "Give the reminders’ gap in whole minutes.")?,
            ..NewChannel::default()
        })
    }
}

fn ticked<T: Copy>(ticks: &[(T, RwSignal<bool>)]) -> Vec<T> {
    ticks.iter().filter(|(_, tick)| tick.get_untracked()).map(|&(it, _)| it).collect()
}
