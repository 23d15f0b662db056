//! What the formats share: a format number, checksums, and a part for each metric.

use gpuward_protocol::PciAddress;

use crate::coder::{Decoder, Encoder};
use crate::column::Columns;
use crate::{Error, MOST_SLOTS, Result, intact, narrow};

pub const FORMAT: u8 = 1;

/// A chunk or a rollup, as its table's columns. One metric can be decoded from the head and its part alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    /// The times and the slots. Times count from the row's `hour`.
    pub head: Vec<u8>,
    /// Where each metric's part begins in `data`, and where the last one ends.
    pub bounds: Vec<i32>,
    pub data: Vec<u8>,
}

impl Stored {
    /// A metric that has no value at all has no part.
    pub(crate) fn new(head: &[u8], parts: impl Iterator<Item = Option<Vec<u8>>>) -> Self {
        let mut stored = Self { head: seal([&[FORMAT], head].concat()), bounds: vec![0], data: Vec::new() };
        for part in parts {
            stored.data.extend(part.map(seal).unwrap_or_default());
            stored.bounds.push(stored.data.len() as i32);
        }
        stored
    }

    /// Each metric's index and part.
    pub fn parts(&self) -> Result<Vec<(usize, &[u8])>> {
        self.bounds.windows(2).enumerate().map(|(metric, ends)| Ok((metric, self.part(ends)?))).collect()
    }

    /// The same without the parts that are damaged.
    pub fn salvaged(&self) -> Self {
        let mut salvaged = Self { head: self.head.clone(), bounds: vec![0], data: Vec::new() };
        for ends in self.bounds.windows(2) {
            salvaged
                .data
                .extend(self.part(ends).ok().filter(|part| unseal(part).is_ok()).unwrap_or_default());
            salvaged.bounds.push(salvaged.data.len() as i32);
        }
        salvaged
    }

    fn part(&self, ends: &[i32]) -> Result<&[u8]> {
        self.data.get(narrow(ends[0])?..narrow(ends[1])?).ok_or(Error::Damaged)
    }
}

/// Appends a checksum. Without one, damage would decode as plausible values.
pub fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    let checksum = crc32fast::hash(&bytes);
    bytes.extend(checksum.to_le_bytes());
    bytes
}

pub fn unseal(sealed: &[u8]) -> Result<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk().ok_or(Error::Damaged)?;
    intact(crc32fast::hash(bytes).to_le_bytes() == *checksum).map(|()| bytes)
}

/// What follows the format number.
pub fn open(sealed: &[u8]) -> Result<&[u8]> {
    match unseal(sealed)? {
        [FORMAT, rest @ ..] => Ok(rest),
        [other, ..] => Err(Error::UnknownFormat(*other)),
        [] => Err(Error::Damaged),
    }
}

pub fn number_of(pci: PciAddress) -> i64 {
    i64::from(pci.domain) << 16 | i64::from(pci.bus) << 8 | i64::from(pci.device)
}

pub fn slot_of(number: i64) -> Result<PciAddress> {
    Ok(PciAddress { domain: narrow(number >> 16)?, bus: (number >> 8) as u8, device: number as u8 })
}

pub fn put_slots(encoder: &mut Encoder, slots: &[PciAddress]) {
    Columns::put_list(encoder, slots.iter().copied().map(number_of));
}

pub fn get_slots(decoder: &mut Decoder) -> Result<Vec<PciAddress>> {
    let numbers = Columns::get_list(decoder, MOST_SLOTS)?;
    intact(numbers.is_sorted_by(|one, next| one < next))?;
    numbers.into_iter().map(slot_of).collect()
}
