//! The lines are SVG that stretches to fit. The text is HTML laid over it, so that it never does.

use super::scale::ceiling;
use super::shape::{Shape, common_gaps, highest, place_markers};
use super::{Chart, History, Window};
use crate::prelude::*;
use crate::text::format;

/// How many lines the style sheet can tell apart.
const PENS: usize = 8;

/// How each of a chart's lines is drawn: with a numbered pen, or in grey.
pub fn pens(chart: &Chart) -> Vec<Option<usize>> {
    let is_a_crowd = chart.lines.len() > PENS || chart.lines.iter().any(|line| line.stands_out);
    let mut pens = 0..PENS;
    chart.lines.iter().map(|line| if line.stands_out || !is_a_crowd { pens.next() } else { None }).collect()
}

pub fn pen_class(pen: Option<usize>) -> String {
    pen.map_or_else(|| "line crowd".to_owned(), |pen| format!("line pen-{pen}"))
}

pub fn plot(chart: &Chart, window: Window) -> AnyView {
    const ROOM_FOR_LABEL: f64 = 18.0;
    let unit = chart.metric.unit();
    let all = chart.lines.iter().map(|line| &line.series).chain(&chart.peers);
    let top = ceiling(all.map(highest).fold(0.0, f64::max), unit);

    let gaps = common_gaps(&chart.lines, window).into_iter().map(|gap| {
        let (from, to) = (window.position(gap.from), window.position(gap.to));
        let label = (to - from >= ROOM_FOR_LABEL).then_some("no data");
        view! { <span class="gap" style:left=percent(from) style:width=percent(to - from)>{label}</span> }
    });
    let levels = [0.0, 50.0, 100.0].map(|height| {
        let label = format::quantity(top * height / 100.0, unit);
        view! { <span class="level" style:bottom=percent(height)><span>{label}</span></span> }
    });
    // A label at the very end would stick out of its card.
    let ticks = window.ticks().into_iter().filter(|&(position, _)| position < 97.0);
    let ticks = ticks
        .map(|(position, label)| view! { <span class="time" style:left=percent(position)>{label}</span> });

    let peers = chart
        .peers
        .as_ref()
        .map(|peers| view! { <path class="peers" d=Shape::of(peers, window, top).band /> });
    let (mut crowd, mut named) = (Vec::new(), Vec::new());
    for (line, pen) in chart.lines.iter().zip(pens(chart)) {
        let shape = Shape::of(&line.series, window, top);
        if chart.lines.len() == 1 {
            crowd.push(view! { <path class="band" d=shape.band /> });
        }
        let layer = if pen.is_some() { &mut named } else { &mut crowd };
        layer.push(view! { <path class=pen_class(pen) d=shape.line /> });
    }
    view! {
        <div aria-hidden="true">{levels}{ticks.collect_view()}</div>
        {gaps.collect_view()}
        <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">{peers}{crowd}{named}</svg>
    }
}

pub fn markers(history: &History) -> AnyView {
    let placed = place_markers(&history.markers, &history.notes, history.window).into_iter();
    let markers = placed.map(|placed| {
        view! {
            <span
                class="marker"
                class:note=!placed.is_fault
                class:late={placed.position > 80.0}
                style:left=percent(placed.position)
                title=placed.label
            >
                <span>{placed.has_room.then_some(placed.label)}</span>
            </span>
        }
    });
    markers.collect_view()
}

pub fn percent(position: f64) -> String {
    format!("{position:.2}%")
}
