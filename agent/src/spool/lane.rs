//! The records of one kind, in order, over a row of segment files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::entry::{Entry, Record};
use super::storage::Storage;
use crate::kernel_log::Cursor;

/// Part of each file's name, so that another format can live beside this one.
const EXTENSION: &str = "v1";
/// How many records go from memory to the disk in one write.
const SAVED_AT_ONCE: usize = 64;

/// Where a waiting record's line is.
#[derive(Debug)]
enum Place {
    Disk { segment: u64, index: u64, offset: u64, length: usize },
    Memory,
}

#[derive(Debug, Default)]
struct Segment {
    length: u64,
    records: u64,
    waiting: usize,
}

#[derive(Debug)]
pub(super) struct Lane {
    prefix: &'static str,
    segment_size: u64,
    segments: BTreeMap<u64, Segment>,
    /// The segment that takes new lines. It need not exist yet.
    active: u64,
    /// By a number that rises with each record.
    waiting: BTreeMap<u64, Place>,
    next_key: u64,
    /// The lines that the disk would not take, by key.
    in_memory: BTreeMap<u64, Vec<u8>>,
    bytes_in_memory: u64,
    /// The newest cursor on disk, and the segment that holds it, which must therefore stay.
    cursor: Option<(u64, Cursor)>,
}

impl Lane {
    /// Reads what an earlier run left, and gives the number of records that it found damaged.
    pub fn open(
        storage: &mut dyn Storage,
        prefix: &'static str,
        segment_size: u64,
    ) -> io::Result<(Self, u64)> {
        let mut lane = Self {
            prefix,
            segment_size,
            segments: BTreeMap::new(),
            active: 0,
            waiting: BTreeMap::new(),
            next_key: 0,
            in_memory: BTreeMap::new(),
            bytes_in_memory: 0,
            cursor: None,
        };
        let numbered = |(name, length): (String, u64)| Some((lane.number_of(&name)?, length));
        let files: BTreeMap<u64, u64> = storage.list()?.into_iter().filter_map(numbered).collect();
        let mut damaged = 0;
        for (number, length) in files {
            damaged += lane.recover(storage, number, length);
            lane.active = number + 1;
        }
        lane.sweep(storage);
        Ok((lane, damaged))
    }

    fn recover(&mut self, storage: &mut dyn Storage, segment: u64, length: u64) -> u64 {
        let name = self.name(segment);
        let Ok(bytes) = storage.read(&name, 0, length as usize) else {
            // How many records it held is unknown. It is swept away, so this is said once.
            self.segments.insert(segment, Segment::default());
            return 1;
        };
        let mut intact = BTreeMap::new();
        let mut settled = BTreeSet::new();
        let (mut offset, mut records) = (0, 0);
        for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            if let Some(entry) = Entry::decode(line) {
                if let Some(index) = entry.index {
                    intact.insert(index, Place::Disk { segment, index, offset, length: line.len() });
                    records = index + 1;
                }
                self.cursor = entry.cursor.map(|cursor| (segment, cursor)).or(self.cursor);
                settled.extend(entry.settled);
            } else {
                // It counts as one record, unless a later one's index knows better.
                records += 1;
            }
            offset += line.len() as u64;
        }
        if offset < length {
            best_effort(storage.truncate(&name, offset));
        }
        let damaged: Vec<_> =
            (0..records).filter(|index| !intact.contains_key(index) && !settled.contains(index)).collect();
        intact.retain(|index, _| !settled.contains(index));
        self.segments.insert(segment, Segment { length: offset, records, waiting: intact.len() });
        intact.into_values().for_each(|place| self.insert(place));
        let count = damaged.len() as u64;
        self.mark_settled(storage, segment, damaged);
        count
    }

    pub fn bytes(&self) -> u64 {
        self.segments.values().map(|segment| segment.length).sum::<u64>() + self.bytes_in_memory
    }

    pub fn bytes_in_memory(&self) -> u64 {
        self.bytes_in_memory
    }

    pub fn cursor(&self) -> Option<Cursor> {
        self.cursor.map(|(_, cursor)| cursor)
    }

    /// The keys of the waiting records, oldest first.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator {
        self.waiting.keys().copied()
    }

    /// Writes all of the entries or none. What is in memory goes first, since their cursors pass over it.
    pub fn write(&mut self, storage: &mut dyn Storage, entries: &[Entry], sync: bool) -> io::Result<()> {
        while !self.in_memory.is_empty() {
            let oldest = self.in_memory.iter().take(SAVED_AT_ONCE);
            let (keys, held): (Vec<_>, Vec<_>) =
                oldest.map(|(&key, line)| (key, Entry::decode(line).unwrap_or_default())).unzip();
            let places = self.store(storage, &held, sync)?;
            keys.iter().for_each(|&key| self.free(key));
            self.waiting.extend(keys.into_iter().zip(places));
        }
        self.store(storage, entries, sync)?.into_iter().for_each(|place| self.insert(place));
        Ok(())
    }

    /// Gives the place of each record.
    fn store(&mut self, storage: &mut dyn Storage, entries: &[Entry], sync: bool) -> io::Result<Vec<Place>> {
        if self.segments.get(&self.active).is_some_and(|segment| segment.length >= self.segment_size) {
            self.active += 1;
        }
        let segment = self.active;
        let mut indexes = self.segments.get(&segment).map_or(0, |segment| segment.records)..;
        let (mut bytes, mut lines) = (Vec::new(), Vec::new());
        for entry in entries {
            let index = entry.record.as_ref().and_then(|_| indexes.next());
            let line = Entry { index, ..entry.clone() }.encode();
            lines.extend(index.map(|index| (index, bytes.len() as u64, line.len())));
            bytes.extend(line);
        }
        let start = self.append(storage, segment, &bytes, sync)?;
        let totals = self.segments.entry(segment).or_default();
        (totals.records, totals.waiting) = (indexes.start, totals.waiting + lines.len());
        self.cursor = entries.iter().rev().find_map(|entry| Some((segment, entry.cursor?))).or(self.cursor);
        let place = |(index, offset, length)| Place::Disk { segment, index, offset: start + offset, length };
        Ok(lines.into_iter().map(place).collect())
    }

    pub fn keep_in_memory(&mut self, entry: &Entry) {
        let line = entry.encode();
        self.bytes_in_memory += line.len() as u64;
        self.in_memory.insert(self.next_key, line);
        self.insert(Place::Memory);
    }

    fn free(&mut self, key: u64) {
        self.bytes_in_memory -= self.in_memory.remove(&key).map_or(0, |line| line.len() as u64);
    }

    /// A record and the length of its line, or `None` if it can no longer be read.
    pub fn read(&self, storage: &dyn Storage, key: u64) -> Option<(Record, usize)> {
        let line = match self.waiting.get(&key)? {
            Place::Disk { segment, offset, length, .. } => {
                storage.read(&self.name(*segment), *offset, *length).ok()?
            }
            Place::Memory => self.in_memory.get(&key)?.clone(),
        };
        Some((Entry::decode(&line)?.record?, line.len()))
    }

    /// Forgets these records, and gives the number that were still waiting.
    pub fn settle(&mut self, storage: &mut dyn Storage, keys: impl IntoIterator<Item = u64>) -> u64 {
        let mut indexes: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        let mut count = 0;
        for key in keys {
            match self.waiting.remove(&key) {
                Some(Place::Disk { segment, index, .. }) => {
                    self.segments.entry(segment).or_default().waiting -= 1;
                    indexes.entry(segment).or_default().push(index);
                }
                Some(Place::Memory) => self.free(key),
                None => continue,
            }
            count += 1;
        }
        self.sweep(storage);
        for (segment, settled) in indexes {
            self.mark_settled(storage, segment, settled);
        }
        count
    }

    /// Gives up the oldest segment and says how many records went with it, or `None` if there is none to give.
    pub fn evict_oldest(&mut self, storage: &mut dyn Storage) -> Option<u64> {
        let oldest = self.segments.keys().copied().find(|&segment| !self.holds_cursor(segment))?;
        self.active = self.active.max(oldest + 1);
        let in_oldest = |place: &Place| matches!(place, Place::Disk { segment, .. } if *segment == oldest);
        let keys: Vec<_> =
            self.waiting.iter().filter(|(_, place)| in_oldest(place)).map(|(&key, _)| key).collect();
        Some(self.settle(storage, keys))
    }

    /// Gives up the oldest record that is held in memory, if there is one.
    pub fn evict_from_memory(&mut self, storage: &mut dyn Storage) -> u64 {
        self.settle(storage, self.in_memory.keys().next().copied())
    }

    /// If this fails the records are sent again after a restart, and the server knows them.
    fn mark_settled(&mut self, storage: &mut dyn Storage, segment: u64, settled: Vec<u64>) {
        if !settled.is_empty() && self.segments.contains_key(&segment) {
            let line = Entry { settled, ..Entry::default() }.encode();
            best_effort(self.append(storage, segment, &line, false));
        }
    }

    fn append(
        &mut self,
        storage: &mut dyn Storage,
        number: u64,
        bytes: &[u8],
        sync: bool,
    ) -> io::Result<u64> {
        let name = self.name(number);
        let segment = self.segments.entry(number).or_default();
        let offset = storage.append(&name, bytes, sync).inspect_err(|_| {
            // Part of a line would spoil the next one.
            best_effort(storage.truncate(&name, segment.length));
        })?;
        segment.length = offset + bytes.len() as u64;
        Ok(offset)
    }

    /// Removes the segments that hold nothing of use.
    pub fn sweep(&mut self, storage: &mut dyn Storage) {
        let spent = |(&number, segment): (&u64, &Segment)| {
            (segment.waiting == 0 && number != self.active && !self.holds_cursor(number)).then_some(number)
        };
        for number in self.segments.iter().filter_map(spent).collect::<Vec<_>>() {
            self.segments.remove(&number);
            best_effort(storage.remove(&self.name(number)));
        }
    }

    fn holds_cursor(&self, segment: u64) -> bool {
        self.cursor.is_some_and(|(holder, _)| holder == segment)
    }

    fn insert(&mut self, place: Place) {
        self.waiting.insert(self.next_key, place);
        self.next_key += 1;
    }

    fn name(&self, segment: u64) -> String {
        format!("{}-{segment:010}.{EXTENSION}", self.prefix)
    }

    fn number_of(&self, name: &str) -> Option<u64> {
        let number = name.strip_prefix(self.prefix)?.strip_prefix('-')?.strip_suffix(EXTENSION)?;
        number.strip_suffix('.')?.parse().ok()
    }
}

/// For housekeeping whose failure loses nothing.
pub(super) fn best_effort<T>(result: io::Result<T>) {
    if let Err(error) = result {
        tracing::debug!("cannot tidy the spool: {error}");
    }
}
