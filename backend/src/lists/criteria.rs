//! The filters that the lists share. A host passes those on GPUs if one of its GPUs passes them all.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use gpuward_protocol::api::{GpuState, UpgradeStage};
use serde::Deserialize;
use utoipa::IntoParams;

use super::upgrade::stage_of;
use crate::census::{Gpu, Host};
use crate::error::{Error, Result};
use crate::http::Query;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfHosts {
    /// `key=value`, or a key with any value.
    label: Option<String>,
    /// The version of the driver that is loaded, or `unknown`.
    driver: Option<String>,
    /// The version of the driver on disk.
    installed: Option<String>,
    /// The version of the driver's libraries.
    library: Option<String>,
    /// Whether those three differ.
    mismatched: Option<bool>,
    kernel: Option<String>,
    /// The agent's version.
    agent: Option<String>,
    reporting: Option<bool>,
    /// How far the host has come towards the driver `target`.
    #[param(inline)]
    stage: Option<UpgradeStage>,
    /// A driver's version, such as `580.65.06`.
    pub target: Option<String>,
}

#[derive(Default, PartialEq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfGpus {
    #[param(inline)]
    state: Option<GpuState>,
    /// A GPU's whole model name, or `unknown`.
    model: Option<String>,
    vbios: Option<String>,
    /// Whether it is expected and cannot be found.
    missing: Option<bool>,
    /// Someone with a process on the GPU. For a pod, its namespace.
    user: Option<String>,
    /// The least free memory. It leaves out the GPUs that are out of service.
    min_free_gib: Option<f64>,
    /// In percent.
    min_utilization: Option<f64>,
    max_utilization: Option<f64>,
    /// In °C.
    min_temperature: Option<f64>,
    /// In watts.
    min_power: Option<f64>,
}

pub struct Criteria(pub OfHosts, pub OfGpus);

impl<S: Sync> FromRequestParts<S> for Criteria {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(of_hosts) = Query::<OfHosts>::from_request_parts(parts, state).await?;
        let Query(of_gpus) = Query::from_request_parts(parts, state).await?;
        if of_hosts.stage.is_some() && of_hosts.target.is_none() {
            return Err(Error::invalid("`stage` needs a `target`."));
        }
        Ok(Self(of_hosts, of_gpus))
    }
}

impl Criteria {
    pub fn admit(&self, host: &Host) -> bool {
        self.0.admit(host) && (self.1 == OfGpus::default() || host.gpus().any(|gpu| self.1.admit(&gpu)))
    }
}

impl OfHosts {
    pub fn admit(&self, host: &Host) -> bool {
        let target = self.target.as_deref().unwrap_or_default().trim();
        self.label.as_deref().is_none_or(|label| has_label(host, label))
            && is_named(&self.driver, &host.loaded_version)
            && is_named(&self.installed, &host.installed_version)
            && is_named(&self.library, &host.library_version)
            && is_named(&self.kernel, &host.kernel)
            && is_named(&self.agent, &host.agent_version)
            && self.reporting.is_none_or(|reporting| reporting == host.reporting)
            && self.mismatched.is_none_or(|mismatched| mismatched == host.is_mismatched())
            && self.stage.is_none_or(|stage| stage == stage_of(host, target))
    }
}

impl OfGpus {
    pub fn admit(&self, gpu: &Gpu) -> bool {
        let reaches =
            |reading: Option<i32>, least| reading.is_some_and(|reading| f64::from(reading) >= least);
        let has_room = |gib: f64| {
            gpu.memory_free_mib().is_some_and(|mib| mib as f64 >= 1024.0 * gib)
                && gpu.state() != GpuState::OutOfService
        };
        self.state.is_none_or(|state| state == gpu.state())
            && self.missing.is_none_or(|missing| missing == gpu.is_missing())
            && is_named(&self.model, &gpu.model)
            && is_named(&self.vbios, &gpu.vbios)
            && self.user.as_ref().is_none_or(|user| gpu.users().contains(user))
            && self.min_free_gib.is_none_or(has_room)
            && self.min_utilization.is_none_or(|least| reaches(gpu.readings().utilization, least))
            && self
                .max_utilization
                .is_none_or(|most| gpu.readings().utilization.is_some_and(|it| f64::from(it) <= most))
            && self.min_temperature.is_none_or(|least| reaches(gpu.readings().temperature, least))
            && self.min_power.is_none_or(|least| reaches(gpu.readings().power, least))
    }
}

/// How the filters and the tallies name a model or a version that could not be read.
pub fn or_unknown(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or("unknown")
}

fn is_named(wanted: &Option<String>, name: &Option<String>) -> bool {
    wanted.as_deref().is_none_or(|wanted| wanted == or_unknown(name))
}

/// An agent's label can have `=` in its key too.
fn has_label(host: &Host, label: &str) -> bool {
    let is_split_at = |(place, _): (usize, _)| {
        host.labels.get(&label[..place]).is_some_and(|value| *value == label[place + 1..])
    };
    host.labels.contains_key(label) || label.match_indices('=').any(is_split_at)
}

/// Where `part` begins in `text`, whatever the case of its Latin letters.
pub fn place_in(text: &str, part: &str) -> Option<usize> {
    match part.len() {
        0 => Some(0),
        length => {
            text.as_bytes().windows(length).position(|window| window.eq_ignore_ascii_case(part.as_bytes()))
        }
    }
}
