//! A site's own PostgreSQL: a password, a schema of its own, few rights, and a backup from an older gpuward.

use std::fs;
use std::path::Path;

use gpuward_postgres::{Postgres, Settings};
use gpuward_protocol::api::{AuditEntry, Host};
use serde_json::json;
use sqlx::migrate::Migrator;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use super::tools::*;
use crate::support::{ADMIN_TOKEN, Api, Program};

/// The user owns only a schema, and `public` is another program's.
const SHARED_DATABASE: &str = r#"
    CREATE ROLE tenant LOGIN PASSWORD 'p@ss/w#rd?';
    CREATE SCHEMA "Fleet" AUTHORIZATION tenant;
    CREATE TABLE _sqlx_migrations AS SELECT 1::bigint AS version, 'payroll' AS description, ''::bytea AS checksum;
    CREATE TABLE users AS SELECT 'a clerk' AS name;
    GRANT SELECT ON _sqlx_migrations, users TO tenant"#;

const OLD_VERSION: i64 = 9;
const OLD_ROWS: &str = "
    INSERT INTO hosts (name, simulated, credential_hash, enrolled_at) VALUES ('node-1', true, '', now());
    INSERT INTO audit_log (at, actor, action, summary, host_id) VALUES (now(), 'ada', 'host.enrolled', '', 1)";

#[tokio::test]
async fn an_older_backup_restores_into_a_schema_beside_another_programs() {
    let folder = TempDir::new().unwrap();
    let _postgres = Postgres::start(&Settings { data_dir: folder.path().to_owned(), bin_dir: None }).unwrap();
    let (socket, file) = (folder.path().join("postgres/data"), folder.path().join("old.gz"));
    let mut db = superuser(&socket).await;
    sqlx::raw_sql(SHARED_DATABASE).execute(&mut db).await.unwrap();
    fs::write(socket.join("pg_hba.conf"), "local all tenant scram-sha-256\nlocal all all trust\n").unwrap();
    sqlx::query("SELECT pg_reload_conf()").execute(&mut db).await.unwrap();

    let old_url = site_database(&socket, "site").await;
    let mut old = PgConnection::connect(&old_url).await.unwrap();
    let migrations =
        Migrator::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../migrations")).await.unwrap();
    migrations.run_to(OLD_VERSION, &mut old).await.unwrap();
    sqlx::raw_sql(OLD_ROWS).execute(&mut old).await.unwrap();
    succeeds(external(&old_url, &["backup"]).arg(&file), "rows from the database site of").await;
    fails(&mut external(&old_url, &["recover-admin"]), "no server of this version").await;

    let tenant = |password: &str| {
        let path = "options=-csearch_path=%22Fleet%22,public";
        format!("postgres://tenant:{password}@localhost/postgres?host={}&{path}", socket.display())
    };
    let url = tenant("p%40ss%2Fw%23rd%3F");
    succeeds(external(&url, &["restore"]).arg(&file), "global stop is on").await;
    assert_eq!(count(&mut db, r#""Fleet"._sqlx_migrations"#).await, migrations.iter().count() as i64);
    fails(external(&tenant("wrong"), &["backup"]).arg(&file), "password authentication failed").await;

    let serve = ["serve", "--listen", "127.0.0.1:0", "--admin-token", ADMIN_TOKEN];
    let mut server = Program::spawn(&mut external(&url, &serve));
    let api = Api::anonymous(&server.says("gpuward is listening on ").await).with_token(ADMIN_TOKEN);
    assert_eq!(api.list::<Host>("/api/v1/hosts").await[0].name, "node-1");
    assert_eq!(api.list::<AuditEntry>("/api/v1/audit?host=node-1&actor=ada").await.len(), 1);
    api.post("/api/v1/tokens", json!({"name": "scraper", "kind": "api"})).await.ok();
    succeeds(external(&url, &["backup"]).arg(&file), "Backed up").await;
    server.interrupt().await;
    succeeds(external(&url, &["restore", "--replace"]).arg(&file), "Restored").await;
    assert_eq!(count(&mut db, r#""Fleet".tokens WHERE name = 'scraper'"#).await, 1);
    assert_eq!(count(&mut db, "public.users").await, 1);

    // It comes before `public` in the default search path.
    sqlx::query("CREATE SCHEMA site").execute(&mut old).await.unwrap();
    fails(&mut external(&old_url, &serve), "tables are in the schema public").await;
    fails(external(&old_url, &["backup"]).arg(&file), "no gpuward server has used").await;
}

#[tokio::test]
async fn a_url_that_would_be_misread_is_refused_and_not_quoted() {
    for (url, words) in [
        ("postgres://ada:s3cret/x@localhost:1/db", "%2F"),
        ("postgres://localhost:1/s3cret@localhost:1/db", "%2F"),
        ("postgres://localhost:1#s3cret@localhost:1/db", "%23"),
        ("postgres://localhost:1?s3cret@localhost:1/db", "%3F"),
        ("host=localhost port=1 password=s3cret", "must look like"),
        ("postgres://localhost:1/db?ssl_mode=verify-full", "cannot have `ssl_mode`"),
        ("postgres://localhost:1/db?sslpassword=s3cret", "cannot have `sslpassword`"),
        ("postgres://localhost:1/db?sslrootcert=missing.pem", "cannot read the sslrootcert"),
        (
            " postgres://ada:s3cret@127.0.0.1:1/db\r\n",
            "cannot connect to the database db of PostgreSQL at 127.0.0.1:1",
        ),
    ] {
        assert!(!fails(&mut external(url, &["mark-restored"]), words).await.contains("s3cret"), "{url}");
    }
}
