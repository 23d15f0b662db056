//! Slack's incoming webhooks. A host's text goes only where Slack parses nothing.

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::Rules;
use super::text::{defused, fit};
use crate::alerts::message::Message;

pub const RULES: Rules =
    Rules { gap: Some(TimeDelta::seconds(1)), quota: None, refusals: &[400], endings: &[403, 404, 410] };

pub fn render(message: &Message) -> Value {
    let plain =
        |text: &str, limit| json!({"type": "plain_text", "text": fit(text, limit, escaped), "emoji": false});
    let mut blocks = vec![
        json!({"type": "header", "text": plain(&message.headline, 150)}),
        json!({"type": "section", "text": plain(&message.body, 3000)}),
    ];
    let facts = message.facts.iter().map(|(name, text)| plain(&format!("{name}: {text}"), 2000));
    blocks.extend(facts.map(|text| json!({"type": "section", "text": text})));
    let link = format!("<{}|Open in gpuward>", fit(&message.url.replace('|', "%7C"), 2900, escaped));
    blocks.push(json!({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": true}}));
    json!({
        // Servers that imitate Slack find mentions here, whatever the flags say.
        "text": fit(&fit(&message.headline, 1000, defused), 4000, escaped),
        "blocks": blocks,
        "mrkdwn": false,
        "parse": "none",
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

fn escaped(character: char, _: Option<char>, text: &mut String) {
    match character {
        '&' => text.push_str("&amp;"),
        '<' => text.push_str("&lt;"),
        '>' => text.push_str("&gt;"),
        _ => text.push(character),
    }
}
