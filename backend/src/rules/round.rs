//! One look at every GPU, for every rule that is on.

use std::collections::{BTreeMap, HashMap};

use chrono::TimeDelta;
use gpuward_diagnosis::rules::{RECOVERY, Round, Streak};
use gpuward_protocol::api::{NewRule, Trigger};
use gpuward_protocol::{HostId, Timestamp};
use sqlx::PgConnection;
use sqlx::types::Json;

use super::readings::visit_hosts;
use crate::app::App;
use crate::error::Result;

const EVERY: TimeDelta = TimeDelta::seconds(15);
/// Rounds that are further apart say nothing of the time between them.
const LONGEST_STEP: TimeDelta = TimeDelta::seconds(60);

#[derive(sqlx::FromRow)]
struct Enabled {
    id: i64,
    #[sqlx(flatten)]
    rule: NewRule,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    rule: i64,
    host: HostId,
    gpu: i64,
}

/// Whichever server comes first does it.
pub async fn run_if_due(app: &App) -> Result<()> {
    let now = app.clock.now();
    let mut transaction = app.pool.begin().await?;
    let last_at: Option<Timestamp> = sqlx::query_scalar(
        "SELECT coalesce(last_at, $1) FROM rule_rounds
         WHERE (last_at <= $1) IS NOT FALSE AND EXISTS (SELECT FROM rules WHERE enabled) FOR UPDATE SKIP LOCKED",
    )
    .bind(now - EVERY)
    .fetch_optional(&mut *transaction)
    .await?;
    if let Some(last_at) = last_at {
        look(&mut transaction, last_at, now).await?.store(&mut transaction).await?;
        sqlx::query("UPDATE rule_rounds SET last_at = $1").bind(now).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

async fn look(db: &mut PgConnection, last_at: Timestamp, now: Timestamp) -> Result<Changes> {
    let rules: Vec<Enabled> = sqlx::query_as("SELECT * FROM rules WHERE enabled").fetch_all(&mut *db).await?;
    let stored: Vec<(i64, HostId, i64, Json<Streak>)> =
        sqlx::query_as("SELECT rule_id, host_id, gpu_id, streak FROM rule_streaks")
            .fetch_all(&mut *db)
            .await?;
    let mut streaks: HashMap<_, _> =
        stored.into_iter().map(|(rule, host, gpu, Json(streak))| (Key { rule, host, gpu }, streak)).collect();

    let recovered =
        format!("No GPU of the host has matched the rule for {} minutes.", RECOVERY.num_minutes());
    let follows_gap = now - last_at > LONGEST_STEP;
    let wants_samples = rules.iter().any(|enabled| enabled.rule.trigger.metric().is_some());
    let mut changes = Changes::default();
    visit_hosts(db, now, wants_samples, |host| {
        for Enabled { id, rule } in &rules {
            let known_until = host.last_heard(rule.trigger).map_or(last_at, |heard| heard.min(last_at));
            // The agent times idleness itself, so such a reading has lasted long enough when it matches.
            let minutes = if rule.trigger == Trigger::Idle { 0 } else { rule.minutes };
            for (gpu, reading) in host.readings(rule) {
                let key = Key { rule: *id, host: host.id, gpu };
                let (before, round) =
                    (streaks.remove(&key), Round { now, reading, known_until, follows_gap });
                let after = Streak::follow(before, round, TimeDelta::minutes(minutes.into()));
                changes.note(key, before, after, &recovered);
            }
        }
    })
    .await?;
    for (key, streak) in streaks {
        changes.note(key, Some(streak), None, "The GPU has gone, or the rule no longer covers its host.");
    }
    Ok(changes)
}

#[derive(Default)]
struct Changes {
    streaks: Vec<(Key, Option<Streak>)>,
    /// The rules and hosts whose incident is out of date, and why a GPU there has ceased to fire.
    alarms: BTreeMap<(i64, HostId), Option<String>>,
}

impl Changes {
    fn note(&mut self, key: Key, before: Option<Streak>, after: Option<Streak>, ending: &str) {
        if before == after {
            return;
        }
        self.streaks.push((key, after));
        let shown = |streak: Option<Streak>| streak.filter(|it| it.firing).map(|it| it.quoted_at);
        if shown(before) != shown(after) {
            let alarm = self.alarms.entry((key.rule, key.host)).or_default();
            if after.is_none() {
                *alarm = Some(ending.to_owned());
            }
        }
    }

    async fn store(self, db: &mut PgConnection) -> Result<()> {
        let Self { streaks, alarms } = self;
        if streaks.is_empty() {
            return Ok(());
        }
        sqlx::query(
            "WITH changed AS (SELECT * FROM unnest($1, $2, $3, $4) AS changed (rule_id, host_id, gpu_id, streak)),
             ended AS (
                 DELETE FROM rule_streaks
                 WHERE (rule_id, host_id, gpu_id) IN (SELECT rule_id, host_id, gpu_id FROM changed WHERE streak IS NULL)
             )
             INSERT INTO rule_streaks (rule_id, host_id, gpu_id, streak) SELECT * FROM changed WHERE streak IS NOT NULL
             ON CONFLICT (rule_id, host_id, gpu_id) DO UPDATE SET streak = excluded.streak",
        )
        .bind(streaks.iter().map(|(key, _)| key.rule).collect::<Vec<_>>())
        .bind(streaks.iter().map(|(key, _)| key.host).collect::<Vec<_>>())
        .bind(streaks.iter().map(|(key, _)| key.gpu).collect::<Vec<_>>())
        .bind(streaks.iter().map(|(_, streak)| streak.map(Json)).collect::<Vec<_>>())
        .execute(&mut *db)
        .await?;
        let (rules, hosts): (Vec<_>, Vec<_>) = alarms.keys().copied().unzip();
        sqlx::query(
            "INSERT INTO rule_alarms (rule_id, host_id, ending) SELECT * FROM unnest($1, $2, $3)
             ON CONFLICT (rule_id, host_id) DO UPDATE SET outdated = true, ending = excluded.ending",
        )
        .bind(rules)
        .bind(hosts)
        .bind(alarms.into_values().collect::<Vec<_>>())
        .execute(db)
        .await?;
        Ok(())
    }
}
