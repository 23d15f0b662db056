//! Which card sits in which slot, given what was expected and what a host reports. No SQL.

use std::collections::{BTreeMap, BTreeSet};

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{DriverState, Reach, Status};

/// A GPU's row.
pub type Key = i64;

/// Where a host's expected GPUs sit.
pub type Seating = BTreeMap<PciAddress, Key>;

/// Seats each card of `named`, which NVML has just named, and keeps every other expected GPU in place.
///
/// A card that loses its slot to one from elsewhere has been replaced, and is left out. One that loses
/// it to a neighbour has not: bus numbers shift when a card dies. It stays expected, in a slot that
/// the shift left empty, so that it shows as missing.
pub fn reseat(before: &Seating, named: &Seating) -> Seating {
    let is_named = |key: &Key| named.values().any(|named| named == key);
    let is_neighbour = |key: &Key| before.values().any(|seated| seated == key);
    let mut vacated =
        before.iter().filter(|(pci, key)| is_named(key) && !named.contains_key(pci)).map(|(pci, _)| *pci);
    let mut after = named.clone();
    for (&pci, &key) in before.iter().filter(|(_, key)| !is_named(key)) {
        let seat = match named.get(&pci) {
            None => Some(pci),
            Some(successor) if is_neighbour(successor) => vacated.next(),
            Some(_) => None,
        };
        after.extend(seat.map(|pci| (pci, key)));
    }
    after
}

/// The slots that hold a device and have no GPU yet. They wait while NVML may be about to name them.
pub fn unseated(seating: &Seating, status: &Status) -> BTreeSet<PciAddress> {
    let may_be_named = status.driver.state.is_unread();
    status
        .slots
        .iter()
        .map(|slot| slot.pci)
        .filter(|pci| !may_be_named && !seating.contains_key(pci))
        .collect()
}

/// What a host's word says of one GPU, before holds, incidents and staleness are counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Condition {
    Missing,
    Unread,
    Free,
    InUse,
}

impl Condition {
    pub fn next(self, pci: PciAddress, status: &Status) -> Self {
        // Only an answer shows that a missing card is back.
        let unproven = if self == Self::Missing { Self::Missing } else { Self::Unread };
        let Some(slot) = status.slot(pci) else {
            // Where the PCI bus cannot be read, the slots are only those that NVML lists.
            let bus_is_known = status.driver.state == DriverState::Ready || !status.slots.is_empty();
            return if bus_is_known { Self::Missing } else { unproven };
        };
        match slot.reach {
            Reach::Answering if slot.in_use => Self::InUse,
            Reach::Answering => Self::Free,
            Reach::Lost | Reach::Unlisted => Self::Missing,
            Reach::OtherDriver => Self::Unread,
            Reach::NotAsked | Reach::Hung | Reach::Failing | Reach::Unknown => unproven,
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuward_protocol::agent::SlotStatus;

    use super::*;

    fn pci(bus: u8) -> PciAddress {
        PciAddress { domain: 0, bus, device: 0 }
    }

    fn seating(seats: &[(u8, Key)]) -> Seating {
        seats.iter().map(|&(bus, key)| (pci(bus), key)).collect()
    }

    #[track_caller]
    fn check(before: &[(u8, Key)], named: &[(u8, Key)], after: &[(u8, Key)]) {
        assert_eq!(reseat(&seating(before), &seating(named)), seating(after));
    }

    #[test]
    fn a_card_that_is_not_named_stays_expected() {
        check(&[(1, 10), (2, 20)], &[(1, 10)], &[(1, 10), (2, 20)]);
    }

    #[test]
    fn a_new_card_replaces_the_one_in_its_slot() {
        check(&[(1, 10), (2, 20)], &[(1, 10), (2, 99)], &[(1, 10), (2, 99)]);
    }

    #[test]
    fn cards_that_move_leave_nothing_missing() {
        check(&[(1, 10), (2, 20)], &[(1, 20), (2, 10)], &[(1, 20), (2, 10)]);
        check(&[(1, 10)], &[(7, 10)], &[(7, 10)]);
    }

    #[test]
    fn a_dead_card_is_still_counted_after_bus_numbers_shift() {
        check(&[(1, 10), (2, 20), (3, 30)], &[(1, 20), (2, 30)], &[(1, 20), (2, 30), (3, 10)]);
    }

    #[test]
    fn a_pause_neither_loses_a_card_nor_finds_one() {
        let mut status =
            Status { slots: vec![SlotStatus::new(pci(1), Reach::NotAsked)], ..Status::default() };
        status.driver.state = DriverState::Paused;
        assert_eq!(Condition::InUse.next(pci(1), &status), Condition::Unread);
        assert_eq!(Condition::Missing.next(pci(1), &status), Condition::Missing);
        status.slots.clear();
        assert_eq!(Condition::Free.next(pci(1), &status), Condition::Unread);
    }
}
