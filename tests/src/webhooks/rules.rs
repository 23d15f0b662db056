//! What each service's documentation says of a body. These are written from it, and share nothing with the server.

use serde_json::Value;

pub type Check = Result<(), String>;

pub fn require(holds: bool, rule: &str) -> Check {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

/// Gives the length of a text that must be there.
fn text(value: &Value, limit: usize, name: &str) -> Result<usize, String> {
    let length = value.as_str().unwrap_or_default().encode_utf16().count();
    require((1..=limit).contains(&length), &format!("{name} has {length} characters"))?;
    Ok(length)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn slack(body: &Value) -> Check {
    let has = |value: &Value, marks: &[&str]| marks.iter().any(|mark| value.to_string().contains(mark));
    text(&body["text"], 4000, "text")?;
    require(!has(body, &["<!", "<@", "<#"]), "an unescaped mention pings")?;
    require(body["link_names"].is_null() && !has(&body["text"], &["@everyone"]), "a bare name pings")?;
    require(items(&body["blocks"]).len() <= 50, "too many blocks")?;
    for block in items(&body["blocks"]) {
        let (object, is_header) = (&block["text"], block["type"] == "header");
        text(&object["text"], if is_header { 150 } else { 3000 }, "a block")?;
        let is_plain = object["type"] == "plain_text";
        require(is_plain || !is_header, "a header is plain text")?;
        require(is_plain || object["verbatim"] == true, "mrkdwn that is not verbatim pings")?;
    }
    Ok(())
}

pub fn discord(body: &Value) -> Check {
    require(body["allowed_mentions"]["parse"] == Value::Array(Vec::new()), "a mention pings")?;
    require((1..=10).contains(&items(&body["embeds"]).len()), "from 1 to 10 embeds")?;
    let mut total = 0;
    for embed in items(&body["embeds"]) {
        total += text(&embed["title"], 256, "title")? + text(&embed["description"], 4096, "description")?;
        require(items(&embed["fields"]).len() <= 25, "too many fields")?;
        for field in items(&embed["fields"]) {
            total += text(&field["name"], 256, "a field's name")? + text(&field["value"], 1024, "a field")?;
        }
    }
    require(total <= 6000, "more than 6,000 characters in all")
}

pub fn teams(body: &Value) -> Check {
    require(body.to_string().len() <= 28_000, "larger than 28 KB")?;
    let attachment = &body["attachments"][0];
    let card = &attachment["content"];
    require(
        body["type"] == "message"
            && attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
            && card["type"] == "AdaptiveCard",
        "not an Adaptive Card",
    )?;
    require(card["msteams"].is_null(), "a mention pings")?;
    let is_plain = |block: &Value| {
        block["type"] == "RichTextBlock"
            && items(&block["inlines"]).iter().all(|run| run["type"] == "TextRun")
    };
    require(items(&card["body"]).iter().all(is_plain), "a host's text is read as Markdown")
}

pub fn pagerduty(body: &Value) -> Check {
    require(body.to_string().len() <= 512_000, "larger than 512 KB")?;
    require(text(&body["routing_key"], 32, "routing_key")? == 32, "a short routing key")?;
    text(&body["dedup_key"], 255, "dedup_key")?;
    if body["event_action"] == "resolve" {
        return Ok(());
    }
    require(body["event_action"] == "trigger", "an unknown action")?;
    text(&body["payload"]["summary"], 1024, "summary")?;
    text(&body["payload"]["source"], usize::MAX, "source")?;
    let severities = ["critical", "error", "warning", "info"];
    require(severities.iter().any(|&it| body["payload"]["severity"] == it), "an unknown severity")?;
    // PagerDuty passes its text on to chats.
    require(!["@everyone", "<!"].iter().any(|mark| body.to_string().contains(mark)), "a mention is passed on")
}
