//! Stored samples for the decoders' corpora to start from.

use gpuward_chunks::{Chunk, Rollup, frames, fuzz};
use gpuward_protocol::agent::{InstanceSample, SlotSample};
use gpuward_protocol::{PciAddress, Sample};

/// Inputs that the target of this name decodes whole. The others are seeded from files.
pub fn seeds(target: &str) -> impl Iterator<Item = Vec<u8>> {
    (1..12_i64).filter_map(move |steps| {
        let mut chunk = Chunk::new(0);
        let samples: Vec<_> = (0..steps).map(|step| (step * 10_000 + step.pow(2), slots(step))).collect();
        for (at, slots) in &samples {
            slots.iter().for_each(|slot| assert!(chunk.add(*at, slot.pci, &slot.values.0)));
        }
        let mut rollup = Rollup::default();
        rollup.replace(&chunk);
        let row = frames::encode(samples.iter().map(|(at, slots)| (*at, slots.as_slice())));
        match target {
            // Without its format number and its checksum.
            "frames" => Some(row[1..row.len() - 4].to_vec()),
            "chunk" => fuzz::seed(&chunk.encode()).ok(),
            "rollup" => fuzz::seed(&rollup.encode(0)).ok(),
            _ => None,
        }
    })
}

/// A level, a counter, a constant, a metric that is never read, one with gaps and one at the extremes.
fn slots(step: i64) -> Vec<SlotSample> {
    let slot = |bus: u8| {
        let noise = (step + i64::from(bus)).pow(3) % 7;
        let (gappy, extreme) = ((step % 3 > 0).then_some(-step), i64::MAX.wrapping_add(step % 2));
        let values =
            Sample(vec![Some(60 + noise), Some(step * 7_000_000), Some(700), None, gappy, Some(extreme)]);
        let instances = vec![InstanceSample { gpu_instance: 1, values: values.clone() }; bus.into()];
        SlotSample { pci: PciAddress { domain: 0, bus, device: 0 }, values, instances }
    };
    (0..2).map(slot).collect()
}
