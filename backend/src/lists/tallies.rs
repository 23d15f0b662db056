//! How many hosts have each version of each component, each model and each label.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use gpuward_protocol::HostId;
use gpuward_protocol::api::{Component, Drift, Facets, Label, Page, Tally, Versions};
use utoipa_axum::routes;

use super::criteria::{Criteria, OfGpus, OfHosts, or_unknown};
use crate::access::Access;
use crate::app::App;
use crate::census::{self, Census};
use crate::error::Result;
use crate::http::{Paging, Routes};

const MOST_VALUES: usize = 1000;

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::VIEWER, routes!(get_versions))
        .add(Access::VIEWER, routes!(get_facets))
        .add(Access::VIEWER, routes!(list_labels));
}

/// How many hosts have each value, and the last that did.
#[derive(Default)]
struct Tallies<'a>(BTreeMap<&'a str, (i64, Option<HostId>)>);

impl<'a> Tallies<'a> {
    /// A host counts once, if it gives all its values before the next does.
    fn add(&mut self, value: &'a str, host: HostId) {
        let (hosts, last) = self.0.entry(value).or_default();
        *hosts += i64::from(last.replace(host) != Some(host));
    }

    fn by_value(&self) -> impl Iterator<Item = Tally> {
        self.0.iter().map(|(&value, &(hosts, _))| Tally { value: value.to_owned(), hosts })
    }
}

/// The versions of drivers, VBIOS, kernels and agents, with how many hosts have each
#[utoipa::path(get, path = "/api/v1/versions", tag = "hosts", params(OfHosts, OfGpus),
    responses((status = OK, body = Versions)))]
async fn get_versions(State(app): State<App>, criteria: Criteria) -> Result<Json<Versions>> {
    census::examine(&app, move |census| Ok(Json(versions(census, &criteria)))).await
}

fn versions(census: &Census, criteria: &Criteria) -> Versions {
    let (mut hosts, mut mismatched) = (0, 0);
    let (mut of_hosts, mut by_model) = (BTreeMap::<_, Tallies>::new(), BTreeMap::<_, Tallies>::new());
    for host in census.hosts().filter(|host| criteria.admit(host)).map(|host| host.profile) {
        hosts += 1;
        mismatched += i64::from(host.is_mismatched());
        for (component, version) in [
            (Component::Driver, &host.loaded_version),
            (Component::Installed, &host.installed_version),
            (Component::Library, &host.library_version),
            (Component::Kernel, &host.kernel),
            (Component::Agent, &host.agent_version),
        ] {
            of_hosts.entry(component).or_default().add(or_unknown(version), host.id);
        }
        for seat in &host.seats {
            by_model.entry(or_unknown(&seat.model)).or_default().add(or_unknown(&seat.vbios), host.id);
        }
    }
    let drift = |component, model, tallies: Tallies| {
        let mut versions: Vec<_> = tallies.by_value().collect();
        versions.sort_by_key(|tally| Reverse(tally.hosts));
        Drift { component, model, versions }
    };
    let of_hosts = of_hosts.into_iter().map(|(component, tallies)| drift(component, None, tallies));
    let of_cards =
        by_model.into_iter().map(|(model, tallies)| drift(Component::Vbios, Some(model.to_owned()), tallies));
    Versions { hosts, mismatched, components: of_hosts.chain(of_cards).collect() }
}

/// The GPU models and drivers in the fleet, with how many hosts have each
#[utoipa::path(get, path = "/api/v1/facets", tag = "hosts", responses((status = OK, body = Facets)))]
async fn get_facets(State(app): State<App>) -> Result<Json<Facets>> {
    census::examine(&app, |census| {
        let (mut models, mut drivers) = (Tallies::default(), Tallies::default());
        for host in census.hosts().map(|host| host.profile) {
            drivers.add(or_unknown(&host.loaded_version), host.id);
            host.models.iter().for_each(|model| models.add(or_unknown(model), host.id));
        }
        Ok(Json(Facets { models: models.by_value().collect(), drivers: drivers.by_value().collect() }))
    })
    .await
}

/// List the labels in use, by key, with their values
#[utoipa::path(get, path = "/api/v1/labels", tag = "hosts", params(Paging),
    responses((status = OK, body = Page<Label>)))]
async fn list_labels(State(app): State<App>, paging: Paging) -> Result<Json<Page<Label>>> {
    let after = paging.after::<String>()?;
    census::examine(&app, move |census| {
        let labels = census.labels().iter().filter(|&(key, _)| Some(key) > after.as_ref());
        let tally =
            |(value, hosts): (&String, &Vec<_>)| Tally { value: value.clone(), hosts: hosts.len() as i64 };
        let labels = labels.map(|(key, values)| Label {
            key: key.clone(),
            hosts: values.values().map(|hosts| hosts.len() as i64).sum(),
            distinct_values: values.len() as i64,
            values: values.iter().take(MOST_VALUES).map(tally).collect(),
        });
        Ok(Json(paging.page_of(labels, |label| label.key.clone())?))
    })
    .await
}
