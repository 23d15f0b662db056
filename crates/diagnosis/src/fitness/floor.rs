//! The least that a working card of each model gives. It catches a crippled card, and peers catch a slow one.

use std::collections::HashMap;
use std::sync::LazyLock;

use gpuward_protocol::api::Figure;

use super::trial::Trial;
use crate::catalogue::{cell, rows};

const MEMORY_SHARE: f64 = 0.4;
/// Small cards run into their power limit, and the kernels for older cards are not tuned.
const ARITHMETIC_SHARE: f64 = 0.1;
/// Of the link's own rate. A virtual machine may copy through bounce buffers, or encrypt.
const LINK_SHARE: f64 = 0.05;

struct Datasheet {
    memory_gb_per_s: f64,
    tensor_tflops: f64,
    ordinary_tflops: f64,
    watts: f64,
    always_has_nvlink: bool,
}

static DATASHEETS: LazyLock<HashMap<&str, Datasheet>> = LazyLock::new(|| {
    let read = |[model, memory, tensor, ordinary, watts, nvlink]: [&'static str; 6]| {
        let datasheet = Datasheet {
            memory_gb_per_s: cell(memory),
            tensor_tflops: cell(tensor),
            ordinary_tflops: cell(ordinary),
            watts: cell(watts),
            always_has_nvlink: cell(nvlink),
        };
        (model, datasheet)
    };
    rows(include_str!("../../data/models.txt")).map(read).collect()
});

fn datasheet(trial: &Trial) -> Option<&'static Datasheet> {
    DATASHEETS.get(trial.setting.model.as_deref()?)
}

pub(super) fn is_known(trial: &Trial) -> bool {
    datasheet(trial).is_some()
}

pub(super) fn always_has_nvlink(trial: &Trial) -> bool {
    datasheet(trial).is_some_and(|datasheet| datasheet.always_has_nvlink)
}

pub(super) fn floor(trial: &Trial, figure: Figure) -> Option<u64> {
    let datasheet = datasheet(trial)?;
    // Speed falls more slowly than power does, so this errs on the card's side.
    let power =
        trial.load(|load| load.power_limit_watts).map_or(1.0, |limit| f64::from(limit) / datasheet.watts);
    let of_peak = |thousands: f64, share: f64| thousands * 1000.0 * share * power.min(1.0);
    let floor = match figure {
        Figure::Memory => of_peak(datasheet.memory_gb_per_s, MEMORY_SHARE),
        Figure::Tensor => of_peak(datasheet.tensor_tflops, ARITHMETIC_SHARE),
        Figure::Ordinary => of_peak(datasheet.ordinary_tflops, ARITHMETIC_SHARE),
        // At worst every GPU of the host is behind one switch.
        Figure::HostToDevice | Figure::DeviceToHost => {
            trial.link_mb_per_s()? as f64 * LINK_SHARE / f64::from(trial.setting.gpus_in_host.max(1))
        }
        Figure::Peer | Figure::Clock => return None,
    };
    Some(floor.round() as u64)
}
