//! The tables of a database, as PostgreSQL's catalogue lists them. A new table is backed up with no change here.

use gpuward_protocol::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::quoted;

/// These describe one database, and the migrations fill them in the next.
const LOCAL: [&str; 4] = ["_sqlx_migrations", "origin", "packing", "steady_clock"];
const TELEMETRY: [&str; 5] = ["frames", "chunks", "rollups", "damaged_samples", "remote_queue"];

/// A table that holds rows itself, which a partitioned one does not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, sqlx::FromRow)]
pub struct Table {
    pub name: String,
    /// Generated ones are left out.
    pub columns: Vec<String>,
    #[sqlx(json(nullable))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub of: String,
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Table {
    /// Partitions come first. An unlogged table is left out: a crash empties it, and a standby cannot read it.
    pub async fn all(db: &mut PgConnection) -> sqlx::Result<Vec<Self>> {
        let tables = sqlx::query_as(
            "SELECT own.relname::text AS name,
                    ARRAY(SELECT attname::text FROM pg_attribute
                          WHERE attrelid = own.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                          ORDER BY attnum) AS columns,
                    (SELECT jsonb_build_object('of', parent.relname, 'from', split_part(bound, '''', 2)::timestamptz,
                                               'to', split_part(bound, '''', 4)::timestamptz)
                     FROM pg_inherits JOIN pg_class parent ON parent.oid = inhparent,
                          pg_get_expr(own.relpartbound, 0) bound
                     WHERE inhrelid = own.oid) AS partition
             FROM pg_class own JOIN pg_namespace ON pg_namespace.oid = relnamespace
             WHERE nspname = current_schema() AND relkind = 'r' AND relpersistence = 'p' AND relname <> ALL($1)
               AND NOT EXISTS (SELECT FROM pg_depend
                               WHERE classid = 'pg_class'::regclass AND objid = own.oid AND deptype = 'e')
             ORDER BY NOT relispartition, relname",
        );
        tables.bind(LOCAL.as_slice()).fetch_all(db).await
    }

    pub fn is_telemetry(&self) -> bool {
        TELEMETRY.contains(&self.partition.as_ref().map_or(&self.name, |partition| &partition.of).as_str())
    }

    /// The table and its columns, as `COPY` takes them.
    pub fn with_columns(&self) -> String {
        let columns: Vec<_> = self.columns.iter().map(|column| quoted(column)).collect();
        format!("{} ({})", quoted(&self.name), columns.join(", "))
    }
}

pub fn names<'a>(tables: impl IntoIterator<Item = &'a Table>) -> String {
    tables.into_iter().map(|table| quoted(&table.name)).collect::<Vec<_>>().join(", ")
}
