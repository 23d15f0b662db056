//! The time for work that cannot be undone, which one wrong clock must not bring forward.
//!
//! A server's clock is checked against the database's. The two can be one machine's, so for deleting, the
//! database's is also checked against what it showed last.

use gpuward_protocol::Timestamp;
use sqlx::PgExecutor;

use crate::app::App;
use crate::error::Result;

/// The earlier of this server's time and the database's.
pub async fn agreed_time(app: &App, db: impl PgExecutor<'_>) -> Result<Timestamp> {
    earlier_of(app, db, "SELECT now()").await
}

/// The time from which retention counts back. It stands still for a day after a leap or a long downtime.
pub async fn expiry_time(app: &App, db: impl PgExecutor<'_>) -> Result<Timestamp> {
    let time = "SELECT CASE WHEN now() > believed + interval '1 hour' THEN believed ELSE now() END FROM steady_clock";
    earlier_of(app, db, time).await
}

async fn earlier_of(app: &App, db: impl PgExecutor<'_>, query: &'static str) -> Result<Timestamp> {
    let databases: Timestamp = sqlx::query_scalar(query).fetch_one(db).await?;
    Ok(app.clock.now().min(databases + app.clock.moved_by()))
}

/// Follows the database's clock. Call it every few minutes.
///
/// A second leap must not pass for the day of doubt, so one far beyond that day begins the doubt again.
pub async fn follow(app: &App) -> Result<()> {
    sqlx::query(
        "UPDATE steady_clock SET believed = now(), doubted_since = NULL
         WHERE (now() NOT BETWEEN believed AND believed + interval '10 minutes' OR doubted_since IS NOT NULL)
           AND (now() <= believed + interval '1 hour'
                OR now() - doubted_since BETWEEN interval '24 hours' AND interval '48 hours')",
    )
    .execute(&app.pool)
    .await?;
    let doubt = sqlx::query_scalar::<_, Timestamp>(
        "UPDATE steady_clock SET doubted_since = now()
         WHERE now() > believed + interval '1 hour'
           AND (now() - doubted_since BETWEEN interval '0 hours' AND interval '48 hours') IS NOT TRUE
         RETURNING believed",
    );
    if let Some(believed) = doubt.fetch_optional(&app.pool).await? {
        tracing::warn!(
            "the database's clock last showed {believed}. In case it is wrong now, nothing more expires for a day."
        );
    }
    Ok(())
}
