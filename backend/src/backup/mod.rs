//! Backing up, restoring, and moving to a newer PostgreSQL.
//!
//! A backup holds rows and no SQL. The schema comes from this program's own migrations, so one file goes into
//! any PostgreSQL, private or external, under any user, and needs no `pg_dump` of a matching version.

mod aftermath;
pub mod commands;
mod dump;
mod file;
mod format;
mod layout;
mod load;
pub mod schema;
mod sentinel;

pub use aftermath::settle_if_dumped;
pub use sentinel::Sentinel;

use sqlx::{AssertSqlSafe, Executor, PgConnection};

/// Runs statements that cannot take parameters. Every name in them must have been [`quoted`].
async fn run(db: &mut PgConnection, statements: String) -> sqlx::Result<()> {
    db.execute(sqlx::raw_sql(AssertSqlSafe(statements))).await.map(drop)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Lifts the time limits that a site may have set for its users, and fixes how values are written as text.
async fn prepare_session(db: &mut PgConnection) -> sqlx::Result<()> {
    let settings = sqlx::query(
        "SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
             ('statement_timeout', '0'), ('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'),
             ('lock_timeout', '0'), ('IntervalStyle', 'postgres'), ('extra_float_digits', '3'),
             ('bytea_output', 'hex'), ('client_min_messages', 'warning')
         ) wanted (name, value) USING (name)",
    );
    settings.execute(db).await.map(drop)
}
