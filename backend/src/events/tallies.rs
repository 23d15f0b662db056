//! The codes, models, drivers and hosts with the most errors.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use gpuward_protocol::api::{ErrorFacet, ErrorTally, EventKind};
use gpuward_protocol::{Class, HostId};
use sqlx::PgPool;

use crate::error::Result;

const OF_EACH_FACET: usize = 8;

/// The errors that differ only in their host and their time. Its lists run in parallel.
#[derive(sqlx::FromRow)]
pub struct Group {
    kind: EventKind,
    pub class: Class,
    code: Option<i64>,
    model: Option<String>,
    driver: Option<String>,
    meaning: Option<String>,
    hosts: Vec<HostId>,
    /// Since 1970.
    pub seconds: Vec<i64>,
    pub errors: Vec<i64>,
}

/// By facet, and then the largest first.
pub async fn largest(pool: &PgPool, groups: &[Group]) -> Result<Vec<ErrorTally>> {
    let mut by_host = BTreeMap::<HostId, i64>::new();
    for (&host, errors) in groups.iter().flat_map(|group| group.hosts.iter().zip(&group.errors)) {
        *by_host.entry(host).or_default() += errors;
    }
    let simulated = sqlx::query_scalar("SELECT id FROM hosts WHERE simulated").fetch_all(pool).await?;
    let simulated = HashSet::from_iter(simulated);
    let mut tallies = Vec::new();
    for facet in [ErrorFacet::Code, ErrorFacet::Driver] {
        tallies.extend(of_facet(facet, groups, &simulated));
    }
    tallies.extend(of_hosts(pool, by_host).await?);
    tallies.extend(of_facet(ErrorFacet::Model, groups, &simulated));
    Ok(tallies)
}

fn of_facet(facet: ErrorFacet, groups: &[Group], simulated: &HashSet<HostId>) -> Vec<ErrorTally> {
    let mut by_value = BTreeMap::<_, Vec<_>>::new();
    for group in groups {
        let (value, kind) = match facet {
            ErrorFacet::Code => (group.code.map(|code| code.to_string()), Some(group.kind)),
            ErrorFacet::Model => (group.model.clone(), None),
            _ => (group.driver.clone(), None),
        };
        by_value.entry((value.is_none(), value, kind)).or_default().push(group);
    }
    let tallies = by_value.into_iter().map(|((_, value, kind), groups)| {
        let hosts: HashSet<_> = groups.iter().flat_map(|group| &group.hosts).collect();
        let meaning = groups.iter().filter_map(|group| group.meaning.as_ref()).min();
        ErrorTally {
            facet,
            meaning: meaning.filter(|_| kind.is_some() && value.is_some()).cloned(),
            value,
            kind,
            errors: groups.iter().flat_map(|group| &group.errors).sum(),
            hosts: hosts.len() as i64,
            simulated: hosts.into_iter().all(|host| simulated.contains(host)),
        }
    });
    let mut tallies: Vec<_> = tallies.collect();
    tallies.sort_by_key(|tally| Reverse(tally.errors));
    tallies.truncate(OF_EACH_FACET);
    tallies
}

/// A retired host counts with the one that took its name.
async fn of_hosts(pool: &PgPool, errors: BTreeMap<HostId, i64>) -> Result<Vec<ErrorTally>> {
    let (hosts, errors): (Vec<_>, Vec<_>) = errors.into_iter().unzip();
    let tallies = sqlx::query_as(
        "SELECT 'host' AS facet, name AS value, NULL AS kind, NULL AS meaning, sum(errors)::bigint AS errors,
                count(*) AS hosts, bool_and(simulated) AS simulated
         FROM unnest($1, $2) AS tallies (id, errors) JOIN hosts USING (id)
         GROUP BY name ORDER BY errors DESC, name LIMIT $3",
    );
    Ok(tallies.bind(hosts).bind(errors).bind(OF_EACH_FACET as i64).fetch_all(pool).await?)
}
