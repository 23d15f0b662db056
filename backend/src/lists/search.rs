//! The search box: a few things of each kind whose name or number is like some text.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use gpuward_diagnosis::catalogue;
use gpuward_protocol::Class;
use gpuward_protocol::agent::limits::NAME_BYTES;
use gpuward_protocol::api::{Hit, HitKind, Page};
use serde::Deserialize;
use sqlx::PgConnection;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::criteria::place_in;
use crate::access::Access;
use crate::app::App;
use crate::census::{self, Census, Seat};
use crate::error::{Error, Result};
use crate::http::{Query, Routes};
use crate::sql::Conditions;
use crate::usage;

const OF_EACH_KIND: usize = 5;
/// Less of a UUID or a serial than this matches cards by chance.
const SHORTEST_START: usize = 4;

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(search));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Question {
    /// Part of a host's, a job's or a user's name, the start of a UUID or a serial, or an incident's or an Xid's
    /// number. `host`, `job`, `user`, `incident`, `#` or `xid` before it names the kind.
    text: String,
}

/// Find hosts, GPUs, jobs, users, incidents and Xids. Exact matches come first
#[utoipa::path(get, path = "/api/v1/search", tag = "fleet", params(Question),
    responses((status = OK, body = Page<Hit>)))]
async fn search(State(app): State<App>, Query(question): Query<Question>) -> Result<Json<Page<Hit>>> {
    let (only, text) = split_kind(question.text.trim());
    if text.is_empty() || text.len() > NAME_BYTES {
        let detail = format!("Search for 1 to {NAME_BYTES} bytes. An error's text goes to /api/v1/explain.");
        return Err(Error::invalid(detail));
    }
    let part = text.to_owned();
    let (hosts, gpus) =
        census::examine(&app, move |census| Ok((hosts(census, &part), gpus(census, &part)))).await?;
    let mut db = app.readers.acquire().await?;
    let mut hits = incident(&mut db, text).await?;
    hits.extend(xid(text, only == Some(HitKind::Xid)));
    hits.extend(hosts);
    let mut gpus = [gpus, removed_gpus(&mut db, text).await?].concat();
    gpus.sort_by_key(|(is_whole_serial, _)| !is_whole_serial);
    hits.extend(gpus.into_iter().take(OF_EACH_KIND).map(|(_, hit)| hit));
    let usage::Found { jobs, users } = usage::find(&mut db, text, OF_EACH_KIND as i64).await?;
    hits.extend(users.into_iter().map(|user| Hit {
        kind: HitKind::User,
        id: user.clone(),
        title: user,
        detail: String::new(),
        simulated: false,
    }));
    let whole_jobs: Vec<_> =
        jobs.iter().filter(|job| job.name == text).map(|job| job.id.to_string()).collect();
    hits.extend(jobs.into_iter().map(|job| Hit {
        kind: HitKind::Job,
        id: job.id.to_string(),
        title: job.kind.title(&job.name),
        detail: job.user.unwrap_or_default(),
        simulated: job.simulated,
    }));

    hits.retain(|hit| only.is_none_or(|kind| hit.kind == kind));
    hits.sort_by_key(|hit| match hit.kind {
        HitKind::Job => !whole_jobs.contains(&hit.id),
        _ => !hit.id.eq_ignore_ascii_case(text),
    });
    Ok(Json(Page { items: hits, next: None }))
}

fn split_kind(text: &str) -> (Option<HitKind>, &str) {
    if let Some(number) = text.strip_prefix('#') {
        return (Some(HitKind::Incident), number);
    }
    let named = text.split_once(' ').and_then(|(word, rest)| Some((word.to_lowercase().parse().ok()?, rest)));
    named.map_or((None, text), |(kind, rest)| (Some(kind), rest.trim()))
}

/// A bare number is taken for an Xid only if it is that of a known fault.
fn xid(text: &str, is_named: bool) -> Option<Hit> {
    let code = text.parse().ok()?;
    let meaning = catalogue::xid(code, None);
    (is_named || meaning.class.is_some_and(|class| class != Class::Unknown)).then(|| Hit {
        kind: HitKind::Xid,
        id: code.to_string(),
        title: format!("Xid {code}"),
        detail: format!("A GPU {}", meaning.predicate),
        simulated: false,
    })
}

async fn incident(db: &mut PgConnection, text: &str) -> Result<Vec<Hit>> {
    let Ok(id) = text.parse::<i64>() else { return Ok(Vec::new()) };
    let query = sqlx::query_as(
        "SELECT 'incident' AS kind, incidents.id::text, 'Incident ' || incidents.id AS title,
                concat_ws(': ', name, title) AS detail, simulated IS TRUE AS simulated
         FROM incidents LEFT JOIN hosts ON hosts.id = host_id WHERE incidents.id = $1",
    );
    Ok(query.bind(id).fetch_all(db).await?)
}

/// Those whose names begin with `text` come first.
fn hosts(census: &Census, text: &str) -> Vec<Hit> {
    let placed = census.hosts().filter_map(|host| Some((place_in(&host.name, text)? > 0, host.profile)));
    let mut found: Vec<_> = placed.collect();
    found.sort_by_key(|&(is_within, _)| is_within);
    let hits = found.into_iter().take(OF_EACH_KIND).map(|(_, host)| {
        let models: BTreeSet<_> = host.seats.iter().filter_map(|seat| seat.model.as_deref()).collect();
        let detail = match Vec::from_iter(models).join(", ") {
            models if models.is_empty() => models,
            models => format!("{} × {models}", host.seats.len()),
        };
        Hit {
            kind: HitKind::Host,
            id: host.name.clone(),
            title: host.name.clone(),
            detail,
            simulated: host.simulated,
        }
    });
    hits.collect()
}

fn may_name_a_card(text: &str) -> bool {
    text.len() >= SHORTEST_START && !text.eq_ignore_ascii_case("GPU-")
}

/// Each comes with whether `text` is its whole serial.
fn gpus(census: &Census, text: &str) -> Vec<(bool, Hit)> {
    if !may_name_a_card(text) {
        return Vec::new();
    }
    let prefixed = format!("GPU-{text}");
    let begins = |name: Option<&str>, start: &str| {
        name.and_then(|name| name.get(..start.len())).is_some_and(|name| name.eq_ignore_ascii_case(start))
    };
    let (mut whole, mut partial) = (Vec::new(), Vec::new());
    for gpu in census.gpus() {
        if begins(gpu.uuid(), text) || begins(gpu.uuid(), &prefixed) || begins(gpu.serial.as_deref(), text) {
            let found = if has_serial(&gpu, text) { &mut whole } else { &mut partial };
            if found.len() < OF_EACH_KIND {
                found.push(card(&gpu, &gpu.host.name, gpu.host.simulated, text));
            }
        }
    }
    [whole, partial].concat()
}

/// Cards that have been taken out are found too, because a vendor's answer comes long after.
async fn removed_gpus(db: &mut PgConnection, text: &str) -> Result<Vec<(bool, Hit)>> {
    if !may_name_a_card(text) {
        return Ok(Vec::new());
    }
    let (start, mut select) = (text.to_ascii_lowercase(), Seat::select());
    select.push(" AND removed_at IS NOT NULL").and(
        "EXISTS (SELECT FROM unnest(ARRAY[uuid, substr(uuid, 5), card ->> 'serial']) name WHERE starts_with(lower(name), ?))",
        Some(&start),
    );
    select.push(" ORDER BY lower(card ->> 'serial') = ").push_bind(&start);
    select.push(" DESC NULLS LAST, removed_at DESC LIMIT ").push_bind(OF_EACH_KIND as i64);
    let mut hits = Vec::new();
    for seat in select.build_query_as::<Seat>().fetch_all(&mut *db).await? {
        let host = sqlx::query_as("SELECT name, simulated FROM hosts WHERE id = $1").bind(seat.host_id);
        let (host, simulated): (String, bool) = host.fetch_one(&mut *db).await?;
        hits.push(card(&seat, &host, simulated, text));
    }
    Ok(hits)
}

fn has_serial(seat: &Seat, text: &str) -> bool {
    seat.serial.as_ref().is_some_and(|serial| serial.eq_ignore_ascii_case(text))
}

fn card(seat: &Seat, host: &str, simulated: bool, text: &str) -> (bool, Hit) {
    let title = match seat.index {
        _ if !seat.expected => format!("A GPU that was last in {host}"),
        Some(index) => format!("GPU {index} on {host}"),
        None => format!("GPU {} on {host}", seat.pci),
    };
    let serial = seat.serial.as_ref().map(|serial| format!("serial {serial}"));
    let detail: Vec<_> =
        [seat.model.as_deref(), serial.as_deref(), seat.uuid()].into_iter().flatten().collect();
    let hit = Hit { kind: HitKind::Gpu, id: seat.id.clone(), title, detail: detail.join(" · "), simulated };
    (has_serial(seat, text), hit)
}
