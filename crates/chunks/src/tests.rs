use std::collections::BTreeMap;

use gpuward_protocol::agent::{InstanceSample, SlotSample};
use gpuward_protocol::{PciAddress, Sample};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MIDNIGHT: Millis = 20_000 * DAY;
const SLOTS: u8 = 3;
const METRICS: usize = 6;

type Taken = (Millis, PciAddress, Vec<Option<i64>>);

fn slot(bus: u8) -> PciAddress {
    PciAddress { domain: u32::from(bus) << 24, bus, device: 6 }
}

fn columns() -> impl Iterator<Item = (PciAddress, usize)> {
    (0..SLOTS).flat_map(|bus| (0..METRICS).map(move |metric| (slot(bus), metric)))
}

fn values() -> impl Strategy<Value = Vec<Option<i64>>> {
    let any_length = (any::<i64>(), 0..64).prop_map(|(bits, shift)| bits >> shift);
    let value = prop_oneof![Just(0), Just(i64::MIN), Just(i64::MAX), -3..3i64, any_length];
    vec(prop::option::of(value), 0..=METRICS)
}

/// Samples in no order and with repeats, among them a level, a counter and a clock that every slot shares.
fn samples() -> impl Strategy<Value = Vec<Taken>> {
    let at = prop_oneof![0..HOUR, (0..20i64).prop_map(|step| step * 10_000), Just(HOUR - 1)];
    let sample = (at, 0..SLOTS, values(), 0..9i64).prop_map(|(at, bus, mut values, noise)| {
        for (cell, shaped) in values.iter_mut().zip([60 + noise, at * 700 + noise, at % 977 * 15]) {
            *cell = Some(shaped);
        }
        (at, slot(bus), values)
    });
    vec(sample, 1..120)
}

fn chunk_of(hour: Millis, samples: &[Taken]) -> Chunk {
    let mut chunk = Chunk::new(hour);
    samples.iter().for_each(|(at, pci, values)| assert!(chunk.add(hour + at, *pci, values)));
    chunk
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each batch is packed into what the last one left, as late samples are.
    #[test]
    fn packing_loses_nothing(batches in vec((0..3i64, samples()), 1..5)) {
        let (mut chunks, mut rollup) = (BTreeMap::new(), Rollup::default().encode(MIDNIGHT));
        let mut model = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (number, samples) in batches {
            let hour = MIDNIGHT + number * 11 * HOUR;
            let mut chunk = chunks.get(&hour).map_or(Ok(Chunk::new(hour)), |stored| Chunk::decode(hour, stored))?;
            for (at, pci, values) in samples {
                prop_assert!(chunk.add(hour + at, pci, &values));
                for (metric, value) in values.into_iter().enumerate().filter_map(|(metric, cell)| Some((metric, cell?))) {
                    model.entry((hour, pci, metric)).or_default().entry(hour + at).or_insert(value);
                }
            }
            chunks.insert(hour, chunk.encode());
            let mut day = Rollup::decode(MIDNIGHT, &rollup)?;
            day.update(&chunk);
            rollup = day.encode(MIDNIGHT);
        }
        let rollup = Rollup::decode(MIDNIGHT, &rollup)?;
        for ((&hour, stored), (pci, metric)) in chunks.iter().flat_map(|chunk| columns().map(move |column| (chunk, column))) {
            let expected = model.remove(&(hour, pci, metric)).unwrap_or_default();
            let alone = Chunk::decode_parts(hour, &stored.head, stored.parts()?.get(metric).copied())?;
            prop_assert_eq!(Vec::from_iter(alone.series(pci, metric)), Vec::from_iter(expected.clone()));
            let values = || expected.values().copied();
            let summary = values().min().zip(values().max()).map(|(min, max)| {
                (hour, Summary { count: expected.len() as u32, min, max, sum: values().map(i128::from).sum() })
            });
            prop_assert_eq!(rollup.only(hour).series(pci, metric).next(), summary);
        }
        prop_assert!(model.is_empty());
    }

    #[test]
    fn frames_come_back_as_they_were(frames in vec((any::<i64>(), vec((any::<u8>(), values(), vec((any::<u32>(), values()), 0..3)), 0..4)), 0..4)) {
        let instance = |(gpu_instance, values)| InstanceSample { gpu_instance, values: Sample(values) };
        let sample = |(bus, values, instances): (_, _, Vec<_>)| {
            SlotSample { pci: slot(bus), values: Sample(values), instances: instances.into_iter().map(instance).collect() }
        };
        let frames: Vec<(_, Vec<_>)> = frames.into_iter().map(|(at, slots)| (at, slots.into_iter().map(sample).collect())).collect();
        let row = frames::encode(frames.iter().map(|(at, slots)| (*at, slots.as_slice())));
        let decoded: Vec<_> = frames::split(&row)?.iter().map(|frame| (frame.at, frame.slots().unwrap())).collect();
        prop_assert_eq!(decoded, frames);
    }

    #[test]
    fn damage_that_passes_the_checksums_does_no_harm(samples in samples(), flips in vec(any::<(usize, u8)>(), 1..3)) {
        let damaged = |mut bytes: Vec<u8>| {
            let length = bytes.len();
            flips.iter().for_each(|(place, bits)| bytes[place % length] ^= bits);
            bytes
        };
        let (chunk, mut rollup) = (chunk_of(0, &samples[..samples.len().min(20)]), Rollup::default());
        rollup.replace(&chunk);
        fuzz::chunk(&damaged(fuzz::seed(&chunk.encode())?));
        fuzz::rollup(&damaged(fuzz::seed(&rollup.encode(0))?));
        let slots: Vec<_> = samples.into_iter().map(|(_, pci, values)| SlotSample::new(pci, Sample(values))).collect();
        fuzz::frames(&damaged(stored::open(&frames::encode([(0, slots.as_slice())]))?.to_vec()));
    }
}

/// Two slots with a level, a counter, a constant, a metric that is never read, one with gaps, and shared steps.
fn example(hour: Millis, steps: i64) -> Chunk {
    let samples = (0..steps).flat_map(|step| {
        [0, 1].map(|bus| {
            let noise = (step + hour / HOUR % 24 + i64::from(bus) * 5).pow(3) % 7;
            let (gappy, shared) = ((step % 3 > 0).then_some(-step), step.pow(2) % 11 * 15);
            let values =
                [Some(60 + noise), Some(step * 7_000_000 + noise), Some(700), None, gappy, Some(shared)];
            (step * 10_000 + step % 3, slot(bus), values.to_vec())
        })
    });
    chunk_of(hour, &samples.collect::<Vec<_>>())
}

fn in_hex(stored: &Stored) -> String {
    format!("{} {:?} {}", hex::encode(&stored.head), stored.bounds, hex::encode(&stored.data))
}

#[test]
fn the_format_of_frames_does_not_change() {
    let mut first = SlotSample::new(slot(0), Sample(vec![Some(97), None, Some(-1), Some(0), Some(700)]));
    first.instances.push(InstanceSample { gpu_instance: 9, values: Sample(vec![Some(2)]) });
    let slots = [first, SlotSample::new(slot(1), Sample(vec![None, None, Some(-1), Some(3), Some(700)]))];
    assert_eq!(
        hex::encode(frames::encode([(1000, slots.as_slice()), (2000, &[])])),
        "01d00f340c0a73c2010103f80a02120203bd018c84808080400ae0060200a01f00091c27d2"
    );
}

#[test]
fn the_format_of_chunks_does_not_change() {
    assert_eq!(
        in_hex(&example(MIDNIGHT, 12).encode()),
        "0145937f453b30a5006f1e8a815ee17ded2b45d3cb441989 \
         [0, 18, 46, 54, 54, 71, 87] \
         be6fc6e40e650f47e1d60c27e2dc3e2a962cc21f793e2a12eef61410b4eafe1aeb6cc6c27ae6470c7d028ac3f6f9bfe0\
         f9f098f974b512b1b34528d6c972c3f9ca2d6879d60ac6dce893f62197644a5711899ac0f5d55f"
    );
    // Only a long column shows how the odds settle.
    assert_eq!(crc32fast::hash(in_hex(&example(MIDNIGHT, 360).encode()).as_bytes()), 1_933_732_582);
}

#[test]
fn the_format_of_rollups_does_not_change() {
    let mut rollup = Rollup::default();
    [(0, 12), (1, 12), (23, 5)]
        .iter()
        .for_each(|&(hour, steps)| rollup.replace(&example(MIDNIGHT + hour * HOUR, steps)));
    assert_eq!(
        in_hex(&rollup.encode(MIDNIGHT)),
        "0145937f453b30a5006f1d8f59b5cc95693bb915c3eb48b7637f8d9d20fe0601 \
         [0, 25, 93, 108, 108, 133, 158] \
         b91966f9e081d9319e810d8021fbf2447ad21fe92e502324ccb91966ffcbcc66cd0528b9f046009f85346d0d9e3bfff9\
         f65d7f3f22d4032a557e2e183285f07e438b6a25b1f6568565b03f689c71da8dd70abc3fd28c5091619bc1072eb91966\
         ff85e7ffdf9b39f73898ef24b81866d938d18b1619b14e7b62949d139c816857895ed94acab91966f97463df2e8c5f88\
         233df9354007fa73cd0e90974bb2"
    );
}

#[test]
fn any_flipped_bit_is_noticed_and_another_format_is_named() {
    let stored = example(0, 12).encode();
    for bit in 0..8 * (stored.head.len() + stored.data.len()) {
        let mut damaged = stored.clone();
        *damaged.head.iter_mut().chain(&mut damaged.data).nth(bit / 8).unwrap() ^= 1 << (bit % 8);
        assert_eq!(Chunk::decode(0, &damaged).err(), Some(Error::Damaged));
    }
    assert_eq!(frames::split(&stored::seal(vec![2])).err(), Some(Error::UnknownFormat(2)));
}

#[test]
fn an_expired_hour_takes_late_samples_once() {
    let at = |seconds: &[i64]| {
        Vec::from_iter(seconds.iter().map(|&second| (second * 1000, slot(0), vec![Some(second)])))
    };
    let mut rollup = Rollup::default();
    rollup.update(&chunk_of(0, &at(&[20, 30])));
    for _ in 0..2 {
        rollup.update(&chunk_of(0, &at(&[10, 30, 40])));
        assert_eq!(
            Vec::from_iter(rollup.series(slot(0), 0)),
            [(0, Summary { count: 4, min: 10, max: 40, sum: 100 })]
        );
    }
}

#[test]
fn a_chunk_takes_no_more_than_can_be_decoded() {
    let mut chunk = Chunk::new(0);
    assert!(!chunk.add(HOUR, slot(0), &[Some(1)]) && !chunk.add(0, slot(0), &[Some(1); MOST_METRICS + 1]));
    assert_eq!((0..=u8::MAX).filter(|&bus| chunk.add(0, slot(bus), &[Some(1)])).count(), MOST_SLOTS);
    let rows = (0..HOUR).take_while(|&at| chunk.add(at, slot(0), &[Some(at); MOST_METRICS])).count();
    assert_eq!(rows * MOST_SLOTS * MOST_METRICS, MOST_CELLS);
    assert_eq!(Chunk::decode(0, &chunk.encode()).unwrap().values(), chunk.values());
}
