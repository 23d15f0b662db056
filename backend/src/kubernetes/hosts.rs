//! What the agents say of the machines that may be nodes.

use gpuward_diagnosis::kubernetes::{Host, HostGpus, NODE_LABEL};
use gpuward_protocol::agent::{Card, DriverStatus, Reach};
use gpuward_protocol::{PciAddress, Timestamp};
use sqlx::PgPool;

use crate::hosts;

#[derive(sqlx::FromRow)]
struct Row {
    name: String,
    simulated: bool,
    node: Option<String>,
    reporting: bool,
    expected: Vec<PciAddress>,
    #[sqlx(json)]
    slots: Vec<(PciAddress, Reach)>,
    #[sqlx(json)]
    mig_cards: Vec<Card>,
    #[sqlx(json)]
    driver: DriverStatus,
}

/// Every host, without the bulk of its status.
pub async fn all(pool: &PgPool, now: Timestamp) -> sqlx::Result<Vec<Host>> {
    let mut select = hosts::with_states(now);
    select.push("SELECT name, simulated, reporting, labels ->> ").push_bind(NODE_LABEL).push(
        r#" AS node,
               array(SELECT pci FROM gpus WHERE host_id = host.id AND removed_at IS NULL) AS expected,
               (SELECT coalesce(jsonb_agg(jsonb_build_array(slot -> 'pci', slot -> 'reach')), '[]')
                FROM jsonb_array_elements(status -> 'slots') slot) AS slots,
               coalesce(jsonb_path_query_array(inventory, '$.cards[*] ? (@.mig_enabled == true)'), '[]') AS mig_cards,
               coalesce(status -> 'driver', '{"state": "starting"}') AS driver
           FROM host_states host WHERE retired_at IS NULL"#,
    );
    let host = |row: Row| Host {
        name: row.name,
        simulated: row.simulated,
        node: row.node,
        gpus: row.reporting.then(|| HostGpus::count(&row.expected, &row.slots, &row.mig_cards, row.driver)),
    };
    Ok(select.build_query_as().fetch_all(pool).await?.into_iter().map(host).collect())
}
