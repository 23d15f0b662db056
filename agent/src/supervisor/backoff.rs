//! Waits that double, with jitter so that a fleet does not come back in step.

use std::time::Duration;

use crate::uplink::Failure;

/// A proxy's mistake must not silence a host for longer.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone)]
pub(super) struct Backoff {
    shortest: Duration,
    longest: Duration,
    current: Duration,
}

impl Backoff {
    pub const fn new(shortest: Duration, longest: Duration) -> Self {
        Self { shortest, longest, current: shortest }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = jitter(self.current);
        self.current = (self.current * 2).min(self.longest);
        delay
    }

    /// The next delay or, if that is longer, once to twice the time that the failure's answer asked for.
    pub fn delay_after(&mut self, failure: &Failure) -> Duration {
        let asked = failure.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        self.next_delay().max(jitter(2 * asked))
    }

    pub fn reset(&mut self) {
        self.current = self.shortest;
    }
}

/// Between a half of `delay` and the whole.
pub(super) fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(rand::random_range(0.5..=1.0))
}
