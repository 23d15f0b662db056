//! `gpuward backup`, `restore`, `mark-restored` and `upgrade-postgres`. They report on standard error.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::BoolishValueParser;
use gpuward_postgres::{Replacement, Upgrade};
use sqlx::{Connection, PgConnection};
use tokio::io::BufReader;
use tokio::task::spawn_blocking;

use super::aftermath::Restore;
use super::dump::dump;
use super::file::{Reading, Writing};
use super::format::{BATCH_BYTES, Manifest, Rows};
use super::load::{load, make_room};
use super::schema::{self, Schema};
use super::{prepare_session, sentinel};
use crate::database::{self, DatabaseOptions, Location};
use crate::work::local_actor;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the whole database to a file, whether or not the server is running
    Backup(BackupOptions),
    /// Fill a database from a backup, and put the global stop on
    Restore(RestoreOptions),
    /// Make a database safe to serve after a point-in-time recovery or a restore from a disk's snapshot
    MarkRestored(MarkOptions),
    /// Move the private database to a newer major version of PostgreSQL
    UpgradePostgres(UpgradeOptions),
}

#[derive(clap::Args)]
pub struct BackupOptions {
    /// The file to write, or - for standard output. It holds secrets
    file: PathBuf,

    /// Leave out the samples and their hourly summaries, which are most of its size
    #[arg(long, env = "GPUWARD_WITHOUT_TELEMETRY", value_parser = BoolishValueParser::new())]
    without_telemetry: bool,

    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// What `gpuward backup` wrote, or - for standard input
    file: PathBuf,

    /// Replace the database that is there. A private one is kept aside, and an external one is emptied
    #[arg(long, env = "GPUWARD_RESTORE_REPLACE", value_parser = BoolishValueParser::new())]
    replace: bool,

    /// Only check that the file is whole, and that this gpuward can restore it
    #[arg(long, env = "GPUWARD_RESTORE_CHECK", value_parser = BoolishValueParser::new())]
    check: bool,

    #[command(flatten)]
    mark: MarkOptions,
}

#[derive(clap::Args)]
pub struct MarkOptions {
    /// Revoke every API token and join token. Otherwise those that were revoked since the backup work again
    #[arg(long, env = "GPUWARD_REVOKE_TOKENS", value_parser = BoolishValueParser::new())]
    revoke_tokens: bool,

    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(clap::Args)]
pub struct UpgradeOptions {
    /// The programs of the version that made the database, where they are not found by themselves
    #[arg(long, env = "GPUWARD_OLD_POSTGRES_BIN")]
    old_postgres_bin: Option<PathBuf>,

    /// The programs of the version to move to [default: the newest that is found]
    #[arg(long, env = "GPUWARD_NEW_POSTGRES_BIN")]
    new_postgres_bin: Option<PathBuf>,

    #[command(flatten)]
    database: DatabaseOptions,
}

const WHAT_NEXT: &str = "Start the server. Check users, tokens, revoked hosts and holds, which are all as they were \
                         then, and lift the global stop.";

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Backup(options) => backup(options).await,
        Command::Restore(options) => restore(options).await,
        Command::MarkRestored(options) => mark_restored(options).await,
        Command::UpgradePostgres(options) => upgrade(options).await,
    }
}

async fn backup(options: BackupOptions) -> anyhow::Result<()> {
    let (writing, output) = Writing::begin(&options.file)?;
    let location = Location::existing(&options.database).await?;
    let mut db = database::connect(&location.target).await?;
    let rows = writing.finish(dump(&mut db, output, !options.without_telemetry).await).await?;
    say(&format!("Backed up {rows} rows from {}.", location.name));
    Ok(db.close().await?)
}

async fn restore(options: RestoreOptions) -> anyhow::Result<()> {
    let mut reading = Reading::begin(&options.file)?;
    let manifest = match Manifest::read(&mut reading.input).await {
        Ok(manifest) => manifest,
        Err(error) => return reading.finish(Err(error)).await,
    };
    if options.check {
        return check(reading, &manifest).await;
    }
    options.mark.database.check_against_service()?;
    let summary = match options.mark.database.external()? {
        Some(target) => fill(database::connect(&target).await?, reading, &manifest, &options).await?,
        None => {
            let (settings, replace) = (options.mark.database.private()?, options.replace);
            say(&format!("Restoring into the private database in {}.", settings.data_dir.display()));
            let replacement = spawn_blocking(move || Replacement::begin(&settings, replace)).await??;
            let db = database::connect(&database::target_of(replacement.postgres())).await?;
            let summary = fill(db, reading, &manifest, &options).await?;
            // Not on another thread, so that Ctrl-C cannot report a failure while it goes on to succeed.
            say_where_kept(replacement.commit()?);
            summary
        }
    };
    say(&format!("{summary}\n{WHAT_NEXT}"));
    Ok(())
}

/// One transaction, which commits only once the file's checksum has been read.
async fn fill(
    mut db: PgConnection,
    mut reading: Reading,
    manifest: &Manifest,
    options: &RestoreOptions,
) -> anyhow::Result<String> {
    prepare_session(&mut db).await?;
    let mut transaction = db.begin().await?;
    sentinel::keep_servers_out(&mut transaction).await?;
    make_room(&mut transaction, options.replace).await?;
    let loaded = load(&mut transaction, manifest, &mut reading.input).await;
    let rows = reading.finish(loaded).await?;
    schema::migrate(&mut transaction).await?;
    let restore = Restore { as_of: Some(manifest.made_at), revoke_tokens: options.mark.revoke_tokens };
    let summary = restore.settle(&mut transaction, &local_actor()).await?;
    transaction.commit().await?;
    db.close().await?;
    Ok(format!("Restored {rows} rows. {summary}"))
}

async fn check(mut reading: Reading, manifest: &Manifest) -> anyhow::Result<()> {
    let counting = async {
        let mut rows = 0;
        for _ in &manifest.tables {
            rows += Rows::next_in(&mut reading.input).skip().await?;
        }
        anyhow::Ok(rows)
    };
    let counted = counting.await;
    let rows = reading.finish(counted).await?;
    let Manifest { made_at, made_by, has_telemetry, .. } = manifest;
    let telemetry = if *has_telemetry { "with" } else { "without" };
    say(&format!(
        "The backup is whole: {rows} rows, {telemetry} telemetry, made at {} by gpuward {}.",
        made_at.format("%FT%TZ"),
        made_by.escape_debug()
    ));
    Ok(())
}

async fn mark_restored(options: MarkOptions) -> anyhow::Result<()> {
    let location = Location::existing(&options.database).await?;
    let mut db = database::connect(&location.target).await?;
    prepare_session(&mut db).await?;
    let mut transaction = db.begin().await?;
    sentinel::keep_servers_out(&mut transaction).await?;
    ensure!(Schema::of(&mut transaction).await?.is_gpuwards(), "no gpuward server has used this database");
    schema::migrate(&mut transaction).await?;
    let restore = Restore { as_of: None, revoke_tokens: options.revoke_tokens };
    let summary = restore.settle(&mut transaction, &local_actor()).await?;
    transaction.commit().await?;
    say(&format!("{summary}\n{WHAT_NEXT}"));
    Ok(db.close().await?)
}

/// A backup that is piped into a restore. No time is lost, so nothing is stopped or cancelled.
async fn upgrade(options: UpgradeOptions) -> anyhow::Result<()> {
    let UpgradeOptions { old_postgres_bin, new_postgres_bin, database } = options;
    ensure!(
        database.database_url.is_none(),
        "this upgrades only a private database. Upgrade an external one with its own tools, or back it up and \
         restore into a new one."
    );
    database.check_against_service()?;
    let settings = database.private()?;
    let begin = move || Upgrade::begin(&settings, old_postgres_bin.as_deref(), new_postgres_bin.as_deref());
    let upgrade = spawn_blocking(begin).await??;
    let (from, to) = (upgrade.old_major, upgrade.new_major);
    say(&format!("Copying the database from PostgreSQL {from} to {to}."));

    let mut old = database::connect(&database::target_of(&upgrade.old)).await?;
    let mut new = database::connect(&database::target_of(upgrade.new.postgres())).await?;
    prepare_session(&mut new).await?;
    let mut transaction = new.begin().await?;
    let (output, input) = tokio::io::duplex(BATCH_BYTES);
    let (written, loaded) = tokio::try_join!(dump(&mut old, output, true), async {
        let mut input = BufReader::with_capacity(BATCH_BYTES, input);
        let manifest = Manifest::read(&mut input).await?;
        load(&mut transaction, &manifest, &mut input).await
    })?;
    ensure!(written == loaded, "only {loaded} of {written} rows would be kept, so nothing was changed");
    transaction.commit().await?;
    old.close().await?;
    new.close().await?;
    say_where_kept(upgrade.commit()?);
    say(&format!(
        "Moved {loaded} rows to PostgreSQL {to}. If the server has --postgres-bin, point that at version {to}."
    ));
    Ok(())
}

fn say_where_kept(old: Option<PathBuf>) {
    if let Some(old) = old {
        say(&format!(
            "The old database is kept in {}, with any settings that you gave PostgreSQL. Delete it once all is well.",
            old.display()
        ));
    }
}

fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
