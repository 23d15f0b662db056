//! Metrics that are the difference between two readings.

use std::time::{Duration, Instant};

use gpuward_protocol::Metric;
use nvml_wrapper::error::NvmlError;

use super::errors::{is_unsupported, optional};
use super::metrics::UNSUPPORTED_PAUSE;
use super::sources::{COSTLY_PAUSE, Values};

/// The first rate comes a round after the first reading. NVML wants its samples over 100 ms apart.
const FIRST_WINDOW: Duration = Duration::from_millis(500);
/// A mean over a longer time, as after a hang, must not pass for the present.
const LONGEST_WINDOW: Duration = Duration::from_secs(30);

pub struct Rate<Reading> {
    previous: Option<(Instant, Reading)>,
    values: Values,
    not_before: Option<Instant>,
}

impl<Reading> Default for Rate<Reading> {
    fn default() -> Self {
        Self { previous: None, values: Values::new(), not_before: None }
    }
}

impl<Reading> Rate<Reading> {
    /// The values of the last window, after ending it if it is due. Only the loss of the card is an error.
    pub fn read(
        &mut self,
        now: Instant,
        take: impl FnOnce() -> Result<Reading, NvmlError>,
        compare: impl FnOnce(&Reading, &Reading, Duration) -> Result<Values, NvmlError>,
    ) -> Result<&[(Metric, i64)], NvmlError> {
        if self.not_before.is_some_and(|at| now < at) {
            return Ok(&self.values);
        }
        let previous = std::mem::take(self).previous.filter(|(at, _)| now - *at <= LONGEST_WINDOW);
        let taken = take();
        let pause = match (&taken, &previous) {
            (Err(error), _) if is_unsupported(error) => UNSUPPORTED_PAUSE,
            (Ok(_), None) => FIRST_WINDOW,
            _ => COSTLY_PAUSE,
        };
        self.not_before = Some(now + pause);
        if let Some(reading) = optional(taken)? {
            if let Some((at, before)) = previous {
                self.values = optional(compare(&before, &reading, now - at))?.unwrap_or_default();
            }
            self.previous = Some((now, reading));
        }
        Ok(&self.values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_needs_two_readings_in_a_row_that_are_not_far_apart() {
        let (start, mut rate) = (Instant::now(), Rate::default());
        let mut at = |seconds, reading: Result<i64, NvmlError>| {
            let per_second = |before: &i64, after: &i64, window: Duration| {
                Ok(vec![(Metric::NvlinkSent, (after - before) / window.as_secs().cast_signed())])
            };
            let values = rate.read(start + Duration::from_secs(seconds), || reading, per_second).unwrap();
            values.first().map(|&(_, value)| value)
        };
        assert_eq!(
            [at(0, Ok(100)), at(1, Ok(107)), at(2, Ok(999)), at(11, Ok(127))],
            [None, Some(7), Some(7), Some(2)]
        );
        assert_eq!(
            [at(21, Err(NvmlError::Unknown)), at(31, Ok(200)), at(32, Ok(205))],
            [None, None, Some(5)]
        );
        assert_eq!([at(90, Ok(300)), at(91, Ok(303))], [None, Some(3)]);
        assert_eq!([at(101, Err(NvmlError::NotSupported)), at(111, Ok(1)), at(112, Ok(2))], [None; 3]);
    }
}
