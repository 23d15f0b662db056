//! A card's last uncorrectable memory error, and the last test of its memory.

use axum::Json;
use axum::extract::State;
use gpuward_protocol::agent::MemoryTest;
use gpuward_protocol::api::{Containment, GpuMemory, MemoryCheck, MemoryError};
use gpuward_protocol::{IncidentId, Timestamp};
use sqlx::types::Json as Jsonb;
use utoipa_axum::routes;

use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::{Path, Routes};

const CONTAINED: i64 = 94;
const UNCONTAINED: i64 = 95;
/// With those two: a double-bit error, a row remap that was recorded or that failed, an error that was not
/// recovered from, and the two that say which memory it was in.
const MEMORY_XIDS: [i64; 8] = [48, 63, 64, CONTAINED, UNCONTAINED, 140, 171, 172];

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(get_gpu_memory));
}

/// A GPU's last uncorrectable memory error, and the last test of its memory
#[utoipa::path(get, path = "/api/v1/gpus/{uuid}/memory", tag = "gpus",
    params(("uuid" = String, Path, description = "The GPU's `id`")), responses((status = OK, body = GpuMemory)))]
async fn get_gpu_memory(State(app): State<App>, Path(id): Path<String>) -> Result<Json<GpuMemory>> {
    let key = super::key_of(&app.readers, &id).await?;
    // One error leaves several lines, within moments of each other.
    let burst = sqlx::query_as(
        "WITH errors AS (
             SELECT at, code, incident_id FROM placements stay JOIN events USING (host_id, pci)
             WHERE gpu_id = $1 AND NOT routine AND kind = 'xid' AND code = ANY($2)
               AND (first_in_slot OR at >= since) AND (until IS NULL OR at < until)
         )
         SELECT min(at), code, max(incident_id) FROM errors
         WHERE at >= (SELECT max(at) FROM errors) - interval '1 minute' GROUP BY code ORDER BY 1, code",
    );
    let burst: Vec<(Timestamp, i64, Option<IncidentId>)> =
        burst.bind(key).bind(MEMORY_XIDS).fetch_all(&app.readers).await?;
    let last_error = burst.first().map(|&(at, ..)| {
        let xids: Vec<_> = burst.iter().map(|&(_, code, _)| code).collect();
        let containment = match (xids.contains(&UNCONTAINED), xids.contains(&CONTAINED)) {
            (true, _) => Containment::Uncontained,
            (false, true) => Containment::Contained,
            (false, false) => Containment::NotStated,
        };
        MemoryError { at, xids, containment, incident_id: burst.iter().find_map(|&(.., incident)| incident) }
    });

    let test = sqlx::query_as(
        "SELECT at, memory FROM gpu_tests, jsonb_path_query_first(result, '$.measured.deep.memory') memory
         WHERE gpu_id = $1 AND memory <> 'null' ORDER BY at DESC, id DESC LIMIT 1",
    );
    let test: Option<(Timestamp, Jsonb<MemoryTest>)> = test.bind(key).fetch_optional(&app.readers).await?;
    let last_test =
        test.map(|(at, test)| MemoryCheck { at, tested_mib: test.tested_mib, errors: test.errors });
    Ok(Json(GpuMemory { last_error, last_test }))
}
