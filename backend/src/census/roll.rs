//! The hosts of a census, by name. Its parts are shared with the census before, unless they have changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use gpuward_protocol::HostId;

use super::{Profile, Pulse};

/// Hosts are shared in blocks of this many, so a census that finds little changed copies little.
const BLOCK: usize = 16;

type Entry = (Arc<Profile>, Option<Arc<Pulse>>);

/// For each key and each of its values, the places of the hosts that have it.
pub type Labels = BTreeMap<String, BTreeMap<String, Vec<usize>>>;

#[derive(Clone, Default)]
pub struct Roll {
    blocks: Vec<Arc<Vec<Entry>>>,
    places: Arc<HashMap<HostId, usize>>,
    /// Worked out when they are first wanted.
    labels: Arc<OnceLock<Labels>>,
}

impl Roll {
    pub fn new(mut hosts: Vec<Entry>) -> Self {
        hosts.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
        Self {
            blocks: hosts.chunks(BLOCK).map(|block| Arc::new(block.to_vec())).collect(),
            places: Arc::new(hosts.iter().map(|(profile, _)| profile.id).zip(0..).collect()),
            labels: Arc::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn at(&self, place: usize) -> &Entry {
        &self.blocks[place / BLOCK][place % BLOCK]
    }

    pub fn labels(&self) -> &Labels {
        self.labels.get_or_init(|| {
            let mut labels = Labels::new();
            for (place, (host, _)) in self.entries().enumerate() {
                for (key, value) in &host.labels {
                    labels.entry(key.clone()).or_default().entry(value.clone()).or_default().push(place);
                }
            }
            labels
        })
    }

    pub fn revise(&mut self, profiles: Vec<Profile>) {
        let (mut newcomers, mut is_in_order, mut are_labels_kept) = (Vec::new(), true, true);
        for profile in profiles {
            if let Some((known, _)) = self.entry_of(profile.id) {
                is_in_order &= known.name == profile.name && !profile.retired;
                are_labels_kept &= known.labels == profile.labels;
                *known = Arc::new(profile);
            } else {
                newcomers.push((Arc::new(profile), None));
                is_in_order = false;
            }
        }
        if !is_in_order {
            let hosts = self.entries().cloned().chain(newcomers);
            *self = Self::new(hosts.filter(|(profile, _)| !profile.retired).collect());
        } else if !are_labels_kept {
            self.labels = Arc::default();
        }
    }

    pub fn note(&mut self, pulse: Pulse) {
        if let Some((_, known)) = self.entry_of(pulse.host_id) {
            *known = Some(Arc::new(pulse));
        }
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.blocks.iter().flat_map(|block| block.iter())
    }

    fn entry_of(&mut self, host: HostId) -> Option<&mut Entry> {
        let place = *self.places.get(&host)?;
        Some(&mut Arc::make_mut(&mut self.blocks[place / BLOCK])[place % BLOCK])
    }
}
