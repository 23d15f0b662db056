//! Alertmanager's API v2.
//!
//! It knows an alert by its labels and forgets one that is not sent again. So each alert is stored with the
//! labels that it began with, and all are sent every minute until some time after their end.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{NoticeKind, Topic};
use serde::Serialize;
use sqlx::types::Json;
use url::Url;

use super::Rules;
use super::text::{defused, fit};
use crate::alerts::message::{Message, Phase};
use crate::app::App;
use crate::error::Result;

/// One request at a time, so that a repeat cannot overtake an alert's end.
pub const RULES: Rules = Rules { gap: Some(TimeDelta::zero()), quota: None, refusals: &[400], endings: &[] };

pub const REFRESH_EVERY: TimeDelta = TimeDelta::minutes(1);
/// An alert outlasts three refreshes that are lost.
const VALID_FOR: TimeDelta = TimeDelta::minutes(4);
const END_REPEATED_FOR: TimeDelta = TimeDelta::minutes(5);
const PATH: &str = "/api/v2/alerts";

type Texts = BTreeMap<String, String>;

#[derive(Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    #[sqlx(json)]
    labels: Texts,
    #[sqlx(json)]
    annotations: Texts,
    starts_at: Timestamp,
    ends_at: Timestamp,
    #[serde(rename = "generatorURL")]
    url: String,
}

/// Takes an instance's own URL, or that of its alerts.
pub fn alerts_url(mut url: Url) -> Url {
    let path = url.path().trim_end_matches('/');
    let path = format!("{}{PATH}", path.strip_suffix(PATH).unwrap_or(path));
    url.set_path(&path);
    url
}

/// Stores what a message changes, and gives the alerts of its thread. Doing it twice changes nothing.
pub async fn apply(app: &App, channel: i64, message: &Message) -> Result<Vec<Alert>> {
    let now = app.clock.now();
    let mut transaction = app.pool.begin().await?;
    // The severity is a label, so a graver alert is another one, and the milder one ends.
    sqlx::query(
        "UPDATE alertmanager_alerts SET ends_at = $3
         WHERE channel_id = $1 AND thread = $2 AND ends_at IS NULL AND ($4 OR severity <> $5)",
    )
    .bind(channel)
    .bind(&message.thread)
    .bind(now)
    .bind(message.phase == Phase::Over)
    .bind(message.severity)
    .execute(&mut *transaction)
    .await?;
    if message.phase != Phase::Over {
        let lifetime = TimeDelta::minutes(if message.kind == NoticeKind::Test { 5 } else { 60 });
        sqlx::query(
            "INSERT INTO alertmanager_alerts
                 (channel_id, thread, severity, incident_id, labels, annotations, url, starts_at, ends_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (channel_id, thread, severity) DO UPDATE SET annotations = $6, ends_at = $9,
                 starts_at = CASE WHEN alertmanager_alerts.ends_at <= $10 THEN $8
                                  ELSE alertmanager_alerts.starts_at END",
        )
        .bind(channel)
        .bind(&message.thread)
        .bind(message.severity)
        .bind(message.incident.as_ref().map(|incident| incident.id))
        .bind(Json(labels(message)))
        .bind(Json(annotations(message)))
        .bind(&message.url)
        .bind(message.at.min(now))
        .bind((message.phase == Phase::Once).then(|| now + lifetime))
        .bind(now)
        .execute(&mut *transaction)
        .await?;
    }
    transaction.commit().await?;
    stored(app, channel, Some(&message.thread)).await
}

/// Every alert that is to be sent again.
pub async fn current(app: &App, channel: i64) -> Result<Vec<Alert>> {
    let now = app.clock.now();
    // An alert must end even if the notice of its end was given up or never came, as for a host that is retired.
    sqlx::query(
        "UPDATE alertmanager_alerts alert SET ends_at = $2 FROM channels
         WHERE channel_id = $1 AND channels.id = $1 AND ends_at IS NULL AND CASE
             WHEN incident_id IS NULL THEN $3 <> ALL(topics)
                 OR thread NOT IN (SELECT 'holds-' || host_id FROM holds WHERE released_at IS NULL)
             ELSE (SELECT resolved_at IS NOT NULL FROM incidents WHERE id = alert.incident_id) END",
    )
    .bind(channel)
    .bind(now)
    .bind(Topic::Holds)
    .execute(&app.pool)
    .await?;
    let forget = sqlx::query("DELETE FROM alertmanager_alerts WHERE channel_id = $1 AND ends_at < $2");
    forget.bind(channel).bind(now - END_REPEATED_FOR).execute(&app.pool).await?;
    stored(app, channel, None).await
}

async fn stored(app: &App, channel: i64, thread: Option<&str>) -> Result<Vec<Alert>> {
    let alerts = sqlx::query_as(
        "SELECT labels, annotations, url, starts_at, greatest(starts_at, least(ends_at, $3)) AS ends_at
         FROM alertmanager_alerts WHERE channel_id = $1 AND ($2::text IS NULL OR thread = $2)",
    );
    Ok(alerts.bind(channel).bind(thread).bind(app.clock.now() + VALID_FOR).fetch_all(&app.pool).await?)
}

fn labels(message: &Message) -> Texts {
    let name = match message.kind {
        NoticeKind::HoldPlaced | NoticeKind::HoldReleased => "GpuwardHostHeld",
        NoticeKind::PersonNeeded => "GpuwardPersonNeeded",
        NoticeKind::HostNotBack => "GpuwardHostNotBack",
        NoticeKind::RolloutStopped => "GpuwardRolloutStopped",
        NoticeKind::BreakerTripped => "GpuwardBreakerTripped",
        NoticeKind::Test => "GpuwardTest",
        _ => "GpuwardIncident",
    };
    let incident = message.incident.as_ref();
    let own = [
        ("alertname", Some(name.to_owned())),
        ("severity", Some(message.severity.to_string())),
        ("site", Url::parse(&message.url).ok().map(|url| url.authority().to_owned())),
        ("host", message.host.clone()),
        ("simulated", message.simulated.then(|| "true".to_owned())),
        ("incident", incident.map(|incident| incident.id.to_string())),
        ("kind", incident.map(|incident| incident.kind.to_string())),
        ("class", incident.map(|incident| incident.class.to_string())),
        ("notice", (message.phase == Phase::Once).then(|| message.thread.clone())),
    ];
    let hosts = crate::metrics::host_labels(&message.labels);
    let own = own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    own.chain(hosts).map(|(key, value)| (key, fit(&value, 255, defused))).collect()
}

fn annotations(message: &Message) -> Texts {
    let facts = message.facts.iter().map(|(name, text)| (*name, text));
    let all = facts.chain([("summary", &message.headline), ("description", &message.body)]);
    all.map(|(name, text)| (name_of(&name.to_lowercase()), fit(text, 2000, defused))).collect()
}

fn name_of(text: &str) -> String {
    text.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_named_with_or_without_the_apis_path() {
        for given in ["/am", "/am/", "/am/api/v2/alerts", "/am/api/v2/alerts/"] {
            let url = format!("http://alerts.example.org{given}").parse().unwrap();
            assert_eq!(alerts_url(url).path(), "/am/api/v2/alerts");
        }
    }
}
