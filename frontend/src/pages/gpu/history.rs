//! A card's charts. The range and the choice of metrics are kept in the address.

use futures_util::future::try_join;
use gpuward_protocol::Metric;
use gpuward_protocol::api::{Change, EventRecord, GpuDetail, HostEntry, Page, PeerScope, Placement};

use crate::chart::{History, Marker, Window, zoomable};
use crate::data::url::{self, with_query};
use crate::data::{Client, Clock, Failure, Parameter, Query};
use crate::prelude::*;
use crate::text::format::{count, rfc3339};
use crate::text::{Words, fault_name};
use crate::ui::layout::Card;
use crate::ui::range::TimeRange;
use crate::ui::states::loaded;

const USUAL: [Metric; 5] =
    [Metric::Utilization, Metric::MemoryUsed, Metric::Power, Metric::Temperature, Metric::SmClock];
/// Their numbers are names, and have no place on an axis.
const UNCHARTED: [Metric; 2] = [Metric::ThrottleReasons, Metric::RecoveryAction];

#[derive(PartialEq)]
struct Past {
    history: History,
    /// Which cards the band is of.
    peers: String,
}

pub fn card(detail: Memo<GpuDetail>) -> AnyView {
    let (clock, range, parameter) = (Clock::current(), TimeRange::new(60), Parameter::new("metrics"));
    let metrics = Memo::new(move |_| chosen(&parameter.get().unwrap_or_default()));
    let past = Query::load(
        &[Change::Incidents],
        move || (range.span.get(), metrics.get()),
        move |client, (span, metrics)| {
            let detail = detail.read_untracked();
            let (gpu, stay) = (detail.gpu.id.clone(), detail.placements.first().cloned());
            fetch(client, gpu, stay, metrics, span.at(clock.now_untracked()))
        },
    );
    let content = move |past: Memo<Past>| {
        view! {
            {zoomable(Memo::new(move |_| past.read().history.clone()), range)}
            <small data-testid="peers">{move || past.read().peers.clone()}</small>
        }
    };
    view! {
        <Card title="History" aside=range.picker()>
            <details class="metric-choice">
                <summary data-testid="choose-metrics">"Choose the metrics"</summary>
                <div>{choices(parameter, metrics)}</div>
            </details>
            {loaded(past, content)}
        </Card>
    }
}

fn chartable() -> impl Iterator<Item = Metric> {
    Metric::ALL.iter().copied().filter(|metric| !UNCHARTED.contains(metric))
}

/// From names with commas between them.
fn chosen(names: &str) -> Vec<Metric> {
    let mut metrics = Vec::new();
    for name in names.split(',') {
        metrics.extend(chartable().find(|metric| metric.as_str() == name && !metrics.contains(metric)));
    }
    if metrics.is_empty() { USUAL.to_vec() } else { metrics }
}

fn choices(parameter: Parameter, metrics: Memo<Vec<Metric>>) -> AnyView {
    let choice = |metric: Metric| {
        let is_shown = move || metrics.read().contains(&metric);
        let toggle = move |_| {
            let shown = metrics.read();
            let kept = shown.iter().copied().filter(|&other| other != metric);
            let names: Vec<_> = kept.chain((!is_shown()).then_some(metric)).map(Metric::as_str).collect();
            parameter.set(&names.join(","));
        };
        let is_the_last = move || *metrics.read() == [metric];
        view! {
            <label class="check" data-testid="metric" data-metric=metric.as_str()>
                <input type="checkbox" prop:checked=is_shown disabled=is_the_last on:change=toggle />{metric.label()}
            </label>
        }
    };
    chartable().map(choice).collect_view()
}

async fn fetch(
    client: Client,
    gpu: String,
    stay: Option<Placement>,
    metrics: Vec<Metric>,
    window: Window,
) -> Result<Past, Failure> {
    let parameters =
        [("gpu", Some(gpu.clone())), ("from", Some(rfc3339(window.from))), ("to", Some(rfc3339(window.to)))];
    let errors = client.get::<Page<EventRecord>>(with_query("/events?errors=true", &parameters));
    let (mut history, errors) = try_join(History::fetch(client, &gpu, &metrics, window), errors).await?;
    let fault = |event: &EventRecord| Marker { at: event.at, label: fault_name(event.kind, event.code) };
    history.markers = errors.items.iter().rev().map(fault).collect();
    if let Some(stay) = stay {
        history.notes = changes(client, &stay).await?;
    }
    let peers = match history.add_peers(client, &gpu).await {
        // The card's own lines are worth showing without them.
        Err(failure) => format!("Its peers could not be read. {failure}"),
        Ok((_, 0)) => "No other card of this model is there to compare it with.".to_owned(),
        Ok((scope, peers)) => {
            let place = match scope {
                PeerScope::Host => "on its host",
                PeerScope::Fleet => "in a sample of the fleet",
            };
            format!(
                "Peers: the grey band spans {} of this model {place}, busy or not.",
                count(peers, "other card")
            )
        }
    };
    Ok(Past { history, peers })
}

/// What changed on its host while it was there.
async fn changes(client: Client, stay: &Placement) -> Result<Vec<Marker>, Failure> {
    let entries: Page<HostEntry> =
        client.get(format!("{}/timeline?topic=change", url::host(&stay.host))).await?;
    let was_there =
        |entry: &&HostEntry| entry.at >= stay.since && stay.until.is_none_or(|until| entry.at <= until);
    let note = |entry: &HostEntry| Marker {
        at: entry.at,
        label: entry.kind.map_or("Host changed", Words::words).to_owned(),
    };
    Ok(entries.items.iter().filter(was_there).map(note).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_names_each_metric_once_and_nonsense_gives_the_usual() {
        assert_eq!(chosen("power,x,fan_speed,power,throttle_reasons"), [Metric::Power, Metric::FanSpeed]);
        assert_eq!(chosen("x"), USUAL);
    }
}
