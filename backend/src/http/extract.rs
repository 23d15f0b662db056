//! Extractors whose refusals are problem documents.

use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header;
use axum::http::request::Parts;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::ProblemCode;
use gpuward_protocol::json::{Screened, Unacceptable};
use serde::de::DeserializeOwned;

use super::{Lease, Visit};
use crate::error::{Error, Result};

const ORDINARY_BODY_BYTES: usize = 64 << 10;
/// Room for the name of every host of a large fleet.
pub const HOST_LIST_BYTES: usize = 2 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);
/// How many times its length a backlog of samples counts for, once it is parsed.
const USUAL_GROWTH: usize = 12;

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(path) => Ok(Self(path.0)),
            Err(rejection) => Err(Error::invalid(rejection.body_text())),
        }
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = tidy(parts.uri.query().unwrap_or_default());
        let pairs = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes()));
        serde_path_to_error::deserialize(pairs).map(Self).map_err(|error| invalid("query", &error))
    }
}

/// Takes a query as its sender meant it: a blank filter is none, and the `+` of a time zone is no space.
fn tidy(query: &str) -> String {
    let pairs = query.split('&').filter_map(|pair| match pair.split_once('=')? {
        (_, "") => None,
        ("from" | "to", _) if holds_a_time(pair) => Some(pair.replace('+', "%2B")),
        _ => Some(pair.to_owned()),
    });
    pairs.collect::<Vec<_>>().join("&")
}

/// The map's `from` and `to` are names, such as a GPU's model, in which a `+` is a space.
fn holds_a_time(pair: &str) -> bool {
    let pair = pair.replace('+', "%2B");
    url::form_urlencoded::parse(pair.as_bytes()).any(|(_, value)| value.parse::<Timestamp>().is_ok())
}

/// A JSON body of at most `LIMIT` bytes. An empty one stands for `{}`.
pub struct Body<T, const LIMIT: usize = ORDINARY_BODY_BYTES>(pub T);

impl<T: DeserializeOwned, S: Sync, const LIMIT: usize> FromRequest<S> for Body<T, LIMIT> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        read_json(request, LIMIT, usize::MAX).await.map(Self)
    }
}

/// Reads and parses a body of at most `limit` bytes, within its budget and its sender's allowance.
pub async fn read_json<T: DeserializeOwned>(
    request: Request,
    limit: usize,
    longest_list: usize,
) -> Result<T> {
    let (lease, visit) = (extension::<Lease>(&request)?, request.extensions().get::<Visit>().cloned());
    let declared = declared_length(&request).unwrap_or_default();
    let mut chunks = pin!(chunks(request, limit, BODY_DEADLINE)?);
    // What would find no room once it is parsed is better not read.
    lease.hold(declared * USUAL_GROWTH, declared)?;
    lease.hold(0, declared)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        visit.iter().for_each(|visit| visit.charge_bytes(chunk.len()));
        bytes.extend_from_slice(&chunk);
        lease.hold(bytes.capacity(), declared.max(bytes.len()))?;
    }
    let json = Screened::new(&bytes, longest_list)?;
    lease.hold(json.footprint(), bytes.len())?;
    parse(json.text())
}

/// What the layers before a handler have put in its request.
pub fn extension<T: Clone + Send + Sync + 'static>(request: &Request) -> Result<T> {
    let found = request.extensions().get().cloned();
    Ok(found.with_context(|| format!("the request has no {}", std::any::type_name::<T>()))?)
}

fn declared_length(request: &Request) -> Option<usize> {
    request.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// A body as it arrives. The stream fails once it is past `limit` bytes or has taken longer than `patience`.
pub fn chunks(
    request: Request,
    limit: usize,
    patience: Duration,
) -> Result<impl Stream<Item = Result<Bytes>>> {
    let too_large =
        move || Error::new(ProblemCode::TooLarge, format!("The body is larger than {limit} bytes."));
    if declared_length(&request).is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let deadline = tokio::time::Instant::now() + patience;
    Ok(stream::try_unfold((request.into_body().into_data_stream(), 0), move |(mut body, read)| async move {
        match tokio::time::timeout_at(deadline, body.next()).await {
            Err(_) => Err(broken_off("it took too long")),
            Ok(Some(Err(_))) => Err(broken_off("the connection broke")),
            Ok(Some(Ok(chunk))) if read + chunk.len() > limit => Err(too_large()),
            Ok(Some(Ok(chunk))) => Ok(Some((chunk.clone(), (body, read + chunk.len())))),
            Ok(None) => Ok(None),
        }
    }))
}

/// Not `Invalid`, which would tell an agent to give up on a record that is sound.
fn broken_off(why: &str) -> Error {
    Error::new(ProblemCode::Incomplete, format!("The body did not arrive whole: {why}."))
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    // Tracking the path costs time, so it is done only once there is an error to explain.
    serde_json::from_str(json).map_err(|plain| {
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json)) {
            Err(error) if plain.is_data() => invalid("body", &error),
            _ => Error::invalid(format!("The body is not JSON: {plain}.")),
        }
    })
}

fn invalid(part: &str, error: &dyn std::fmt::Display) -> Error {
    let cause: String = error.to_string().chars().take(600).collect();
    Error::invalid(format!("The {part} is not valid: {cause}."))
}

impl From<Unacceptable> for Error {
    fn from(Unacceptable(why): Unacceptable) -> Self {
        Self::invalid(why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_read_as_it_was_meant() {
        assert_eq!(
            tidy("host=&from=2026-01-01T00:00:00+02:00&to=NVIDIA+B200&search=a+b"),
            "from=2026-01-01T00:00:00%2B02:00&to=NVIDIA+B200&search=a+b"
        );
    }

    #[test]
    fn an_error_names_its_field() {
        let error =
            parse::<gpuward_protocol::api::NewRepair>(r#"{"repair": "kick"}"#).unwrap_err().to_string();
        assert!(error.contains("repair: unknown variant `kick`"), "{error}");
    }

    #[test]
    fn a_body_that_ends_in_a_backslash_is_refused() {
        let json = Screened::new(br#""a\"#, 0).unwrap();
        assert!(parse::<String>(json.text()).unwrap_err().to_string().contains("not JSON"));
    }
}
