//! HTTP to the store. No error from here holds a URL, a header or a secret.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{self, HeaderMap};
use reqwest::{RequestBuilder, Response, StatusCode};
use tokio::sync::Semaphore;
use url::Url;

use crate::tls;

pub const OWN_HEADERS: [&str; 7] = [
    "authorization",
    "content-encoding",
    "content-length",
    "content-type",
    "transfer-encoding",
    "user-agent",
    VERSION_HEADER,
];
const VERSION_HEADER: &str = "x-prometheus-remote-write-version";

pub const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// With the wait for a turn. The dashboard gives up after 20 s.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
/// These two bound the memory that answers take, however many people look at charts.
const QUERIES_AT_ONCE: usize = 16;
const ANSWER_BYTES: usize = 16 << 20;
/// How much of the reason for a refusal is logged.
const REASON_BYTES: usize = 500;

pub struct Connection {
    pub write: Url,
    pub query: Url,
    pub user: Option<String>,
    pub secret: Option<Secret>,
    pub headers: HeaderMap,
    pub ca_file: Option<PathBuf>,
}

pub enum Secret {
    Given(String),
    File(PathBuf),
}

impl Secret {
    fn read(&self) -> Result<String> {
        let text = match self {
            Self::Given(text) => text.clone(),
            Self::File(file) => std::fs::read_to_string(file)
                .with_context(|| format!("cannot read --remote-secret-file {}", file.display()))?,
        };
        let text = text.trim();
        ensure!(
            !text.is_empty() && !text.contains(char::is_control),
            "the remote store's secret is empty, or has a line break or another control character"
        );
        Ok(text.to_owned())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the remote store answered {status}: {reason:?}")]
    Refused { status: StatusCode, reason: String, retry_after: Option<Duration> },
    #[error("the remote store gave no usable answer: {0:#}")]
    Unanswered(#[from] anyhow::Error),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Unanswered(error.without_url().into())
    }
}

pub struct Client {
    connection: Connection,
    writer: reqwest::Client,
    reader: reqwest::Client,
    queries: Semaphore,
}

impl Client {
    pub fn new(connection: Connection) -> Result<Self> {
        connection.secret.as_ref().map(Secret::read).transpose()?;
        let (writer, reader) = (connection.client(&connection.write)?, connection.client(&connection.query)?);
        Ok(Self { connection, writer, reader, queries: Semaphore::new(QUERIES_AT_ONCE) })
    }

    pub async fn write(&self, body: Vec<u8>) -> Result<(), Failure> {
        let request = self
            .writer
            .post(self.connection.write.clone())
            .header(header::CONTENT_ENCODING, "snappy")
            .header(header::CONTENT_TYPE, "application/x-protobuf")
            .header(VERSION_HEADER, "0.1.0");
        self.send(request.body(body).timeout(WRITE_TIMEOUT)).await.map(drop)
    }

    /// `endpoint` is under `/api/v1`.
    pub async fn query(&self, endpoint: &str, parameters: &[(&str, String)]) -> Result<Vec<u8>, Failure> {
        let mut url = self.connection.query.clone();
        url.set_path(&format!("{}/api/v1/{endpoint}", url.path().trim_end_matches('/')));
        // A cached answer would lack late samples, and a partial one would show as a gap. Each store heeds
        // its own words for that, and ignores the others'.
        let request = self
            .reader
            .get(url)
            .query(parameters)
            .query(&[("nocache", "1"), ("deny_partial_response", "1"), ("partial_response", "false")])
            .header(header::CACHE_CONTROL, "no-store");
        let asking = async {
            let _turn = self.queries.acquire().await;
            let answer = read(self.send(request).await?, ANSWER_BYTES + 1).await?;
            match answer.len() > ANSWER_BYTES {
                true => Err(anyhow::anyhow!("it sent over {} MiB", ANSWER_BYTES >> 20).into()),
                false => Ok(answer),
            }
        };
        tokio::time::timeout(QUERY_TIMEOUT, asking).await.context("it took too long")?
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let secret = self.connection.secret.as_ref().map(Secret::read).transpose()?;
        let request = match (&self.connection.user, &secret) {
            (Some(user), password) => request.basic_auth(user, password.as_ref()),
            (None, Some(token)) => request.bearer_auth(token),
            (None, None) => request,
        };
        let response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let retry_after =
            retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok()).map(Duration::from_secs);
        // A gateway may quote the credential that it refuses.
        let reason = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "check --remote-secret and --remote-headers".into()
            }
            _ if status.is_redirection() => "redirects are not followed".into(),
            _ => read(response, REASON_BYTES).await.unwrap_or_default(),
        };
        Err(Failure::Refused {
            status,
            reason: String::from_utf8_lossy(&reason).trim().to_owned(),
            retry_after,
        })
    }
}

impl Connection {
    fn client(&self, url: &Url) -> Result<reqwest::Client> {
        let builder = tls::client_of(url, self.ca_file.as_deref(), "--remote-ca-file")?;
        let builder = builder.default_headers(self.headers.clone());
        builder.build().context("cannot set up TLS to the remote store (see --remote-ca-file)")
    }
}

/// The body's first `most` bytes.
async fn read(mut response: Response, most: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < most
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(most);
    Ok(body)
}
