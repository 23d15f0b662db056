//! A stretch of time in the address: `range=6h` up to the present, or a fixed `from` and `to`.

use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use leptos::ev::SubmitEvent;

use super::dialog::dialog;
use super::form::{Field, options, segments};
use super::states::problem;
use crate::chart::Window;
use crate::data::url::with_query;
use crate::data::{Address, Clock, Parameter};
use crate::prelude::*;
use crate::text::format::rfc3339;

/// Each one's name in the address, its label and its length in minutes.
const PRESETS: [(&str, &str, i64); 6] = [
    ("15m", "15 min", 15),
    ("1h", "1 h", 60),
    ("6h", "6 h", 6 * 60),
    ("24h", "24 h", 24 * 60),
    ("7d", "7 d", 7 * 24 * 60),
    ("30d", "30 d", 30 * 24 * 60),
];
const CUSTOM: &str = "custom";

/// It does not change as time passes, so it can be a query's question.
#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    Last { minutes: i64 },
    Fixed(Window),
}

impl Span {
    pub fn at(self, now: Timestamp) -> Window {
        match self {
            Self::Last { minutes } => Window { from: now - TimeDelta::minutes(minutes), to: now },
            Self::Fixed(window) => window,
        }
    }

    /// `path` with `from` and `to`. A span up to the present has no end, so that new entries join it.
    pub fn narrow(self, path: &str, clock: Clock) -> String {
        let window = self.at(clock.now_untracked());
        let to = matches!(self, Self::Fixed(_)).then(|| rfc3339(window.to));
        with_query(path, &[("from", Some(rfc3339(window.from))), ("to", to)])
    }
}

#[derive(Clone, Copy)]
pub struct TimeRange {
    pub span: Memo<Span>,
    address: Address,
}

impl TimeRange {
    pub fn new(default_minutes: i64) -> Self {
        let [range, from, to] = ["range", "from", "to"].map(Parameter::new);
        let span = Memo::new(move |_| match (from.parsed(), to.parsed(), range.get().unwrap_or_default()) {
            (Some(from), Some(to), _) if from < to => Span::Fixed(Window { from, to }),
            (.., name) => {
                let preset = PRESETS.iter().find(|preset| preset.0 == name);
                Span::Last { minutes: preset.map_or(default_minutes, |preset| preset.2) }
            }
        });
        Self { span, address: Address::current() }
    }

    /// The browser's back button undoes it.
    pub fn fix(self, window: Window) {
        self.go("", &rfc3339(window.from), &rfc3339(window.to));
    }

    pub fn picker(self) -> AnyView {
        let is_open = RwSignal::new(false);
        let chosen = Memo::new(move |_| {
            let preset = PRESETS.iter().find(|preset| self.span.get() == Span::Last { minutes: preset.2 });
            preset.map_or(CUSTOM, |preset| preset.0).to_owned()
        });
        let choose = move |name: &str| if name == CUSTOM { is_open.set(true) } else { self.go(name, "", "") };
        let choices = options(PRESETS.iter().map(|preset| (preset.0, preset.1)).chain([(CUSTOM, "Other…")]));
        view! {
            {segments("Time range", choices, chosen, choose)}
            {dialog("Choose a time range", is_open, move || self.form(is_open))}
        }
    }

    fn go(self, range: &str, from: &str, to: &str) {
        self.address.go(&self.address.with(&[("range", range), ("from", from), ("to", to)]));
    }

    fn form(self, is_open: RwSignal<bool>) -> AnyView {
        let shown = self.span.get().at(Clock::current().now_untracked());
        let [from, to] = [shown.from, shown.to].map(|at| RwSignal::new(to_field(at)));
        let is_wrong = RwSignal::new(false);
        let submit = move |event: SubmitEvent| {
            event.prevent_default();
            match (from_field(&from.get()), from_field(&to.get())) {
                (Some(from), Some(to)) if from < to => {
                    self.fix(Window { from, to });
                    is_open.set(false);
                }
                _ => is_wrong.set(true),
            }
        };
        view! {
            <form on:submit=submit>
                <Field label="From (UTC)" value=from kind="datetime-local" testid="range-from" />
                <Field label="To (UTC)" value=to kind="datetime-local" testid="range-to" />
                <button class="primary" data-testid="range-submit">"Show this range"</button>
            </form>
            {move || is_wrong.get().then(|| problem("The range must end after it begins.".to_owned()))}
        }
    }
}

/// A browser's field holds a time to the minute, with no zone.
pub fn to_field(at: Timestamp) -> String {
    rfc3339(at).rsplit_once(':').unwrap_or_default().0.to_owned()
}

pub fn from_field(text: &str) -> Option<Timestamp> {
    format!("{text}:00Z").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_holds_utc_to_the_minute() {
        let text = to_field("2026-12-25T04:12:40+01:00".parse().unwrap());
        assert_eq!(text, "2026-12-25T03:12");
        assert_eq!(from_field(&text).map(rfc3339).as_deref(), Some("2026-12-25T03:12:00Z"));
        assert_eq!(from_field(""), None);
    }
}
