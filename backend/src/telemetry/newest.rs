//! The few readings of each host's newest frame that the tables and the map show, so that they decode no samples.

use std::borrow::Borrow;

use gpuward_protocol::{Metric, PciAddress, Sample, Timestamp};

/// In the order of the fields of [`Readings`].
const KEPT: [Metric; 5] =
    [Metric::Utilization, Metric::Temperature, Metric::Power, Metric::PowerLimit, Metric::MemoryUsed];
const UNREAD: i32 = i32::MIN;
const ADDRESS_BYTES: usize = 6;
const SLOT_BYTES: usize = ADDRESS_BYTES + size_of::<i32>() * KEPT.len();

#[derive(Debug, PartialEq, Eq)]
pub struct Newest {
    pub at: Timestamp,
    /// For each slot its domain, bus and device, and then each kept metric in 32 bits, all big-endian.
    pub readings: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Readings {
    /// In percent.
    pub utilization: Option<i32>,
    /// In °C.
    pub temperature: Option<i32>,
    /// In watts, as is its limit.
    pub power: Option<i32>,
    pub power_limit: Option<i32>,
    pub memory_used_mib: Option<i32>,
}

impl Newest {
    pub(super) fn new(
        at: Timestamp,
        samples: impl Iterator<Item = (PciAddress, impl Borrow<Sample>)>,
    ) -> Self {
        let mut readings = Vec::with_capacity(samples.size_hint().0 * SLOT_BYTES);
        for (pci, sample) in samples {
            readings.extend(address(pci));
            readings.extend(KEPT.iter().flat_map(|&metric| whole(sample.borrow(), metric).to_be_bytes()));
        }
        Self { at, readings }
    }
}

impl Readings {
    /// Finds a slot's in [`Newest::readings`].
    pub fn of_slot(stored: &[u8], pci: PciAddress) -> Self {
        let (wanted, (slots, _)) = (address(pci), stored.as_chunks::<SLOT_BYTES>());
        let Some(slot) = slots.iter().find(|slot| slot.starts_with(&wanted)) else { return Self::default() };
        let (values, _) = slot[ADDRESS_BYTES..].as_chunks();
        let [utilization, temperature, power, power_limit, memory_used_mib] = std::array::from_fn(|place| {
            Some(i32::from_be_bytes(values[place])).filter(|&value| value != UNREAD)
        });
        Self { utilization, temperature, power, power_limit, memory_used_mib }
    }
}

fn address(pci: PciAddress) -> [u8; ADDRESS_BYTES] {
    let [a, b, c, d] = pci.domain.to_be_bytes();
    [a, b, c, d, pci.bus, pci.device]
}

/// A value that no GPU could give counts as unread.
fn whole(sample: &Sample, metric: Metric) -> i32 {
    let value = sample.get(metric).map(|raw| metric.scale(raw as f64).round());
    value.filter(|value| value.abs() < 1e7).map_or(UNREAD, |value| value as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn power_is_in_watts_and_what_is_unread_or_absurd_is_unknown() {
        let slot = |bus| PciAddress { domain: 0, bus, device: 0 };
        let samples: [(_, Sample); 2] = [
            (slot(0x3b), [(Metric::Utilization, 0), (Metric::Power, 312_600)].into_iter().collect()),
            (slot(0x5d), [(Metric::Temperature, 61), (Metric::MemoryUsed, i64::MAX)].into_iter().collect()),
        ];
        let newest = Newest::new(Timestamp::UNIX_EPOCH, samples.iter().map(|(pci, sample)| (*pci, sample)));
        let unknown = Readings::default();
        assert_eq!(
            [0x3b, 0x5d, 0x9b].map(|bus| Readings::of_slot(&newest.readings, slot(bus))),
            [
                Readings { utilization: Some(0), power: Some(313), ..unknown },
                Readings { temperature: Some(61), ..unknown },
                unknown
            ]
        );
    }
}
