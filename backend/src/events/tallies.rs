//! The codes, models, drivers and hosts with the most errors.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use foldhash::fast::RandomState;
use gpuward_protocol::api::{ErrorFacet, ErrorTally, EventKind};
use gpuward_protocol::{Class, HostId, Timestamp};

use crate::app::App;
use crate::census;
use crate::error::Result;

const OF_EACH_FACET: usize = 8;

/// The errors of one bar that differ only in their host and their time. Its lists run in parallel.
#[derive(sqlx::FromRow)]
pub struct Group {
    pub bar: Timestamp,
    kind: EventKind,
    pub class: Class,
    code: Option<i64>,
    model: Option<String>,
    driver: Option<String>,
    meaning: Option<String>,
    hosts: Vec<HostId>,
    errors: Vec<i64>,
}

impl Group {
    pub fn total(&self) -> i64 {
        self.errors.iter().sum()
    }
}

#[derive(Default)]
pub struct Tallies {
    codes: Facet,
    drivers: Facet,
    models: Facet,
    hosts: HashMap<HostId, i64, RandomState>,
}

/// By value and, for a code, by what it is a code of.
#[derive(Default)]
struct Facet(BTreeMap<(Option<String>, Option<EventKind>), Sum>);

#[derive(Default)]
struct Sum {
    errors: i64,
    hosts: HashSet<HostId, RandomState>,
    meaning: Option<String>,
}

impl Tallies {
    pub fn add(&mut self, group: Group) {
        for (&host, errors) in group.hosts.iter().zip(&group.errors) {
            *self.hosts.entry(host).or_default() += errors;
        }
        self.drivers.add(group.driver.clone(), None, &group);
        self.models.add(group.model.clone(), None, &group);
        let sum = self.codes.add(group.code.map(|code| code.to_string()), Some(group.kind), &group);
        sum.meaning = sum.meaning.take().into_iter().chain(group.code.and(group.meaning)).min();
    }

    /// By facet, and then the largest first.
    pub async fn largest(self, app: &App) -> Result<Vec<ErrorTally>> {
        let census = census::take(app).await?;
        let mut known: HashMap<_, _, RandomState> = (census.hosts().map(|host| host.profile))
            .filter(|host| self.hosts.contains_key(&host.id))
            .map(|host| (host.id, (host.name.as_str(), host.simulated)))
            .collect();
        let retired: Vec<_> = self.hosts.keys().filter(|host| !known.contains_key(host)).copied().collect();
        let retired =
            sqlx::query_as("SELECT id, name, simulated FROM hosts WHERE id = ANY($1)").bind(retired);
        let retired: Vec<(HostId, String, bool)> = retired.fetch_all(&app.readers).await?;
        known.extend(retired.iter().map(|(id, name, simulated)| (*id, (name.as_str(), *simulated))));

        let is_simulated = |host: &HostId| known.get(host).is_some_and(|&(_, simulated)| simulated);
        let hosts = known.iter().map(|(host, &(name, simulated))| (name, self.hosts[host], simulated));
        let mut tallies = self.codes.largest(ErrorFacet::Code, is_simulated);
        tallies.extend(self.drivers.largest(ErrorFacet::Driver, is_simulated));
        tallies.extend(largest_hosts(hosts));
        tallies.extend(self.models.largest(ErrorFacet::Model, is_simulated));
        Ok(tallies)
    }
}

impl Facet {
    fn add(&mut self, value: Option<String>, kind: Option<EventKind>, group: &Group) -> &mut Sum {
        let sum = self.0.entry((value, kind)).or_default();
        sum.errors += group.total();
        sum.hosts.extend(&group.hosts);
        sum
    }

    fn largest(self, facet: ErrorFacet, is_simulated: impl Fn(&HostId) -> bool) -> Vec<ErrorTally> {
        let mut sums = Vec::from_iter(self.0);
        sums.sort_by_key(|((value, _), sum)| (Reverse(sum.errors), value.is_none()));
        let tallies = sums.into_iter().take(OF_EACH_FACET).map(|((value, kind), sum)| ErrorTally {
            facet,
            value,
            kind,
            meaning: sum.meaning,
            errors: sum.errors,
            hosts: sum.hosts.len() as i64,
            simulated: sum.hosts.iter().all(&is_simulated),
        });
        tallies.collect()
    }
}

/// Each comes as its name, its errors and whether it is simulated. A retired one counts with any that took its name.
fn largest_hosts<'a>(hosts: impl ExactSizeIterator<Item = (&'a str, i64, bool)>) -> Vec<ErrorTally> {
    let mut by_name = HashMap::with_capacity_and_hasher(hosts.len(), RandomState::default());
    for (name, errors, simulated) in hosts {
        let (sum, hosts, are_simulated) = by_name.entry(name).or_insert((0, 0, true));
        (*sum, *hosts, *are_simulated) = (*sum + errors, *hosts + 1, *are_simulated && simulated);
    }
    let mut sums = Vec::from_iter(by_name);
    let rank = |&(name, (errors, ..)): &(&'a str, (i64, i64, bool))| (Reverse(errors), name);
    if sums.len() > OF_EACH_FACET {
        sums.select_nth_unstable_by_key(OF_EACH_FACET, rank);
        sums.truncate(OF_EACH_FACET);
    }
    sums.sort_unstable_by_key(rank);
    let tallies = sums.into_iter().map(|(name, (errors, hosts, simulated))| ErrorTally {
        facet: ErrorFacet::Host,
        value: Some(name.to_owned()),
        kind: None,
        meaning: None,
        errors,
        hosts,
        simulated,
    });
    tallies.collect()
}
