//! Turning samples into the points of a chart, with gaps as gaps. No SQL.

use std::collections::BTreeMap;

use gpuward_protocol::api::Point;
use gpuward_protocol::{Metric, Unit};

use super::{Millis, timestamp};

/// Samples come every 10 s, so a longer wait than this means that at least two are missing.
const GAP: Millis = 25_000;

pub type Summaries = BTreeMap<Millis, Summary>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Summary {
    pub count: i64,
    pub min: i64,
    pub mean: f64,
    pub max: i64,
}

impl Summary {
    pub fn of(value: i64) -> Self {
        Self { count: 1, min: value, mean: value as f64, max: value }
    }

    pub fn merge(self, other: Self) -> Self {
        let count = self.count + other.count;
        let mean = self.mean + (other.mean - self.mean) * other.count as f64 / count as f64;
        Self { count, min: self.min.min(other.min), mean, max: self.max.max(other.max) }
    }
}

impl From<gpuward_chunks::Summary> for Summary {
    fn from(hour: gpuward_chunks::Summary) -> Self {
        Self { count: hour.count.into(), min: hour.min, mean: hour.mean(), max: hour.max }
    }
}

/// Merges summaries into steps that begin at multiples of `step`, so that a chart does not shimmer as it moves.
pub fn by_step(summaries: impl IntoIterator<Item = (Millis, Summary)>, step: Millis) -> Summaries {
    let mut steps = Summaries::new();
    add(&mut steps, summaries, step);
    steps
}

pub fn add(steps: &mut Summaries, summaries: impl IntoIterator<Item = (Millis, Summary)>, step: Millis) {
    let mut summaries = summaries.into_iter().peekable();
    while let Some((at, mut summary)) = summaries.next() {
        let start = at - at.rem_euclid(step);
        while let Some((_, next)) = summaries.next_if(|(at, _)| (start..start + step).contains(at)) {
            summary = summary.merge(next);
        }
        steps.entry(start).and_modify(|merged| *merged = merged.merge(summary)).or_insert(summary);
    }
}

/// `step` is `None` where each summary is one sample.
pub fn draw(metric: Metric, summaries: &Summaries, step: Option<Millis>) -> Vec<Point> {
    let mut points = Vec::new();
    let mut previous = None;
    for (&at, summary) in summaries {
        // A step's last sample may lie at its very end, so only the time between two steps is known to be empty.
        if let Some(before) = previous.replace(at).filter(|before| at - before - step.unwrap_or(0) > GAP) {
            points.push(Point {
                at: timestamp(before + step.unwrap_or(GAP)),
                value: None,
                min: None,
                max: None,
            });
        }
        let value = if metric.unit() == Unit::Code { summary.max as f64 } else { summary.mean };
        let bound = |raw: i64| step.map(|_| metric.scale(raw as f64));
        points.push(Point {
            at: timestamp(at),
            value: Some(metric.scale(value)),
            min: bound(summary.min),
            max: bound(summary.max),
        });
    }
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(values: &[(i64, i64)]) -> Summaries {
        values.iter().map(|&(second, value)| (second * 1000, Summary::of(value))).collect()
    }

    fn values(points: &[Point]) -> Vec<(i64, Option<f64>)> {
        points.iter().map(|point| (point.at.timestamp(), point.value)).collect()
    }

    #[test]
    fn missing_samples_are_a_gap_and_one_late_sample_is_not() {
        let points = draw(Metric::Power, &samples(&[(0, 1500), (21, 0), (100, 2000)]), None);
        assert_eq!(values(&points), [(0, Some(1.5)), (21, Some(0.0)), (46, None), (100, Some(2.0))]);
    }

    #[test]
    fn a_step_keeps_its_extremes_and_an_empty_one_is_a_gap() {
        let steps = by_step(samples(&[(0, 10), (10, 20), (59, 90), (60, 5), (180, 7)]), 60_000);
        let points = draw(Metric::Utilization, &steps, Some(60_000));
        assert_eq!(values(&points), [(0, Some(40.0)), (60, Some(5.0)), (120, None), (180, Some(7.0))]);
        assert_eq!((points[0].min, points[0].max), (Some(10.0), Some(90.0)));
    }

    #[test]
    fn a_short_step_that_one_late_sample_leaves_empty_is_no_gap() {
        let steps = by_step(samples(&[(14, 1), (31, 2), (90, 3)]), 15_000);
        let points = draw(Metric::Utilization, &steps, Some(15_000));
        assert_eq!(values(&points), [(0, Some(1.0)), (30, Some(2.0)), (45, None), (90, Some(3.0))]);
    }

    #[test]
    fn a_code_is_never_averaged() {
        let steps = by_step(samples(&[(0, 0), (10, 1), (20, 0)]), 60_000);
        assert_eq!(values(&draw(Metric::RemapPending, &steps, Some(60_000))), [(0, Some(1.0))]);
    }
}
