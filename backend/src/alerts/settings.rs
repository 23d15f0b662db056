//! Checking what an administrator gives for a channel. No refusal repeats a secret.

use std::collections::BTreeMap;

use gpuward_protocol::agent::limits::LABELS_PER_HOST;
use gpuward_protocol::api::{ChannelKind, NewChannel, Topic};
use gpuward_protocol::{Class, Severity};

use super::destination;
use super::services::pagerduty;
use crate::error::{Error, Result};
use crate::text::check_label;

const MOST_PEERS: usize = 15;
const LONGEST_REMINDER_MINUTES: i32 = 7 * 24 * 60;

/// What a channel hears of.
pub struct Filters {
    pub topics: Vec<Topic>,
    pub min_severity: Severity,
    pub classes: Vec<Class>,
    pub labels: BTreeMap<String, String>,
    pub remind_minutes: Option<i32>,
}

impl Filters {
    pub fn of(new: &NewChannel) -> Result<Self> {
        let has_filter = !new.classes.is_empty() || !new.labels.is_empty() || new.remind_minutes.is_some();
        let topics = match (new.kind, new.topics.as_deref()) {
            (ChannelKind::PowerCycle, None | Some([])) if !has_filter => Vec::new(),
            (ChannelKind::PowerCycle, _) => {
                return Err(Error::invalid(
                    "A power-cycle channel hears of nothing else. Leave `topics` out, and the other filters.",
                ));
            }
            (_, None) => vec![Topic::Incidents, Topic::Attention],
            (_, Some([])) => {
                return Err(Error::invalid(
                    "A channel with no topics would hear nothing. Name one, or leave `topics` out.",
                ));
            }
            (_, Some(topics)) => Topic::ALL.iter().copied().filter(|topic| topics.contains(topic)).collect(),
        };
        if new.labels.len() > LABELS_PER_HOST {
            return Err(Error::invalid(format!("No host has more than {LABELS_PER_HOST} labels.")));
        }
        new.labels.iter().try_for_each(|(key, value)| check_label(key, value))?;
        if new.remind_minutes.is_some_and(|minutes| !(1..=LONGEST_REMINDER_MINUTES).contains(&minutes)) {
            let detail = format!("Reminders must be from 1 to {LONGEST_REMINDER_MINUTES} minutes apart.");
            return Err(Error::invalid(detail));
        }
        Ok(Self {
            topics,
            min_severity: new.min_severity.unwrap_or(Severity::Warning),
            classes: Class::ALL.iter().copied().filter(|class| new.classes.contains(class)).collect(),
            labels: new.labels.clone(),
            remind_minutes: new.remind_minutes,
        })
    }
}

/// Where a channel's requests go.
pub struct Address {
    pub url: String,
    pub peers: Vec<String>,
    pub routing_key: Option<String>,
    /// What may be shown of it.
    pub destination: String,
}

impl Address {
    /// `old_url` is that of a channel that is being changed. A key is never carried over to a new URL,
    /// which would be a way to read it.
    pub fn of(new: &NewChannel, old_url: Option<&str>) -> Result<Self> {
        if new.kind != ChannelKind::Alertmanager && !new.peers.is_empty() {
            return Err(Error::invalid("Only an Alertmanager has `peers`."));
        }
        if new.peers.len() > MOST_PEERS {
            return Err(Error::invalid(format!("A channel has at most {MOST_PEERS} peers.")));
        }
        let routing_key = routing_key(new)?;
        let default = (new.kind == ChannelKind::PagerDuty).then(|| old_url.unwrap_or(pagerduty::URL));
        let url = new.url.as_deref().or(default).ok_or_else(|| Error::invalid("The `url` is missing."))?;
        let urls = [url].into_iter().chain(new.peers.iter().map(String::as_str));
        let urls = urls.map(destination::parse).collect::<Result<Vec<_>>>()?;
        let origins: Vec<_> = urls.iter().map(|url| url.origin().ascii_serialization()).collect();
        Ok(Self {
            url: urls[0].to_string(),
            peers: urls[1..].iter().map(ToString::to_string).collect(),
            routing_key,
            destination: origins.join(", "),
        })
    }

    pub fn is_given(new: &NewChannel) -> bool {
        new.url.is_some() || new.routing_key.is_some() || !new.peers.is_empty()
    }
}

fn routing_key(new: &NewChannel) -> Result<Option<String>> {
    let is_key = |key: &str| {
        key.len() == pagerduty::KEY_LENGTH && key.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    match (new.kind, new.routing_key.as_deref().map(str::trim)) {
        (ChannelKind::PagerDuty, Some(key)) if is_key(key) => Ok(Some(key.to_owned())),
        (ChannelKind::PagerDuty, _) => Err(Error::invalid(
            "PagerDuty needs a `routing_key`: the 32 letters and digits of an Events API v2 integration key.",
        )),
        (_, Some(_)) => Err(Error::invalid("Only PagerDuty has a `routing_key`.")),
        (_, None) => Ok(None),
    }
}
