//! The server's idea of the time.

use chrono::{SubsecRound, TimeDelta, Utc};
use gpuward_protocol::Timestamp;
use tokio::sync::watch;

/// The system's clock, which a test can move forward. Every query takes its time from here.
#[derive(Debug, Clone, Default)]
pub struct Clock {
    ahead: watch::Sender<TimeDelta>,
}

impl Clock {
    /// The time, to the microsecond that PostgreSQL keeps.
    pub fn now(&self) -> Timestamp {
        (Utc::now() + self.moved_by()).trunc_subsecs(6)
    }

    /// Moves the clock forward, and wakes the workers.
    pub fn advance(&self, by: TimeDelta) {
        self.ahead.send_modify(|ahead| *ahead += by);
    }

    /// How far a test has moved it.
    pub(crate) fn moved_by(&self) -> TimeDelta {
        *self.ahead.borrow()
    }

    pub(crate) fn jumps(&self) -> watch::Receiver<TimeDelta> {
        self.ahead.subscribe()
    }
}
