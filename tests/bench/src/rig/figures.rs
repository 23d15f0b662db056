//! What a benchmark prints: one line for each figure, and whether it met its target.

use std::fmt::{self, Display};
use std::time::Duration;

#[derive(Default)]
pub struct Figures(Vec<(Option<bool>, String)>);

impl Figures {
    pub fn target(&mut self, is_met: bool, figure: impl Into<String>) {
        self.0.push((Some(is_met), figure.into()));
    }

    /// A figure that has no target.
    pub fn note(&mut self, figure: impl Into<String>) {
        self.0.push((None, figure.into()));
    }

    /// A part that failed is a miss, so that it does not take the other parts' figures with it.
    pub fn or_miss(outcome: anyhow::Result<Self>) -> Self {
        outcome.unwrap_or_else(|error| Self(vec![(Some(false), format!("{error:#}"))]))
    }

    pub fn append(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Adds the figures of one part of a long benchmark, and shows them as progress at once.
    pub fn add_part(&mut self, part: Self) {
        eprint!("{part}");
        self.append(part);
    }

    pub fn all_met(&self) -> bool {
        self.0.iter().all(|(is_met, _)| *is_met != Some(false))
    }
}

impl Display for Figures {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(is_met, figure)| {
            let verdict = is_met.map_or("", |is_met| if is_met { "met" } else { "MISSED" });
            writeln!(formatter, "{verdict:<7} {figure}")
        })
    }
}

/// Times, in order.
pub struct Spread(Vec<Duration>);

impl Spread {
    /// By nearest rank. With no times at all it is endless, so that no target is met by measuring nothing.
    pub fn percentile(&self, percent: usize) -> Duration {
        let rank = (self.0.len() * percent).div_ceil(100);
        self.0.get(rank.saturating_sub(1)).copied().unwrap_or(Duration::MAX)
    }
}

impl FromIterator<Duration> for Spread {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort();
        Self(times)
    }
}

impl Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return formatter.write_str("never seen");
        }
        let [p50, p95, p99, most] = [50, 95, 99, 100].map(|at| self.percentile(at).as_secs_f64() * 1e3);
        write!(formatter, "p50 {p50:.0}, p95 {p95:.0}, p99 {p99:.0}, worst {most:.0} ms of {}", self.0.len())
    }
}
