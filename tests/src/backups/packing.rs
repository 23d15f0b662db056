//! A slow backup, while the server makes, packs and drops the partitions that it is reading.

use std::path::PathBuf;
use std::process::Stdio;

use sqlx::{Connection, PgConnection};
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;

use super::tools::*;
use crate::support::{Site, eventually, xid_line};

/// Far more than fits in the pipes, so that the backup stands still in each of these tables until it is read.
const BALLAST: &str = "
    WITH noise AS (SELECT row, decode(string_agg(md5(row || ' ' || word), ''), 'hex') AS data
                   FROM generate_series(1, 32) row, generate_series(1, 4096) word GROUP BY row),
         framed AS (INSERT INTO frames SELECT $1, 0, $1, $1, data FROM noise)
    INSERT INTO chunks SELECT 0, $1 + row * interval '1 hour', '', '{}', data FROM noise";

const COPYING_FRAMES: &str = r#"pg_stat_activity WHERE state = 'active' AND query LIKE 'COPY "frames%'"#;
const COPYING_CHUNKS: &str = r#"pg_stat_activity WHERE state = 'active' AND query LIKE 'COPY "chunks%'"#;

#[tokio::test]
async fn a_slow_backup_holds_up_neither_reports_nor_packing_and_is_of_one_moment() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    host.sample(host.now(), 250);
    host.report().await.ok();
    sqlx::query(BALLAST).bind(host.now()).execute(site.server.pool()).await.unwrap();
    // The socket is behind a descriptor of this process.
    let socket = site.server.pool().connect_options().get_socket().unwrap().to_str().unwrap().to_owned();
    let socket = PathBuf::from(socket.replace("self", &std::process::id().to_string()));
    let source = url(&socket, "gpuward", "postgres");
    let before = contents(&mut superuser(&socket).await, Compare::WhatARestoreKeeps).await;

    let mut backup = tokio::process::Command::from(external(&source, &["backup", "-"]));
    let mut backup = backup.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let (mut output, mut bytes) = (backup.stdout.take().unwrap(), Vec::new());
    eventually("it is copying frames", async || (site.count(COPYING_FRAMES).await == 1).then_some(())).await;
    site.advance(3 * 3600);
    host.sample(host.now(), 300);
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.report().await.ok();
    // Each of these is in tables that have yet to be copied.
    site.only_incident().await;
    site.host("node-2").await;

    while site.count(COPYING_CHUNKS).await == 0 {
        assert_ne!((&mut output).take(64 << 10).read_to_end(&mut bytes).await.unwrap(), 0);
    }
    eventually("the old frames are packed and dropped", async || {
        site.advance(1);
        (site.count("frames").await == 1).then_some(())
    })
    .await;
    assert_eq!((site.count("chunks WHERE host_id <> 0").await, site.count(COPYING_CHUNKS).await), (1, 1));
    output.read_to_end(&mut bytes).await.unwrap();
    assert!(backup.wait().await.unwrap().success());

    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let copy = site_database(&socket, "site").await;
    succeeds(external(&copy, &["restore"]).arg(file.path()), "Restored").await;
    let mut db = PgConnection::connect(&copy).await.unwrap();
    assert_same(&before, &contents(&mut db, Compare::WhatARestoreKeeps).await);

    succeeds(external(&source, &["backup", "--without-telemetry"]).arg(file.path()), "Backed up").await;
    succeeds(external(&copy, &["restore", "--replace"]).arg(file.path()), "Restored").await;
    for (table, rows) in [("frames", 0), ("chunks", 0), ("rollups", 0), ("gpus", 4)] {
        assert_eq!(count(&mut db, table).await, rows, "{table}");
    }
}
