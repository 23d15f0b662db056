//! The frames of one report, as they wait to be packed. They pass through the database's log, so they are small,
//! but above all they are quick to write.
//!
//! After the format number each frame is its time, its length and its slots. A slot is its address, its sample,
//! and the count, ids and samples of its MIG instances. A sample is its length, then for each four values a
//! byte of their tags and the numbers that those call for. Numbers are zigzag LEB128.

use gpuward_protocol::agent::{InstanceSample, SlotSample};
use gpuward_protocol::{PciAddress, Sample};

use crate::column::Cell;
use crate::stored::{self, FORMAT};
use crate::{Error, Millis, Result, intact, narrow};

const UNREAD: u8 = 0;
const ZERO: u8 = 1;
/// The same as that metric's last value in the frame, other than zero. A host's cards are much alike.
const SAME: u8 = 2;
/// The difference from that value follows.
const DIFFERENT: u8 = 3;

pub fn encode<'a>(frames: impl IntoIterator<Item = (Millis, &'a [SlotSample])>) -> Vec<u8> {
    let (mut row, mut body, mut last) = (vec![FORMAT], Vec::with_capacity(1024), Vec::new());
    for (at, slots) in frames {
        body.clear();
        last.clear();
        for slot in slots {
            put(&mut body, stored::number_of(slot.pci));
            put_sample(&mut body, &mut last, &slot.values.0);
            put(&mut body, slot.instances.len() as i64);
            for instance in &slot.instances {
                put(&mut body, instance.gpu_instance.into());
                put_sample(&mut body, &mut last, &instance.values.0);
            }
        }
        row.reserve(body.len() + 16);
        put(&mut row, at);
        put(&mut row, body.len() as i64);
        row.extend_from_slice(&body);
    }
    stored::seal(row)
}

/// A frame whose samples have yet to be decoded.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    pub at: Millis,
    body: &'a [u8],
}

/// In the order in which they were encoded.
pub fn split(row: &[u8]) -> Result<Vec<Frame<'_>>> {
    let (mut rest, mut frames) = (stored::open(row)?, Vec::new());
    while !rest.is_empty() {
        let (at, length) = (get(&mut rest)?, narrow(get(&mut rest)?)?);
        frames.push(Frame { at, body: rest.split_off(..length).ok_or(Error::Damaged)? });
    }
    Ok(frames)
}

impl Frame<'_> {
    /// Each card's own sample, with none kept in memory.
    pub fn visit(&self, mut visit: impl FnMut(PciAddress, &[Cell])) -> Result<()> {
        self.walk(|pci, instance, values| {
            if instance.is_none() {
                visit(pci, values);
            }
        })
    }

    pub fn slots(&self) -> Result<Vec<SlotSample>> {
        let mut slots = Vec::<SlotSample>::new();
        self.walk(|pci, instance, values| {
            let values = Sample(values.to_vec());
            match instance.zip(slots.last_mut()) {
                Some((gpu_instance, slot)) => slot.instances.push(InstanceSample { gpu_instance, values }),
                None => slots.push(SlotSample::new(pci, values)),
            }
        })?;
        Ok(slots)
    }

    fn walk(&self, mut visit: impl FnMut(PciAddress, Option<u32>, &[Cell])) -> Result<()> {
        let (mut rest, mut last, mut values) = (self.body, Vec::new(), Vec::new());
        while !rest.is_empty() {
            let pci = stored::slot_of(get(&mut rest)?)?;
            get_sample(&mut rest, &mut last, &mut values)?;
            visit(pci, None, &values);
            for _ in 0..get(&mut rest)? {
                let instance = narrow(get(&mut rest)?)?;
                get_sample(&mut rest, &mut last, &mut values)?;
                visit(pci, Some(instance), &values);
            }
        }
        Ok(())
    }
}

fn put_sample(bytes: &mut Vec<u8>, last: &mut Vec<i64>, values: &[Cell]) {
    put(bytes, values.len() as i64);
    last.resize(last.len().max(values.len()), 0);
    for (values, last) in values.chunks(4).zip(last.chunks_mut(4)) {
        let (place, mut tags) = (bytes.len(), 0);
        bytes.push(0);
        for ((&value, last), shift) in values.iter().zip(last).zip([0, 2, 4, 6]) {
            let tag = match value {
                None => UNREAD,
                Some(0) => ZERO,
                Some(value) if value == *last => SAME,
                Some(value) => {
                    put(bytes, value.wrapping_sub(*last));
                    *last = value;
                    DIFFERENT
                }
            };
            tags |= tag << shift;
        }
        bytes[place] = tags;
    }
}

fn get_sample(bytes: &mut &[u8], last: &mut Vec<i64>, values: &mut Vec<Cell>) -> Result<()> {
    let length: usize = narrow(get(bytes)?)?;
    intact(length.div_ceil(4) <= bytes.len())?;
    last.resize(last.len().max(length), 0);
    values.resize(length, None);
    for (values, last) in values.chunks_mut(4).zip(last.chunks_mut(4)) {
        let tags = *bytes.split_off_first().ok_or(Error::Damaged)?;
        for ((value, last), shift) in values.iter_mut().zip(last).zip([0, 2, 4, 6]) {
            *value = match tags >> shift & 3 {
                UNREAD => None,
                ZERO => Some(0),
                SAME => Some(*last),
                _ => {
                    *last = last.wrapping_add(get(bytes)?);
                    Some(*last)
                }
            };
        }
    }
    Ok(())
}

fn put(bytes: &mut Vec<u8>, number: i64) {
    let mut rest = (number << 1 ^ number >> 63).cast_unsigned();
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}

fn get(bytes: &mut &[u8]) -> Result<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(Error::Damaged)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    Err(Error::Damaged)
}
