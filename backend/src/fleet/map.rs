//! The map: every GPU of a small fleet or of a part of a large one, and otherwise sums by tile.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::State;
use gpuward_protocol::api::{
    FleetMap, GpuState, MapColour, MapGpu, MapGroup, MapHost, MapOccupancy, MapTile,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::layout::{self, Member, Tile};
use crate::app::App;
use crate::census::{self, Census, Gpu, Profile, mean};
use crate::error::{Error, Result};
use crate::http::Query;

/// Up to this many hosts are given GPU by GPU.
const DETAILED_HOSTS: usize = 128;
/// A fleet this small is also told who is on each GPU.
const LAB_HOSTS: usize = 16;
const LAB_GPUS: usize = 32;
const LABELS_OFFERED: usize = 50;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct View {
    /// `model`, `driver` or `label:NAME`. By default `label:rack` where any host has that, or else `model`.
    group: Option<String>,
    colour: Option<MapColour>,
    /// The first group to include.
    from: Option<String>,
    /// The last group to include.
    to: Option<String>,
    /// The first host to include.
    from_host: Option<String>,
    /// The last host to include.
    to_host: Option<String>,
}

/// The map of the fleet, or of a part of it
#[utoipa::path(get, path = "/api/v1/fleet/map", tag = "fleet", params(View),
    responses((status = OK, body = FleetMap)))]
pub async fn get_map(State(app): State<App>, Query(view): Query<View>) -> Result<Json<FleetMap>> {
    census::examine(&app, move |census| draw(census, view).map(Json)).await
}

fn draw(census: &Census, view: View) -> Result<FleetMap> {
    let (colour, labels) = (view.colour.unwrap_or_default(), label_names(census));
    let has_racks = labels.iter().any(|name| name == "rack");
    let group = view.group.unwrap_or_else(|| if has_racks { "label:rack" } else { "model" }.to_owned());
    let mut hosts = members(census, &group)?;
    hosts.retain(|host| {
        layout::is_between(host.group, view.from.as_deref(), view.to.as_deref())
            && layout::is_between(host.name, view.from_host.as_deref(), view.to_host.as_deref())
    });
    layout::sort(&mut hosts);

    let mut map = FleetMap { group, colour, labels, groups: Vec::new(), small_groups: Vec::new() };
    if hosts.len() <= DETAILED_HOSTS {
        map.groups = in_detail(census, &hosts, colour);
        return Ok(map);
    }
    for tile in layout::tiles(&hosts) {
        let summed = sum_up(census, &tile, colour);
        match (tile.part_of, map.groups.last_mut()) {
            (None, _) => map.small_groups.push(summed),
            (Some(name), Some(group)) if group.name == name => group.tiles.push(summed),
            (Some(name), _) => {
                map.groups.push(MapGroup { name: name.to_owned(), hosts: Vec::new(), tiles: vec![summed] });
            }
        }
    }
    Ok(map)
}

/// The commonest first.
fn label_names(census: &Census) -> Vec<String> {
    let hosts_with = census.labels().iter().map(|(name, values)| (name, values.values().map(Vec::len).sum()));
    let mut names: Vec<(_, usize)> = hosts_with.collect();
    names.sort_by_key(|&(_, hosts)| Reverse(hosts));
    names.into_iter().take(LABELS_OFFERED).map(|(name, _)| name.clone()).collect()
}

fn members<'a>(census: &'a Census, grouping: &str) -> Result<Vec<Member<'a>>> {
    let hosts = census.hosts().map(|host| host.profile);
    let groups: Vec<_> = match (grouping, grouping.strip_prefix("label:")) {
        (_, Some(label)) => {
            let mut groups = vec![None; hosts.len()];
            for (value, places) in census.labels().get(label).into_iter().flatten() {
                places.iter().for_each(|&place| groups[place] = Some(value.as_str()));
            }
            groups
        }
        ("driver", _) => hosts.map(|host| host.inventory.versions.driver.as_deref()).collect(),
        ("model", _) => hosts.map(model_of).collect(),
        _ => return Err(Error::invalid("Group by model, driver or label:NAME.")),
    };
    let members = census.hosts().zip(groups).enumerate().map(|(place, (host, group))| {
        let group = group.filter(|group| !group.is_empty()).unwrap_or(MapGroup::NONE);
        Member { place, name: &host.profile.name, group }
    });
    Ok(members.collect())
}

/// A card that cannot be read does not move its host to another group.
fn model_of(host: &Profile) -> Option<&str> {
    let mut models = host.models.iter().flatten();
    let first = models.next()?;
    Some(if models.next().is_none() { first } else { MapGroup::MIXED })
}

fn value(gpu: &Gpu, colour: MapColour) -> Option<i32> {
    let percent =
        |part: i32, whole: i64| (whole != 0).then(|| (100.0 * f64::from(part) / whole as f64).round() as i32);
    match colour {
        MapColour::State => None,
        MapColour::Utilization => gpu.readings().utilization,
        MapColour::Temperature => gpu.readings().temperature,
        MapColour::Power => percent(gpu.readings().power?, gpu.readings().power_limit?.into()),
        MapColour::Memory => percent(gpu.readings().memory_used_mib?, gpu.memory_mib?),
    }
}

fn in_detail(census: &Census, hosts: &[Member], colour: MapColour) -> Vec<MapGroup> {
    let is_lab = census.hosts().len() <= LAB_HOSTS && census.gpus().count() <= LAB_GPUS;
    let gpu = |gpu: Gpu| MapGpu {
        id: gpu.id.clone(),
        index: gpu.index,
        state: gpu.state(),
        value: value(&gpu, colour),
        occupancy: is_lab.then(|| MapOccupancy {
            model: gpu.model.clone(),
            memory_mib: gpu.memory_mib,
            memory_free_mib: gpu.memory_free_mib(),
            users: gpu.users().to_vec(),
        }),
    };
    let host = |member: &Member| {
        let host = census.host(member.place);
        MapHost { name: host.name.clone(), simulated: host.simulated, gpus: host.gpus().map(gpu).collect() }
    };
    let groups = layout::groups(hosts).map(|members| MapGroup {
        name: members[0].group.to_owned(),
        hosts: members.iter().map(host).collect(),
        tiles: Vec::new(),
    });
    groups.collect()
}

fn sum_up(census: &Census, tile: &Tile, colour: MapColour) -> MapTile {
    let hosts: Vec<_> = tile.hosts.iter().map(|member| census.host(member.place)).collect();
    let counts = census::count(hosts.iter().copied());
    let states = GpuState::ALL.iter().map(|&state| counts.of(state) as u32).collect();
    let gpus = hosts.iter().filter(|_| colour != MapColour::State).flat_map(|host| host.gpus());
    let values = gpus.filter_map(|gpu| value(&gpu, colour));
    let [first, last] = tile.ends();
    MapTile {
        first,
        last,
        hosts: hosts.len() as u32,
        simulated: hosts.iter().filter(|host| host.simulated).count() as u32,
        states,
        // One hot GPU matters, however cool the others are.
        value: if colour == MapColour::Temperature { values.max() } else { mean(values) },
    }
}
