//! What one of the GPUs was doing around the time of the fault, from the agent's 1 s recording.

use chrono::TimeDelta;
use futures_util::future::try_join_all;
use gpuward_protocol::api::{Incident, IncidentDetail, Series};
use gpuward_protocol::{FindingKind, Metric, Timestamp};

use crate::chart::{History, Marker, Window, zoomable};
use crate::data::{Address, Client, Clock, Failure, Parameter, Query, url};
use crate::prelude::*;
use crate::text::format::rfc3339;
use crate::text::gpu_name;
use crate::ui::filters::select_filter;
use crate::ui::flow::draw;
use crate::ui::form::Options;
use crate::ui::layout::{Card, dim};
use crate::ui::links::link;
use crate::ui::range::{Span, TimeRange};
use crate::ui::states::loaded;

const METRICS: [Metric; 3] = [Metric::Utilization, Metric::Power, Metric::Temperature];
/// As much as an agent records. With `AFTER` it is few enough seconds for the server to give each sample.
const BEFORE: TimeDelta = TimeDelta::minutes(10);
const AFTER: TimeDelta = TimeDelta::minutes(3);

pub fn card(detail: Memo<IncidentDetail>) -> AnyView {
    let (clock, address, range) = (Clock::current(), Address::current(), TimeRange::new(0));
    let chosen = Parameter::new("gpu");
    let question = move || {
        let (detail, chosen) = (detail.read(), chosen.get());
        let gpu = detail.gpus.iter().find(|gpu| Some(&gpu.id) == chosen.as_ref()).or(detail.gpus.first());
        let marker = Marker { at: detail.incident.opened_at, label: label(&detail.incident) };
        (gpu.map(|gpu| gpu.id.clone()).unwrap_or_default(), marker, range.span.get())
    };
    let history = Query::load(&[], question, move |client, (gpu, fault, span): (String, Marker, Span)| {
        let window = match span {
            Span::Fixed(window) => window,
            Span::Last { .. } => around(fault.at, clock.now_untracked()),
        };
        fetch(client, gpu, window, fault)
    });

    let gpus = Memo::new(move |_| {
        let detail = detail.read();
        detail.gpus.iter().map(|gpu| (gpu.id.clone(), gpu_name(gpu.index, gpu.pci))).collect::<Options>()
    });
    let choice = draw(gpus, move |gpus| match gpus.as_slice() {
        [(_, only)] => dim(only),
        _ => select_filter("GPU", chosen, gpus.clone()),
    });
    let back = move || {
        let is_zoomed = matches!(range.span.get(), Span::Fixed(_));
        is_zoomed.then(|| link(address.following(&[("from", ""), ("to", "")]), "Back to the fault"))
    };
    let content = move |history| (zoomable(history, range), draw(history, provenance)).into_any();
    view! { <Card title="Before and after" aside=(back, choice).into_any()>{loaded(history, content)}</Card> }
}

async fn fetch(client: Client, gpu: String, window: Window, fault: Marker) -> Result<History, Failure> {
    let path = format!("{}/series", url::gpu(&gpu));
    let series = METRICS.map(|metric| {
        let parameters =
            [("metric", metric.to_string()), ("from", rfc3339(window.from)), ("to", rfc3339(window.to))];
        client.get(url::with_query(&path, &parameters.map(|(name, value)| (name, Some(value)))))
    });
    Ok(History::of(window, try_join_all(series).await?, vec![fault]))
}

fn provenance(history: &History) -> AnyView {
    let mut series = history.charts.iter().flat_map(|chart| &chart.lines).map(|line| &line.series);
    let words = "Where the agent’s recording reaches, there is one sample a second.";
    let is_recorded = history.markers.first().is_some_and(|fault| series.any(|it| is_dense(it, fault.at)));
    is_recorded.then(|| view! { <small data-testid="recording">{words}</small> }).into_any()
}

/// Whether the last seconds before the fault have more samples than ordinary reports bring.
fn is_dense(series: &Series, fault: Timestamp) -> bool {
    let last = fault - TimeDelta::seconds(10)..=fault;
    series.points.iter().filter(|point| point.value.is_some() && last.contains(&point.at)).count() >= 4
}

fn around(fault: Timestamp, now: Timestamp) -> Window {
    Window { from: fault - BEFORE, to: now.clamp(fault, fault + AFTER) }
}

fn label(incident: &Incident) -> String {
    match (incident.kind, incident.code) {
        (FindingKind::Xid, Some(code)) => format!("Xid {code}"),
        (FindingKind::Sxid, Some(code)) => format!("SXid {code}"),
        (FindingKind::Threshold | FindingKind::IdleHolder, _) => "Rule".to_owned(),
        (_, Some(code)) => format!("Error {code}"),
        (_, None) => "Fault".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_holds_the_fault_and_does_not_run_into_the_future() {
        let fault = "2026-12-25T03:00:00Z".parse().unwrap();
        let shown_after =
            |minutes| (around(fault, fault + TimeDelta::minutes(minutes)).to - fault).num_minutes();
        assert_eq!([-1, 2, 600].map(shown_after), [0, 2, 3]);
    }
}
