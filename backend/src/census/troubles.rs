//! The holds and the open incidents that bear on a GPU's state. They are few, so each census reads them all.

use std::collections::HashMap;

use gpuward_protocol::{HostId, PciAddress};
use sqlx::PgConnection;

use crate::error::Result;
use crate::sql::{Conditions, Select};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Gravity {
    Warning,
    Critical,
    Held,
}

#[derive(sqlx::FromRow)]
pub struct Trouble {
    host_id: HostId,
    /// Null for the whole host.
    pub pci: Option<PciAddress>,
    pub gravity: Gravity,
}

pub struct Troubles(HashMap<HostId, Vec<Trouble>>);

impl Troubles {
    pub async fn read(db: &mut PgConnection, only: Option<HostId>) -> Result<Self> {
        let mut select = Select::new(
            "SELECT * FROM (
                 SELECT host_id, unnest(slots) AS pci, severity AS gravity FROM incidents
                 WHERE resolved_at IS NULL AND host_id IS NOT NULL AND severity <> 'info'
                   AND class <> 'application' AND kind <> 'host-silent'
                 UNION ALL SELECT host_id, pci, 'held' FROM holds WHERE released_at IS NULL
                 UNION ALL SELECT host_id, NULL, 'held' FROM bound_nodes WHERE held_outside
             ) troubles WHERE true",
        );
        let mut by_host = HashMap::<_, Vec<_>>::new();
        for trouble in select.and("host_id = ?", only).build_query_as::<Trouble>().fetch_all(db).await? {
            by_host.entry(trouble.host_id).or_default().push(trouble);
        }
        Ok(Self(by_host))
    }

    pub fn of(&self, host: HostId) -> &[Trouble] {
        self.0.get(&host).map_or(&[], Vec::as_slice)
    }
}
