//! Decides when data is worth fetching again: on the server's hints, and on a timer behind them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpuward_protocol::api::Change;
use wasm_bindgen::JsCast;
use wasm_bindgen::closure::Closure;
use web_sys::{EventSource, MessageEvent};

use super::clock::every;
use crate::prelude::*;

const REOPEN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Live {
    /// Whether hints are arriving. If not, only the timer refreshes the page.
    pub streaming: RwSignal<bool>,
    has_streamed: StoredValue<bool>,
    is_paused: StoredValue<bool>,
    versions: RwSignal<Versions>,
    /// The hints not yet acted on, each with the age of the page at which it will be.
    pending: StoredValue<BTreeMap<Change, Duration>>,
    opened_at: f64,
    gpus: StoredValue<Option<u64>>,
    stream: StoredValue<Option<Stream>, LocalStorage>,
}

impl Live {
    pub fn provide() {
        let live = Self {
            streaming: RwSignal::new(false),
            has_streamed: StoredValue::new(false),
            is_paused: StoredValue::new(false),
            versions: RwSignal::default(),
            pending: StoredValue::default(),
            opened_at: js_sys::Date::now(),
            gpus: StoredValue::new(None),
            stream: StoredValue::new_local(None),
        };
        provide_context(live);
        live.tend_stream();
        every(REOPEN, move || live.tend_stream());
        every(Change::POLL, move || live.poll());
        let listener = window_event_listener_untyped("visibilitychange", move |_| {
            live.tend_stream();
            live.poll();
        });
        on_cleanup(move || listener.remove());
    }

    pub fn current() -> Self {
        expect_context()
    }

    /// A number that rises whenever data on these topics may have changed.
    pub fn version(self, topics: &[Change]) -> u64 {
        self.versions.with(|versions| versions.of(topics))
    }

    pub fn refresh_all(self) {
        self.versions.try_update(|versions| versions.everything += 1);
    }

    /// For signing out, which ends the stream. Whatever was fetched because of that would be refused.
    pub fn pause_while(self, busy: RwSignal<bool>) {
        Effect::new(move || {
            self.is_paused.set_value(busy.get());
            if self.is_resting() {
                self.tend_stream();
            }
        });
    }

    fn is_resting(self) -> bool {
        document().hidden() || self.is_paused.try_get_value() != Some(false)
    }

    fn poll(self) {
        if !self.is_resting() {
            self.refresh_all();
        }
    }

    /// A large fleet is always changing, and costs more to read.
    pub fn pace_for(self, gpus: i64) {
        if self.gpus.try_update_value(|known| known.replace(gpus.unsigned_abs())) == Some(None) {
            // Hints that came before this were dropped, since there was no telling what they would cost.
            Change::ALL.iter().for_each(|&change| self.hint(change));
        }
    }

    fn hint(self, change: Change) {
        // A GPU's state follows its incidents.
        if change == Change::Incidents {
            self.hint(Change::Fleet);
        }
        let age = Duration::from_millis((js_sys::Date::now() - self.opened_at).abs() as u64);
        let Some(wait) = self.gpus.get_value().and_then(|gpus| change.wait(gpus, age)) else { return };
        let beat = age + wait;
        let is_first = self.pending.with_value(|pending| pending.values().all(|&other| other != beat));
        if *self.pending.write_value().entry(change).or_insert(beat) == beat && is_first {
            set_timeout(move || self.flush(beat), wait);
        }
    }

    fn flush(self, beat: Duration) {
        let due = self.pending.try_update_value(|pending| {
            pending.extract_if(.., |_, due| *due == beat).map(|(change, _)| change).collect()
        });
        if self.is_paused.try_get_value() == Some(false) {
            self.versions.try_update(|versions| versions.raise(due.unwrap_or_default()));
        }
    }

    /// A browser retries a broken stream, but gives up for good after an error status.
    /// A hidden tab lets its stream go, since HTTP/1.1 allows all tabs six connections between them.
    fn tend_stream(self) {
        if self.is_resting() {
            self.stream.set_value(None);
            self.streaming.set(false);
        } else if self.stream.with_value(|stream| stream.as_ref().is_none_or(Stream::is_closed)) {
            self.stream.set_value(Stream::open(self));
        }
    }
}

#[derive(Default)]
struct Versions {
    everything: u64,
    by_topic: BTreeMap<Change, u64>,
}

impl Versions {
    fn of(&self, topics: &[Change]) -> u64 {
        self.everything + topics.iter().filter_map(|topic| self.by_topic.get(topic)).sum::<u64>()
    }

    fn raise(&mut self, topics: BTreeSet<Change>) {
        for topic in topics {
            *self.by_topic.entry(topic).or_default() += 1;
        }
    }
}

struct Stream {
    source: EventSource,
    _handlers: [Closure<dyn Fn(MessageEvent)>; 3],
}

impl Stream {
    fn open(live: Live) -> Option<Self> {
        let source = EventSource::new("/api/v1/changes").ok()?;
        let on_open = Closure::new(move |_| {
            live.streaming.set(true);
            // Hints sent since the last stream ended are gone.
            if live.has_streamed.get_value() {
                live.refresh_all();
            }
            live.has_streamed.set_value(true);
        });
        let on_error = Closure::new(move |_| {
            // A fetch tells at once whether the server has gone or the session has ended.
            if live.streaming.get_untracked() {
                live.streaming.set(false);
                live.refresh_all();
            }
        });
        let on_message = Closure::new(move |message: MessageEvent| {
            if let Some(change) = message.data().as_string().and_then(|name| name.parse().ok()) {
                live.hint(change);
            }
        });
        source.set_onopen(Some(on_open.as_ref().unchecked_ref()));
        source.set_onerror(Some(on_error.as_ref().unchecked_ref()));
        source.set_onmessage(Some(on_message.as_ref().unchecked_ref()));
        Some(Self { source, _handlers: [on_open, on_error, on_message] })
    }

    fn is_closed(&self) -> bool {
        self.source.ready_state() == EventSource::CLOSED
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.source.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_larger_the_fleet_the_longer_hints_wait() {
        let wait =
            |change: Change, gpus, age| Some(change.wait(gpus, Duration::from_millis(age))?.as_millis());
        let longest = |change| [512, 20_000, 100_000].map(|gpus| wait(change, gpus, 0));
        assert_eq!(longest(Change::Fleet), [Some(300), Some(2000), None]);
        assert_eq!(longest(Change::Incidents), [Some(100), Some(100), Some(400)]);
        assert_eq!(wait(Change::Incidents, 100_000, 4390), Some(10), "until the page's next beat");
    }

    #[test]
    fn a_hint_concerns_only_its_topic_and_a_poll_concerns_all() {
        let mut versions = Versions::default();
        versions.raise([Change::Repairs].into());
        assert_eq!(versions.of(&[Change::Incidents, Change::Repairs]), 1);
        assert_eq!(versions.of(&[Change::Fleet]), 0);
        versions.everything += 1;
        assert_eq!(versions.of(&[]), 1);
    }
}
