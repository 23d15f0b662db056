use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use gpuward_protocol::agent::SlotSample;
use gpuward_protocol::{BootId, Boottime, Sample, Stamp};
use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::state::{Durability, StateDir};
use crate::testing::{released_state, test_start};

/// A disk that can fill up, and that outlives the spool on it.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<Platter>>);

#[derive(Default)]
struct Platter {
    files: BTreeMap<String, Vec<u8>>,
    capacity: Option<usize>,
}

impl Disk {
    fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    fn used(&self) -> usize {
        self.platter().files.values().map(Vec::len).sum()
    }

    fn open(&self, limit: u64) -> Spool {
        Spool::open(self.clone(), limit).unwrap()
    }
}

impl Storage for Disk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.platter().files.iter().map(|(name, bytes)| (name.clone(), bytes.len() as u64)).collect())
    }

    fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let platter = self.platter();
        let part = platter.files.get(name).and_then(|bytes| bytes.get(offset as usize..)?.get(..length));
        part.map(<[u8]>::to_vec).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn append(&mut self, name: &str, bytes: &[u8], _sync: bool) -> io::Result<u64> {
        let used = self.used();
        let mut platter = self.platter();
        let fits =
            platter.capacity.map_or(bytes.len(), |capacity| capacity.saturating_sub(used).min(bytes.len()));
        let file = platter.files.entry(name.to_owned()).or_default();
        let offset = file.len() as u64;
        file.extend(&bytes[..fits]);
        if fits < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(offset) }
    }

    fn truncate(&mut self, name: &str, length: u64) -> io::Result<()> {
        self.platter().files.get_mut(name).ok_or(io::ErrorKind::NotFound)?.truncate(length as usize);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.platter().files.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }
}

const SMALL: u64 = 64 << 10;

fn stamp(number: u64) -> Stamp {
    Stamp { boot: BootId::EARLIER, boottime: Boottime(number), wall: test_start() }
}

fn cursor(sequence: u64) -> Cursor {
    Cursor::Device { boot: BootId::EARLIER, sequence }
}

fn push_event(spool: &mut Spool, number: u64) {
    let observation = Observation::Paused { seconds: 1 };
    let event = Event { spool: Uuid::nil(), sequence: number, at: stamp(number), observation };
    spool.push_events([(event, Some(cursor(number)))]);
}

fn push_frame(spool: &mut Spool, number: u64) {
    let gpu = SlotSample::new("0000:3b:00".parse().unwrap(), Sample(vec![Some(123_456); 31]));
    spool.push_frame(Frame { at: stamp(number), gpus: vec![gpu] });
}

/// Takes and acknowledges one batch, and gives the numbers of its events and of its frames.
fn deliver(spool: &mut Spool) -> (Vec<u64>, Vec<u64>) {
    deliver_end(spool, Spool::oldest)
}

fn deliver_end(spool: &mut Spool, end: fn(&mut Spool) -> Vec<(RecordId, Record)>) -> (Vec<u64>, Vec<u64>) {
    let (ids, records): (Vec<_>, Vec<_>) = end(spool).into_iter().unzip();
    spool.acknowledge(&ids);
    let (mut events, mut frames) = (Vec::new(), Vec::new());
    for record in records {
        match record {
            Record::Event(event) => events.push(event.sequence),
            Record::Frame(frame) => frames.push(frame.at.boottime.0),
        }
    }
    (events, frames)
}

fn drain(spool: &mut Spool) -> (Vec<u64>, Vec<u64>) {
    let (mut events, mut frames) = (Vec::new(), Vec::new());
    while !spool.is_empty() {
        let batch = deliver(spool);
        events.extend(batch.0);
        frames.extend(batch.1);
    }
    (events, frames)
}

fn lost(spool: &mut Spool) -> (usize, usize) {
    let losses = spool.take_losses();
    let total = |what| losses.iter().filter(|loss| loss.what == what).map(|loss| loss.count as usize).sum();
    (total(Lost::Events), total(Lost::Samples))
}

#[test]
fn what_is_unacknowledged_survives_a_restart_on_a_real_disk() {
    let root = tempfile::tempdir().unwrap();
    let open = || Spool::open(StateDir::create(root.path(), Durability::PowerLoss).unwrap(), SMALL).unwrap();
    let mut spool = open();
    push_event(&mut spool, 1);
    push_frame(&mut spool, 1);
    deliver(&mut spool);
    push_event(&mut spool, 2);
    push_frame(&mut spool, 2);
    assert_eq!(drain(&mut open()), (vec![2], vec![2]));
    assert!(open().is_empty());
    assert_eq!(open().cursor(), Some(cursor(2)));
}

#[test]
fn the_format_of_the_spool_does_not_change() {
    let disk = Disk::default();
    for name in ["events-0000000004.v1", "samples-0000000000.v1", "losses.jsonl"] {
        let bytes = std::fs::read(released_state().join("spool").join(name)).unwrap();
        if name.ends_with(".v1") {
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                assert_eq!(Entry::decode(line).unwrap().encode(), line);
            }
        }
        disk.platter().files.insert(name.to_owned(), bytes);
    }
    let mut spool = disk.open(SMALL);
    assert!(matches!(spool.cursor(), Some(Cursor::Device { sequence: 9, .. })));
    assert_eq!(drain(&mut spool), (vec![2], vec![5]));
    assert_eq!(lost(&mut spool), (0, 3));
}

#[test]
fn samples_go_before_events_and_each_loss_is_counted() {
    let disk = Disk::default();
    let mut spool = disk.open(SMALL);
    (0..50).for_each(|number| push_event(&mut spool, number));
    (0..1000).for_each(|number| push_frame(&mut spool, number));
    assert!(disk.used() as u64 <= SMALL);
    let (events, frames) = drain(&mut spool);
    assert_eq!((events.len(), frames.iter().max()), (50, Some(&999)));
    assert_eq!(lost(&mut spool), (0, 1000 - frames.len()));

    (0..1000).for_each(|number| push_event(&mut spool, number));
    assert!(disk.used() as u64 <= SMALL);
    // The count survives a kill, and is given once.
    let mut spool = disk.open(SMALL);
    let (events, _) = drain(&mut spool);
    assert_eq!(lost(&mut spool), (1000 - events.len(), 0));
    assert_eq!(lost(&mut disk.open(SMALL)), (0, 0));
}

#[test]
fn the_newest_are_few_and_the_backlog_begins_with_the_oldest() {
    let mut spool = Disk::default().open(DEFAULT_LIMIT);
    for number in 0..1500 {
        push_event(&mut spool, number);
        push_frame(&mut spool, number);
    }
    let (events, frames) = deliver_end(&mut spool, Spool::newest);
    assert!((100..limits::EVENTS_PER_REPORT as u64).contains(&(1500 - events[0])));
    assert_eq!((&events, frames), (&Vec::from_iter(events[0]..1500), vec![1497, 1498, 1499]));
    assert_eq!(drain(&mut spool), (Vec::from_iter(0..events[0]), Vec::from_iter(0..1497)));
}

#[test]
fn a_full_disk_gives_up_samples_for_events_and_then_uses_memory() {
    let disk = Disk::default();
    let mut spool = disk.open(SMALL);
    (0..10).for_each(|number| push_frame(&mut spool, number));
    let used = disk.used();
    disk.platter().capacity = Some(used);
    push_event(&mut spool, 0);
    assert_eq!(disk.open(SMALL).cursor(), Some(cursor(0)));
    assert_eq!(lost(&mut spool), (0, 10));

    (1..100).for_each(|number| push_event(&mut spool, number));
    assert_eq!(drain(&mut spool).0, Vec::from_iter(0..100));
    assert_eq!(lost(&mut disk.open(SMALL)), (0, 0));
}

#[test]
fn what_was_held_in_memory_reaches_the_disk_before_a_cursor_passes_it() {
    let disk = Disk::default();
    let mut spool = disk.open(DEFAULT_LIMIT);
    disk.platter().capacity = Some(0);
    (0..150).for_each(|number| push_event(&mut spool, number));
    let on_its_way = spool.oldest()[0].0;
    disk.platter().capacity = None;
    spool.move_cursor(cursor(150));
    spool.acknowledge(&[on_its_way]);
    assert_eq!(spool.events.bytes_in_memory(), 0);
    assert_eq!(drain(&mut disk.open(DEFAULT_LIMIT)).0, Vec::from_iter(1..150));
}

#[test]
fn a_wiped_block_is_counted_record_by_record() {
    for block in [0..4096, 4096..8192] {
        let disk = Disk::default();
        let mut spool = disk.open(DEFAULT_LIMIT);
        (0..100).for_each(|number| push_event(&mut spool, number));
        disk.platter().files.values_mut().next().unwrap()[block].fill(0);
        let mut spool = disk.open(DEFAULT_LIMIT);
        let (reported, arrived) = (lost(&mut spool).0, drain(&mut spool).0.len());
        assert!(reported > 10 && reported + arrived == 100, "{reported} and {arrived}");
    }
}

#[test]
fn a_rejected_record_is_kept_aside() {
    let disk = Disk::default();
    let mut spool = disk.open(SMALL);
    push_event(&mut spool, 7);
    let (id, record) = spool.oldest().remove(0);
    spool.reject(id, &record, "too odd");
    assert!(spool.is_empty());
    assert_eq!(lost(&mut spool), (1, 0));
    let kept = String::from_utf8(disk.platter().files[REJECTED_FILE].clone()).unwrap();
    assert!(kept.contains("too odd") && kept.contains(r#""sequence":7"#), "{kept}");
}

#[test]
fn damage_while_running_is_skipped_and_counted() {
    let disk = Disk::default();
    let mut spool = disk.open(SMALL);
    (0..3).for_each(|number| push_event(&mut spool, number));
    disk.platter().files.values_mut().next().unwrap()[20] ^= 1;
    assert_eq!(drain(&mut spool).0, [1, 2]);
    assert_eq!(lost(&mut spool), (1, 0));
}

#[derive(Debug, Clone)]
enum Step {
    Event,
    Frame,
    Deliver,
    Crash,
    /// A crash after only so many bytes of an event have been written.
    TornWrite(usize),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => Just(Step::Event),
        4 => Just(Step::Frame),
        1 => Just(Step::Deliver),
        1 => Just(Step::Crash),
        1 => (1..200_usize).prop_map(Step::TornWrite),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

    /// As the kernel log is read: each new event is the one after the stored cursor.
    #[test]
    fn every_event_arrives_once_across_crashes(steps in prop::collection::vec(step(), 0..120)) {
        let disk = Disk::default();
        let mut spool = disk.open(SMALL);
        let mut arrived = Vec::new();
        let next = |spool: &Spool| match spool.cursor() {
            Some(Cursor::Device { sequence, .. }) => sequence + 1,
            _ => 0,
        };
        for step in steps {
            let number = next(&spool);
            match step {
                Step::Event => push_event(&mut spool, number),
                Step::Frame => push_frame(&mut spool, number),
                Step::Deliver => arrived.extend(deliver(&mut spool).0),
                Step::Crash => spool = disk.open(SMALL),
                Step::TornWrite(kept) => {
                    let mut files = disk.platter().files.clone();
                    push_event(&mut spool, number);
                    let after = disk.platter().files.clone();
                    for (name, bytes) in after {
                        let file = files.entry(name).or_default();
                        file.extend(bytes[file.len()..].iter().take(kept));
                    }
                    disk.platter().files = files;
                    spool = disk.open(SMALL);
                }
            }
            prop_assert_eq!(lost(&mut spool), (0, 0));
        }
        arrived.extend(drain(&mut spool).0);
        prop_assert_eq!(arrived, Vec::from_iter(0..next(&spool)));
    }

    #[test]
    fn a_damaged_byte_costs_at_most_two_records_and_is_reported_once(place: prop::sample::Index, flip in 1..=255_u8) {
        let disk = Disk::default();
        let mut spool = disk.open(DEFAULT_LIMIT);
        (0..10).for_each(|number| push_event(&mut spool, number));
        {
            let mut platter = disk.platter();
            let file = platter.files.values_mut().next().unwrap();
            // Without its last newline a file looks torn, which is not a loss.
            let place = place.index(file.len() - 1);
            file[place] ^= flip;
        }
        let mut spool = disk.open(DEFAULT_LIMIT);
        let reported = lost(&mut spool).0;
        prop_assert_eq!(lost(&mut disk.open(DEFAULT_LIMIT)), (0, 0));
        let arrived = BTreeSet::from_iter(drain(&mut spool).0);
        prop_assert!(arrived.len() >= 8);
        prop_assert_eq!(reported > 0, arrived.len() < 10);
    }
}
