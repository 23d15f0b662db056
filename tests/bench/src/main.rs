use std::process::ExitCode;

use clap::Parser;
use gpuward_bench::{disk, fleet, latency, queries, refusals, remote, rig, soak};

/// Measures the gpuward and gpuward-agent that are beside this program, and fails if a target is missed
#[derive(Parser)]
#[command(bin_name = "./x bench")]
enum Benchmark {
    Fleet(fleet::Options),
    Latency(latency::Options),
    Disk(disk::Options),
    Queries(queries::Options),
    Refusals(refusals::Options),
    Remote(remote::Options),
    Soak(soak::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let benchmark = Benchmark::parse();
    let programs = rig::Programs::beside_this_one()?;
    let running = async {
        match benchmark {
            Benchmark::Fleet(options) => fleet::run(&programs, options).await,
            Benchmark::Latency(options) => latency::run(&programs, options).await,
            Benchmark::Disk(options) => disk::run(&programs, options).await,
            Benchmark::Queries(options) => queries::run(&programs, options).await,
            Benchmark::Refusals(options) => refusals::run(&programs, options).await,
            Benchmark::Remote(options) => remote::run(&programs, options).await,
            Benchmark::Soak(options) => soak::run(&programs, options).await,
        }
    };
    // Dropping the benchmark ends its children and removes their folders.
    let figures = tokio::select! {
        figures = running => figures?,
        reason = rig::interrupted() => return Err(reason),
    };
    print!("{figures}");
    Ok(if figures.all_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
