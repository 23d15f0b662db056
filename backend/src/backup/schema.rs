//! The schema's version, which is the list of migrations that have been applied.

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::migrate::Migrator;

static MIGRATIONS: Migrator = sqlx::migrate!("../migrations");

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, sqlx::FromRow)]
struct Applied {
    version: i64,
    description: String,
    checksum: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema(Vec<Applied>);

impl Schema {
    /// Only the first schema of the search path counts, since tables are made there and backed up from there.
    pub async fn of(db: &mut PgConnection) -> sqlx::Result<Self> {
        let has_any = sqlx::query_scalar::<_, bool>(
            "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = '_sqlx_migrations')",
        );
        if !has_any.fetch_one(&mut *db).await? {
            return Ok(Self::default());
        }
        let applied = sqlx::query_as(
            "SELECT version, description, encode(checksum, 'hex') AS checksum FROM _sqlx_migrations ORDER BY version",
        );
        applied.fetch_all(db).await.map(Self)
    }

    /// Whether any gpuward made it. Other programs keep their migrations in a table of the same name.
    pub fn is_gpuwards(&self) -> bool {
        let first = self.0.first().zip(MIGRATIONS.iter().next());
        first.is_some_and(|(theirs, ours)| {
            theirs.version == ours.version && theirs.description == ours.description
        })
    }

    pub fn is_current(&self) -> bool {
        self.0.len() == MIGRATIONS.iter().count()
    }

    /// Fails if this program could not have made it. `what` has the schema: "the database" or "the backup".
    pub fn check(&self, what: &str) -> anyhow::Result<()> {
        if !self.0.is_empty() && !self.is_gpuwards() {
            bail!("{what} belongs to another program");
        }
        for Applied { version, checksum, .. } in &self.0 {
            match MIGRATIONS.iter().find(|ours| ours.version == *version) {
                None => {
                    bail!("{what} has schema version {version}, from a newer gpuward: upgrade this server")
                }
                Some(ours) if hex::encode(&ours.checksum) != *checksum => {
                    bail!(
                        "{what} is from a build of gpuward whose schema version {version} differs from this one's"
                    )
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Makes the tables as they were at this version, in an empty database.
    pub(super) async fn create(&self, db: &mut PgConnection) -> anyhow::Result<()> {
        let applied =
            MIGRATIONS.iter().filter(|ours| self.0.iter().any(|theirs| theirs.version == ours.version));
        let migrator = Migrator::with_migrations(applied.cloned().collect());
        migrator.run_direct(None, db, false).await.context("cannot create the tables")
    }
}

/// Brings the schema up to date, and refuses one from a newer gpuward.
pub async fn migrate(db: &mut PgConnection) -> anyhow::Result<()> {
    Schema::of(db).await?.check("the database")?;
    // By default a new schema with the user's name comes before `public`, and the fleet would start from nothing.
    let hidden = sqlx::query_scalar::<_, String>(
        "SELECT nspname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE pg_class.oid = to_regclass('own_certificate') AND nspname <> current_schema()",
    );
    if let Some(schema) = hidden.fetch_optional(&mut *db).await? {
        bail!(
            "gpuward's tables are in the schema {schema}, which is not the first in this user's search_path"
        );
    }
    MIGRATIONS.run_direct(None, db, false).await.context("cannot bring the database's schema up to date")
}
