//! Who holds GPUs and does nothing with them.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use gpuward_protocol::agent::{Process, Status};
use gpuward_protocol::api::{IdleHolder, Page};
use gpuward_protocol::{HostId, PciAddress, Timestamp};
use utoipa_axum::routes;

use super::hours::{Whose, page_of_ranking};
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::gpus::IDLE_AFTER;
use crate::hosts::FRESH_FOR;
use crate::http::{Paging, Query, Routes};
use crate::sql::{Conditions, Select};

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_idle_holders));
}

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(flatten)]
    holder: IdleHolder,
    key: String,
    host_id: HostId,
    slots: Vec<PciAddress>,
}

impl Row {
    fn processes(&self, status: &Status) -> Vec<Process> {
        let slots = self.slots.iter().filter_map(|&pci| status.slot(pci));
        let all = slots.flat_map(|slot| slot.processes.iter().flatten());
        let mut own: Vec<_> = all.filter(|it| it.job_key(&self.holder.host) == self.key).cloned().collect();
        own.sort_by_key(|process| process.pid);
        own.dedup_by_key(|process| process.pid);
        own
    }
}

/// The holders, without their processes.
pub(super) fn holders(now: Timestamp, user: Option<String>) -> Select {
    let mut select = Select::new(
        "SELECT job_id, key, kind, jobs.name, owner AS user, host_id, hosts.name AS host, hosts.simulated,
                count(*) AS gpus, array_agg(pci) AS slots, min(quiet_since) AS idle_since, '[]'::jsonb AS processes,
                sum(date_part('epoch', ",
    );
    select.push_bind(now).push(
        " - quiet_since) / sharers) / 3600 AS lost_hours
         FROM (SELECT job_id, uses.host_id, uses.pci, quiet_since, count(*) OVER (PARTITION BY gpu_id) AS sharers
               FROM uses JOIN gpus ON gpus.id = gpu_id WHERE until IS NULL AND account = 'idle'",
    );
    select.and("quiet_since <= ?", Some(now - IDLE_AFTER)).push(
        ") idle JOIN liveness USING (host_id) JOIN hosts ON hosts.id = host_id JOIN jobs ON jobs.id = job_id
         WHERE NOT revoked",
    );
    select.and("last_report_at > ?", Some(now - FRESH_FOR)).and("owner = ?", user);
    select.push(" GROUP BY job_id, jobs.id, host_id, hosts.id ORDER BY lost_hours DESC, job_id, host_id");
    select
}

/// Rank the jobs that hold idle GPUs now, host by host
#[utoipa::path(get, path = "/api/v1/usage/idle", tag = "usage", params(Whose, Paging),
    responses((status = OK, body = Page<IdleHolder>)))]
async fn list_idle_holders(
    State(app): State<App>,
    Query(whose): Query<Whose>,
    paging: Paging,
) -> Result<Json<Page<IdleHolder>>> {
    let Page { items: rows, next }: Page<Row> =
        page_of_ranking(&app.readers, &paging, holders(app.clock.now(), whose.user)).await?;
    let statuses: Vec<(HostId, sqlx::types::Json<Status>)> =
        sqlx::query_as("SELECT id, status - 'survey' FROM hosts WHERE id = ANY($1)")
            .bind(rows.iter().map(|row| row.host_id).collect::<Vec<_>>())
            .fetch_all(&app.readers)
            .await?;
    let statuses: HashMap<_, _> = statuses.into_iter().collect();
    let complete = |row: Row| IdleHolder {
        processes: statuses.get(&row.host_id).map(|status| row.processes(status)).unwrap_or_default(),
        ..row.holder
    };
    Ok(Json(Page { items: rows.into_iter().map(complete).collect(), next }))
}
