//! Reads the sources that are due, and joins them into one sample.

use std::time::{Duration, Instant};

use gpuward_protocol::{Metric, Sample};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::errors::{fatal, is_unsupported};
use super::fields;
use super::gpu::LastQuestion;
use super::sources::{FIELDS, SOURCES, Values};
use crate::sampler::GpuError;

/// What is unsupported can come to be supported, as an NVLink does once it has trained.
pub const UNSUPPORTED_PAUSE: Duration = Duration::from_secs(600);
const FIELDS_NAME: &str = "error counters";

#[derive(Default)]
pub struct Metrics {
    sources: [Latest; SOURCES.len()],
    fields: [Latest; FIELDS.len()],
}

/// The outcome of the last read of one source or field. After a failed read it has no values.
#[derive(Default)]
struct Latest {
    values: Values,
    not_before: Option<Instant>,
}

/// How the reads of one round went.
#[derive(Default)]
struct Tally {
    answered: bool,
    first_error: Option<GpuError>,
}

impl Metrics {
    pub fn read(
        &mut self,
        device: &Device,
        profile: &[(Metric, i64)],
        last_question: &LastQuestion,
    ) -> Result<Sample, GpuError> {
        if let Err(error) = self.refresh(device, profile, last_question) {
            *self = Self::default();
            return Err(error);
        }
        let values = self.sources.iter().chain(&self.fields).flat_map(|latest| &latest.values);
        // A card with no sensor on its memory says that it is at 0 °C.
        Ok(values.copied().filter(|&value| value != (Metric::MemoryTemperature, 0)).collect())
    }

    fn refresh(
        &mut self,
        device: &Device,
        profile: &[(Metric, i64)],
        last_question: &LastQuestion,
    ) -> Result<(), GpuError> {
        let now = Instant::now();
        let mut tally = Tally::default();
        for (source, latest) in SOURCES.iter().zip(&mut self.sources).filter(|(_, latest)| latest.is_due(now))
        {
            if profile.iter().any(|&(metric, _)| source.replaced_by == Some(metric)) {
                *latest = Latest::default();
                continue;
            }
            last_question.set(source.name);
            let result = (source.read)(device);
            // Only what is read in every round may vouch for a GPU, or a failing one would flap.
            if source.pause.is_zero() || result.is_err() {
                tally.count(source.name, result.as_ref().err())?;
            }
            latest.keep(result, now, source.pause);
        }
        last_question.set(FIELDS_NAME);
        self.refresh_fields(device, now, &mut tally)?;
        tally.first_error.filter(|_| !tally.answered).map_or(Ok(()), Err)
    }

    fn refresh_fields(&mut self, device: &Device, now: Instant, tally: &mut Tally) -> Result<(), GpuError> {
        let due: Vec<_> =
            FIELDS.iter().zip(&mut self.fields).filter(|(_, latest)| latest.is_due(now)).collect();
        if due.is_empty() {
            return Ok(());
        }
        match fields::read(device, due.iter().map(|((_, id), _)| *id)) {
            Ok(results) => {
                for (((metric, _), latest), result) in due.into_iter().zip(results) {
                    tally.count(FIELDS_NAME, result.as_ref().err())?;
                    latest.keep(result.map(|value| vec![(*metric, value.into())]), now, Duration::ZERO);
                }
            }
            Err(error) => {
                tally.count(FIELDS_NAME, Some(&error))?;
                due.into_iter().for_each(|(_, latest)| latest.forget(&error, now, Duration::ZERO));
            }
        }
        Ok(())
    }
}

impl Latest {
    fn is_due(&self, now: Instant) -> bool {
        self.not_before.is_none_or(|at| now >= at)
    }

    fn keep(&mut self, result: Result<Values, NvmlError>, now: Instant, pause: Duration) {
        match result {
            Ok(values) => *self = Self { values, not_before: Some(now + pause) },
            Err(error) => self.forget(&error, now, pause),
        }
    }

    fn forget(&mut self, error: &NvmlError, now: Instant, pause: Duration) {
        let pause = if is_unsupported(error) { UNSUPPORTED_PAUSE } else { pause };
        *self = Self { values: Values::new(), not_before: Some(now + pause) };
    }
}

impl Tally {
    /// A lost GPU ends the round. Any other error costs one metric, unless nothing at all answers.
    fn count(&mut self, name: &str, error: Option<&NvmlError>) -> Result<(), GpuError> {
        match error {
            None => self.answered = true,
            Some(error @ NvmlError::GpuLost) => return Err(fatal(name, error)),
            Some(error) if is_unsupported(error) => {}
            Some(error) => drop(self.first_error.get_or_insert_with(|| fatal(name, error))),
        }
        Ok(())
    }
}
