//! Hourly summaries of one host's samples, for up to a day.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use gpuward_protocol::PciAddress;

use crate::coder::{Decoder, Encoder};
use crate::column::{Cell, Columns};
use crate::stored::{self, Stored};
use crate::{Chunk, Error, HOUR, MOST_METRICS, MOST_SLOTS, Millis, Result, intact, narrow};

const HOURS: usize = 24;

/// An hour of one slot's metric.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summary {
    pub count: u32,
    pub min: i64,
    pub max: i64,
    pub sum: i128,
}

/// A summary as it is stored. All but two are zero for a metric that does not move.
type Fields = [i64; 5];

impl Summary {
    pub fn mean(self) -> f64 {
        self.sum as f64 / f64::from(self.count)
    }

    fn of(value: i64) -> Self {
        Self { count: 1, min: value, max: value, sum: value.into() }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            sum: self.sum + other.sum,
        }
    }

    fn fields(self) -> Fields {
        let count = i128::from(self.count);
        let (floor, remainder) = (self.sum.div_euclid(count) as i64, self.sum.rem_euclid(count) as i64);
        [self.count.into(), floor, remainder, floor.wrapping_sub(self.min), self.max.wrapping_sub(floor)]
    }

    fn from_cells(cells: [Cell; 5]) -> Result<Option<Self>> {
        let [Some(count), Some(floor), Some(remainder), Some(below), Some(above)] = cells else {
            return intact(cells == [None; 5]).map(|()| None);
        };
        intact((0..count).contains(&remainder))?;
        Ok(Some(Self {
            count: narrow(count)?,
            min: floor.wrapping_sub(below),
            max: floor.wrapping_add(above),
            sum: i128::from(floor) * i128::from(count) + i128::from(remainder),
        }))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rollup {
    hours: BTreeMap<Millis, Hour>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Hour {
    /// How many times of sampling are summed up, and the first and last of them.
    rows: usize,
    span: RangeInclusive<Millis>,
    /// By metric. It may stop short where nothing follows.
    slots: BTreeMap<PciAddress, Vec<Option<Summary>>>,
}

impl Hour {
    fn get(&self, pci: PciAddress, metric: usize) -> Option<Summary> {
        *self.slots.get(&pci)?.get(metric)?
    }

    fn add(&mut self, pci: PciAddress, metric: usize, more: Summary) {
        let summaries = self.slots.entry(pci).or_default();
        summaries.resize(summaries.len().max(metric + 1), None);
        summaries[metric] = Some(summaries[metric].map_or(more, |summary| summary.merge(more)));
    }

    fn keep_fuller_of(&mut self, earlier: Self) {
        let count = |summary: &Option<Summary>| summary.map(|summary| summary.count);
        for (pci, earlier) in earlier.slots {
            let summaries = self.slots.entry(pci).or_default();
            summaries.resize(summaries.len().max(earlier.len()), None);
            for (summary, earlier) in summaries.iter_mut().zip(earlier) {
                *summary = std::cmp::max_by_key(*summary, earlier, count);
            }
        }
    }
}

impl Rollup {
    /// Takes in a chunk that is new, or that was decoded and added to.
    ///
    /// Where the hour's earlier samples have expired, its summaries are all that is left of them. Samples from
    /// before or after them are added. One from among them may be a repeat, and is not.
    ///
    /// A summary never gives way to one of no more samples, as it would where a part of the chunk was lost.
    pub fn update(&mut self, chunk: &Chunk) {
        match self.hours.get(&chunk.hour()).filter(|hour| hour.rows != chunk.decoded_rows) {
            Some(Hour { span, .. }) => {
                let known = span.clone();
                self.extend(chunk, |at| !known.contains(&at));
            }
            None => {
                let earlier = self.hours.remove(&chunk.hour());
                self.extend(chunk, |_| true);
                if let Some((hour, earlier)) = self.hours.get_mut(&chunk.hour()).zip(earlier) {
                    hour.keep_fuller_of(earlier);
                }
            }
        }
    }

    /// Sums up a chunk that holds all the samples of its hour.
    pub fn replace(&mut self, chunk: &Chunk) {
        self.hours.remove(&chunk.hour());
        self.extend(chunk, |_| true);
    }

    fn extend(&mut self, chunk: &Chunk, is_new: impl Fn(Millis) -> bool) {
        let times: Vec<_> = chunk.times().filter(|&at| is_new(at)).collect();
        let (Some(&first), Some(&last)) = (times.first(), times.last()) else { return };
        let mut slots = self.slots();
        let empty = Hour { rows: 0, span: first..=last, slots: BTreeMap::new() };
        let hour = self.hours.entry(chunk.hour()).or_insert(empty);
        hour.rows += times.len();
        hour.span = first.min(*hour.span.start())..=last.max(*hour.span.end());
        for pci in chunk.slots() {
            if slots.len() >= MOST_SLOTS && !slots.contains(&pci) {
                continue;
            }
            slots.insert(pci);
            for metric in 0..chunk.metrics() {
                let values = chunk.series(pci, metric).filter(|&(at, _)| is_new(at));
                if let Some(summary) = values.map(|(_, value)| Summary::of(value)).reduce(Summary::merge) {
                    hour.add(pci, metric, summary);
                }
            }
        }
    }

    /// When each of its hours begins, in order.
    pub fn hours(&self) -> impl Iterator<Item = Millis> {
        self.hours.keys().copied()
    }

    /// Each hour's beginning and summary, in order.
    pub fn series(&self, pci: PciAddress, metric: usize) -> impl Iterator<Item = (Millis, Summary)> {
        self.hours.iter().filter_map(move |(&start, hour)| Some((start, hour.get(pci, metric)?)))
    }

    /// The same with no other hour.
    pub fn only(&self, hour: Millis) -> Self {
        Self { hours: self.hours.get(&hour).map(|found| (hour, found.clone())).into_iter().collect() }
    }

    /// Takes over the other's hours, in place of its own where both have one.
    pub fn overlay(&mut self, other: Self) {
        self.hours.extend(other.hours);
    }

    /// Its hours must be among the 24 from `start` on.
    pub fn encode(&self, start: Millis) -> Stored {
        let slots: Vec<_> = self.slots().into_iter().take(MOST_SLOTS).collect();
        let mut head = Encoder::new();
        stored::put_slots(&mut head, &slots);
        let hours = || self.hours.iter();
        Columns::put_list(&mut head, hours().map(|(at, _)| (at - start) / HOUR));
        Columns::put_list(&mut head, hours().map(|(_, hour)| hour.rows as i64));
        Columns::put_list(&mut head, hours().map(|(at, hour)| hour.span.start() - at));
        Columns::put_list(&mut head, hours().map(|(at, hour)| hour.span.end() - at));

        let metrics = hours().flat_map(|(_, hour)| hour.slots.values()).map(Vec::len).max();
        let parts = (0..metrics.unwrap_or_default()).map(|metric| {
            let of_slot = |&pci| hours().map(move |(_, hour)| hour.get(pci, metric).map(Summary::fields));
            let summaries: Vec<Vec<_>> = slots.iter().map(|pci| of_slot(pci).collect()).collect();
            summaries.iter().flatten().flatten().next()?;
            let (mut encoder, mut fields) = (Encoder::new(), <[Columns; 5]>::default());
            for slot in &summaries {
                for (field, columns) in fields.iter_mut().enumerate() {
                    let cells: Vec<_> = slot.iter().map(|fields| fields.map(|all| all[field])).collect();
                    columns.put(&mut encoder, &cells);
                }
            }
            Some(encoder.finish())
        });
        Stored::new(&head.finish(), parts)
    }

    pub fn decode(start: Millis, stored: &Stored) -> Result<Self> {
        Self::decode_parts(start, &stored.head, stored.parts()?)
    }

    /// A rollup with only some of its metrics, each given as its index and its part.
    pub fn decode_parts<'a>(
        start: Millis,
        head: &[u8],
        parts: impl IntoIterator<Item = (usize, &'a [u8])>,
    ) -> Result<Self> {
        let mut head = Decoder::new(stored::open(head)?);
        let slots = stored::get_slots(&mut head)?;
        let mut hours = Self::get_hours(&mut head, start)?;
        for (metric, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
            intact(metric < MOST_METRICS)?;
            let (mut decoder, mut fields) = (Decoder::new(stored::unseal(part)?), <[Columns; 5]>::default());
            for &pci in &slots {
                let columns = fields.iter_mut().map(|columns| columns.get(&mut decoder, hours.len()));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                for (row, hour) in hours.values_mut().enumerate() {
                    if let Some(summary) =
                        Summary::from_cells(std::array::from_fn(|field| columns[field][row]))?
                    {
                        hour.add(pci, metric, summary);
                    }
                }
            }
        }
        Ok(Self { hours })
    }

    fn get_hours(head: &mut Decoder, start: Millis) -> Result<BTreeMap<Millis, Hour>> {
        let mut list = || Columns::get_list(head, HOURS);
        let (numbers, rows, firsts, lasts) = (list()?, list()?, list()?, list()?);
        intact(numbers.is_sorted_by(|one, next| one < next))?;
        let hours = numbers.into_iter().enumerate().map(|(place, number)| {
            let of = |list: &[i64]| list.get(place).copied().ok_or(Error::Damaged);
            let (first, last) = (of(&firsts)?, of(&lasts)?);
            intact((0..HOURS as i64).contains(&number) && 0 <= first && first <= last && last < HOUR)?;
            let at = start + number * HOUR;
            let rows = narrow::<u32, _>(of(&rows)?)? as usize;
            Ok((at, Hour { rows, span: at + first..=at + last, slots: BTreeMap::new() }))
        });
        hours.collect()
    }

    fn slots(&self) -> BTreeSet<PciAddress> {
        self.hours.values().flat_map(|hour| hour.slots.keys().copied()).collect()
    }
}
