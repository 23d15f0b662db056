//! Pages of the rankings of users and jobs. In a large fleet each adds up hundreds of thousands of lines.
//!
//! There, a page that has been asked for is answered from memory, and renewed behind the answer. The ledger gains
//! only a minute at a time, and runs minutes behind anyway.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::Json;
use axum::http::Uri;
use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::app::App;
use crate::error::Result;

/// A ledger with fewer lines than this is added up for each request.
const MANY_LINES: f32 = 50_000.0;
const RENEWED_AFTER: TimeDelta = TimeDelta::minutes(1);
const FORGOTTEN_AFTER: TimeDelta = TimeDelta::minutes(5);
const MOST_PAGES: usize = 64;

#[derive(Default)]
pub struct Rankings(Mutex<HashMap<Uri, Remembered>>);

struct Remembered {
    page: Value,
    counted_at: Timestamp,
    renewed_at: Timestamp,
}

impl Rankings {
    /// Gives the page at `uri`, which `count` works out.
    pub async fn page<T: Serialize>(
        app: &App,
        uri: Uri,
        count: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Json<Value>> {
        let now = app.clock.now();
        let known = app.rankings.recall(&uri, now);
        let app = app.clone();
        let renew = async move {
            let page = serde_json::to_value(count.await?).map_err(anyhow::Error::from)?;
            let lines =
                sqlx::query_scalar("SELECT reltuples FROM pg_class WHERE oid = 'ledger_jobs'::regclass");
            let lines: f32 = lines.fetch_one(&app.readers).await?;
            let mut pages = app.rankings.lock();
            if lines >= MANY_LINES && (pages.len() < MOST_PAGES || pages.contains_key(&uri)) {
                pages.insert(uri, Remembered { page: page.clone(), counted_at: now, renewed_at: now });
            }
            Ok(Json(page))
        };
        let Some((page, is_due)) = known else { return renew.await };
        if is_due {
            // If it keeps failing the page is forgotten, and the next to ask is told why.
            tokio::spawn(renew);
        }
        Ok(Json(page))
    }

    /// With the page, whether this caller is the one to renew it.
    fn recall(&self, uri: &Uri, now: Timestamp) -> Option<(Value, bool)> {
        let mut pages = self.lock();
        pages.retain(|_, known| now - known.counted_at < FORGOTTEN_AFTER);
        let known = pages.get_mut(uri)?;
        let is_due = now - known.renewed_at >= RENEWED_AFTER;
        if is_due {
            known.renewed_at = now;
        }
        Some((known.page.clone(), is_due))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Uri, Remembered>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_a_minute_renews_a_page_and_one_that_is_not_renewed_is_forgotten() {
        let (rankings, uri, at) = (Rankings::default(), Uri::from_static("/users"), Timestamp::UNIX_EPOCH);
        rankings.lock().insert(uri.clone(), Remembered { page: Value::Null, counted_at: at, renewed_at: at });
        let is_due =
            |seconds| rankings.recall(&uri, at + TimeDelta::seconds(seconds)).map(|(_, is_due)| is_due);
        assert_eq!(
            [59, 60, 61, 120, 300].map(is_due),
            [Some(false), Some(true), Some(false), Some(true), None]
        );
    }
}
