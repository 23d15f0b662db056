//! The names and units of the series. Stores and other people's dashboards hold them, so they never change.

use gpuward_protocol::{Metric, Unit};

pub fn name_of(metric: Metric) -> String {
    let unit = match metric.unit() {
        Unit::Percent => "_percent",
        Unit::Mebibytes => "_mebibytes",
        Unit::Celsius => "_celsius",
        Unit::Watts => "_watts",
        Unit::Joules => "_joules",
        Unit::Megahertz => "_megahertz",
        Unit::KibibytesPerSecond => "_kibibytes_per_second",
        Unit::Count | Unit::Code => "",
    };
    format!("gpuward_gpu_{metric}{unit}")
}

/// A series holds the API's unit. This turns one of its values back into what a sample holds.
pub fn raw(metric: Metric, value: f64) -> f64 {
    value * metric.scale(1.0).recip()
}

/// A string in PromQL, whose escapes include all of JSON's that serde writes.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
