//! What changes seldom about a host and its GPUs. Triggers note in `host_revisions` when it does.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::TryStreamExt;
use gpuward_diagnosis::survey;
use gpuward_protocol::agent::{Container, DriverStatus, Inventory, Process, Status};
use gpuward_protocol::{HostId, PciAddress, Timestamp};
use serde::de::DeserializeOwned;
use sqlx::PgConnection;

use crate::error::Result;
use crate::gpus::Condition;
use crate::sql::{Conditions, Select};

pub struct Profile {
    pub id: HostId,
    pub name: String,
    pub simulated: bool,
    pub revoked: bool,
    pub retired: bool,
    pub labels: BTreeMap<String, String>,
    pub driver: DriverStatus,
    pub kernel_log_error: Option<String>,
    pub loaded_version: Option<String>,
    pub installed_version: Option<String>,
    pub library_version: Option<String>,
    pub kernel: Option<String>,
    pub agent_version: Option<String>,
    /// Only its versions, and one card of each model.
    pub inventory: Inventory,
    /// Without NVIDIA's monitors. Null where they cannot be seen.
    pub containers: Option<Vec<Container>>,
    /// The GPUs that are expected, by slot.
    pub seats: Vec<Seat>,
    /// Those of its seats, in order and each once.
    pub models: Vec<Option<String>>,
    /// How many of its seats are in use, if all the others are free and none is quiet.
    pub(super) plainly_working: Option<usize>,
}

/// A card in a slot, or where it was last.
#[derive(sqlx::FromRow)]
pub struct Seat {
    pub id: String,
    pub host_id: HostId,
    pub pci: PciAddress,
    pub expected: bool,
    has_uuid: bool,
    pub index: Option<i32>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub memory_mib: Option<i64>,
    pub(super) condition: Condition,
    pub(super) quiet_since: Option<Timestamp>,
    #[sqlx(skip)]
    pub(super) users: Vec<String>,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: HostId,
    name: String,
    simulated: bool,
    revoked: bool,
    retired: bool,
    loaded_version: Option<String>,
    /// These three are JSON.
    labels: String,
    inventory: String,
    status: String,
}

/// The hosts whose profiles differ from what a snapshot saw. With no snapshot, all that are not retired.
pub async fn revised_since(db: &mut PgConnection, snapshot: Option<&str>) -> Result<Vec<HostId>> {
    let query = match snapshot {
        None => sqlx::query_scalar("SELECT id FROM hosts WHERE retired_at IS NULL"),
        // A restored backup brings numbers from another database, which can lie in this one's future.
        Some(snapshot) => sqlx::query_scalar(
            "SELECT host_id FROM host_revisions
             WHERE revised_by >= pg_snapshot_xmax($1::pg_snapshot) AND revised_by < pg_snapshot_xmax(pg_current_snapshot())
                OR revised_by = ANY(ARRAY(SELECT pg_snapshot_xip($1::pg_snapshot)))",
        )
        .bind(snapshot),
    };
    Ok(query.fetch_all(db).await?)
}

impl Profile {
    pub(super) async fn read(db: &mut PgConnection, hosts: &[HostId]) -> Result<Vec<Self>> {
        if hosts.is_empty() {
            return Ok(Vec::new());
        }
        let mut seats = HashMap::<_, Vec<_>>::with_capacity(hosts.len());
        let mut select = Seat::select();
        select.push(" AND removed_at IS NULL").and("host_id = ANY(?)", Some(hosts));
        let mut rows = select.build_query_as::<Seat>().fetch(&mut *db);
        while let Some(seat) = rows.try_next().await? {
            seats.entry(seat.host_id).or_default().push(seat);
        }
        drop(rows);
        let rows = sqlx::query_as(
            "SELECT id, name, simulated, revoked, retired_at IS NOT NULL AS retired, loaded_version,
                    labels::text, inventory::text, status::text
             FROM hosts WHERE id = ANY($1)",
        );
        let profile = |row: Row| Self::new(seats.remove(&row.id).unwrap_or_default(), row);
        Ok(rows.bind(hosts).fetch(db).map_ok(profile).try_collect().await?)
    }

    fn new(mut seats: Vec<Seat>, row: Row) -> Self {
        let Row { id, name, simulated, revoked, retired, loaded_version, labels, inventory, status } = row;
        let labels = readable(&name, "labels", &labels).unwrap_or_default();
        let inventory = readable(&name, "inventory", &inventory).unwrap_or_default();
        let status = readable(&name, "status", &status).unwrap_or_else(|| {
            seats
                .iter_mut()
                .filter(|seat| !seat.is_missing())
                .for_each(|seat| seat.condition = Condition::Unread);
            Status::default()
        });
        seats.sort_by_key(|seat| seat.pci);
        for seat in &mut seats {
            let processes = status.slot(seat.pci).and_then(|slot| slot.processes.as_ref());
            seat.users = processes.into_iter().flatten().filter_map(user_of).map(str::to_owned).collect();
            seat.users.sort();
            seat.users.dedup();
            seat.users.shrink_to_fit();
        }
        let Inventory { kernel, agent_version, versions, mut cards, .. } = inventory;
        cards.sort_by(|one, other| one.model.cmp(&other.model));
        cards.dedup_by(|one, other| one.model == other.model);
        cards.shrink_to_fit();
        let mut survey = status.survey.unwrap_or_default();
        if let Some(containers) = &mut survey.containers {
            containers.retain(|container| !survey::is_a_monitor(container));
        }
        let models = BTreeSet::from_iter(seats.iter().map(|seat| &seat.model));
        let working = seats.iter().filter(|seat| seat.condition == Condition::InUse).count();
        let is_plain = |seat: &Seat| {
            matches!(seat.condition, Condition::InUse | Condition::Free) && seat.quiet_since.is_none()
        };
        Self {
            models: models.into_iter().cloned().collect(),
            plainly_working: seats.iter().all(is_plain).then_some(working),
            id,
            name,
            simulated,
            revoked,
            retired,
            labels,
            driver: status.driver,
            kernel_log_error: status.kernel_log_error,
            loaded_version,
            installed_version: survey.driver.installed_version,
            library_version: survey.driver.library_version,
            kernel,
            agent_version: Some(agent_version).filter(|version| !version.is_empty()),
            inventory: Inventory { versions, cards, ..Inventory::default() },
            containers: survey.containers,
            seats,
        }
    }

    /// Those of its loaded driver, its installed driver and its libraries that could be read.
    pub fn driver_versions(&self) -> impl Iterator<Item = &str> {
        [&self.loaded_version, &self.installed_version, &self.library_version]
            .into_iter()
            .filter_map(Option::as_deref)
    }

    pub fn is_mismatched(&self) -> bool {
        self.driver_versions().min() != self.driver_versions().max()
    }
}

/// What is damaged of one host is unknown. It must not hide the whole fleet.
fn readable<T: DeserializeOwned>(host: &str, part: &str, json: &str) -> Option<T> {
    let decoded = serde_json::from_str(json);
    decoded.inspect_err(|error| tracing::error!("cannot read the stored {part} of {host}: {error}")).ok()
}

/// A pod is its namespace's.
fn user_of(process: &Process) -> Option<&str> {
    let namespace = process.workload.pod.as_deref().and_then(|pod| Some(pod.rsplit_once('/')?.0));
    namespace.filter(|namespace| !namespace.is_empty()).or(process.user.as_deref())
}

impl Seat {
    /// Begins a query for seats, to which conditions on `gpus` can be added. It leaves their users out.
    pub fn select() -> Select {
        Select::new(
            "SELECT public_id AS id, host_id, pci, removed_at IS NULL AS expected, uuid IS NOT NULL AS has_uuid,
                    (card ->> 'index')::integer AS index, card ->> 'model' AS model, card ->> 'serial' AS serial,
                    card ->> 'vbios' AS vbios, (card ->> 'memory_mib')::bigint AS memory_mib, condition, quiet_since
             FROM gpus WHERE true",
        )
    }

    pub fn uuid(&self) -> Option<&str> {
        self.has_uuid.then_some(&self.id)
    }

    pub fn is_missing(&self) -> bool {
        self.condition == Condition::Missing
    }
}
