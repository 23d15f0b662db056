//! What each agent's poll waits on, so that a poll with nothing to fetch costs the database nothing.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use gpuward_protocol::{ActionId, HostId};
use tokio::sync::watch;

/// What this server last heard of a host's actions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Hint {
    #[default]
    Nothing,
    Offered(ActionId),
    Signalled(Instant),
}

impl Hint {
    /// Whether the database may have an action for an agent that took `last` before.
    pub fn is_news(self, last: Option<ActionId>) -> bool {
        match self {
            Self::Nothing => false,
            Self::Offered(action) => Some(action) != last,
            Self::Signalled(_) => true,
        }
    }
}

#[derive(Default)]
pub struct Doorbells(Mutex<HashMap<HostId, watch::Sender<Hint>>>);

impl Doorbells {
    pub fn of(&self, host: HostId) -> watch::Receiver<Hint> {
        self.lock().entry(host).or_default().subscribe()
    }

    pub(super) fn ring(&self, host: HostId) {
        self.lock().entry(host).or_default().send_replace(Hint::Signalled(Instant::now()));
    }

    /// Takes every action that was on offer at `read_at`. A later signal still stands.
    pub fn correct(&self, offered: &HashMap<HostId, ActionId>, read_at: Instant) {
        let mut bells = self.lock();
        for &host in offered.keys() {
            bells.entry(host).or_default();
        }
        for (host, bell) in bells.iter() {
            let truth = offered.get(host).copied().map_or(Hint::Nothing, Hint::Offered);
            bell.send_if_modified(|hint| match *hint {
                Hint::Signalled(at) if at >= read_at => false,
                _ => std::mem::replace(hint, truth) != truth,
            });
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<HostId, watch::Sender<Hint>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const HOST: HostId = HostId(1);

    #[test]
    fn an_action_whose_signal_was_lost_is_news_until_the_agent_has_it() {
        let (bells, action) = (Doorbells::default(), ActionId(Uuid::new_v4()));
        let mut bell = bells.of(HOST);
        bells.correct(&[(HOST, action)].into(), Instant::now());
        assert!(bell.has_changed().unwrap());
        let hint = *bell.borrow_and_update();
        assert_eq!((hint.is_news(None), hint.is_news(Some(action))), (true, false));
        bells.correct(&[(HOST, action)].into(), Instant::now());
        assert!(!bell.has_changed().unwrap());
    }

    #[test]
    fn a_reading_does_not_undo_a_signal_that_came_after_it() {
        let (bells, read_at) = (Doorbells::default(), Instant::now());
        bells.ring(HOST);
        bells.correct(&HashMap::new(), read_at);
        assert!(bells.of(HOST).borrow().is_news(None));
        bells.correct(&HashMap::new(), Instant::now() + std::time::Duration::from_secs(1));
        assert!(!bells.of(HOST).borrow().is_news(None));
    }
}
