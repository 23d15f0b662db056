//! A channel's settings in words.

use chrono::TimeDelta;
use gpuward_protocol::Severity;
use gpuward_protocol::api::{Channel, ChannelKind, Topic};

use crate::text::{format, lists};

pub const fn kind(kind: ChannelKind) -> &'static str {
    match kind {
        ChannelKind::Webhook => "Signed webhook",
        ChannelKind::Slack => "Slack",
        ChannelKind::Discord => "Discord",
        ChannelKind::Teams => "Microsoft Teams",
        ChannelKind::PagerDuty => "PagerDuty",
        ChannelKind::Alertmanager => "Alertmanager",
        ChannelKind::PowerCycle => "Power cycles",
    }
}

/// What to paste into the field for its URL.
pub const fn url(kind: ChannelKind) -> &'static str {
    match kind {
        ChannelKind::Webhook | ChannelKind::PowerCycle => "URL",
        ChannelKind::Slack => "The incoming webhook’s URL",
        ChannelKind::Discord => "The webhook’s URL",
        ChannelKind::Teams => "The workflow’s URL, with its whole query",
        ChannelKind::PagerDuty => "Events API URL, if not the US one",
        ChannelKind::Alertmanager => "The URL of every instance, with spaces between",
    }
}

pub const fn topic(topic: Topic) -> &'static str {
    match topic {
        Topic::Incidents => "Incidents",
        Topic::Attention => "Work that needs a person",
        Topic::Holds => "Holds",
    }
}

pub const fn coverage(least: Severity) -> &'static str {
    match least {
        Severity::Info => "Every incident",
        Severity::Warning => "Warning and critical",
        Severity::Critical => "Critical only",
    }
}

pub fn parts(channel: &Channel) -> Vec<String> {
    let mut parts = vec![kind(channel.kind).to_owned(), channel.destination.clone()];
    parts.extend(channel.topics.iter().map(|&it| match it {
        Topic::Incidents => coverage(channel.min_severity).to_owned(),
        _ => topic(it).to_owned(),
    }));
    if !channel.classes.is_empty() {
        let classes: Vec<_> = channel.classes.iter().map(|class| class.as_str()).collect();
        parts.push(format!("Only {} faults", classes.join(" or ")));
    }
    if !channel.labels.is_empty() {
        parts.push(format!("Hosts with {}", lists::show_labels(&channel.labels)));
    }
    let gap = channel.remind_minutes.map(|minutes| format::duration(TimeDelta::minutes(minutes.into())));
    parts.extend(gap.map(|gap| format!("Reminded every {gap}")));
    parts
}
