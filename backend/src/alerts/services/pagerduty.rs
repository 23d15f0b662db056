//! PagerDuty's Events API v2. An incident is one alert, from its opening to its end.

use chrono::TimeDelta;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::Rules;
use super::text::{defused, fit, verbatim};
use crate::alerts::message::{Message, Phase};

pub const URL: &str = "https://events.pagerduty.com/v2/enqueue";
pub const KEY_LENGTH: usize = 32;

/// 120 a minute.
pub const RULES: Rules =
    Rules { gap: Some(TimeDelta::milliseconds(500)), quota: None, refusals: &[400], endings: &[410] };

pub fn render(message: &Message, routing_key: &str, namespace: Uuid) -> Value {
    let dedup_key = fit(&format!("gpuward-{}-{}", namespace.simple(), message.thread), 255, verbatim);
    if message.phase == Phase::Over {
        return json!({"routing_key": routing_key, "event_action": "resolve", "dedup_key": dedup_key});
    }
    let facts = message.facts.iter().map(|(name, text)| (*name, text));
    let details: Map<_, _> = facts
        .chain([("What happened", &message.body)])
        .map(|(name, text)| (name.to_owned(), fit(text, 4000, defused).into()))
        .collect();
    let incident = message.incident.as_ref();
    json!({
        "routing_key": routing_key,
        "event_action": "trigger",
        "dedup_key": dedup_key,
        "client": "gpuward",
        "client_url": message.url,
        "links": [{"href": message.url, "text": "Open in gpuward"}],
        "payload": {
            "summary": fit(&message.headline, 1024, defused),
            "source": fit(message.host.as_deref().unwrap_or("gpuward"), 255, defused),
            "severity": message.severity,
            "timestamp": message.at,
            "group": incident.map_or("gpuward", |incident| incident.class.as_str()),
            "class": incident.map_or(message.kind.as_str(), |incident| incident.kind.as_str()),
            "custom_details": details,
        },
    })
}
