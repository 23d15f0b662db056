//! Making a restored database safe to serve. The fleet has moved on, and nothing in it says how.

use chrono::SecondsFormat;
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::{Halt, NoticeKind};
use sqlx::types::Json;
use sqlx::{Connection, PgConnection};

use crate::clock::Clock;
use crate::work::{self, About, SERVER};

/// Ids given out since the backup live on in links, scripts and PagerDuty's keys, and must not come to mean
/// something else. The part that grows with time keeps two restores of one backup apart.
const IDS_SKIPPED: i64 = 100_000;
const IDS_SKIPPED_PER_SECOND: i64 = 10;

const REPAIR_CANCELLED: &str = "The database was restored, so how far this repair got is not known. It was cancelled, and any hold stays.";

/// Intent that may have been carried out since, and what may have been taken back.
const FORGET: [&str; 7] = [
    "UPDATE actions SET offered = false WHERE offered",
    "UPDATE bindings SET wish = 'nothing' WHERE wish <> 'nothing'",
    "UPDATE rollouts SET state = 'stopped', detail = 'The database was restored. Hosts may have had their turn since.'
     WHERE state = 'running'",
    // An agent sends its inventory and status only when they change, or when it is asked.
    "UPDATE hosts SET state_run = NULL",
    "DELETE FROM sessions",
    "DELETE FROM one_time_links",
    "UPDATE origin SET table_ids = table_ids()",
];

/// A restore that has happened.
pub struct Restore {
    /// The moment that the database has gone back to. Without it, the last sign of life in it is taken.
    pub as_of: Option<Timestamp>,
    pub revoke_tokens: bool,
}

impl Restore {
    /// Runs in the caller's transaction, so no server sees the old rows without the stop. Gives the audit row's words.
    pub async fn settle(&self, db: &mut PgConnection, actor: &str) -> sqlx::Result<String> {
        let now = Clock::default().now();
        let as_of: Timestamp = sqlx::query_scalar(
            "SELECT coalesce($1, greatest((SELECT max(last_report_at) FROM liveness), (SELECT max(at) FROM audit_log)), $2)",
        )
        .bind(self.as_of)
        .bind(now)
        .fetch_one(&mut *db)
        .await?;
        skip_ids(db, IDS_SKIPPED + IDS_SKIPPED_PER_SECOND * (now - as_of).num_seconds().max(0)).await?;
        for statement in FORGET {
            sqlx::query(statement).execute(&mut *db).await?;
        }
        sqlx::query(
            "UPDATE acceptances SET cancelled_by = $1 WHERE ended_at IS NULL AND cancelled_by IS NULL",
        )
        .bind(actor)
        .execute(&mut *db)
        .await?;
        let repairs = cancel_repairs(db, actor, now).await?;
        let notices = withdraw_notices(db).await?;
        let revoke = sqlx::query("UPDATE tokens SET revoked_at = $1 WHERE revoked_at IS NULL AND $2");
        let tokens = revoke.bind(now).bind(self.revoke_tokens).execute(&mut *db).await?.rows_affected();

        let reason = format!(
            "The database was restored to how it was at {}.",
            as_of.to_rfc3339_opts(SecondsFormat::Secs, true)
        );
        let summary = format!(
            "{reason} The global stop is on, and everyone is signed out. \
             Repairs cancelled: {repairs}. Notices withdrawn: {notices}. Tokens revoked: {tokens}."
        );
        let stop = Halt { by: actor.to_owned(), since: now, reason };
        sqlx::query("UPDATE automation SET stop = $1").bind(Json(stop)).execute(&mut *db).await?;
        work::audit(db, now, actor, About::Server, "database.restored", &summary).await?;
        Ok(summary)
    }
}

/// Settles a database that `pg_restore` or `psql` has loaded from a dump. Of servers that start together, one does.
pub async fn settle_if_dumped(db: &mut PgConnection) -> sqlx::Result<()> {
    let mut transaction = db.begin().await?;
    let moved = sqlx::query("SELECT FROM origin WHERE table_ids <> table_ids() FOR UPDATE");
    if moved.fetch_optional(&mut *transaction).await?.is_some() {
        let summary = Restore { as_of: None, revoke_tokens: false }.settle(&mut transaction, SERVER).await?;
        tracing::warn!("{summary}");
    }
    transaction.commit().await
}

/// Whether it is a dump that no server has settled yet.
pub(super) async fn is_dumped(db: &mut PgConnection) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT table_ids <> table_ids() FROM origin").fetch_one(db).await
}

async fn skip_ids(db: &mut PgConnection, count: i64) -> sqlx::Result<()> {
    let skip = sqlx::query(
        "SELECT setval(format('%I', sequencename)::regclass, coalesce(last_value, 0) + $1)
         FROM pg_sequences WHERE schemaname = current_schema() AND pg_has_role(sequenceowner, 'USAGE')",
    );
    skip.bind(count).execute(db).await.map(drop)
}

/// Unlike a person's cancelling, it lifts no hold: a repair that had not acted by the backup may have since.
async fn cancel_repairs(db: &mut PgConnection, actor: &str, now: Timestamp) -> sqlx::Result<u64> {
    let cancel = sqlx::query(
        r#"WITH cancelled AS (
               UPDATE repairs SET state = 'cancelled', ended_at = $1, conclusion = $3, steps = (
                   SELECT jsonb_agg(CASE WHEN step ->> 'state' IN ('pending', 'running')
                                         THEN step || '{"state": "skipped", "detail": null}' ELSE step END
                                    ORDER BY position)
                   FROM jsonb_array_elements(steps) WITH ORDINALITY listed (step, position))
               WHERE state = 'running' RETURNING host_id, incident_id
           )
           INSERT INTO audit_log (at, actor, action, summary, host_id, incident_id)
           SELECT $1, $2, 'repair.cancelled', $3, host_id, incident_id FROM cancelled"#,
    );
    Ok(cancel.bind(now).bind(actor).bind(REPAIR_CANCELLED).execute(db).await?.rows_affected())
}

/// A power cycle or a script's cue must not come twice. What stays can only page about an incident that is still
/// open here, and whose end will follow, or end a page.
async fn withdraw_notices(db: &mut PgConnection) -> sqlx::Result<u64> {
    let withdraw = sqlx::query(
        "UPDATE deliveries
         SET state = 'withdrawn', next_attempt_at = NULL, last_error = 'The database was restored since it was queued.'
         WHERE state = 'pending' AND kind <> $1
           AND NOT (kind = ANY($2) AND EXISTS (SELECT FROM incidents WHERE id = incident_id AND resolved_at IS NULL))",
    );
    let of_open_incidents = [NoticeKind::Opened, NoticeKind::Escalated];
    Ok(withdraw
        .bind(NoticeKind::Resolved)
        .bind(of_open_incidents.as_slice())
        .execute(db)
        .await?
        .rows_affected())
}
