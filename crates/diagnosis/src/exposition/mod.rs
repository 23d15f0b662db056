//! A host's GPU metrics in Prometheus's text format, under dcgm-exporter's names, units and labels.
//!
//! The server and the agent both render with this, so a site can scrape either.

mod families;
mod labels;
#[cfg(test)]
mod tests;
mod unit;

use std::fmt::Write;

use gpuward_protocol::agent::{Card, Reach, SlotSample, Status};

use self::families::{FAMILIES, Kind};
use self::labels::Labels;
use self::unit::Unit;
use crate::catalogue;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Eight cards give at most 168. Each costs a line of every family, so this bounds the page.
const UNITS_PER_HOST: usize = 512;

pub struct Host<'a> {
    pub name: &'a str,
    pub simulated: bool,
    pub driver_version: Option<&'a str>,
    pub cards: &'a [Card],
    /// `None` while its agent is not reporting.
    pub status: Option<&'a Status>,
    /// Fresh ones only.
    pub samples: &'a [SlotSample],
}

pub fn render(host: &Host) -> String {
    let mut page = Page::default();
    let of_host = Labels::default()
        .with("Hostname", Some(host.name))
        .with("hostname", Some(host.name))
        .with("simulated", host.simulated.then_some("true"));
    let up = f64::from(host.status.is_some());
    page.family("gpuward_agent_up", Kind::Gauge, "Whether the host's agent is running.", [(&of_host, up)]);
    let Some(status) = host.status else { return page.0 };

    let driver = of_host.clone().with("state", Some(status.driver.state.as_str()));
    page.family("gpuward_driver_state", Kind::Gauge, "How NVML as a whole answers.", [(&driver, 1.0)]);
    let answering = host.cards.iter().map(|card| {
        let answers = status.slot(card.pci).is_some_and(|slot| slot.reach == Reach::Answering);
        (of_host.clone().with_card(card), f64::from(answers))
    });
    page.family("gpuward_gpu_answering", Kind::Gauge, "Whether NVML gives the GPU's readings.", answering);

    let units = host.cards.iter().flat_map(|card| Unit::all(host, status, card, &of_host));
    let units: Vec<_> = units.take(UNITS_PER_HOST).collect();
    for family in FAMILIES {
        let series = units.iter().filter_map(|unit| Some((&unit.labels, (family.read)(unit)?)));
        page.family(family.name, family.kind, family.help, series);
    }
    let xids = units.iter().filter_map(last_xid);
    page.family("DCGM_FI_DEV_XID_ERRORS", Kind::Gauge, "The latest Xid, or 0 if none was seen.", xids);
    page.0
}

/// It is the one series that outlasts a GPU's readings, since it says why they stopped.
fn last_xid(unit: &Unit) -> Option<(Labels, f64)> {
    let (code, message) = match unit.last_xid {
        Some(code) => (code, format!("GPU {}", catalogue::xid(code, None).predicate)),
        None if unit.is_read() => (0, "No Error".to_owned()),
        None => return None,
    };
    let labels =
        unit.labels.clone().with("err_code", Some(&code.to_string())).with("err_msg", Some(&message));
    Some((labels, code.into()))
}

#[derive(Default)]
struct Page(String);

impl Page {
    /// A family with no series is left out altogether.
    fn family<L: std::fmt::Display>(
        &mut self,
        name: &str,
        kind: Kind,
        help: &str,
        series: impl IntoIterator<Item = (L, f64)>,
    ) {
        // Writing to a string cannot fail.
        for (place, (labels, value)) in series.into_iter().enumerate() {
            if place == 0 {
                let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
            }
            let _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }
}
