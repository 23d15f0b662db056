//! From a private database to an external one and back, with every refusal on the way.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gpuward::Clock;
use gpuward_protocol::agent::Receipt;
use gpuward_protocol::api::{AuditEntry, ProblemCode, Repair, RepairState};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use super::tools::*;
use crate::support::{Installation, Program, ScriptedHost, xid_line};

const PIN: &str = "Give agents --pin ";

/// Files that must be refused, with the words for each.
fn spoilt(backup: &[u8]) -> Vec<(Vec<u8>, &'static str)> {
    let mut plain = String::new();
    GzDecoder::new(backup).read_to_string(&mut plain).unwrap();
    let packed = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let flipped = |at: usize| {
        let mut bytes = backup.to_vec();
        bytes[at] ^= 0x10;
        bytes
    };
    vec![
        (Vec::new(), "not a file that `gpuward backup` wrote"),
        (packed("-- PostgreSQL database dump\n"), "not a file that `gpuward backup` wrote"),
        (backup[..backup.len() - 1].to_vec(), "damaged"),
        (flipped(backup.len() / 2), "damaged"),
        // Every row is sound, and only the checksum is wrong.
        (flipped(backup.len() - 6), "damaged"),
        // What a backup to a pipe leaves when its database goes away.
        (packed(plain.strip_suffix("\\.\n").unwrap()), "ends too soon"),
        (packed(&plain.replacen("gpuward backup 1", "gpuward backup 2", 1)), "from a newer gpuward"),
        (packed(&plain.replacen(r#""version":2,"#, r#""version":9999,"#, 1)), "from a newer gpuward"),
    ]
}

fn entries(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

async fn fail_a_gpu(site: &Installation, name: &str) -> ScriptedHost {
    let mut host = ScriptedHost::calling(&site.api, &Clock::default(), name);
    host.enrol().await.ok();
    host.sample(host.now(), 250);
    host.log(xid_line(0, 79, "GPU has fallen off the bus.\t\\.\n\\. é"));
    host.report().await.ok();
    host
}

#[tokio::test]
async fn a_restored_site_is_whole_and_does_nothing_until_a_person_says_so() {
    let mut site = Installation::start(&["--tls"]).await;
    let pin = site.server.says(PIN).await;
    let (data_dir, file) = (site.path("server"), site.path("backup.gz"));
    let (socket, file) = (data_dir.join("postgres/data"), file.to_str().unwrap());

    // It never answers, so every notice stays in the outbox.
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    let hook = format!("http://{}/", receiver.local_addr().unwrap());
    let channel = json!({"name": "hook", "kind": "webhook", "url": hook, "topics": ["incidents", "holds"]});
    site.api.post("/api/v1/channels", channel).await.ok();
    let mut host = fail_a_gpu(&site, "node-1").await;
    let incident = site.api.only_incident().await.id;
    let repair: Repair =
        site.api.post(&format!("/api/v1/incidents/{incident}/repairs"), json!({})).await.json();
    host.next_action().await;

    fails(&mut private(&site.path("typo"), &["backup", file]), "there is no database in").await;
    fails(&mut private(&data_dir, &["backup", data_dir.to_str().unwrap()]), "not an ordinary file").await;
    assert_eq!(entries(site.folder.path()), ["server"]);
    succeeds(&mut private(&data_dir, &["backup", file]), "Backed up").await;
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    let mut db = superuser(&socket).await;
    assert_eq!(count(&mut db, "deliveries WHERE state = 'pending'").await, 2);
    assert_eq!(count(&mut db, "one_time_links").await, 1);

    // The fleet moves on.
    let mut newcomer = fail_a_gpu(&site, "node-2").await;
    let lost_incident = site.api.open_incidents().await.iter().map(|incident| incident.id).max().unwrap();
    host.report().await.ok();

    let url = site_database(&socket, "site").await;
    let mut elsewhere = PgConnection::connect(&url).await.unwrap();
    let bad = site.path("bad.gz");
    for (bytes, words) in spoilt(&fs::read(file).unwrap()) {
        fs::write(&bad, bytes).unwrap();
        fails(external(&url, &["restore", "--check"]).arg(&bad), words).await;
    }
    succeeds(&mut external(&url, &["restore", "--check", file]), "The backup is whole").await;
    assert_eq!(count(&mut elsewhere, "pg_tables WHERE schemaname = 'public'").await, 0);
    succeeds(external(&url, &["restore", "-"]).stdin(File::open(file).unwrap()), "global stop is on").await;
    let restored = contents(&mut elsewhere, Compare::Everything).await;
    assert_eq!(restored["one_time_links"].len(), 0);
    fails(&mut external(&url, &["restore", file]), "With --replace").await;
    fs::write(&bad, &spoilt(&fs::read(file).unwrap())[4].0).unwrap();
    fails(external(&url, &["restore", "--replace"]).arg(&bad), "damaged").await;
    assert_same(&restored, &contents(&mut elsewhere, Compare::Everything).await);

    let foreign = site_database(&socket, "payroll").await;
    let mut payroll = PgConnection::connect(&foreign).await.unwrap();
    sqlx::query("CREATE TABLE wages ()").execute(&mut payroll).await.unwrap();
    fails(&mut external(&foreign, &["restore", "--replace", file]), "another program's").await;

    // Back again, by way of a second backup.
    succeeds(&mut external(&url, &["backup", file]), "Backed up").await;
    let expected = contents(&mut elsewhere, Compare::WhatARestoreKeeps).await;
    a_server_keeps_restores_out_and_leaves_a_newer_schema(&url, file, &mut elsewhere).await;
    fails(&mut private(&data_dir, &["restore", "--replace", file]), "another gpuward is using").await;
    site.server.interrupt().await;
    fails(&mut private(&data_dir, &["restore", file]), "With --replace").await;
    fails(private(&data_dir, &["restore", "--replace"]).arg(&bad), "damaged").await;
    assert_eq!(entries(&data_dir.join("postgres")), ["data"]);
    succeeds(&mut private(&data_dir, &["restore", "--replace", file]), "data.old-1").await;
    assert_eq!(entries(&data_dir.join("postgres")), ["data", "data.old-1"]);
    assert_same(&expected, &contents_at(&data_dir, None, Compare::WhatARestoreKeeps).await);

    site.start_again(&["--tls"]).await;
    assert_eq!(site.server.says(PIN).await, pin);
    let automation: Value = site.api.get("/api/v1/automation").await.json();
    assert!(automation["stop"]["reason"].as_str().unwrap().contains("restored"), "{automation}");
    assert_eq!(site.api.list::<AuditEntry>("/api/v1/audit?action=database.restored").await.len(), 2);
    let repair: Repair = site.api.get(&format!("/api/v1/repairs/{}", repair.id)).await.json();
    assert_eq!(repair.state, RepairState::Cancelled);
    let mut db = superuser(&socket).await;
    for (rows, expected) in [
        ("actions WHERE offered", 0),
        ("holds WHERE released_at IS NULL", 1),
        ("deliveries WHERE kind = 'hold.placed' AND state = 'withdrawn'", 1),
        ("deliveries WHERE kind = 'incident.opened' AND state = 'pending'", 1),
    ] {
        assert_eq!(count(&mut db, rows).await, expected, "{rows}");
    }

    assert!(host.report_routinely().await.json::<Receipt>().wants_state);
    assert!(!host.report().await.json::<Receipt>().wants_state);
    newcomer.report().await.refused(ProblemCode::Unauthenticated, "Enrol again");
    fail_a_gpu(&site, "node-2").await;
    assert!(site.api.open_incidents().await.iter().any(|incident| incident.id > lost_incident));

    succeeds(&mut private(&data_dir, &["recover-admin"]), "\nhttps://").await;

    // As after a point-in-time recovery.
    site.api.delete("/api/v1/automation/stop").await.ok();
    site.server.interrupt().await;
    succeeds(&mut private(&data_dir, &["mark-restored", "--revoke-tokens"]), "Tokens revoked: 2").await;
    site.start_again(&["--tls"]).await;
    site.api.get("/api/v1/hosts").await.refused(ProblemCode::Unauthenticated, "revoked");
    assert_eq!(count(&mut superuser(&socket).await, "automation WHERE stop IS NOT NULL").await, 1);
}

async fn a_server_keeps_restores_out_and_leaves_a_newer_schema(url: &str, file: &str, db: &mut PgConnection) {
    let serve = || external(url, &["serve", "--listen", "127.0.0.1:0"]);
    let mut server = Program::spawn(&mut serve());
    server.says("gpuward is listening on ").await;
    fails(&mut external(url, &["restore", "--replace", file]), "Stop every server first").await;
    fails(&mut external(url, &["mark-restored"]), "Stop every server first").await;

    // As when pg_restore makes the tables anew.
    let dump = "UPDATE automation SET stop = NULL; UPDATE origin SET table_ids = ''";
    sqlx::raw_sql(dump).execute(&mut *db).await.unwrap();
    assert!(!server.ends().await.success());
    assert!(server.output().contains("loaded from a dump under this server"));
    server = Program::spawn(&mut serve());
    server.says("gpuward is listening on ").await;
    assert_eq!(count(db, "automation WHERE stop IS NOT NULL").await, 1);

    let upgrade = "INSERT INTO _sqlx_migrations VALUES (9999, 'the future', now(), true, '', 0)";
    sqlx::query(upgrade).execute(&mut *db).await.unwrap();
    assert!(!server.ends().await.success());
    assert!(server.output().contains("schema version 9999, from a newer gpuward"));
    fails(&mut serve(), "schema version 9999, from a newer gpuward").await;
    // Going back on that upgrade.
    succeeds(&mut external(url, &["restore", "--replace", file]), "global stop is on").await;
    assert_eq!(count(db, "_sqlx_migrations WHERE version = 9999").await, 0);
}
