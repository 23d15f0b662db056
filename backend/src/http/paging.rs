//! The `limit` and `cursor` of every list.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use gpuward_protocol::api::Page;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgPool};
use utoipa::IntoParams;

use super::Query;
use crate::error::{Error, Result};
use crate::sql::Select;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// How many items to give; 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Paging {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(paging) = Query::<Self>::from_request_parts(parts, state).await?;
        if paging.limit.is_some_and(|limit| !(1..=MAX_LIMIT).contains(&limit)) {
            return Err(Error::invalid(format!("The limit must be from 1 to {MAX_LIMIT}.")));
        }
        Ok(paging)
    }
}

impl Paging {
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }

    /// The sort key of the last item that the caller has.
    pub fn after<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        let decode = |cursor: &String| {
            let json = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok();
            let key = json.and_then(|json| serde_json::from_slice(&json).ok());
            key.ok_or_else(|| Error::invalid("The cursor did not come from this list."))
        };
        self.cursor.as_ref().map(decode).transpose()
    }

    /// Runs a query that ends in its `ORDER BY`. `key` gives the values that it is ordered by.
    pub async fn fetch<T, K>(&self, pool: &PgPool, select: &mut Select, key: fn(&T) -> K) -> Result<Page<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
        K: Serialize,
    {
        let limit = self.limit();
        let items: Vec<T> =
            select.push(" LIMIT ").push_bind(limit as i64 + 1).build_query_as().fetch_all(pool).await?;
        self.page_of(items, key)
    }

    /// The first page of `items`, which are in the order of `key` and start after the cursor.
    pub fn page_of<T, K: Serialize>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> Result<Page<T>> {
        let limit = self.limit();
        let mut items: Vec<T> = items.into_iter().take(limit + 1).collect();
        let more = items.len() > limit;
        items.truncate(limit);
        let next = items.last().filter(|_| more).map(|last| serde_json::to_vec(&key(last)));
        let next =
            next.transpose().map_err(anyhow::Error::from)?.map(|json| BASE64_URL_SAFE_NO_PAD.encode(json));
        Ok(Page { items, next })
    }
}
