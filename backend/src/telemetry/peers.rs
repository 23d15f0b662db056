//! One metric of the cards that a card can be compared with.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use gpuward_protocol::api::{PeerScope, Peers, Series};
use gpuward_protocol::{HostId, PciAddress, Timestamp};
use sqlx::PgPool;
use utoipa_axum::routes;

use super::Millis;
use super::points::{self, Summary};
use super::series::{Grain, Wanted};
use super::stays::Stay;
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::gpus;
use crate::http::{Path, Query, Routes};

/// Bounds the work of one request, whatever the size of the fleet.
const MOST_PEERS: i64 = 8;
/// With fewer than this on its own host, a card's peers come from the fleet.
const ENOUGH_ON_HOST: usize = 2;
/// Hosts sample at different moments, and each step must hold a sample of every peer.
const SHORTEST_STEP: Millis = 30_000;

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(get_peers));
}

#[derive(sqlx::FromRow)]
struct Peer {
    host_id: HostId,
    pci: PciAddress,
    since: Timestamp,
    is_neighbour: bool,
}

/// One metric of up to 8 other GPUs of the same model: the lowest, the median and the highest at each step
#[utoipa::path(get, path = "/api/v1/gpus/{uuid}/peers", tag = "gpus",
    params(("uuid" = String, Path, description = "The GPU's `id`"), Wanted), responses((status = OK, body = Peers)))]
async fn get_peers(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Result<Json<Peers>> {
    let (now, metric) = (app.clock.now(), wanted.metric);
    let (from, to, most) = wanted.checked(now)?;
    let (scope, peers) = choose(&app.readers, gpus::key_of(&app.pool, &id).await?).await?;
    let stay = |peer: &Peer| Stay {
        host: peer.host_id,
        pci: peer.pci,
        metric,
        range: from.max(peer.since).timestamp_millis()..=to.timestamp_millis(),
    };
    let stays: Vec<_> = peers.iter().map(stay).filter(|stay| !stay.range.is_empty()).collect();
    let mut grain = Grain::of(&app, &stays, to, most).await?;
    grain.step = grain.step.max(SHORTEST_STEP);
    let step = grain.step;

    let mut means = BTreeMap::<Millis, Vec<f64>>::new();
    for summaries in grain.read(&app, &stays).await? {
        for (at, summary) in points::by_step(summaries, step) {
            means.entry(at).or_default().push(summary.mean);
        }
    }
    let spreads = means.into_iter().map(|(at, means)| (at, spread(means))).collect();
    let (step_seconds, points) =
        (Some(step.unsigned_abs() / 1000), points::draw(metric, &spreads, Some(step)));
    let series = Series { metric, unit: metric.unit(), from, to, step_seconds, points };
    Ok(Json(Peers { scope, count: peers.len() as u32, series }))
}

/// In order of host. A simulated card is never a real one's peer.
async fn choose(pool: &PgPool, gpu: i64) -> Result<(PeerScope, Vec<Peer>)> {
    let peers = sqlx::query_as(
        "WITH own AS (
             SELECT host_id, card ->> 'model' AS model, simulated
             FROM gpus JOIN hosts ON hosts.id = host_id WHERE gpus.id = $1
         ), chosen AS (
             (SELECT id, true AS is_neighbour FROM gpus, own
              WHERE gpus.host_id = own.host_id AND card ->> 'model' = model AND removed_at IS NULL AND id <> $1
              ORDER BY id LIMIT $2)
             UNION ALL
             (SELECT gpus.id, false FROM gpus JOIN hosts ON hosts.id = host_id
              WHERE card ->> 'model' = (SELECT model FROM own) AND removed_at IS NULL
                AND host_id <> (SELECT host_id FROM own) AND simulated = (SELECT simulated FROM own)
              ORDER BY gpus.id LIMIT $2)
         )
         SELECT host_id, pci, CASE WHEN first_in_slot THEN 'epoch' ELSE since END AS since, is_neighbour
         FROM chosen JOIN placements ON gpu_id = chosen.id AND until IS NULL
         ORDER BY is_neighbour DESC, host_id, pci LIMIT $2",
    );
    let mut peers: Vec<Peer> = peers.bind(gpu).bind(MOST_PEERS).fetch_all(pool).await?;
    let neighbours = peers.iter().filter(|peer| peer.is_neighbour).count();
    if neighbours < ENOUGH_ON_HOST && peers.len() > neighbours {
        return Ok((PeerScope::Fleet, peers));
    }
    peers.truncate(neighbours);
    Ok((PeerScope::Host, peers))
}

/// The median stands in for the mean, so that one odd peer does not move it.
fn spread(mut means: Vec<f64>) -> Summary {
    means.sort_by(f64::total_cmp);
    let last = means.len() - 1;
    let median = f64::midpoint(means[last / 2], means[last.div_ceil(2)]);
    Summary {
        count: means.len() as i64,
        min: means[0].floor() as i64,
        mean: median,
        max: means[last].ceil() as i64,
    }
}
