//! Filling a database from a backup. The caller's transaction makes it all or nothing.

use anyhow::{Context, ensure};
use sqlx::PgConnection;
use tokio::io::AsyncBufRead;

use super::format::{Manifest, Rows};
use super::layout::{self, Partition, Table};
use super::schema::Schema;
use super::{quoted, run};

/// Makes sure that the database is empty. Only one of gpuward's is ever emptied.
pub async fn make_room(db: &mut PgConnection, may_replace: bool) -> anyhow::Result<()> {
    let drops: Vec<String> = sqlx::query_scalar(
        "SELECT format('DROP %s IF EXISTS %s CASCADE', kind, name) FROM (
             SELECT tableoid, oid, relnamespace, CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END, oid::regclass::text
             FROM pg_class WHERE relkind IN ('r', 'p', 'v')
             UNION ALL
             SELECT tableoid, oid, pronamespace, 'ROUTINE', oid::regprocedure::text FROM pg_proc
             WHERE pg_get_userbyid(proowner) = current_user
         ) objects (catalogue, id, namespace, kind, name)
         WHERE namespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
           AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (catalogue, id, 'e'))",
    )
    .fetch_all(&mut *db)
    .await?;
    if drops.is_empty() {
        return Ok(());
    }
    ensure!(
        Schema::of(db).await?.is_gpuwards(),
        "the database holds another program's tables. Use an empty one."
    );
    ensure!(
        may_replace,
        "the database is not empty. With --replace everything in it is dropped, so back it up first."
    );
    run(db, drops.join(";")).await.context("cannot empty the database")
}

/// Makes the backup's own version of the schema in an empty database, and fills it. Says how many rows went in.
pub async fn load(
    db: &mut PgConnection,
    manifest: &Manifest,
    input: &mut (impl AsyncBufRead + Unpin),
) -> anyhow::Result<u64> {
    manifest.schema.create(db).await?;
    for table in &manifest.tables {
        let Some(Partition { of, from, to }) = &table.partition else { continue };
        let (name, parent) = (quoted(&table.name), quoted(of));
        run(db, format!("CREATE TABLE {name} PARTITION OF {parent} FOR VALUES FROM ('{from}') TO ('{to}')"))
            .await?;
    }
    let known = Table::all(db).await?;
    let resume = suspend_rules(db).await?;
    // Some migrations add rows of their own.
    run(db, format!("TRUNCATE {}", layout::names(&known))).await?;

    let mut count = 0;
    for table in &manifest.tables {
        let rows = Rows::next_in(input);
        if known.iter().any(|ours| ours.name == table.name) {
            let copied = copy(db, table, rows).await;
            count += copied.with_context(|| format!("cannot restore the table {}", table.name))?;
        } else {
            tracing::warn!("Leaving out the table {:?}, which is not gpuward's", table.name);
            rows.skip().await?;
        }
    }
    run(db, resume).await.context("the backup's tables do not agree with each other")?;
    let (names, values): (Vec<_>, Vec<_>) =
        manifest.sequences.iter().map(|(name, &value)| (quoted(name), value)).unzip();
    sqlx::query(
        "SELECT setval(to_regclass(name), value) FROM unnest($1::text[], $2::bigint[]) last (name, value)",
    )
    .bind(names)
    .bind(values)
    .execute(&mut *db)
    .await?;
    // Or the first queries would be planned for empty tables.
    run(db, format!("ANALYZE {}", layout::names(&known))).await?;
    Ok(count)
}

/// Drops the foreign keys, so that tables load in any order, and stops the triggers, whose work is in the backup.
/// Gives the statements that bring both back. None of it needs a superuser.
async fn suspend_rules(db: &mut PgConnection) -> sqlx::Result<String> {
    let pairs: Vec<(String, String)> = sqlx::query_as(
        "SELECT format('ALTER TABLE %I %s', relname, suspend), format('ALTER TABLE %I %s', relname, resume) FROM (
             SELECT conrelid, format('DROP CONSTRAINT %I', conname),
                    format('ADD CONSTRAINT %I %s', conname, pg_get_constraintdef(oid))
             FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
             UNION ALL
             SELECT tgrelid, format('DISABLE TRIGGER %I', tgname), format('ENABLE TRIGGER %I', tgname)
             FROM pg_trigger WHERE NOT tgisinternal
         ) rules (owner, suspend, resume)
         JOIN pg_class ON pg_class.oid = owner JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE nspname = current_schema()",
    )
    .fetch_all(&mut *db)
    .await?;
    let (suspend, resume): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    run(db, suspend.join(";")).await?;
    Ok(resume.join(";"))
}

async fn copy(
    db: &mut PgConnection,
    table: &Table,
    mut rows: Rows<'_, impl AsyncBufRead + Unpin>,
) -> anyhow::Result<u64> {
    let mut copy = db.copy_in_raw(&format!("COPY {} FROM STDIN", table.with_columns())).await?;
    while let Some(batch) = rows.batch().await? {
        copy.send(batch).await?;
    }
    Ok(copy.finish().await?)
}
