//! A binary range coder: a bit that was expected takes far less than a bit.

use std::hint::select_unpredictable;

/// The range is kept above this, which leaves room to split it.
const NARROWEST: u32 = 1 << 24;
const RAW_BITS_AT_ONCE: u32 = 12;

/// What one yes-or-no question has been answered so far.
#[derive(Clone, Copy)]
pub struct Odds {
    /// The chance of a no, in 65,536ths. It never reaches either end.
    of_no: u16,
    seen: u8,
}

impl Default for Odds {
    fn default() -> Self {
        Self { of_no: 1 << 15, seen: 0 }
    }
}

impl Odds {
    fn split(self, range: u32) -> u32 {
        (range >> 16) * u32::from(self.of_no)
    }

    /// The first answers count for most, since a column is short.
    fn learn(&mut self, bit: bool) {
        let inertia = (self.seen + 2).ilog2();
        let (after_yes, after_no) =
            (self.of_no - (self.of_no >> inertia), self.of_no + (!self.of_no >> inertia));
        self.of_no = select_unpredictable(bit, after_yes, after_no);
        self.seen = (self.seen + 1).min(62);
    }
}

pub struct Encoder {
    /// 32 bits, and a carry into the bytes that are written already.
    low: u64,
    range: u32,
    bytes: Vec<u8>,
}

impl Encoder {
    pub fn new() -> Self {
        Self { low: 0, range: u32::MAX, bytes: Vec::new() }
    }

    #[inline]
    pub fn bit(&mut self, odds: &mut Odds, bit: bool) {
        let split = odds.split(self.range);
        self.low += u64::from(select_unpredictable(bit, split, 0));
        self.range = select_unpredictable(bit, self.range - split, split);
        odds.learn(bit);
        self.widen();
    }

    /// The lowest `count` bits, for noise that no odds would shorten.
    #[inline]
    pub fn raw(&mut self, bits: u64, mut count: u32) {
        while count > 0 {
            let now = count.min(RAW_BITS_AT_ONCE);
            count -= now;
            self.range >>= now;
            self.low += (bits >> count & ((1 << now) - 1)) * u64::from(self.range);
            self.widen();
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        // The decoder reads zeros past the end, so this is the shortest number in the range.
        self.low = self.low.next_multiple_of(NARROWEST.into());
        self.write_byte();
        self.bytes
    }

    #[inline]
    fn widen(&mut self) {
        while self.range < NARROWEST {
            self.write_byte();
            self.range <<= 8;
        }
    }

    fn write_byte(&mut self) {
        if self.low >> 32 != 0 {
            for byte in self.bytes.iter_mut().rev() {
                *byte = byte.wrapping_add(1);
                if *byte != 0 {
                    break;
                }
            }
        }
        self.bytes.push((self.low >> 24) as u8);
        self.low = (self.low & 0xff_ffff) << 8;
    }
}

/// Any bytes decode to something, without end, so its user bounds how much it reads.
pub struct Decoder<'a> {
    /// How far into the range the coded number lies.
    offset: u32,
    range: u32,
    bytes: std::slice::Iter<'a, u8>,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut decoder = Self { offset: 0, range: u32::MAX, bytes: bytes.iter() };
        (0..4).for_each(|_| decoder.read_byte());
        decoder
    }

    #[inline]
    pub fn bit(&mut self, odds: &mut Odds) -> bool {
        let split = odds.split(self.range);
        let bit = self.offset >= split;
        self.offset -= select_unpredictable(bit, split, 0);
        self.range = select_unpredictable(bit, self.range - split, split);
        odds.learn(bit);
        self.widen();
        bit
    }

    #[inline]
    pub fn raw(&mut self, mut count: u32) -> u64 {
        let mut bits = 0;
        while count > 0 {
            let now = count.min(RAW_BITS_AT_ONCE);
            count -= now;
            self.range >>= now;
            let more = (self.offset / self.range).min((1 << now) - 1);
            self.offset -= more * self.range;
            bits = bits << now | u64::from(more);
            self.widen();
        }
        bits
    }

    #[inline]
    fn widen(&mut self) {
        while self.range < NARROWEST {
            self.read_byte();
            self.range <<= 8;
        }
    }

    fn read_byte(&mut self) {
        self.offset = self.offset << 8 | u32::from(self.bytes.next().copied().unwrap_or(0));
    }
}
