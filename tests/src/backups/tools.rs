//! Running the commands, and comparing databases.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use gpuward_postgres::{Postgres, Settings};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::support::{Program, command};

/// What a restore changes on purpose.
const UNSETTLED_COLUMNS: [(&str, &str); 6] = [
    ("actions", "{offered}"),
    ("automation", "{stop}"),
    ("deliveries", "{state,next_attempt_at,last_error}"),
    ("hosts", "{state_run}"),
    ("repairs", "{state,steps,conclusion,ended_at}"),
    ("rollouts", "{state,detail}"),
];

/// `gpuward` with these words, on the private database in `data_dir`.
pub fn private(data_dir: &Path, words: &[&str]) -> Command {
    let mut gpuward = command("gpuward");
    gpuward.args(words).arg("--data-dir").arg(data_dir);
    gpuward
}

pub fn external(url: &str, words: &[&str]) -> Command {
    let mut gpuward = command("gpuward");
    gpuward.args(words).env("GPUWARD_DATABASE_URL", url);
    gpuward
}

pub async fn succeeds(command: &mut Command, words: &str) -> String {
    ends(command, true, words).await
}

pub async fn fails(command: &mut Command, words: &str) -> String {
    ends(command, false, words).await
}

async fn ends(command: &mut Command, well: bool, words: &str) -> String {
    let mut program = Program::spawn(command);
    assert_eq!(program.ends().await.success(), well, "{command:?}");
    assert!(program.output().contains(words), "{command:?} does not say {words:?}");
    program.output()
}

pub fn url(socket_dir: &Path, user: &str, database: &str) -> String {
    format!("postgres:///{database}?host={}&user={user}", socket_dir.display())
}

pub async fn superuser(socket_dir: &Path) -> PgConnection {
    PgConnection::connect(&url(socket_dir, Postgres::USER, Postgres::DATABASE)).await.unwrap()
}

/// Makes an empty database whose owner is no superuser, as a site would. Gives its URL.
pub async fn site_database(socket_dir: &Path, name: &str) -> String {
    let mut db = superuser(socket_dir).await;
    for statement in [format!("CREATE ROLE {name} LOGIN"), format!("CREATE DATABASE {name} OWNER {name}")] {
        sqlx::query(AssertSqlSafe(statement)).execute(&mut db).await.unwrap();
    }
    url(socket_dir, name, name)
}

pub async fn count(db: &mut PgConnection, rows: &str) -> i64 {
    sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {rows}"))).fetch_one(db).await.unwrap()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Compare {
    Everything,
    WhatARestoreKeeps,
}

/// Each table's sorted rows, generated columns included, and the schema's constraints, indexes and triggers.
pub type Contents = BTreeMap<String, Vec<String>>;

pub async fn contents(db: &mut PgConnection, compare: Compare) -> Contents {
    let tables = sqlx::query_scalar::<_, String>(
        "SELECT tablename::text FROM pg_tables
         WHERE schemaname = 'public' AND tablename NOT IN ('_sqlx_migrations', 'origin', 'packing', 'steady_clock')",
    );
    let mut queries = Vec::new();
    for table in tables.fetch_all(&mut *db).await.unwrap() {
        let unsettled = UNSETTLED_COLUMNS.iter().find(|(name, _)| *name == table);
        let (columns, rows) = match table.as_str() {
            _ if compare == Compare::Everything => ("{}", "true"),
            "sessions" | "one_time_links" => ("{}", "false"),
            "audit_log" => ("{}", "actor NOT LIKE 'local:%'"),
            _ => (unsettled.map_or("{}", |(_, columns)| columns), "true"),
        };
        let query = format!("SELECT (to_jsonb(r) - '{columns}'::text[])::text FROM {table} r WHERE {rows}");
        queries.push((table, query));
    }
    let rules = "SELECT pg_get_constraintdef(oid) || conname FROM pg_constraint
                 WHERE connamespace = 'public'::regnamespace AND contype IN ('c', 'f')
                 UNION ALL SELECT indexname FROM pg_indexes WHERE schemaname = 'public'
                 UNION ALL SELECT tgname || tgenabled::text FROM pg_trigger WHERE NOT tgisinternal";
    queries.push(("the schema".to_owned(), rules.to_owned()));
    let mut contents = Contents::new();
    for (name, query) in queries {
        let mut rows: Vec<String> =
            sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&mut *db).await.unwrap();
        rows.sort();
        contents.insert(name, rows);
    }
    contents
}

/// Of a private database that no server is running.
pub async fn contents_at(data_dir: &Path, bin_dir: Option<&Path>, compare: Compare) -> Contents {
    let settings = Settings { data_dir: data_dir.to_owned(), bin_dir: bin_dir.map(Path::to_owned) };
    let postgres = Postgres::attach(&settings).unwrap();
    contents(&mut superuser(postgres.socket_dir()).await, compare).await
}

#[track_caller]
pub fn assert_same(expected: &Contents, found: &Contents) {
    assert_eq!(expected.keys().collect::<Vec<_>>(), found.keys().collect::<Vec<_>>());
    for (table, rows) in expected {
        let difference = rows.iter().zip(&found[table]).find(|(expected, found)| expected != found);
        assert_eq!((difference, rows.len()), (None, found[table].len()), "{table}");
    }
}
