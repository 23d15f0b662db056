//! Writing every table as it was at one moment, while servers go on working.

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::{Executor, PgConnection};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use super::format::{BATCH_BYTES, END_OF_TABLE, Manifest};
use super::layout::{self, Table};
use super::schema::Schema;
use super::{prepare_session, run};
use crate::clock::Clock;

const ATTEMPTS: usize = 10;
const UNDEFINED_TABLE: &str = "42P01";
const DEADLOCK: &str = "40P01";

/// Says how many rows it wrote.
pub async fn dump(
    db: &mut PgConnection,
    output: impl AsyncWrite + Unpin,
    has_telemetry: bool,
) -> anyhow::Result<u64> {
    prepare_session(db).await?;
    ensure!(Schema::of(db).await?.is_gpuwards(), "no gpuward server has used this database");
    let tables = take_snapshot(db, has_telemetry).await?;
    let sequences: Vec<(String, i64)> = sqlx::query_as(
        "SELECT sequencename::text, last_value FROM pg_sequences
         WHERE schemaname = current_schema() AND last_value IS NOT NULL",
    )
    .fetch_all(&mut *db)
    .await?;
    let manifest = Manifest {
        made_at: Clock::default().now(),
        made_by: env!("CARGO_PKG_VERSION").to_owned(),
        has_telemetry,
        schema: Schema::of(db).await?,
        sequences: sequences.into_iter().collect(),
        tables,
    };
    let mut output = BufWriter::with_capacity(BATCH_BYTES, output);
    manifest.write(&mut output).await?;
    let (partitions, others) =
        manifest.tables.split_at(manifest.tables.partition_point(|table| table.partition.is_some()));
    let mut rows = copy(db, partitions, &mut output).await?;
    // The snapshot stays and the partitions' locks go, so the packer need not wait for the rest.
    db.execute("ROLLBACK TO partitions").await?;
    rows += copy(db, others, &mut output).await?;
    db.execute("COMMIT").await?;
    output.shutdown().await?;
    Ok(rows)
}

/// Begins a transaction in which none of the tables can be dropped or changed.
///
/// A snapshot does not keep a dropped table, so the locks come first, and the snapshot must then list the same
/// tables. The partitions' parent is never locked, since reports fail while a new partition cannot be made.
async fn take_snapshot(db: &mut PgConnection, has_telemetry: bool) -> anyhow::Result<Vec<Table>> {
    let list = async |db: &mut PgConnection| -> sqlx::Result<Vec<Table>> {
        Ok(Table::all(db).await?.into_iter().filter(|table| has_telemetry || !table.is_telemetry()).collect())
    };
    let lock = |tables: Vec<&Table>| match tables.is_empty() {
        true => String::new(),
        false => format!("LOCK {} IN ACCESS SHARE MODE", layout::names(tables)),
    };
    for _ in 0..ATTEMPTS {
        let tables = list(db).await?;
        let (partitions, others) = tables.iter().partition(|table| table.partition.is_some());
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}; SAVEPOINT partitions; {}",
            lock(others),
            lock(partitions)
        );
        match run(db, begin).await {
            Ok(()) if list(db).await? == tables => return Ok(tables),
            Ok(()) => {}
            Err(sqlx::Error::Database(error))
                if matches!(error.code().as_deref(), Some(UNDEFINED_TABLE | DEADLOCK)) => {}
            Err(error) => return Err(error).context("cannot lock the tables for reading"),
        }
        db.execute("ROLLBACK").await?;
    }
    bail!("the database's tables kept changing: try again once the server's upgrade has ended")
}

async fn copy(
    db: &mut PgConnection,
    tables: &[Table],
    output: &mut (impl AsyncWrite + Unpin),
) -> anyhow::Result<u64> {
    let mut count = 0;
    for table in tables {
        let failure = || format!("cannot read the table {}", table.name);
        let statement = format!("COPY {} TO STDOUT", table.with_columns());
        let mut rows = db.copy_out_raw(&statement).await.with_context(failure)?;
        while let Some(row) = rows.try_next().await.with_context(failure)? {
            output.write_all(&row).await?;
            count += 1;
        }
        output.write_all(END_OF_TABLE).await?;
    }
    Ok(count)
}
