//! NVLink state, errors and traffic, summed over a card's links.

use std::time::Instant;

use gpuward_protocol::Metric;
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::sys_exports::field_id as id;

use super::errors::is_unsupported;
use super::fields::{self, Field, Value};
use super::rate::Rate;
use super::sources::Values;

/// Each metric, the field that totals it before Hopper, and the field that gives it for one link since.
const ERRORS: [(Metric, u32, u32); 3] = [
    (
        Metric::NvlinkCrcErrors,
        id::NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    ),
    (
        Metric::NvlinkReplayErrors,
        id::NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    ),
    (
        Metric::NvlinkRecoveryErrors,
        id::NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    ),
];

/// The link that stands for all of them, in the fields that count traffic.
const ALL_LINKS: u32 = u32::MAX;

/// From the counters of the data sent and received, which are in KiB.
#[derive(Default)]
pub struct Traffic(Rate<Vec<Value>>);

impl Traffic {
    pub fn read(&mut self, device: &Device) -> Result<&[(Metric, i64)], NvmlError> {
        let ids = [id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX];
        let take = || {
            count(device).and_then(|_| fields::read_all(device, ids.map(|id| Field { id, link: ALL_LINKS })))
        };
        self.0.read(Instant::now(), take, |before, after, window| {
            let moved =
                before.iter().zip(after).map(|(&before, &after)| i64::from(after) - i64::from(before));
            // A counter that fell was reset.
            let moved = [Metric::NvlinkSent, Metric::NvlinkReceived]
                .into_iter()
                .zip(moved)
                .filter(|&(_, kib)| kib >= 0);
            Ok(moved
                .map(|(metric, kib)| (metric, (kib as f64 / window.as_secs_f64()).round() as i64))
                .collect())
        })
    }
}

/// How many links the card has. A card with none does not support NVLink.
pub fn count(device: &Device) -> Result<u32, NvmlError> {
    let values = fields::read_all(device, [id::NVML_FI_DEV_NVLINK_LINK_COUNT])?;
    let count = values.into_iter().find_map(|count| u32::try_from(i64::from(count)).ok());
    count.filter(|&count| count > 0).ok_or(NvmlError::NotSupported)
}

pub fn active(device: &Device) -> Result<Values, NvmlError> {
    let states = (0..count(device)?).map(|link| device.link_wrapper_for(link).is_active().map(i64::from));
    Ok(vec![(Metric::NvlinksActive, sum(states)?)])
}

pub fn errors(device: &Device) -> Result<Values, NvmlError> {
    let links = count(device)?;
    let mut values = Values::new();
    for (metric, total, of_one_link) in ERRORS {
        let mut count = sum_fields(device, [Field::from(total)]);
        if count.as_ref().is_err_and(is_unsupported) {
            count = sum_fields(device, (0..links).map(|link| Field { id: of_one_link, link }));
        }
        values.extend(count.ok().map(|count| (metric, count)));
    }
    Ok(values)
}

fn sum_fields(device: &Device, fields: impl IntoIterator<Item = Field>) -> Result<i64, NvmlError> {
    sum(fields::read(device, fields)?.into_iter().map(|value| value.map(i64::from)))
}

/// A link that is not wired up is unsupported, and adds nothing. Any other error would make the sum a lie.
fn sum(links: impl Iterator<Item = Result<i64, NvmlError>>) -> Result<i64, NvmlError> {
    let values: Vec<i64> =
        links.filter(|link| !link.as_ref().is_err_and(is_unsupported)).collect::<Result<_, _>>()?;
    values.into_iter().reduce(i64::saturating_add).ok_or(NvmlError::NotSupported)
}
