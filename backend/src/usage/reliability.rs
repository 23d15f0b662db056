//! How many faults there were, how long they took to repair, and how many came back.

use std::ops::Range;

use anyhow::Context;
use axum::Json;
use axum::extract::State;
use gpuward_diagnosis::offenders::RELAPSE;
use gpuward_protocol::api::{FaultRecord, Reliability};
use gpuward_protocol::{Class, Timestamp};
use sqlx::PgPool;
use utoipa_axum::routes;

use super::period::Period;
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::{Query, Routes};

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(get_reliability));
}

/// Faults, the time to repair them and relapses
#[utoipa::path(get, path = "/api/v1/usage/reliability", tag = "usage", params(Period),
    responses((status = OK, body = Reliability)))]
async fn get_reliability(State(app): State<App>, Query(period): Query<Period>) -> Result<Json<Reliability>> {
    Ok(Json(within(&app.readers, period.range(app.clock.now())?).await?))
}

pub(super) async fn within(pool: &PgPool, range: Range<Timestamp>) -> Result<Reliability> {
    let records: Vec<FaultRecord> = sqlx::query_as(
        "WITH faults AS MATERIALIZED (
             SELECT fault.id, kind, code, class, simulated, resolved_at, opened_at BETWEEN $1 AND $2 AS opened,
                    CASE WHEN resolved_at BETWEEN $1 AND $2 THEN date_part('epoch', resolved_at - opened_at) END AS took,
                    opened_at BETWEEN $1 AND $2 AND EXISTS (
                        SELECT FROM incidents earlier JOIN repairs ON repairs.incident_id = earlier.id
                        WHERE earlier.host_id = fault.host_id AND earlier.id < fault.id AND earlier.kind = fault.kind
                          AND earlier.code IS NOT DISTINCT FROM fault.code
                          AND (earlier.slots && fault.slots OR earlier.slots = fault.slots)
                          AND repairs.state = 'succeeded' AND repair <> 'drain' AND NOT earlier.false_alarm
                          AND repairs.ended_at BETWEEN fault.opened_at - $3 AND fault.opened_at
                    ) AS relapsed
             FROM incidents fault JOIN hosts ON hosts.id = host_id
             WHERE (opened_at BETWEEN $1 AND $2 OR resolved_at BETWEEN $1 AND $2)
               AND class = ANY($4) AND severity <> 'info' AND diagnosed AND NOT false_alarm
         )
         SELECT kind, code, class, bool_or(simulated) IS TRUE AS simulated, count(*) FILTER (WHERE opened) AS opened,
                count(*) FILTER (WHERE resolved_at IS NULL) AS still_open, count(took) AS resolved,
                percentile_cont(0.5) WITHIN GROUP (ORDER BY took) AS median_repair_seconds,
                max(took) AS longest_repair_seconds, count(*) FILTER (WHERE relapsed) AS relapses,
                coalesce((array_agg(id ORDER BY id DESC) FILTER (WHERE relapsed))[:5], '{}') AS relapsed
         FROM faults GROUP BY GROUPING SETS ((), (kind, code, class))
         ORDER BY kind IS NOT NULL, count(*) DESC, kind, code, class",
    )
    .bind(range.start)
    .bind(range.end)
    .bind(RELAPSE)
    // Named, so that an index passes over the applications' faults, which are most of them.
    .bind(Vec::from_iter(Class::ALL.iter().filter(|&&class| class != Class::Application).map(|class| class.as_str())))
    .fetch_all(pool)
    .await?;
    let (repairs_succeeded, repairs_failed) = sqlx::query_as(
        "SELECT count(*) FILTER (WHERE state = 'succeeded'), count(*) FILTER (WHERE state = 'failed')
         FROM repairs WHERE ended_at BETWEEN $1 AND $2 AND repair <> 'drain'",
    )
    .bind(range.start)
    .bind(range.end)
    .fetch_one(pool)
    .await?;
    let mut records = records.into_iter();
    let all = records.next().context("the record of all faults is missing")?;
    Ok(Reliability { all, by_kind: records.collect(), repairs_succeeded, repairs_failed })
}
