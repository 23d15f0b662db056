//! A busy fleet's database, moved between two major versions of PostgreSQL in each way that the manual gives.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use gpuward_postgres::{Postgres, Settings};
use gpuward_protocol::api::Host;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use crate::backup_tools::*;
use crate::support::{Installation, Program, eventually};

const HOSTS: usize = 24;
const SCENARIOS: [&str; 6] =
    ["xid-79", "xid-48", "xid-31", "cuda-999", "driver-mismatch", "exclusive-holder"];

fn programs(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: run this with ./x interop"))
        .into()
}

fn major(cluster: &Path) -> String {
    fs::read_to_string(cluster.join("PG_VERSION")).unwrap().trim().to_owned()
}

async fn is_stopped(site: &Installation) -> bool {
    !site.api.get("/api/v1/automation").await.json::<Value>()["stop"].is_null()
}

/// Starts the server on the folder as it is now, with both versions on PATH and the old one first.
async fn serve(site: &mut Installation, versions: [&Path; 2]) {
    let listen = site.api.url.split_once("://").unwrap().1;
    let mut server = private(&site.path("server"), &["serve", "--listen", listen]);
    site.server = Program::spawn(server.env("PATH", std::env::join_paths(versions).unwrap()));
    site.server.says("gpuward is listening on ").await;
}

#[tokio::test]
async fn a_busy_fleet_moves_whole_to_a_newer_postgresql() {
    let (old, new) = (programs("OLD_POSTGRES"), programs("NEW_POSTGRES"));
    let (old_bin, new_bin) = (old.to_str().unwrap(), new.to_str().unwrap());
    let mut site = Installation::start(&["--postgres-bin", old_bin]).await;
    let (data_dir, busy, quiet) = (site.path("server"), site.path("busy.gz"), site.path("quiet.gz"));
    let cluster = data_dir.join("postgres/data");

    let mut fleet = site.simulate(HOSTS, &SCENARIOS);
    let incidents = eventually("every fault is an incident", async || {
        Some(site.api.open_incidents().await).filter(|open| open.len() >= SCENARIOS.len())
    })
    .await;
    for incident in incidents.iter().filter(|incident| incident.recommended.is_some()) {
        site.api.post(&format!("/api/v1/incidents/{}/repairs", incident.id), json!({})).await.ok();
    }
    succeeds(private(&data_dir, &["backup"]).arg(&busy), "Backed up").await;
    fleet.interrupt().await;
    site.server.interrupt().await;
    succeeds(private(&data_dir, &["backup", "--postgres-bin", old_bin]).arg(&quiet), "Backed up").await;
    let kept = contents_at(&data_dir, Some(&old), Compare::WhatARestoreKeeps).await;
    let everything = contents_at(&data_dir, Some(&old), Compare::Everything).await;
    for table in ["hosts", "gpus", "events", "incidents", "repairs", "actions", "holds", "frames", "uses"] {
        assert!(!kept[table].is_empty(), "{table} is empty");
    }

    // Into an external database of the new version. The backup of the moving fleet has nothing to be compared
    // with, but its foreign keys must hold, and every sample in it must be one that the source has.
    let settings = Settings { data_dir: site.path("external"), bin_dir: Some(new.clone()) };
    let postgres = Postgres::start(&settings).unwrap();
    let socket = site.path("external/postgres/data");
    let url = site_database(&socket, "site").await;
    let mut db = PgConnection::connect(&url).await.unwrap();
    succeeds(external(&url, &["restore"]).arg(&busy), "Restored").await;
    let moving = contents(&mut db, Compare::WhatARestoreKeeps).await;
    assert_eq!(moving["hosts"].len(), HOSTS);
    assert!(moving["frames"].iter().all(|row| kept["frames"].binary_search(row).is_ok()));
    succeeds(external(&url, &["restore", "--replace"]).arg(&quiet), "Restored").await;
    assert_same(&kept, &contents(&mut db, Compare::WhatARestoreKeeps).await);
    a_dump_is_noticed(&new, &url, &site_database(&socket, "dumped").await).await;
    drop(postgres);

    // In place. The first attempt is killed while the new cluster is being made.
    let serve_on_new = ["serve", "--listen", "127.0.0.1:0", "--postgres-bin", new_bin];
    fails(&mut private(&data_dir, &serve_on_new), "gpuward upgrade-postgres").await;
    let upgrade = ["upgrade-postgres", "--old-postgres-bin", old_bin, "--new-postgres-bin", new_bin];
    let mut killed = Program::spawn(&mut private(&data_dir, &upgrade));
    killed.says("Copying the database").await;
    killed.kill();
    assert_same(&everything, &contents_at(&data_dir, Some(&old), Compare::Everything).await);
    succeeds(&mut private(&data_dir, &upgrade), "data.old-1").await;
    let (from, to) = (major(&data_dir.join("postgres/data.old-1")), major(&cluster));
    assert!(from < to, "{from} and {to}");
    assert_same(&everything, &contents_at(&data_dir, Some(&new), Compare::Everything).await);
    let again = ["upgrade-postgres", "--old-postgres-bin", new_bin, "--new-postgres-bin", new_bin];
    fails(&mut private(&data_dir, &again), "no newer major version").await;

    serve(&mut site, [&old, &new]).await;
    assert!(!is_stopped(&site).await);
    let mut fleet = site.simulate(HOSTS + 1, &SCENARIOS);
    eventually("the old hosts report, and a new one joins", async || {
        let hosts: Vec<Host> = site.api.list("/api/v1/hosts").await;
        (hosts.iter().filter(|host| host.reporting).count() == HOSTS + 1).then_some(())
    })
    .await;
    fleet.interrupt().await;
    let rows: usize =
        everything.iter().filter(|(name, _)| *name != "the schema").map(|(_, rows)| rows.len()).sum();
    println!("{} tables with {rows} rows are the same on PostgreSQL {from} and {to}", everything.len() - 1);
}

/// The stop goes on by itself in a database that `pg_dump` and `pg_restore` made, and only once.
async fn a_dump_is_noticed(programs: &Path, source: &str, copy: &str) {
    let mut db = PgConnection::connect(source).await.unwrap();
    sqlx::query("UPDATE automation SET stop = NULL").execute(&mut db).await.unwrap();
    let mut dump = Command::new(programs.join("pg_dump"));
    let mut dump = dump.args(["--format=custom", source]).stdout(Stdio::piped()).spawn().unwrap();
    let mut restore = Command::new(programs.join("pg_restore"));
    succeeds(restore.args(["--no-owner", "--dbname", copy]).stdin(dump.stdout.take().unwrap()), "").await;
    assert!(dump.wait().unwrap().success());

    for (url, stops) in [(source, 0), (copy, 1), (copy, 0)] {
        let mut server = Program::spawn(&mut external(url, &["serve", "--listen", "127.0.0.1:0"]));
        server.says("gpuward is listening on ").await;
        let mut db = PgConnection::connect(url).await.unwrap();
        assert_eq!(count(&mut db, "automation WHERE stop IS NOT NULL").await, stops);
        sqlx::query("UPDATE automation SET stop = NULL").execute(&mut db).await.unwrap();
    }
}
