//! An hour of one host's samples.

use std::collections::BTreeMap;

use gpuward_protocol::PciAddress;

use crate::coder::{Decoder, Encoder};
use crate::column::{Cell, Columns};
use crate::stored::{self, Stored};
use crate::{HOUR, MOST_CELLS, MOST_METRICS, MOST_ROWS, MOST_SLOTS, Millis, Result, intact};

/// A sample every 10 s, and a few more. Room for more than that is not taken on trust.
const USUAL_ROWS: usize = 400;

/// A table with a row for each time, and a column for each slot and metric.
#[derive(Debug, Clone)]
pub struct Chunk {
    hour: Millis,
    /// Each row's time. Rows are in the order of their coming, so that a late one moves no other.
    times: Vec<Millis>,
    rows: BTreeMap<Millis, usize>,
    /// By metric, then by row. Either may stop short where nothing follows.
    slots: BTreeMap<PciAddress, Vec<Vec<Cell>>>,
    metrics: usize,
    expected_rows: usize,
    /// How many of the rows were stored before.
    pub(crate) decoded_rows: usize,
}

impl Chunk {
    /// `hour` is when it begins.
    pub fn new(hour: Millis) -> Self {
        let (rows, slots) = Default::default();
        Self { hour, times: Vec::new(), rows, slots, metrics: 0, expected_rows: 0, decoded_rows: 0 }
    }

    /// The same, for about so many times. Its columns then need not grow.
    pub fn with_capacity(hour: Millis, rows: usize) -> Self {
        Self { expected_rows: rows.min(USUAL_ROWS), ..Self::new(hour) }
    }

    /// A value that it holds already stays, so adding a sample twice changes nothing.
    ///
    /// It refuses, with `false`, a sample of another hour or one that would take it past a limit.
    pub fn add(&mut self, at: Millis, pci: PciAddress, values: &[Cell]) -> bool {
        let row = self.rows.get(&at).copied().unwrap_or(self.times.len());
        let slots = self.slots.len() + usize::from(!self.slots.contains_key(&pci));
        let metrics = self.metrics.max(values.len());
        let is_its_hour = (self.hour..self.hour + HOUR).contains(&at);
        if !is_its_hour || !fits(self.times.len().max(row + 1), slots, metrics) {
            return false;
        }
        if row == self.times.len() {
            self.times.push(at);
            self.rows.insert(at, row);
        }
        self.metrics = metrics;
        let columns = self.slots.entry(pci).or_default();
        columns.resize(metrics, Vec::new());
        for (column, &value) in columns.iter_mut().zip(values).filter(|(_, value)| value.is_some()) {
            if let Some(cell) = column.get_mut(row) {
                *cell = cell.or(value);
            } else {
                if column.is_empty() {
                    column.reserve(self.expected_rows);
                }
                if column.len() < row {
                    column.resize(row, None);
                }
                column.push(value);
            }
        }
        true
    }

    /// Adds all the samples of another chunk of the same hour.
    pub fn absorb(&mut self, other: &Self) {
        for (at, pci) in other.times().flat_map(|at| other.slots().map(move |pci| (at, pci))) {
            self.add(at, pci, &other.sample(at, pci));
        }
    }

    pub fn hour(&self) -> Millis {
        self.hour
    }

    /// In order.
    pub fn times(&self) -> impl Iterator<Item = Millis> {
        self.rows.keys().copied()
    }

    pub fn slots(&self) -> impl Iterator<Item = PciAddress> {
        self.slots.keys().copied()
    }

    /// No metric from this index on has a value.
    pub fn metrics(&self) -> usize {
        self.metrics
    }

    /// How many values it holds.
    pub fn values(&self) -> usize {
        self.slots.values().flatten().flatten().flatten().count()
    }

    /// One column's values, in no order.
    pub fn series(&self, pci: PciAddress, metric: usize) -> impl Iterator<Item = (Millis, i64)> {
        self.times.iter().zip(self.column(pci, metric)).filter_map(|(&at, &cell)| Some((at, cell?)))
    }

    /// What a slot had at a time, by metric.
    pub fn sample(&self, at: Millis, pci: PciAddress) -> Vec<Cell> {
        let (Some(&row), Some(columns)) = (self.rows.get(&at), self.slots.get(&pci)) else {
            return Vec::new();
        };
        columns.iter().map(|column| column.get(row).copied().flatten()).collect()
    }

    pub fn encode(&self) -> Stored {
        let slots: Vec<_> = self.slots().collect();
        let mut head = Encoder::new();
        stored::put_slots(&mut head, &slots);
        Columns::put_list(&mut head, self.times().map(|at| at - self.hour));

        let order: Vec<_> = self.rows.values().copied().collect();
        let (is_in_order, mut cells) = (order.is_sorted(), Vec::new());
        let parts = (0..self.metrics).map(|metric| {
            slots.iter().find_map(|&pci| self.series(pci, metric).next())?;
            let (mut encoder, mut columns) = (Encoder::new(), Columns::default());
            for column in slots.iter().map(|&pci| self.column(pci, metric)) {
                if is_in_order && column.len() == order.len() {
                    columns.put(&mut encoder, column);
                    continue;
                }
                cells.clear();
                cells.extend(order.iter().map(|&row| column.get(row).copied().flatten()));
                columns.put(&mut encoder, &cells);
            }
            Some(encoder.finish())
        });
        Stored::new(&head.finish(), parts)
    }

    pub fn decode(hour: Millis, stored: &Stored) -> Result<Self> {
        Self::decode_parts(hour, &stored.head, stored.parts()?)
    }

    /// A chunk with only some of its metrics, each given as its index and its part.
    pub fn decode_parts<'a>(
        hour: Millis,
        head: &[u8],
        parts: impl IntoIterator<Item = (usize, &'a [u8])>,
    ) -> Result<Self> {
        let mut head = Decoder::new(stored::open(head)?);
        let slots = stored::get_slots(&mut head)?;
        let offsets = Columns::get_list(&mut head, MOST_ROWS)?;
        intact(offsets.is_sorted_by(|one, next| one < next))?;
        intact(offsets.iter().all(|offset| (0..HOUR).contains(offset)))?;
        let times: Vec<_> = offsets.into_iter().map(|offset| hour + offset).collect();

        let mut slots: BTreeMap<_, Vec<_>> = slots.into_iter().map(|pci| (pci, Vec::new())).collect();
        let mut metrics = 0;
        for (metric, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
            metrics = metrics.max(metric + 1);
            intact(fits(times.len(), slots.len(), metrics))?;
            let (mut decoder, mut columns) = (Decoder::new(stored::unseal(part)?), Columns::default());
            for slot in slots.values_mut() {
                slot.resize(metrics, Vec::new());
                slot[metric] = columns.get(&mut decoder, times.len())?;
            }
        }
        let rows = times.iter().copied().zip(0..).collect();
        Ok(Self { hour, decoded_rows: times.len(), times, rows, slots, metrics, expected_rows: 0 })
    }

    fn column(&self, pci: PciAddress, metric: usize) -> &[Cell] {
        self.slots.get(&pci).and_then(|columns| columns.get(metric)).map_or(&[], Vec::as_slice)
    }
}

fn fits(rows: usize, slots: usize, metrics: usize) -> bool {
    rows <= MOST_ROWS
        && slots <= MOST_SLOTS
        && metrics <= MOST_METRICS
        && rows * slots * metrics <= MOST_CELLS
}
