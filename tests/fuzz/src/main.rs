//! libFuzzer, on the target that `GPUWARD_FUZZ_TARGET` names.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("GPUWARD_FUZZ_TARGET").unwrap_or_default());

/// The first argument is the corpus.
fn seed() {
    let corpus = std::env::args().nth(1).unwrap_or_default();
    for (number, seed) in gpuward_fuzz::samples::seeds(&TARGET).enumerate() {
        // It fails where one input is being replayed.
        let _ = std::fs::write(format!("{corpus}/seed-{number}"), seed);
    }
}

fuzz_target!(init: seed(), |input: &[u8]| match TARGET.as_str() {
    "report" => gpuward_fuzz::report::run(input),
    "log" => gpuward_fuzz::log::run(input),
    "frames" => gpuward_chunks::fuzz::frames(input),
    "chunk" => gpuward_chunks::fuzz::chunk(input),
    "rollup" => gpuward_chunks::fuzz::rollup(input),
    other => panic!("there is no target called {other:?}"),
});

fuzz_mutator!(|buffer: &mut [u8], length: usize, most: usize, seed: u32| {
    match gpuward_fuzz::mutate::json_lines(&buffer[..length], seed, fuzzer_mutate) {
        Some(mutant) if mutant.len() <= most => {
            buffer[..mutant.len()].copy_from_slice(&mutant);
            mutant.len()
        }
        _ => fuzzer_mutate(buffer, length, most),
    }
});
