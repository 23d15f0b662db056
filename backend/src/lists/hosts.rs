//! The table of hosts.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use gpuward_protocol::api::{GpuCounts, GpuState, ListedHost, Page};
use gpuward_protocol::{HostId, PciAddress};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::criteria::{Criteria, OfGpus, OfHosts, place_in};
use super::table::{Column, Key, Keyed, Sorting, Table, cell};
use crate::access::Access;
use crate::app::App;
use crate::census::{Census, Host, mean};
use crate::error::Result;
use crate::http::{Paging, Query, Routes};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_hosts)).add(Access::VIEWER, routes!(export_hosts));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Name {
    /// Part of a name.
    search: Option<String>,
}

/// List hosts, with their versions and newest readings
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts", params(Name, OfHosts, OfGpus, Sorting, Paging),
    responses((status = OK, body = Page<ListedHost>)))]
async fn list_hosts(
    State(app): State<App>,
    Query(name): Query<Name>,
    criteria: Criteria,
    Query(sorting): Query<Sorting>,
    paging: Paging,
) -> Result<Json<Page<ListedHost>>> {
    Ok(Json(sorting.page(&app, Hosts::new(&app, name, criteria).await?, paging).await?))
}

/// The whole list of hosts, as CSV
#[utoipa::path(get, path = "/api/v1/hosts.csv", tag = "hosts", params(Name, OfHosts, OfGpus, Sorting),
    responses((status = OK, body = String, content_type = "text/csv")))]
async fn export_hosts(
    State(app): State<App>,
    Query(name): Query<Name>,
    criteria: Criteria,
    Query(sorting): Query<Sorting>,
) -> Result<Response> {
    sorting.csv(&app, Hosts::new(&app, name, criteria).await?).await
}

struct Hosts {
    name: Name,
    criteria: Criteria,
    windows: Vec<Window>,
}

/// A maintenance window that is in force.
#[derive(sqlx::FromRow)]
struct Window {
    host_ids: Vec<HostId>,
    #[sqlx(json)]
    labels: BTreeMap<String, String>,
}

impl Window {
    /// As the view `covered_hosts` has it, which reads every host's row to say so.
    fn covers(&self, host: &Host) -> bool {
        let has_labels = || self.labels.iter().all(|(key, value)| host.labels.get(key) == Some(value));
        self.host_ids.contains(&host.id) || !self.labels.is_empty() && has_labels()
    }
}

impl Hosts {
    async fn new(app: &App, name: Name, criteria: Criteria) -> Result<Self> {
        let windows = sqlx::query_as(
            "SELECT host_ids, labels FROM maintenance_windows WHERE starts_at <= $1 AND $1 < ends_at",
        );
        Ok(Self { name, criteria, windows: windows.bind(app.clock.now()).fetch_all(&app.readers).await? })
    }
}

fn mean_utilization(host: Host) -> Option<i32> {
    mean(host.gpus().filter_map(|gpu| gpu.readings().utilization))
}

fn highest_temperature(host: Host) -> Option<i32> {
    host.gpus().filter_map(|gpu| gpu.readings().temperature).max()
}

fn total_power(host: Host) -> Option<i32> {
    host.gpus().filter_map(|gpu| gpu.readings().power).reduce(i32::saturating_add)
}

fn most_memory_free(host: Host) -> Option<i64> {
    host.gpus().filter_map(|gpu| gpu.memory_free_mib()).max()
}

fn key(host: Host<'_>, column: Column) -> Option<Key<'_>> {
    match column {
        Column::Host => None,
        Column::State => {
            let counts = host.counts();
            GpuState::ALL
                .iter()
                .position(|&state| counts.of(state) > 0)
                .map(|place| Key::Number(place as i64))
        }
        Column::Model => Some(Key::Text(host.profile.models.iter().flatten().next()?.into())),
        Column::Driver => Key::version(host.loaded_version.as_ref()?),
        Column::Utilization => mean_utilization(host).map(Key::number),
        Column::Temperature => highest_temperature(host).map(Key::number),
        Column::Power => total_power(host).map(Key::number),
        Column::Free => most_memory_free(host).map(Key::Number),
    }
}

impl Table for Hosts {
    type Spot = usize;
    type Row = ListedHost;

    const NAME: &str = "hosts";
    const HEADINGS: &[&str] = &[
        "host",
        "simulated",
        "reporting",
        "last_report_utc",
        "in_maintenance",
        "labels",
        "models",
        "gpus",
        "working",
        "free",
        "idle",
        "degraded",
        "out_of_service",
        "unknown",
        "driver",
        "installed_driver",
        "driver_libraries",
        "kernel",
        "agent",
        "mean_utilization_percent",
        "highest_temperature_celsius",
        "power_watts",
        "most_memory_free_mib",
    ];

    fn keyed<'a>(&self, census: &'a Census, column: Column) -> impl Iterator<Item = Keyed<'a, usize>> {
        let part = self.name.search.as_deref().unwrap_or_default();
        let hosts = census.hosts().enumerate();
        hosts
            .filter(|(_, host)| place_in(&host.name, part).is_some() && self.criteria.admit(host))
            .map(move |(spot, host)| (key(host, column), spot))
    }

    fn name(census: &Census, spot: usize) -> (&str, Option<PciAddress>) {
        (&census.host(spot).profile.name, None)
    }

    fn row(&self, census: &Census, spot: usize) -> ListedHost {
        let host = census.host(spot);
        ListedHost {
            host: host.described(),
            installed_version: host.installed_version.clone(),
            library_version: host.library_version.clone(),
            kernel: host.kernel.clone(),
            agent_version: host.agent_version.clone(),
            in_maintenance: self.windows.iter().any(|window| window.covers(&host)),
            utilization_percent: mean_utilization(host),
            temperature_celsius: highest_temperature(host),
            power_watts: total_power(host),
            memory_free_mib: most_memory_free(host),
        }
    }

    fn cells(row: ListedHost) -> Vec<String> {
        let host = row.host;
        let labels: Vec<_> = host.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let models: BTreeSet<_> = host.gpus.iter().filter_map(|gpu| gpu.model.as_deref()).collect();
        let gpus: GpuCounts = host.gpus.iter().map(|gpu| (gpu.state, 1)).collect();
        let mut cells = vec![
            host.name,
            host.simulated.to_string(),
            host.reporting.to_string(),
            cell(host.last_report_at.map(|at| at.format("%F %T"))),
            row.in_maintenance.to_string(),
            labels.join("; "),
            Vec::from_iter(models).join("; "),
        ];
        let GpuCounts { total, working, free, idle, degraded, out_of_service, unknown } = gpus;
        cells.extend(
            [total, working, free, idle, degraded, out_of_service, unknown].map(|count| count.to_string()),
        );
        cells.extend(
            [host.driver_version, row.installed_version, row.library_version, row.kernel, row.agent_version]
                .map(cell),
        );
        cells.extend([row.utilization_percent, row.temperature_celsius, row.power_watts].map(cell));
        cells.push(cell(row.memory_free_mib));
        cells
    }
}
