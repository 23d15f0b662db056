//! Discord's webhooks, whose rate is not fixed but told in each answer.

use chrono::TimeDelta;
use gpuward_protocol::Severity;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use url::Url;

use super::Rules;
use super::text::{fit, verbatim};
use crate::alerts::message::{Message, Phase};

/// Discord blocks an address that keeps on after a 401, a 403 or a 404.
pub const RULES: Rules = Rules {
    gap: Some(TimeDelta::zero()),
    quota: None,
    refusals: &[400, 413],
    endings: &[401, 403, 404, 410],
};

/// The limits of the parts add up to less than the 6,000 of a whole embed.
pub fn render(message: &Message) -> Value {
    let field = |(name, text): &(&str, String)| json!({"name": name, "value": fit(text, 700, escaped)});
    let colour = match (message.phase, message.severity) {
        (Phase::Over, _) => 0x2e_a043,
        (_, Severity::Critical) => 0xda_3633,
        (_, Severity::Warning) => 0xd2_9922,
        (_, Severity::Info) => 0x6e_7681,
    };
    let mut embed = json!({
        "title": fit(&message.headline, 256, escaped),
        "color": colour,
        "description": fit(&message.body, 2500, escaped),
        "fields": message.facts.iter().map(field).collect::<Vec<_>>(),
    });
    // Discord can refuse a whole message over a link to a name with no dot, as on a private network.
    match Url::parse(&message.url).is_ok_and(|url| url.host_str().is_some_and(|host| host.contains('.'))) {
        true => embed["url"] = json!(message.url),
        false => embed["footer"] = json!({"text": fit(&message.url, 350, verbatim)}),
    }
    json!({"allowed_mentions": {"parse": []}, "embeds": [embed]})
}

fn escaped(character: char, next: Option<char>, text: &mut String) {
    // A bare URL is broken at its `://`.
    if r"\*_~`|[]<>#@".contains(character) || (character, next) == (':', Some('/')) {
        text.push('\\');
    }
    text.push(character);
}

/// Without `wait`, a message that is not saved gives no error.
pub fn waiting(mut url: Url) -> Url {
    let others: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "wait").collect();
    url.query_pairs_mut().clear().extend_pairs(others).append_pair("wait", "true");
    url
}

/// How long Discord asks for: after a 429, or after the request that used up its allowance.
pub fn pause(headers: &HeaderMap, body: &str) -> Option<TimeDelta> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<f64>().ok();
    let refused = serde_json::from_str::<Value>(body).ok().and_then(|body| body["retry_after"].as_f64());
    let used_up = number("x-ratelimit-reset-after").filter(|_| number("x-ratelimit-remaining") == Some(0.0));
    let seconds = refused.into_iter().chain(used_up).reduce(f64::max)?;
    TimeDelta::try_milliseconds((seconds * 1000.0).ceil() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forums_thread_is_kept_beside_wait() {
        let url = "https://discord.example/api/webhooks/1/token?wait=false&thread_id=7".parse().unwrap();
        assert_eq!(waiting(url).query(), Some("thread_id=7&wait=true"));
    }

    #[test]
    fn a_hosts_text_makes_no_link() {
        assert_eq!(fit("[x](https://example.org)", 99, escaped), r"\[x\](https\://example.org)");
    }
}
