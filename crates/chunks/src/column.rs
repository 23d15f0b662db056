//! Coding columns of like values, such as one metric of each of a host's slots.
//!
//! A column is: its gaps, its first value, the unit in which it moves, a [`Method`] of guessing each value
//! from the earlier ones, and how wrong each guess is. Sums wrap, so that every `i64` comes back as it was.

use crate::coder::{Decoder, Encoder};
use crate::numbers::Numbers;
use crate::{Result, intact, narrow};

pub type Cell = Option<i64>;

/// What the earlier columns have taught. Columns are decoded in the order in which they were encoded.
#[derive(Default)]
pub struct Columns {
    runs: Numbers,
    firsts: Numbers,
    units: Numbers,
    methods: Numbers,
    errors: Numbers,
    last_first: i64,
    /// The last column that moved, in units from its first value.
    neighbour: Vec<i64>,
}

impl Columns {
    pub fn put(&mut self, encoder: &mut Encoder, cells: &[Cell]) {
        self.put_gaps(encoder, cells);
        let Some(&first) = cells.iter().flatten().next() else { return };
        self.firsts.put(encoder, first.wrapping_sub(self.last_first));
        self.last_first = first;

        let moves = || cells.iter().flatten().skip(1).map(|value| value.wrapping_sub(first));
        let unit = common_unit(moves());
        self.units.put(encoder, unit);
        let moves: Vec<_> = match unit {
            0 => return,
            1 => moves().collect(),
            _ => moves().map(|by| by / unit).collect(),
        };
        self.neighbour.resize(moves.len(), 0);
        let length = |error: i64| u64::from(i64::BITS - error.unsigned_abs().leading_zeros());
        let cost = |method: &Method| method.errors(&moves, &self.neighbour).map(length).sum::<u64>();
        let method = (0..Method::COUNT).map(Method).min_by_key(cost).unwrap_or(Method(0));
        self.methods.put(encoder, method.0);
        method.errors(&moves, &self.neighbour).for_each(|error| self.errors.put(encoder, error));
        self.neighbour = moves;
    }

    pub fn get(&mut self, decoder: &mut Decoder, length: usize) -> Result<Vec<Cell>> {
        let mut cells = self.get_gaps(decoder, length)?;
        let Some(count) = cells.iter().flatten().count().checked_sub(1) else { return Ok(cells) };
        let first = self.last_first.wrapping_add(self.firsts.get(decoder));
        self.last_first = first;
        cells.iter_mut().flatten().for_each(|value| *value = first);

        let unit = self.units.get(decoder);
        if unit == 0 {
            return Ok(cells);
        }
        let method = Method(self.methods.get(decoder));
        intact((0..Method::COUNT).contains(&method.0))?;
        self.neighbour.resize(count, 0);
        let mut guesser = Guesser::new(method);
        for (value, neighbour) in cells.iter_mut().flatten().skip(1).zip(&mut self.neighbour) {
            let moved = guesser.guess(*neighbour).wrapping_add(self.errors.get(decoder));
            guesser.learn(moved, *neighbour);
            *value = first.wrapping_add(moved.wrapping_mul(unit));
            *neighbour = moved;
        }
        Ok(cells)
    }

    /// A column that has no gap, after its length.
    pub fn put_list(encoder: &mut Encoder, values: impl Iterator<Item = i64>) {
        let cells: Vec<_> = values.map(Some).collect();
        Numbers::default().put(encoder, cells.len() as i64);
        Self::default().put(encoder, &cells);
    }

    pub fn get_list(decoder: &mut Decoder, longest: usize) -> Result<Vec<i64>> {
        let length = narrow(Numbers::default().get(decoder))?;
        intact(length <= longest)?;
        let values: Vec<_> = Self::default().get(decoder, length)?.into_iter().flatten().collect();
        intact(values.len() == length).map(|()| values)
    }

    /// Runs of values and of gaps take turns, values first. Each is its length and one, or 0 if it is the last.
    fn put_gaps(&mut self, encoder: &mut Encoder, mut cells: &[Cell]) {
        let mut is_gap = false;
        while let Some(run) = cells.iter().position(|cell| cell.is_none() != is_gap) {
            self.runs.put(encoder, run as i64 + 1);
            (cells, is_gap) = (&cells[run..], !is_gap);
        }
        self.runs.put(encoder, 0);
    }

    /// The cells, with a zero for each value.
    fn get_gaps(&mut self, decoder: &mut Decoder, length: usize) -> Result<Vec<Cell>> {
        let mut cells = Vec::with_capacity(length);
        let mut cell = Some(0);
        while let Some(run) = narrow::<usize, _>(self.runs.get(decoder))?.checked_sub(1) {
            let is_first = cells.is_empty() && cell.is_some();
            intact((run > 0 || is_first) && run < length - cells.len())?;
            cells.resize(cells.len() + run, cell);
            cell = cell.xor(Some(0));
        }
        cells.resize(length, cell);
        Ok(cells)
    }
}

/// The greatest common divisor, such as a clock's 15 MHz. It is 0 if nothing moves.
fn common_unit(moves: impl Iterator<Item = i64>) -> i64 {
    let mut unit = 0;
    for mut size in moves.map(i64::unsigned_abs) {
        while size != 0 {
            (unit, size) = (size, unit % size);
        }
        if unit == 1 {
            break;
        }
    }
    unit.try_into().unwrap_or(1)
}

/// Any mix of three flags. With none, the guess is the value before.
#[derive(Clone, Copy)]
struct Method(i64);

impl Method {
    /// For noise around a level: a moving average, instead of the one value before.
    const SMOOTHED: i64 = 1;
    /// For counters: what is guessed is the rise.
    const RISING: i64 = 2;
    /// For the GPUs of one job, which move together: what is guessed is the distance from the neighbour.
    const FOLLOWING: i64 = 4;
    const COUNT: i64 = 8;

    fn errors<'a>(self, moves: &'a [i64], neighbour: &'a [i64]) -> impl Iterator<Item = i64> + use<'a> {
        let mut guesser = Guesser::new(self);
        moves.iter().zip(neighbour).map(move |(&moved, &neighbour)| {
            let error = moved.wrapping_sub(guesser.guess(neighbour));
            guesser.learn(moved, neighbour);
            error
        })
    }
}

struct Guesser {
    inertia: u32,
    /// 1 or 0, as is the next.
    rising: i64,
    following: i64,
    /// What the rise is counted from.
    base: i64,
    average_sixteenths: i64,
}

impl Guesser {
    fn new(Method(flags): Method) -> Self {
        Self {
            inertia: if flags & Method::SMOOTHED != 0 { 2 } else { 0 },
            rising: (flags & Method::RISING != 0).into(),
            following: (flags & Method::FOLLOWING != 0).into(),
            base: 0,
            average_sixteenths: 0,
        }
    }

    fn guess(&self, neighbour: i64) -> i64 {
        let average = self.average_sixteenths.wrapping_add(8) >> 4;
        average.wrapping_add(self.base).wrapping_add(neighbour * self.following)
    }

    fn learn(&mut self, moved: i64, neighbour: i64) {
        let own = moved.wrapping_sub(neighbour * self.following);
        let surprise = (own.wrapping_sub(self.base) << 4).wrapping_sub(self.average_sixteenths);
        self.average_sixteenths = self.average_sixteenths.wrapping_add(surprise >> self.inertia);
        self.base = own * self.rising;
    }
}
