//! A fleet and its history, made by SQL, which then plays the agents' part too.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool};

use crate::rig::say;

const FLEET: &str = include_str!("../../sql/fleet.sql");
const FAULTS: &str = include_str!("../../sql/faults.sql");
const USAGE: &str = include_str!("../../sql/usage.sql");
const CHURN: &str = include_str!("../../sql/churn.sql");

const DAYS: u32 = 30;
/// Foreign keys and triggers are off. The rows are right as they are made.
const IN_BULK: &str = "SET session_replication_role = replica; SET synchronous_commit = off;
                       SET work_mem = '256MB'; SET maintenance_work_mem = '512MB'";
/// Meanwhile the server is to find no host silent, and no time to count.
const HUSH: &str =
    "UPDATE liveness SET last_report_at = now() + interval '1 hour' FROM bench.size WHERE host_id <= live";
const CLOSE_LEDGER: &str = "UPDATE ledger SET closed_at = now() + interval '1 hour'";
const COUNT_ERRORS: &str = "
    INSERT INTO error_counts (at, host_id, kind, class, code, model, driver, meaning, errors, common_words, is_varied)
    SELECT date_bin('5 minutes', at, 'epoch'), host_id, kind, class, code, model, driver, min(meaning), sum(count),
           words_in_all(words), max(length(words)) > length(words_in_all(words))
    FROM events WHERE class IS NOT NULL GROUP BY 1, 2, 3, 4, 5, 6, 7 ORDER BY 1";

#[derive(sqlx::FromRow)]
pub struct Size {
    pub hosts: i64,
    pub events: i64,
    pub jobs: i64,
    pub incidents: i64,
}

pub async fn unless_filled(sql: &PgPool, hosts: u32, events: u32) -> Result<Size> {
    let is_filled: bool =
        sqlx::query_scalar("SELECT to_regclass('bench.filled') IS NOT NULL").fetch_one(sql).await?;
    if !is_filled {
        fill(sql, hosts, events).await?;
    }
    sql.execute("UPDATE ledger SET closed_at = date_trunc('minute', now()) - interval '2 minutes'").await?;
    sql.execute("CALL bench.begin()").await?;
    Ok(sqlx::query_as("TABLE bench.filled").fetch_one(sql).await?)
}

async fn fill(sql: &PgPool, hosts: u32, events: u32) -> Result<()> {
    say(format!("Storing {hosts} hosts, and their incidents"));
    let fleet =
        format!("SET bench.hosts = {hosts}; {FLEET}; {HUSH}; {CLOSE_LEDGER}; ANALYZE; {FAULTS}; ANALYZE");
    run(sql, [fleet]).await?;

    say(format!("Storing jobs, and {events} events"));
    // An index is far quicker to build at once. The largest come first.
    let indexes: Vec<(String, String)> = sqlx::query_as(
        "SELECT indexname::text, indexdef FROM pg_indexes
         WHERE tablename IN ('events', 'uses', 'jobs', 'ledger_jobs') AND indexname NOT IN (SELECT conname FROM pg_constraint)
         ORDER BY indexdef NOT LIKE '%USING gin%', indexdef LIKE '%WHERE%'",
    )
    .fetch_all(sql)
    .await?;
    run(sql, indexes.iter().map(|(name, _)| format!("DROP INDEX {name}"))).await?;
    let days = (0..DAYS).rev().map(|day| format!("CALL bench.store_events({day}, {events})"));
    run(sql, [USAGE.to_owned()].into_iter().chain(days)).await?;

    say("Vacuuming");
    // Before the indexes are there for it to read.
    run(sql, ["VACUUM ANALYZE".to_owned(), COUNT_ERRORS.to_owned()]).await?;
    say("Building indexes");
    run(sql, indexes.into_iter().map(|(_, definition)| definition)).await?;
    sql.execute("VACUUM ANALYZE error_counts").await?;
    sql.execute(
        "CREATE TABLE bench.filled AS
         SELECT (SELECT count(*) FROM hosts) AS hosts, (SELECT max(id) FROM events) AS events,
                (SELECT count(*) FROM jobs) AS jobs, (SELECT count(*) FROM incidents) AS incidents;
         CHECKPOINT",
    )
    .await?;
    Ok(())
}

/// Runs the scripts in order, two at a time.
async fn run(sql: &PgPool, scripts: impl IntoIterator<Item = String>) -> Result<()> {
    let scripts = Mutex::new(scripts.into_iter());
    let next = || scripts.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = async || {
        let mut db = connect(sql).await?;
        db.execute(IN_BULK).await?;
        while let Some(script) = next() {
            let start: String = script.chars().take(60).collect();
            sqlx::raw_sql(AssertSqlSafe(script))
                .execute(&mut db)
                .await
                .with_context(|| format!("in {start}…"))?;
        }
        anyhow::Ok(db.close().await?)
    };
    try_join_all([work(), work()]).await.map(drop)
}

async fn connect(sql: &PgPool) -> Result<PgConnection> {
    Ok(sql.connect_options().connect().await?)
}

/// Keeps the fleet changing. An incident every 5 s is some 25 times as many as the history has.
pub async fn churn(sql: &PgPool) -> Result<impl Future<Output = Result<()>> + use<>> {
    let mut db = connect(sql).await?;
    db.execute("SET bench.incident_seconds = 5").await?;
    Ok(async move { Ok(db.execute(CHURN).await.map(drop)?) })
}
