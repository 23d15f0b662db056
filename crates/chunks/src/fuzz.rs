//! Entry points for a fuzzer. Each takes any bytes, and gives them the checksums that let them reach a decoder.
//!
//! They panic if what is decoded does not survive being encoded again.

use crate::stored::{self, FORMAT};
use crate::{Chunk, Rollup, Stored};

pub fn frames(bytes: &[u8]) {
    let decode = |row: &[u8]| -> crate::Result<Vec<_>> {
        crate::frames::split(row)?.iter().map(|frame| Ok((frame.at, frame.slots()?))).collect()
    };
    let Ok(frames) = decode(&stored::seal([&[FORMAT], bytes].concat())) else { return };
    let again = crate::frames::encode(frames.iter().map(|(at, slots)| (*at, slots.as_slice())));
    assert_eq!(decode(&again), Ok(frames));
}

pub fn chunk(bytes: &[u8]) {
    let Ok(chunk) = Chunk::decode(0, &stored(bytes)) else { return };
    let again = Chunk::decode(0, &chunk.encode()).expect("what was encoded decodes");
    assert!(again.times().eq(chunk.times()));
    for pci in chunk.slots() {
        assert!((0..chunk.metrics()).all(|metric| again.series(pci, metric).eq(chunk.series(pci, metric))));
    }
}

pub fn rollup(bytes: &[u8]) {
    let Ok(rollup) = Rollup::decode(0, &stored(bytes)) else { return };
    assert_eq!(Rollup::decode(0, &rollup.encode(0)), Ok(rollup));
}

/// The input from which [`chunk`] or [`rollup`] makes this, unless a piece of it is over 255 bytes.
pub fn seed(stored: &Stored) -> crate::Result<Vec<u8>> {
    let parts = stored.parts()?.into_iter().map(|(_, part)| stored::unseal(part).unwrap_or_default());
    let pieces = [stored::open(&stored.head)?].into_iter().chain(parts);
    Ok(pieces.flat_map(|piece| [&[piece.len() as u8], piece].concat()).collect())
}

/// The head and then each part, after a byte of its length.
fn stored(mut bytes: &[u8]) -> Stored {
    let mut pieces = std::iter::from_fn(|| {
        let length = usize::from(*bytes.split_off_first()?);
        bytes.split_off(..length.min(bytes.len()))
    });
    let head = pieces.next().unwrap_or_default();
    Stored::new(head, pieces.map(|part| (!part.is_empty()).then(|| part.to_vec())))
}
