//! The table of GPUs.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use gpuward_protocol::PciAddress;
use gpuward_protocol::api::{ListedGpu, Page};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::criteria::{Criteria, OfGpus, OfHosts, place_in};
use super::table::{Column, Key, Keyed, Sorting, Table, cell};
use crate::access::Access;
use crate::app::App;
use crate::census::{Census, Gpu};
use crate::error::Result;
use crate::http::{Paging, Query, Routes};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_gpus)).add(Access::VIEWER, routes!(export_gpus));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Names {
    /// A host's name.
    host: Option<String>,
    /// Part of a host's name, a model, a UUID or a serial.
    search: Option<String>,
}

/// List the expected GPUs, with their newest readings
#[utoipa::path(get, path = "/api/v1/gpus", tag = "gpus", params(Names, OfGpus, OfHosts, Sorting, Paging),
    responses((status = OK, body = Page<ListedGpu>)))]
async fn list_gpus(
    State(app): State<App>,
    Query(names): Query<Names>,
    criteria: Criteria,
    Query(sorting): Query<Sorting>,
    paging: Paging,
) -> Result<Json<Page<ListedGpu>>> {
    Ok(Json(sorting.page(&app, Gpus { names, criteria }, paging).await?))
}

/// The whole list of GPUs, as CSV
#[utoipa::path(get, path = "/api/v1/gpus.csv", tag = "gpus", params(Names, OfGpus, OfHosts, Sorting),
    responses((status = OK, body = String, content_type = "text/csv")))]
async fn export_gpus(
    State(app): State<App>,
    Query(names): Query<Names>,
    criteria: Criteria,
    Query(sorting): Query<Sorting>,
) -> Result<Response> {
    sorting.csv(&app, Gpus { names, criteria }).await
}

struct Gpus {
    names: Names,
    criteria: Criteria,
}

impl Names {
    fn admit(&self, gpu: &Gpu) -> bool {
        self.search.as_deref().is_none_or(|part| {
            let names =
                [Some(gpu.host.name.as_str()), gpu.model.as_deref(), gpu.uuid(), gpu.serial.as_deref()];
            names.into_iter().flatten().any(|name| place_in(name, part).is_some())
        })
    }
}

/// The place of a host in a census, and that of a GPU in the host.
type Spot = (usize, usize);

fn gpu_at(census: &Census, (host, seat): Spot) -> Gpu<'_> {
    let host = census.host(host);
    Gpu { host, seat: &host.profile.seats[seat] }
}

fn key<'a>(gpu: &Gpu<'a>, column: Column) -> Option<Key<'a>> {
    match column {
        Column::Host => None,
        Column::State => Some(Key::Number(gpu.state() as i64)),
        Column::Model => Some(Key::Text(gpu.seat.model.as_ref()?.into())),
        Column::Driver => Key::version(gpu.host.loaded_version.as_ref()?),
        Column::Utilization => gpu.readings().utilization.map(Key::number),
        Column::Temperature => gpu.readings().temperature.map(Key::number),
        Column::Power => gpu.readings().power.map(Key::number),
        Column::Free => gpu.memory_free_mib().map(Key::Number),
    }
}

impl Table for Gpus {
    type Spot = Spot;
    type Row = ListedGpu;

    const NAME: &str = "gpus";
    const HEADINGS: &[&str] = &[
        "host",
        "simulated",
        "index",
        "slot",
        "uuid",
        "serial",
        "model",
        "driver",
        "state",
        "missing",
        "held",
        "users",
        "utilization_percent",
        "temperature_celsius",
        "power_watts",
        "memory_free_mib",
        "memory_mib",
    ];

    fn keyed<'a>(&self, census: &'a Census, column: Column) -> impl Iterator<Item = Keyed<'a, Spot>> {
        let Self { names, criteria: Criteria(of_hosts, of_gpus) } = self;
        let admits_all = *of_gpus == OfGpus::default() && names.search.is_none();
        let hosts = census.hosts().enumerate().filter(|(_, host)| {
            names.host.as_ref().is_none_or(|name| *name == host.name) && of_hosts.admit(host)
        });
        hosts.flat_map(move |(place, host)| {
            let gpus = host.gpus().enumerate();
            let gpus = gpus.filter(move |(_, gpu)| admits_all || of_gpus.admit(gpu) && names.admit(gpu));
            gpus.map(move |(seat, gpu)| (key(&gpu, column), (place, seat)))
        })
    }

    fn name(census: &Census, spot: Spot) -> (&str, Option<PciAddress>) {
        let gpu = gpu_at(census, spot);
        (&gpu.host.profile.name, Some(gpu.pci))
    }

    fn row(&self, census: &Census, spot: Spot) -> ListedGpu {
        let gpu = gpu_at(census, spot);
        let readings = gpu.readings();
        ListedGpu {
            gpu: gpu.described(),
            driver_version: gpu.host.loaded_version.clone(),
            users: match gpu.users() {
                _ if gpu.is_vacant() => Some(Vec::new()),
                [] => None,
                users => Some(users.to_vec()),
            },
            utilization_percent: readings.utilization,
            temperature_celsius: readings.temperature,
            power_watts: readings.power,
            memory_free_mib: gpu.memory_free_mib(),
        }
    }

    fn cells(row: ListedGpu) -> Vec<String> {
        let gpu = row.gpu;
        vec![
            gpu.host,
            gpu.simulated.to_string(),
            cell(gpu.index),
            gpu.pci.to_string(),
            cell(gpu.uuid),
            cell(gpu.serial),
            cell(gpu.model),
            cell(row.driver_version),
            gpu.state.to_string(),
            gpu.missing.to_string(),
            gpu.held.to_string(),
            row.users.unwrap_or_default().join(" "),
            cell(row.utilization_percent),
            cell(row.temperature_celsius),
            cell(row.power_watts),
            cell(row.memory_free_mib),
            cell(gpu.memory_mib),
        ]
    }
}
