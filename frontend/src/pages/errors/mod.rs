//! The fleet's error history: over time, by code, model, driver and host, and line by line.

mod breakdown;
mod histogram;

use gpuward_protocol::Class;
use gpuward_protocol::api::{Change, ErrorHistory, EventKind};

use super::ROWS;
use crate::data::url::with_query;
use crate::data::{Client, Clock, List, Parameter, Query};
use crate::prelude::*;
use crate::text::Words;
use crate::ui::events::{Within, event_list};
use crate::ui::filters::{FilterBar, button_filter, select_filter, text_filter};
use crate::ui::flow::draw;
use crate::ui::form::{options, options_or};
use crate::ui::layout::{Card, PageHeading};
use crate::ui::range::{Span, TimeRange};
use crate::ui::states::{loaded, notice};
use crate::ui::tags::Tone;
use crate::ui::time;

const WEEK_MINUTES: i64 = 7 * 24 * 60;
/// They have the same names in the address and in the API.
const FILTERS: [&str; 7] = ["search", "host", "code", "kind", "class", "model", "driver"];

pub fn page() -> AnyView {
    let (clock, range, show) = (Clock::current(), TimeRange::new(WEEK_MINUTES), Parameter::new("show"));
    let filters = FILTERS.map(Parameter::new);
    let [search, host, code, kind, class, model, driver] = filters;
    let is_bad_code = move || code.get().is_some() && code.parsed::<u32>().is_none();
    let filtered = move |path: &str| {
        let given = FILTERS.into_iter().zip(filters).filter(|&(name, _)| name != "code" || !is_bad_code());
        with_query(path, &given.map(|(name, filter)| (name, filter.get())).collect::<Vec<_>>())
    };
    // Counting is the dearer of the two, so it waits for the poll and not for each event.
    let history = Query::<ErrorHistory>::load(
        &[],
        move || (filtered("/errors"), range.span.get()),
        move |client: Client, (path, span): (String, Span)| client.get(span.narrow(&path, clock)),
    );
    let events = List::get(&[Change::Events], ROWS, move || {
        let path = if show.get().as_deref() == Some("all") { "/events" } else { "/events?errors=true" };
        range.span.get().narrow(&filtered(path), clock)
    });

    let kinds = EventKind::ALL.iter().map(|kind| (kind.as_str(), kind.words()));
    let classes = Class::ALL.iter().map(|class| (class.as_str(), class.words()));
    let advice = "A code is a number, such as 79. Nothing is filtered by code.";
    let shown =
        (time::zone_note(), button_filter("Show", show, options([("", "Errors"), ("all", "All events")])));
    view! {
        <PageHeading title="Errors">{range.picker()}</PageHeading>
        <div class="error-filters" data-testid="error-filters">
            <FilterBar parameters=filters.to_vec()>
                {text_filter("Search lines and meanings", search)}
                {text_filter("Code", code)}
                {text_filter("Model", model)}
                {text_filter("Driver", driver)}
                {text_filter("Host", host)}
                {select_filter("Kind", kind, options_or("Any kind", kinds))}
                {select_filter("Cause", class, options_or("Any cause", classes))}
            </FilterBar>
        </div>
        {move || is_bad_code().then(|| notice(Tone::Warn, advice))}
        <div class="stack">
            {loaded(history, move |history| (histogram::card(history, range), draw(history, breakdown::cards)).into_any())}
        </div>
        <Card title="Newest first" aside=shown.into_any()>
            {event_list(events, Within::Fleet, "No such events were recorded in this time.")}
        </Card>
    }
}
