//! How much one host may send to one server. It is far more than an agent does, and a refused agent loses nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::TimeDelta;
use gpuward_protocol::api::ProblemCode;
use gpuward_protocol::{HostId, Timestamp};

use crate::error::{Error, Result};

/// An agent has a report and a poll open. Those of a connection that has died linger for a while.
const AT_ONCE: usize = 8;
const REQUESTS: Rate = Rate { unit: "requests", burst: 2_000, per_second: 50 };
/// The bursts are more than a spool of the default size can hold.
const RECORDS: Rate = Rate { unit: "events and frames", burst: 250_000, per_second: 200 };
const BYTES: Rate = Rate { unit: "bytes", burst: 256 << 20, per_second: 1 << 20 };

struct Rate {
    unit: &'static str,
    burst: usize,
    per_second: usize,
}

#[derive(Default)]
struct Account {
    open: usize,
    requests: f64,
    records: f64,
    bytes: f64,
    /// When those three were last run down.
    settled_at: Timestamp,
}

impl Account {
    fn admit(&mut self, now: Timestamp) -> Result<()> {
        let elapsed = (now - std::mem::replace(&mut self.settled_at, now)).max(TimeDelta::zero());
        let mut debts =
            [(&mut self.requests, REQUESTS), (&mut self.records, RECORDS), (&mut self.bytes, BYTES)];
        for (debt, rate) in &mut debts {
            **debt = (**debt - elapsed.as_seconds_f64() * rate.per_second as f64).max(0.0);
        }
        if let Some((_, rate)) = debts.iter().find(|(debt, rate)| **debt >= rate.burst as f64) {
            let Rate { unit, burst, per_second } = rate;
            return Err(too_many(&format!("{burst} {unit} in a burst, and then {per_second} a second")));
        }
        if self.open >= AT_ONCE {
            return Err(too_many(&format!("{AT_ONCE} requests at once")));
        }
        self.open += 1;
        self.requests += 1.0;
        Ok(())
    }
}

fn too_many(limit: &str) -> Error {
    Error::new(ProblemCode::TooManyRequests, format!("A host may send {limit}."))
}

#[derive(Default)]
pub(super) struct Allowances(Mutex<HashMap<HostId, Arc<Mutex<Account>>>>);

impl Allowances {
    /// A request is refused for what came before it, so none is read only to be turned away.
    pub fn admit(&self, host: HostId, now: Timestamp) -> Result<Visit> {
        let account = lock(&self.0).entry(host).or_default().clone();
        lock(&account).admit(now)?;
        Ok(Visit(Arc::new(Open(account))))
    }
}

/// A host's request, which is open until the last clone is dropped.
#[derive(Clone)]
pub struct Visit(Arc<Open>);

struct Open(Arc<Mutex<Account>>);

impl Visit {
    pub fn charge_bytes(&self, bytes: usize) {
        lock(&self.0.0).bytes += bytes as f64;
    }

    pub fn charge_records(&self, records: usize) {
        lock(&self.0.0).records += records as f64;
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        lock(&self.0).open -= 1;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gets_its_burst_and_then_its_rate() {
        let charges: [(fn(&Visit), _, _); 3] = [
            (|_| {}, 2_000, 500),
            (|visit| visit.charge_records(500), 500, 4),
            (|visit| visit.charge_bytes(2 << 20), 128, 5),
        ];
        for (charge, burst, in_ten_seconds) in charges {
            let allowances = Allowances::default();
            let admitted = |host, second| {
                let now = Timestamp::UNIX_EPOCH + TimeDelta::seconds(second);
                std::iter::from_fn(|| allowances.admit(HostId(host), now).ok().map(|visit| charge(&visit)))
                    .count()
            };
            assert_eq!(
                [admitted(1, 100), admitted(1, 110), admitted(2, 110)],
                [burst, in_ten_seconds, burst]
            );
            assert_eq!([admitted(1, 0), admitted(1, 10)], [0, in_ten_seconds], "the clock was set back");
        }
    }
}
