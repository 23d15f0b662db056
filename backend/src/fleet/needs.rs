//! What waits for a person, ordered by what it costs.

use axum::Json;
use axum::extract::State;
use chrono::TimeDelta;
use gpuward_protocol::api::{Halt, Need, Needs, RunningRepair};

use crate::app::App;
use crate::error::Result;
use crate::hosts::FRESH_FOR;
use crate::sql::LOOKUPS;

const INCIDENTS_SHOWN: i64 = 8;
const REPAIRS_SHOWN: i64 = 5;
const REMEMBERED: TimeDelta = TimeDelta::days(30);

/// An incident's impact is its GPUs, with 8 more for each job that it hit, and ten times that if it is critical.
/// So one dead GPU comes before a silent host, and a silent row of racks before both.
const INCIDENTS: &str = "
    WITH dark AS NOT MATERIALIZED (
        SELECT incident_id AS outage, hosts.id, simulated
        FROM outages JOIN hosts ON hosts.id = ANY(host_ids) JOIN liveness ON host_id = hosts.id
        WHERE retired_at IS NULL AND last_report_at <= $4
    ), open AS (
        SELECT id, host_id, kind, code, class, severity, title, recommended, opened_at,
               (SELECT simulated FROM storms JOIN hosts ON hosts.id = first_host_id
                WHERE incident_id = incidents.id) AS simulated_storm,
               CASE WHEN id IN (SELECT incident_id FROM storms)
                    THEN (SELECT coalesce(sum(cardinality(gpu_ids)), 0) FROM incidents child
                          WHERE parent_id = incidents.id AND resolved_at IS NULL)
                    WHEN host_id IS NULL THEN (SELECT count(*) FROM gpus JOIN dark ON dark.id = gpus.host_id
                                               WHERE outage = incidents.id AND removed_at IS NULL)
                    WHEN EXISTS (SELECT FROM holds WHERE incident_id = incidents.id AND pci IS NULL AND released_at IS NULL)
                    THEN (SELECT count(*) FROM gpus WHERE host_id = incidents.host_id AND removed_at IS NULL)
                    ELSE cardinality(slots) END AS gpus,
               array(SELECT DISTINCT coalesce('job ' || (process ->> 'slurm_job'), 'pod ' || (process ->> 'pod'),
                                              'user ' || (process ->> 'user'), 'PID ' || (process ->> 'pid'))
                     FROM jsonb_array_elements(affected) process ORDER BY 1) AS hit,
               CASE WHEN acknowledged_by IS NOT NULL THEN 'acknowledged'
                    WHEN silenced_until > $1 OR silence_id IS NOT NULL THEN 'silenced'
                    WHEN EXISTS (SELECT FROM covered_hosts WHERE host_id = incidents.host_id AND starts_at <= $1 AND $1 < ends_at)
                    THEN 'maintenance'
                    WHEN id IN (SELECT incident_id FROM decisions WHERE outcome = 'observed') THEN 'observed'
               END AS stepped_back
        FROM incidents
        WHERE resolved_at IS NULL AND severity <> 'info'
          AND NOT EXISTS (SELECT FROM incidents parent WHERE id = incidents.parent_id AND resolved_at IS NULL)
          AND NOT EXISTS (SELECT FROM repairs WHERE incident_id = incidents.id AND state = 'running')
          AND (host_id IS NOT NULL OR EXISTS (
              SELECT FROM incidents child WHERE parent_id = incidents.id AND resolved_at IS NULL
                AND NOT EXISTS (SELECT FROM repairs WHERE incident_id = child.id AND state = 'running')))
    ), ranked AS (
        SELECT *, count(*) OVER () AS total,
               row_number() OVER (
                   ORDER BY stepped_back IS NOT NULL,
                            (greatest(gpus, 1) + 8 * cardinality(hit)) * CASE severity WHEN 'critical' THEN 10 ELSE 1 END DESC,
                            severity = 'critical' DESC, id) AS rank
        FROM open
    )
    SELECT ranked.*, name AS host,
           coalesce(simulated, simulated_storm,
                    EXISTS (SELECT FROM dark WHERE outage = ranked.id AND dark.simulated)) AS simulated,
           (SELECT count(*) FROM incidents
            WHERE host_id = ranked.host_id AND id < ranked.id AND kind = ranked.kind
              AND code IS NOT DISTINCT FROM ranked.code AND opened_at > ranked.opened_at - $2) AS earlier
    FROM ranked LEFT JOIN hosts ON hosts.id = host_id WHERE rank <= $3 ORDER BY rank";

const REPAIRS: &str = "
    SELECT incident_id, name AS host, simulated, repair, step ->> 'title' AS step, step ->> 'detail' AS detail,
           coalesce((step ->> 'started_at')::timestamptz, started_at) AS since,
           place - 1 AS steps_done, jsonb_array_length(steps)::bigint AS steps, count(*) OVER () AS total
    FROM repairs JOIN hosts ON hosts.id = host_id,
         LATERAL (SELECT step, place FROM jsonb_array_elements(steps) WITH ORDINALITY AS listed (step, place)
                  WHERE step ->> 'state' IN ('running', 'pending') ORDER BY place LIMIT 1) present
    WHERE state = 'running' ORDER BY repairs.id LIMIT $1";

const LEFT_HELD: &str = "
    SELECT count(DISTINCT host_id) FROM holds JOIN hosts ON hosts.id = host_id
    WHERE released_at IS NULL AND retired_at IS NULL
      AND NOT EXISTS (SELECT FROM incidents WHERE id = holds.incident_id AND resolved_at IS NULL)
      AND NOT EXISTS (SELECT FROM repairs WHERE host_id = holds.host_id AND state = 'running')";

/// A row, with the number of rows that there would be with no limit.
#[derive(sqlx::FromRow)]
struct Counted<T> {
    #[sqlx(flatten)]
    item: T,
    total: i64,
}

fn with_the_rest<T>(rows: Vec<Counted<T>>) -> (Vec<T>, i64) {
    let rest = rows.first().map_or(0, |row| row.total - rows.len() as i64);
    (rows.into_iter().map(|row| row.item).collect(), rest)
}

/// What waits for a person, and the repairs that are running
#[utoipa::path(get, path = "/api/v1/fleet/needs", tag = "fleet", responses((status = OK, body = Needs)))]
pub async fn get_needs(State(app): State<App>) -> Result<Json<Needs>> {
    Ok(Json(Needs::clone(&*app.needs.get(|_| read(app.clone())).await?)))
}

async fn read(app: App) -> Result<Needs> {
    // One snapshot, so that an incident is either waiting or under repair.
    let mut db = app.pool.begin_with(LOOKUPS).await?;
    let now = app.clock.now();
    let incidents =
        sqlx::query_as(INCIDENTS).bind(now).bind(REMEMBERED).bind(INCIDENTS_SHOWN).bind(now - FRESH_FOR);
    let (incidents, more_incidents) = with_the_rest::<Need>(incidents.fetch_all(&mut *db).await?);
    let repairs = sqlx::query_as(REPAIRS).bind(REPAIRS_SHOWN);
    let (repairs, more_repairs) = with_the_rest::<RunningRepair>(repairs.fetch_all(&mut *db).await?);
    let left_held = sqlx::query_scalar(LEFT_HELD).fetch_one(&mut *db).await?;
    let halts: [Option<sqlx::types::Json<Halt>>; 2] =
        sqlx::query_as::<_, (_, _)>("SELECT stop, breaker FROM automation").fetch_one(&mut *db).await?.into();
    db.commit().await?;
    let [stop, breaker] = halts.map(|halt| Some(halt?.0));
    Ok(Needs { incidents, more_incidents, repairs, more_repairs, left_held, stop, breaker })
}
