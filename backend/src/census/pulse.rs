//! What every report changes: when a host was last heard, and its newest readings.

use gpuward_protocol::{HostId, Timestamp};
use sqlx::PgConnection;

use crate::error::Result;
use crate::sql::{Conditions, Select};

const SELECT: &str = "SELECT host_id, stopped, last_report_at, sampled_at, readings FROM liveness WHERE true";

#[derive(sqlx::FromRow)]
pub struct Pulse {
    pub host_id: HostId,
    pub stopped: bool,
    pub last_report_at: Timestamp,
    pub sampled_at: Option<Timestamp>,
    pub readings: Option<Vec<u8>>,
}

impl Pulse {
    pub async fn of(db: &mut PgConnection, host: HostId) -> Result<Option<Self>> {
        Ok(Select::new(SELECT).and("host_id = ?", Some(host)).build_query_as().fetch_optional(db).await?)
    }

    /// Those that a snapshot did not see, or with no snapshot all.
    ///
    /// An index of changes would cost every report more than this scan costs a reader.
    pub async fn since(db: &mut PgConnection, snapshot: Option<&str>) -> Result<Vec<Self>> {
        let mut select = Select::new(SELECT);
        if let Some(snapshot) = snapshot {
            select.push(" AND (age(xmin) <= (SELECT age(pg_snapshot_xmax(").push_bind(snapshot);
            select
                .push("::pg_snapshot)::xid)) OR xmin = ANY(ARRAY(SELECT pg_snapshot_xip(")
                .push_bind(snapshot);
            select.push("::pg_snapshot)::xid)))");
        }
        Ok(select.build_query_as().fetch_all(db).await?)
    }
}
