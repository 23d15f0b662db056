//! A Microsoft Teams workflow, which posts an Adaptive Card.

use chrono::TimeDelta;
use gpuward_protocol::Severity;
use serde_json::{Value, json};

use super::Rules;
use super::text::{fit, verbatim};
use crate::alerts::message::{Message, Phase};

/// The workflow answers before it posts, so a message over the bot's 25 in 300 s would vanish with no
/// error. The 15 s more allow for a request that is slow to arrive.
pub const RULES: Rules = Rules {
    gap: Some(TimeDelta::milliseconds(250)),
    quota: Some((25, TimeDelta::seconds(315))),
    refusals: &[400, 413],
    endings: &[410],
};

/// JSON can double a text, and the whole must stay under 28 KB. Only a `TextRun` parses no Markdown.
pub fn render(message: &Message) -> Value {
    let run = |text: &str, limit| json!({"type": "TextRun", "text": fit(text, limit, verbatim)});
    let block = |inlines: Value| json!({"type": "RichTextBlock", "inlines": inlines});
    let colour = match (message.phase, message.severity) {
        (Phase::Over, _) => "Good",
        (_, Severity::Critical) => "Attention",
        (_, Severity::Warning) => "Warning",
        (_, Severity::Info) => "Default",
    };
    let headline = fit(&message.headline, 300, verbatim);
    let mut body = vec![block(
        json!([{"type": "TextRun", "text": headline, "weight": "Bolder", "size": "Medium", "color": colour}]),
    )];
    // A run shows no line break.
    let paragraphs = fit(&message.body, 2500, verbatim);
    let lines = paragraphs.lines().filter(|line| !line.trim().is_empty()).take(25);
    body.extend(lines.map(|line| block(json!([run(line, 2500)]))));
    body.extend(message.facts.iter().map(|(name, text)| {
        let name = json!({"type": "TextRun", "text": format!("{name}: "), "weight": "Bolder"});
        block(json!([name, run(&text.replace('\n', "; "), 1000)]))
    }));
    json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": null,
            "content": {
                "type": "AdaptiveCard",
                "version": "1.2",
                "body": body,
                "actions": [{"type": "Action.OpenUrl", "title": "Open in gpuward", "url": message.url}],
            },
        }],
    })
}
