//! Coding a stream of integers, most of which are zero or about as large as those before them.
//!
//! A number is: whether it is zero, how many bits longer or shorter than usual it is, its sign, and its bits.

use crate::coder::{Decoder, Encoder, Odds};

/// The odds of each question. Encoder and decoder learn the same ones as they go.
#[derive(Default)]
pub struct Numbers {
    /// One bit for each of the last five numbers, which is enough to learn a value that is held for a minute.
    recent_zeros: usize,
    was_negative: bool,
    /// A moving average of the length in bits, less one, in sixteenths.
    usual_sixteenths: u32,
    is_zero: [Odds; 32],
    is_negative: [Odds; 2],
    /// The very shortest numbers have odds of their own.
    lengths: [Lengths; 4],
    second_bit: [Odds; 4],
}

#[derive(Default)]
struct Lengths {
    is_longer: Odds,
    /// For shorter and for longer: whether it is still further from the usual.
    is_further: [[Odds; 8]; 2],
}

impl Numbers {
    #[inline]
    pub fn put(&mut self, encoder: &mut Encoder, number: i64) {
        encoder.bit(&mut self.is_zero[self.recent_zeros], number == 0);
        self.note_zero(number == 0);
        let Some(top) = number.unsigned_abs().checked_ilog2() else { return };

        let usual = self.usual();
        let lengths = &mut self.lengths[usual.min(3) as usize];
        let is_longer = top > usual;
        encoder.bit(&mut lengths.is_longer, is_longer);
        let distance = top.abs_diff(usual) - u32::from(is_longer);
        for step in 0..furthest(usual, is_longer).min(distance + 1) {
            encoder.bit(lengths.further(is_longer, step), step < distance);
        }

        encoder.bit(&mut self.is_negative[usize::from(self.was_negative)], number < 0);
        if let Some(rest) = top.checked_sub(1) {
            encoder.bit(self.second_bit(top, usual), number.unsigned_abs() >> rest & 1 == 1);
            encoder.raw(number.unsigned_abs(), rest);
        }
        self.note(top, number < 0);
    }

    #[inline]
    pub fn get(&mut self, decoder: &mut Decoder) -> i64 {
        let is_zero = decoder.bit(&mut self.is_zero[self.recent_zeros]);
        self.note_zero(is_zero);
        if is_zero {
            return 0;
        }

        let usual = self.usual();
        let lengths = &mut self.lengths[usual.min(3) as usize];
        let is_longer = decoder.bit(&mut lengths.is_longer);
        let mut distance = 0;
        while distance < furthest(usual, is_longer) && decoder.bit(lengths.further(is_longer, distance)) {
            distance += 1;
        }
        let top = if is_longer { (usual + 1 + distance).min(63) } else { usual - distance };

        let is_negative = decoder.bit(&mut self.is_negative[usize::from(self.was_negative)]);
        let mut size = 1u64 << top;
        if let Some(rest) = top.checked_sub(1) {
            size |= u64::from(decoder.bit(self.second_bit(top, usual))) << rest;
            size |= decoder.raw(rest);
        }
        self.note(top, is_negative);
        if is_negative { size.cast_signed().wrapping_neg() } else { size.cast_signed() }
    }

    /// The usual place of a number's top bit.
    fn usual(&self) -> u32 {
        (self.usual_sixteenths + 8) / 16
    }

    fn second_bit(&mut self, top: u32, usual: u32) -> &mut Odds {
        &mut self.second_bit[(top + 1).saturating_sub(usual).min(3) as usize]
    }

    fn note_zero(&mut self, is_zero: bool) {
        self.recent_zeros = (self.recent_zeros << 1 | usize::from(is_zero)) % 32;
    }

    fn note(&mut self, top: u32, is_negative: bool) {
        self.usual_sixteenths = (self.usual_sixteenths * 3 + top * 16) / 4;
        self.was_negative = is_negative;
    }
}

impl Lengths {
    fn further(&mut self, is_longer: bool, step: u32) -> &mut Odds {
        &mut self.is_further[usize::from(is_longer)][step.min(7) as usize]
    }
}

/// The distance at which the top bit has reached the first or the last of the 64 places.
fn furthest(usual: u32, is_longer: bool) -> u32 {
    if is_longer { 62u32.saturating_sub(usual) } else { usual }
}
