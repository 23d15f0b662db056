//! What the hosts of an outage or a storm have in common.

use std::collections::{BTreeMap, BTreeSet};

use gpuward_protocol::HostId;
use sqlx::PgConnection;

use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Among {
    Dark,
    /// A GPU's model can explain a fault, but hardly a silence.
    Faulty,
}

pub struct CommonGround {
    /// What every one of them has, with what sets them apart from the others first.
    pub shared: Vec<String>,
    pub fleet_size: usize,
}

impl CommonGround {
    pub async fn of(db: &mut PgConnection, hosts: &BTreeSet<HostId>, among: Among) -> Result<Self> {
        let fleet = sqlx::query_as(
            "SELECT id, array_remove(ARRAY(SELECT key || '=' || value FROM jsonb_each_text(labels)) || ARRAY[
                        'driver ' || loaded_version,
                        (SELECT card ->> 'model' FROM gpus WHERE $1 AND host_id = hosts.id AND removed_at IS NULL ORDER BY pci LIMIT 1)
                    ], NULL)
             FROM hosts WHERE retired_at IS NULL",
        );
        let fleet = fleet.bind(among == Among::Faulty).fetch_all(db).await?;
        Ok(Self { shared: shared(&fleet, hosts), fleet_size: fleet.len() })
    }

    pub fn sentence(shared: &[String]) -> String {
        match shared {
            [] => "No rack, label or driver is common to them.".to_owned(),
            shared => format!("They share {}.", shared.join("; ")),
        }
    }
}

fn shared(fleet: &[(HostId, Vec<String>)], chosen: &BTreeSet<HostId>) -> Vec<String> {
    let mut holders = BTreeMap::<&str, (usize, usize)>::new();
    for (host, features) in fleet {
        for feature in features {
            let (among_chosen, in_all) = holders.entry(feature).or_default();
            *among_chosen += usize::from(chosen.contains(host));
            *in_all += 1;
        }
    }
    let mut common: Vec<_> = holders.into_iter().filter(|(_, (among, _))| *among == chosen.len()).collect();
    common.sort_by_key(|&(_, (_, in_all))| in_all);
    let words = |(feature, (among, in_all))| format!("{feature} ({among} of its {in_all} hosts)");
    common.into_iter().map(words).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_sets_the_hosts_apart_is_named_first() {
        let host = |(id, rack)| (HostId(id), vec!["driver 580.95".to_owned(), format!("rack={rack}")]);
        let fleet = [(0, "a"), (1, "a"), (2, "b")].map(host);
        let of = |hosts: [i64; 2]| shared(&fleet, &hosts.map(HostId).into());
        assert_eq!(of([0, 1]), ["rack=a (2 of its 2 hosts)", "driver 580.95 (2 of its 3 hosts)"]);
        assert_eq!(of([0, 2]), ["driver 580.95 (2 of its 3 hosts)"]);
    }
}
