use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use gpuward_postgres::{Error, Postgres, Settings};
use nix::unistd::getpgid;

use crate::fixture::{Fixture, STORE, assert_stored, is_running, mode, query, status};

#[test]
fn the_server_is_private_and_durable() {
    let fixture = Fixture::new();
    let postgres = fixture.start();

    for (setting, value) in [
        ("listen_addresses", ""),
        ("server_encoding", "UTF8"),
        ("data_checksums", "on"),
        ("fsync", "on"),
        ("synchronous_commit", "on"),
        ("timezone", "UTC"),
        ("jit", "off"),
        ("max_wal_size", "4GB"),
    ] {
        assert_eq!(query(&postgres, &format!("SHOW {setting}")), value, "{setting}");
    }
    assert_eq!(
        query(&postgres, "SELECT datcollate FROM pg_database WHERE datname = current_database()"),
        "C"
    );

    for folder in [fixture.parent.path(), &fixture.settings.data_dir.join("postgres"), &fixture.cluster()] {
        assert_eq!(fs::metadata(folder).unwrap().mode() & 0o777, 0o700, "{}", folder.display());
    }
    let postmaster = fixture.postmaster();
    assert!(status(postmaster, "Uid").unwrap().split_whitespace().all(|uid| uid != "0"));
    assert_eq!(getpgid(Some(postmaster)).unwrap(), postmaster, "Ctrl-C must not reach it");
}

#[test]
fn an_operator_changes_a_tuned_setting_in_its_one_place() {
    let fixture = Fixture::new();
    drop(fixture.start());
    let file = fixture.cluster().join("postgresql.conf");
    let settings = fs::read_to_string(&file).unwrap();
    assert_eq!(settings.matches("\nshared_buffers = ").count(), 1);
    fs::write(file, settings.replace("shared_buffers = 384MB", "shared_buffers = 20MB")).unwrap();
    assert_eq!(query(&fixture.start(), "SHOW shared_buffers"), "20MB");
}

#[test]
fn dropping_it_stops_it_cleanly_and_keeps_the_data() {
    let fixture = Fixture::new();
    let postgres = fixture.start();
    // Only a clean shutdown keeps the rows of an unlogged table.
    query(&postgres, "CREATE UNLOGGED TABLE kept AS SELECT 'committed' AS word");
    let postmaster = fixture.postmaster();

    drop(postgres);
    assert!(!is_running(postmaster));
    assert!(!fixture.pid_file().exists());
    assert_stored(&fixture.start());
}

#[test]
fn it_outlives_the_thread_that_started_it() {
    let fixture = Fixture::new();
    let start = || (fixture.start(), fixture.postmaster());
    let (postgres, postmaster) = thread::scope(|scope| scope.spawn(start).join().unwrap());

    query(&postgres, STORE);
    assert_eq!(fixture.postmaster(), postmaster);
}

#[test]
fn a_second_server_is_refused_and_the_first_carries_on() {
    let fixture = Fixture::new();
    let postgres = fixture.start();
    let postmaster = fixture.postmaster();

    assert!(
        matches!(fixture.start_error(), Error::InUse { data_dir } if data_dir == fixture.settings.data_dir)
    );
    query(&postgres, STORE);
    assert_eq!(fixture.postmaster(), postmaster);
}

#[test]
fn a_copy_opens_by_a_relative_path() {
    let original = Fixture::new();
    query(&original.start(), STORE);
    // Made by root, the copy belongs to root.
    let copy = Fixture::new();
    let copied =
        Command::new("cp").arg("-r").args([&original.settings.data_dir, &copy.settings.data_dir]).status();
    assert!(copied.unwrap().success());
    fs::set_permissions(copy.cluster(), mode(0o755)).unwrap();

    let up_to_root: PathBuf = env::current_dir().unwrap().ancestors().map(|_| Path::new("..")).collect();
    let data_dir = up_to_root.join(copy.settings.data_dir.strip_prefix("/").unwrap());
    assert_stored(&Postgres::start(&Settings { data_dir, bin_dir: None }).unwrap());
}

#[test]
fn an_interrupted_initdb_is_begun_again() {
    let fixture = Fixture::new();
    let draft = fixture.cluster().with_extension("new");
    fs::create_dir_all(draft.join("base")).unwrap();
    fs::write(draft.join("PG_VERSION"), "15\n").unwrap();

    assert_eq!(query(&fixture.start(), "SELECT 1"), "1");
    assert!(!draft.exists());
}

#[test]
fn a_damaged_cluster_is_left_alone() {
    let fixture = Fixture::new();
    fs::create_dir_all(fixture.cluster().join("base")).unwrap();

    assert!(matches!(fixture.start_error(), Error::NotACluster { .. }));
    assert!(fixture.cluster().join("base").exists());
}

#[test]
fn a_failed_start_quotes_the_log() {
    let fixture = Fixture::new();
    drop(fixture.start());
    fs::write(fixture.cluster().join("postgresql.auto.conf"), "shared_buffers = 'plenty'\n").unwrap();

    let message = fixture.start_error().to_string();
    assert!(message.contains(r#"invalid value for parameter "shared_buffers": "plenty""#), "{message}");
}
