//! What a receiver's answer means, and how much of it may be shown.

use chrono::{DateTime, TimeDelta};
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::ChannelKind;
use reqwest::{Response, StatusCode, header};
use url::Url;

use super::services::text::{fit, verbatim};
use super::services::{Rules, discord};
use crate::text::with_causes;

const QUOTE: &str = " It said: ";
const BYTES_READ: usize = 16 << 10;
const BYTES_SHOWN: usize = 300;
/// A receiver may ask for a pause up to this.
const LONGEST_PAUSE: TimeDelta = TimeDelta::hours(24);
/// A shorter part of a URL is a word such as `hooks`.
const SHORTEST_SECRET: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// By some instances of a cluster.
    PartlyAccepted,
    Throttled,
    Failed {
        /// Whether the receiver may have acted on it all the same.
        may_have_acted: bool,
    },
    /// This message would be refused again.
    Refused,
    /// So would any other.
    Gone,
}

pub struct Reply {
    pub verdict: Verdict,
    /// For people. It holds no secret.
    pub answer: String,
    /// How long the receiver wants no request.
    pub pause: Option<TimeDelta>,
}

impl Reply {
    /// The answer without the receiver's own words.
    pub fn gist(&self) -> &str {
        self.answer.split_once(QUOTE).map_or(&self.answer, |(gist, _)| gist)
    }

    pub fn too_late() -> Self {
        let answer = "The receiver did not answer in time.".to_owned();
        Self { verdict: Verdict::Failed { may_have_acted: true }, answer, pause: None }
    }

    pub fn failure(error: reqwest::Error) -> Self {
        let may_have_acted = !error.is_connect();
        if may_have_acted && error.is_timeout() {
            return Self::too_late();
        }
        // The URL is often a secret.
        let answer = format!("No answer came: {}.", with_causes(error.without_url()));
        Self { verdict: Verdict::Failed { may_have_acted }, answer, pause: None }
    }

    pub async fn read(mut response: Response, kind: ChannelKind, secrets: &Secrets, now: Timestamp) -> Self {
        let mut body = Vec::new();
        while body.len() < BYTES_READ
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let (status, headers, body) = (response.status(), response.headers(), String::from_utf8_lossy(&body));
        let rules = Rules::of(kind);
        let verdict = match status {
            _ if status.is_success() => Verdict::Accepted,
            _ if rules.endings.contains(&status.as_u16()) => Verdict::Gone,
            _ if rules.refusals.contains(&status.as_u16()) => Verdict::Refused,
            StatusCode::TOO_MANY_REQUESTS => Verdict::Throttled,
            _ => Verdict::Failed { may_have_acted: status != StatusCode::SERVICE_UNAVAILABLE },
        };
        let asked = headers.get(header::RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, now));
        let pause = match kind {
            ChannelKind::Discord => asked.max(discord::pause(headers, &body)),
            _ => asked.filter(|_| !status.is_success()),
        };
        let words = secrets.hide_in(&body).split_whitespace().collect::<Vec<_>>().join(" ");
        let answer = match fit(&words, BYTES_SHOWN, verbatim).as_str() {
            _ if status.is_redirection() => format!("The receiver answered {status}, which is not followed."),
            "" => format!("The receiver answered {status}."),
            words => format!("The receiver answered {status}.{QUOTE}{words}"),
        };
        Self { verdict, answer, pause: pause.map(|pause| pause.clamp(TimeDelta::zero(), LONGEST_PAUSE)) }
    }
}

fn retry_after(value: &str, now: Timestamp) -> Option<TimeDelta> {
    match value.trim().parse::<f64>() {
        Ok(seconds) => TimeDelta::try_milliseconds((seconds * 1000.0).ceil() as i64),
        Err(_) => DateTime::parse_from_rfc2822(value).ok().map(|date| date.to_utc() - now),
    }
}

/// What a receiver may repeat and we may not: many a 404 quotes its path.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(url: &Url, routing_key: Option<&str>) -> Self {
        let query = url.query().unwrap_or_default();
        let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let parts = url.path().split('/').chain(values).chain([url.username()]);
        let wholes = [url.path().trim_start_matches('/'), query].into_iter().filter(|whole| whole.len() > 3);
        let secrets = parts.filter(|part| part.len() >= SHORTEST_SECRET).chain(wholes);
        let mut secrets: Vec<_> = secrets
            .chain(url.password())
            .chain(routing_key)
            .flat_map(|secret| [secret.to_owned(), decoded(secret)])
            .filter(|secret| !secret.is_empty())
            .collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    fn hide_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}

fn decoded(text: &str) -> String {
    let one_name = text.replace('&', "%26").replace('=', "%3D").replace('+', "%2B");
    url::form_urlencoded::parse(one_name.as_bytes()).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = DateTime::UNIX_EPOCH;
        assert_eq!(retry_after("120", now), Some(TimeDelta::minutes(2)));
        assert_eq!(retry_after("0.25", now), Some(TimeDelta::milliseconds(250)));
        assert_eq!(retry_after("Thu, 01 Jan 1970 00:03:00 GMT", now), Some(TimeDelta::minutes(3)));
        assert_eq!(retry_after("soon", now), None);
    }

    #[test]
    fn no_part_of_a_url_that_could_be_its_secret_is_repeated() {
        let url = "https://me:pw1@example.org/hooks/t0ken-in-path?v=1&sig=sig%2Fnature".parse().unwrap();
        let secrets = Secrets::of(&url, Some("the-key"));
        assert_eq!(
            secrets.hide_in(r"no hooks at \/t0ken-in-path for sig/nature, sig%2Fnature, pw1 or the-key"),
            r"no hooks at \/[hidden] for [hidden], [hidden], [hidden] or [hidden]"
        );
    }
}
