//! How far the hosts have come towards a target driver, and which running containers it would break.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use axum::Json;
use axum::extract::State;
use gpuward_diagnosis::compat;
use gpuward_diagnosis::survey::{self, Outlook};
use gpuward_protocol::agent::{Container, DriverVersions};
use gpuward_protocol::api::{Breakage, BrokenContainer, StageCount, Upgrade, UpgradeStage};
use utoipa_axum::routes;

use super::criteria::{Criteria, OfGpus, OfHosts};
use crate::access::Access;
use crate::app::App;
use crate::census::{self, Host, Profile};
use crate::error::{Error, Result};
use crate::http::Routes;

const EXAMPLES: usize = 20;

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(get_upgrade));
}

pub fn stage_of(host: &Host, target: &str) -> UpgradeStage {
    if !host.reporting {
        UpgradeStage::Unknown
    } else if host.loaded_version.as_deref() == Some(target) && !host.is_mismatched() {
        UpgradeStage::Done
    } else if host.driver_versions().any(|version| version == target) {
        UpgradeStage::Underway
    } else {
        UpgradeStage::NotStarted
    }
}

/// The hosts at each stage of a change to the driver `target`, and the running containers that it would break
#[utoipa::path(get, path = "/api/v1/versions/upgrade", tag = "hosts", params(OfHosts, OfGpus),
    responses((status = OK, body = Upgrade)))]
async fn get_upgrade(State(app): State<App>, criteria: Criteria) -> Result<Json<Upgrade>> {
    let target = criteria.0.target.as_deref().unwrap_or_default().trim().to_owned();
    let versions = compat::versions_of(&target)
        .ok_or_else(|| Error::invalid("Give the target driver's whole version, such as 580.65.06."))?;
    census::examine(&app, move |census| {
        let mut forecast = Forecast::new(target, versions);
        census.hosts().filter(|host| criteria.admit(host)).for_each(|host| forecast.add(host));
        Ok(Json(forecast.finish()))
    })
    .await
}

struct Forecast<'a> {
    target: DriverVersions,
    upgrade: Upgrade,
    by_reason: BTreeMap<(String, String), Breakage>,
    /// By all that an outlook depends on. A large fleet runs few images on few kinds of host.
    outlooks: HashMap<Vec<&'a Option<String>>, Outlook>,
}

impl<'a> Forecast<'a> {
    fn new(version: String, target: DriverVersions) -> Self {
        let upgrade = Upgrade {
            target: version,
            stages: UpgradeStage::ALL.iter().map(|&stage| StageCount { stage, hosts: 0 }).collect(),
            containers_judged: 0,
            containers_unknown: 0,
            hosts_unseen: 0,
            breakages: Vec::new(),
        };
        Self { target, upgrade, by_reason: BTreeMap::new(), outlooks: HashMap::new() }
    }

    fn add(&mut self, host: Host<'a>) {
        let stage = stage_of(&host, &self.upgrade.target);
        self.upgrade
            .stages
            .iter_mut()
            .filter(|count| count.stage == stage)
            .for_each(|count| count.hosts += 1);
        if host.loaded_version == self.target.driver {
            return;
        }
        let Some(containers) = host.profile.containers.as_ref().filter(|_| host.reporting) else {
            self.upgrade.hosts_unseen += 1;
            return;
        };
        for container in containers {
            match self.outlook(host.profile, container) {
                Outlook::Unknown => self.upgrade.containers_unknown += 1,
                Outlook::NoWorse => self.upgrade.containers_judged += 1,
                Outlook::Breaks { cuda, reason } => {
                    self.add_broken(&host, container, (cuda.to_string(), reason))
                }
            }
        }
    }

    fn outlook(&mut self, host: &'a Profile, container: &'a Container) -> Outlook {
        let Container { cuda_version, requires, compat_version, .. } = container;
        let mut facts =
            vec![cuda_version, requires, compat_version, &host.loaded_version, &host.inventory.versions.cuda];
        facts.extend(host.inventory.cards.iter().flat_map(|card| [&card.model, &card.compute_capability]));
        let judge = || {
            let mut inventory = host.inventory.clone();
            inventory.versions.driver.clone_from(&host.loaded_version);
            survey::outlook(container, &inventory, &self.target)
        };
        self.outlooks.entry(facts).or_insert_with(judge).clone()
    }

    fn add_broken(&mut self, host: &Profile, container: &Container, cause: (String, String)) {
        self.upgrade.containers_judged += 1;
        let breakage = self.by_reason.entry(cause).or_insert_with_key(|cause| {
            let (cuda, reason) = cause.clone();
            Breakage { cuda, reason, containers: 0, examples: Vec::new() }
        });
        breakage.containers += 1;
        if breakage.examples.len() < EXAMPLES {
            breakage.examples.push(BrokenContainer {
                host: host.name.clone(),
                simulated: host.simulated,
                id: container.id.clone(),
                process: container.process.clone(),
            });
        }
    }

    fn finish(self) -> Upgrade {
        let mut breakages: Vec<_> = self.by_reason.into_values().collect();
        breakages.sort_by_key(|breakage| Reverse(breakage.containers));
        Upgrade { breakages, ..self.upgrade }
    }
}
