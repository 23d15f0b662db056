//! A cap on the memory that the bodies of all requests take together.
//!
//! A body counts as it arrives, so a slow sender holds only what it has sent, and then at its parsed size until
//! its request is answered. Nothing waits for room: a refused sender tries again.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuward_protocol::api::ProblemCode;

use crate::error::{Error, Result};

pub(super) struct Budget {
    bytes: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn of_mib(mib: usize) -> Arc<Self> {
        Arc::new(Self { bytes: mib << 20, used: AtomicUsize::new(0) })
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease(Arc::new(Held { budget: self.clone(), bytes: AtomicUsize::new(0) }))
    }

    /// Longer bodies are turned away first, so that backlogs leave room for live reports.
    fn ceiling(&self, length: usize) -> usize {
        const KIB: usize = 1 << 10;
        match length.div_ceil(KIB) {
            ..=16 => self.bytes,
            17..=128 => self.bytes / 4 * 3,
            _ => self.bytes / 2,
        }
    }
}

/// One request's part of a budget, which goes back with the last clone.
#[derive(Clone)]
pub struct Lease(Arc<Held>);

struct Held {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
}

impl Lease {
    /// Holds `bytes` from now on, for a body of `length`. With no other in flight, any body fits.
    pub fn hold(&self, bytes: usize, length: usize) -> Result<()> {
        let Held { budget, bytes: own } = &*self.0;
        let (held, ceiling) = (own.load(Relaxed), budget.ceiling(length));
        let fits = |others| bytes <= held || others == 0 || others + bytes <= ceiling;
        let resized =
            budget.used.fetch_update(Relaxed, Relaxed, |used| fits(used - held).then(|| used - held + bytes));
        resized.map(|_| own.store(bytes, Relaxed)).map_err(|_| {
            Error::new(
                ProblemCode::Unavailable,
                "The server has no room for this body now. Try again shortly.",
            )
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn long_bodies_leave_room_for_shorter_ones() {
        let budget = Budget::of_mib(8);
        let fill = |length| {
            let one_more = || Some(budget.lease()).filter(|lease| lease.hold(MIB, length).is_ok());
            std::iter::from_fn(one_more).collect::<Vec<_>>()
        };
        let (long, middling, short) = (fill(MIB), fill(128 << 10), fill(16 << 10));
        assert_eq!([long.len(), middling.len(), short.len()], [4, 2, 2]);
        assert!(long[0].hold(0, MIB).is_ok(), "a lease can always shrink");

        drop((long, middling, short));
        assert!(budget.lease().hold(100 * MIB, MIB).is_ok(), "no body is refused for ever");
        assert_eq!(budget.used.load(Relaxed), 0);
    }
}
