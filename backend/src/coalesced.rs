//! One piece of work for all who ask at about the same time.

use std::sync::Arc;
use std::time::Instant;

use gpuward_protocol::api::ProblemCode;
use tokio::sync::Mutex;

use crate::error::{Error, Result};

/// A value that is never older than the request for it. Those who ask during one attempt share the next.
pub struct Coalesced<T>(Arc<Mutex<Latest<T>>>);

struct Latest<T> {
    began: Option<Instant>,
    has_failed: bool,
    /// That of the last attempt that succeeded.
    value: Option<Arc<T>>,
}

impl<T> Default for Coalesced<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Latest { began: None, has_failed: false, value: None })))
    }
}

impl<T: Send + Sync + 'static> Coalesced<T> {
    /// `work` is given the value before, to build on.
    pub async fn get<F>(&self, work: impl FnOnce(Option<Arc<T>>) -> F) -> Result<Arc<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let asked = Instant::now();
        let mut latest = self.0.clone().lock_owned().await;
        if latest.began > Some(asked) {
            let failure =
                || Error::new(ProblemCode::Unavailable, "That could not be read. Try again shortly.");
            return latest.value.clone().filter(|_| !latest.has_failed).ok_or_else(failure);
        }
        (latest.began, latest.has_failed) = (Some(Instant::now()), true);
        let work = work(latest.value.clone());
        // In a task of its own, so that a caller who hangs up does not fail the others.
        let attempt = tokio::spawn(async move {
            let value = Arc::new(work.await?);
            (latest.value, latest.has_failed) = (Some(value.clone()), false);
            Ok(value)
        });
        attempt.await.map_err(anyhow::Error::from)?
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_one_attempt_share_the_next_and_its_failure() {
        let attempts = Coalesced::default();
        let count = |before: Option<Arc<u32>>| async move { Ok(before.map_or(1, |before| *before + 1)) };
        let answers = join_all((0..4).map(|_| attempts.get(count))).await;
        assert_eq!(answers.into_iter().map(|answer| *answer.unwrap()).collect::<Vec<_>>(), [1, 2, 2, 2]);

        let answers = join_all((0..4).map(|_| attempts.get(|_| async { Err(Error::invalid("no")) }))).await;
        assert!(answers.iter().all(Result::is_err), "an old value is no answer");
        assert_eq!(*attempts.get(count).await.unwrap(), 3);
    }
}
