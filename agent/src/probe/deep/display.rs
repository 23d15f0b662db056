//! The deep probe for a person: its progress on a terminal, and its figures at the end.

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::Duration;

use gpuward_protocol::Metric;
use gpuward_protocol::agent::{Arithmetic, Deep, Load};
use tokio::time::{Instant, sleep};

use super::Activity;
use super::host::{Board, Progress};

const REDRAW: Duration = Duration::from_millis(250);
const BAR: usize = 30;

/// Draws on standard error until it is dropped, and then leaves nothing behind.
pub async fn show_progress(board: &Board, duration: Duration) -> Infallible {
    let (began, mut screen) = (Instant::now(), Screen { lines: 0 });
    loop {
        let elapsed = began.elapsed().min(duration);
        let done = "#".repeat((elapsed.div_duration_f64(duration) * BAR as f64) as usize);
        let mut lines = vec![format!("[{done:-<BAR$}] {} of {} s", elapsed.as_secs(), duration.as_secs())];
        lines.extend(board.borrow().iter().map(|(pci, progress)| format!("{pci}  {}", describe(progress))));
        screen.replace(&lines);
        sleep(REDRAW).await;
    }
}

fn describe(Progress { activity, sample }: &Progress) -> String {
    let activity = match activity {
        Activity::Starting => "starting",
        Activity::Memory => "memory",
        Activity::Ordinary => "ordinary units",
        Activity::Tensor => "tensor cores",
        Activity::Peers => "peers",
        Activity::Ended => "ended",
    };
    let readings = [Metric::Power, Metric::Temperature, Metric::SmClock].into_iter().filter_map(|metric| {
        Some(format!(" {:>5.0} {}", metric.scale(sample.get(metric)? as f64), metric.unit()))
    });
    format!("{activity:<14}{}", readings.collect::<String>())
}

struct Screen {
    lines: usize,
}

impl Screen {
    fn replace(&mut self, lines: &[String]) {
        const UP: &str = "\x1b[A";
        const CLEAR_BELOW: &str = "\x1b[J";
        let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        let _ = io::stderr().write_all(format!("{}{CLEAR_BELOW}{text}", UP.repeat(self.lines)).as_bytes());
        self.lines = lines.len();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.replace(&[]);
    }
}

/// A line for each part that ran.
pub fn table(deep: &Deep) -> String {
    let rate = |mb_per_s: u64| format!("{:.1} GB/s", mb_per_s as f64 / 1000.0);
    let arithmetic =
        |test: &Arithmetic| format!("{:.1} TFLOP/s with {}", test.gflops as f64 / 1000.0, test.kernel);
    let memory = deep.memory.as_ref().map(|test| {
        format!("{}, and the driver's own copy {}", rate(test.mb_per_s), rate(test.copy_mb_per_s))
    });
    let host = deep.host_to_device_mb_per_s.zip(deep.device_to_host_mb_per_s);
    let rows = [
        ("memory".to_owned(), memory),
        ("tensor cores".to_owned(), deep.tensor.as_ref().map(arithmetic)),
        ("ordinary units".to_owned(), deep.ordinary.as_ref().map(arithmetic)),
        (
            "host".to_owned(),
            host.map(|(there, back)| format!("{} to the GPU, {} back", rate(there), rate(back))),
        ),
        ("under load".to_owned(), deep.load.as_ref().map(describe_load)),
    ];
    let peers = deep.peers.iter().map(|link| (format!("to {}", link.pci), Some(rate(link.mb_per_s))));
    let lines =
        rows.into_iter().chain(peers).filter_map(|(name, text)| Some(format!("  {name:<16}{}", text?)));
    lines.collect::<Vec<_>>().join("\n")
}

fn describe_load(load: &Load) -> String {
    let reasons: Vec<_> = load.throttled_by.iter().map(|reason| reason.as_str().replace('_', " ")).collect();
    let parts = [
        load.sm_clock_mhz.map(|mhz| format!("{mhz} MHz")),
        load.power_watts.zip(load.power_limit_watts).map(|(power, limit)| format!("{power} of {limit} W")),
        load.max_temperature_celsius.map(|celsius| format!("up to {celsius} °C")),
        load.pcie_generation
            .zip(load.pcie_width)
            .map(|(generation, lanes)| format!("PCIe {generation} x{lanes}")),
        (!reasons.is_empty()).then(|| format!("held back by {}", reasons.join(" and "))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
