//! A bounded queue on disk for the events and samples that the server has not yet acknowledged.
//!
//! Nothing here fails once the spool is open: what cannot be written is kept in memory for as long as
//! it fits, and what cannot be kept is counted as a [`Loss`].

mod entry;
mod lane;
mod losses;
mod storage;
#[cfg(test)]
mod tests;

use std::io;

use gpuward_protocol::agent::{Event, Frame, Loss, Lost, Observation, limits};

use self::entry::Entry;
pub use self::entry::Record;
use self::lane::{Lane, best_effort};
use self::losses::Losses;
pub use self::storage::Storage;
use crate::kernel_log::Cursor;

pub const DEFAULT_LIMIT: u64 = 64 << 20;
const LARGEST_SEGMENT: u64 = 256 << 10;
/// For what a full or failing disk will not take.
const MEMORY_LIMIT: u64 = 4 << 20;
/// With the host's state it makes a report so small that a busy server still takes it.
const NEWEST_BYTES: usize = 80 << 10;
const NEWEST_FRAMES: usize = 3;
/// A new event waits for as long as this is on its way.
const OLDEST_BYTES: usize = 256 << 10;
const REJECTED_FILE: &str = "rejected.jsonl";
const REJECTED_LIMIT: u64 = 1 << 20;

const FULL: &str = "the spool was full";
const UNWRITABLE: &str = "the spool's disk could not be written";
const DAMAGED: &str = "the spool was damaged";
const REFUSED: &str = "the server refused them; they are kept in the spool's rejected.jsonl";

/// Names a waiting record until the spool is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId(Kind, u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Event,
    Frame,
}

pub struct Spool {
    storage: Box<dyn Storage>,
    limit: u64,
    events: Lane,
    frames: Lane,
    losses: Losses,
    writable: bool,
}

impl Spool {
    pub fn open(mut storage: impl Storage, limit: u64) -> io::Result<Self> {
        let segment_size = (limit / 16).min(LARGEST_SEGMENT);
        let (events, damaged_events) = Lane::open(&mut storage, "events", segment_size)?;
        let (frames, damaged_frames) = Lane::open(&mut storage, "samples", segment_size)?;
        let losses = Losses::open(&storage);
        let storage = Box::new(storage);
        let mut spool = Self { storage, limit, events, frames, losses, writable: true };
        spool.lose(Kind::Event, DAMAGED, damaged_events);
        spool.lose(Kind::Frame, DAMAGED, damaged_frames);
        Ok(spool)
    }

    /// How far the kernel log had been read when the last event or cursor was stored.
    pub fn cursor(&self) -> Option<Cursor> {
        self.events.cursor()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many records are waiting.
    pub fn len(&self) -> usize {
        self.events.keys().len() + self.frames.keys().len()
    }

    pub fn has_events(&self) -> bool {
        self.events.keys().len() > 0
    }

    /// Stores events, each with the place in the kernel log that it came from. They survive a power cut.
    pub fn push_events(&mut self, events: impl IntoIterator<Item = (Event, Option<Cursor>)>) {
        let entry =
            |(event, cursor)| Entry { record: Some(Record::Event(event)), cursor, ..Entry::default() };
        self.push(Kind::Event, &events.into_iter().map(entry).collect::<Vec<_>>());
    }

    /// Notes that the kernel log holds nothing more to send up to here.
    pub fn move_cursor(&mut self, cursor: Cursor) {
        self.push(Kind::Event, &[Entry { cursor: Some(cursor), ..Entry::default() }]);
    }

    pub fn push_frame(&mut self, frame: Frame) {
        self.push(Kind::Frame, &[Entry { record: Some(Record::Frame(frame)), ..Entry::default() }]);
    }

    fn push(&mut self, kind: Kind, entries: &[Entry]) {
        if entries.is_empty() {
            return;
        }
        let written = self.write(kind, entries);
        match &written {
            Err(error) if self.writable => tracing::warn!("cannot write the spool, so using memory: {error}"),
            Ok(()) if !self.writable => tracing::info!("the spool can be written again"),
            _ => {}
        }
        self.writable = written.is_ok();
        if written.is_err() {
            for entry in entries.iter().filter(|entry| entry.record.is_some()) {
                self.lane(kind).0.keep_in_memory(entry);
            }
        }
        self.keep_within_limits();
    }

    fn write(&mut self, kind: Kind, entries: &[Entry]) -> io::Result<()> {
        loop {
            let (lane, storage) = self.lane(kind);
            let Err(error) = lane.write(storage, entries, kind == Kind::Event) else {
                lane.sweep(storage);
                return Ok(());
            };
            let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            if !(full && kind == Kind::Event && self.evict(Kind::Frame, UNWRITABLE)) {
                return Err(error);
            }
        }
    }

    fn keep_within_limits(&mut self) {
        while self.events.bytes_in_memory() + self.frames.bytes_in_memory() > MEMORY_LIMIT.min(self.limit) {
            let kind = if self.frames.bytes_in_memory() > 0 { Kind::Frame } else { Kind::Event };
            let (lane, storage) = self.lane(kind);
            let count = lane.evict_from_memory(storage);
            self.lose(kind, UNWRITABLE, count);
        }
        while self.events.bytes() + self.frames.bytes() + losses::ROOM > self.limit {
            if !self.evict(Kind::Frame, FULL) && !self.evict(Kind::Event, FULL) {
                break;
            }
        }
    }

    fn evict(&mut self, kind: Kind, reason: &'static str) -> bool {
        let (lane, storage) = self.lane(kind);
        lane.evict_oldest(storage).map(|count| self.lose(kind, reason, count)).is_some()
    }

    /// A small report's worth of the newest records, in the order of writing.
    pub fn newest(&mut self) -> Vec<(RecordId, Record)> {
        let frames = self.frames.keys().rev().take(NEWEST_FRAMES).map(|key| RecordId(Kind::Frame, key));
        let events = self.events.keys().rev().take(limits::EVENTS_PER_REPORT);
        let events: Vec<_> = events.map(|key| RecordId(Kind::Event, key)).collect();
        let mut batch = self.read(frames.collect(), NEWEST_BYTES / 4);
        batch.extend(self.read(events, NEWEST_BYTES));
        batch.reverse();
        batch
    }

    /// A report's worth of the backlog, in the order of writing. Events go before any samples.
    pub fn oldest(&mut self) -> Vec<(RecordId, Record)> {
        let events = self.events.keys().take(limits::EVENTS_PER_REPORT).map(|key| RecordId(Kind::Event, key));
        let frames = self.frames.keys().take(limits::FRAMES_PER_REPORT).map(|key| RecordId(Kind::Frame, key));
        self.read(events.chain(frames).collect(), OLDEST_BYTES)
    }

    /// Stops with the record that reaches `most_bytes`.
    fn read(&mut self, ids: Vec<RecordId>, most_bytes: usize) -> Vec<(RecordId, Record)> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for id @ RecordId(kind, key) in ids {
            if bytes >= most_bytes {
                break;
            }
            let (lane, storage) = self.lane(kind);
            if let Some((record, length)) = lane.read(storage, key) {
                bytes += length;
                batch.push((id, record));
            } else {
                let count = lane.settle(storage, [key]);
                self.lose(kind, DAMAGED, count);
            }
        }
        batch
    }

    pub fn acknowledge(&mut self, ids: &[RecordId]) {
        for kind in [Kind::Event, Kind::Frame] {
            let (lane, storage) = self.lane(kind);
            lane.settle(storage, ids.iter().filter(|id| id.0 == kind).map(|id| id.1));
        }
    }

    /// Sets aside a record that the server will never accept, for a person to look at.
    pub fn reject(&mut self, id: RecordId, record: &Record, reason: &str) {
        let files = self.storage.list().unwrap_or_default();
        if files.iter().any(|(name, length)| name == REJECTED_FILE && *length > REJECTED_LIMIT) {
            best_effort(self.storage.remove(REJECTED_FILE));
        }
        let line = format!("{}\n", serde_json::json!({ "reason": reason, "record": record }));
        best_effort(self.storage.append(REJECTED_FILE, line.as_bytes(), false));
        self.acknowledge(&[id]);
        // Reporting the loss of a loss could go on for ever.
        if !matches!(record, Record::Event(Event { observation: Observation::Loss(_), .. })) {
            self.lose(id.0, REFUSED, 1);
        }
    }

    /// What has been lost since this was last called, in this run or an earlier one.
    pub fn take_losses(&mut self) -> Vec<Loss> {
        self.losses.take(self.storage.as_mut())
    }

    fn lose(&mut self, kind: Kind, reason: &'static str, count: u64) {
        let what = if kind == Kind::Event { Lost::Events } else { Lost::Samples };
        if count > 0 {
            self.losses.add(self.storage.as_mut(), what, reason, count);
        }
    }

    fn lane(&mut self, kind: Kind) -> (&mut Lane, &mut dyn Storage) {
        let lane = if kind == Kind::Event { &mut self.events } else { &mut self.frames };
        (lane, self.storage.as_mut())
    }
}
