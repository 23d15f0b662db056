//! The uplink over HTTP.

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use gpuward_protocol::agent::{
    ACTIONS_PATH, ActionPoll, CHECKSUM_HEADER, ENROL_PATH, Enrolled, Enrolment, REPORT_PATH, Receipt, Report,
    UPGRADE_PATH, limits,
};
use gpuward_protocol::api::ProblemCode;
use reqwest::{RequestBuilder, Response, StatusCode, header};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::connections::{Connections, REQUEST_TIMEOUT};
use super::{Address, Failure, Offer, Uplink};
use crate::text::clip;

/// Far more than any answer of the server's, and little enough that a wrong one cannot fill memory.
const ANSWER_BYTES: usize = 256 << 10;
const PROGRAM_BYTES: usize = 256 << 20;
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A newer server's code may be one that this agent does not know.
#[derive(serde::Deserialize)]
struct Problem {
    code: String,
    detail: String,
}

/// Clones share their connections.
#[derive(Debug, Clone)]
pub struct Client {
    address: Address,
    connections: Arc<Mutex<Connections>>,
}

impl Client {
    pub fn new(address: &Address) -> anyhow::Result<Self> {
        address.check()?;
        Ok(Self { address: address.clone(), connections: Arc::new(Mutex::new(Connections::new(address)?)) })
    }

    fn connections(&self) -> MutexGuard<'_, Connections> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.connections().http.get(self.address.url(path))
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.connections().http.post(self.address.url(path))
    }

    /// The server's agent for this host's architecture, with its checksum checked.
    pub(crate) async fn program(&self, credential: &str) -> anyhow::Result<Vec<u8>> {
        let path = format!("{UPGRADE_PATH}/{}", std::env::consts::ARCH);
        let request = self.get(&path).bearer_auth(credential).timeout(PROGRAM_TIMEOUT);
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let stated = response.headers().get(CHECKSUM_HEADER).cloned();
        let (_, program) = self.receive(response, PROGRAM_BYTES).await?;
        let is_whole = stated.ok_or_else(|| self.stranger())? == hex::encode(Sha256::digest(&program));
        ensure!(is_whole, "the agent was damaged on its way here: its checksum is wrong");
        Ok(program)
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Failure> {
        self.receive(request.send().await.map_err(|error| self.unreachable(&error))?, ANSWER_BYTES).await
    }

    /// Gives the body of a successful answer.
    async fn receive(&self, mut response: Response, limit: usize) -> Result<(StatusCode, Vec<u8>), Failure> {
        let status = response.status();
        if let Some(target) = response.headers().get(header::LOCATION).filter(|_| status.is_redirection()) {
            let target = clip(&String::from_utf8_lossy(target.as_bytes()), limits::NAME_BYTES);
            return Err(
                self.failure(None, &format!("redirects to {target}, and the agent follows no redirect"))
            );
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                break;
            }
        }
        if status.is_success() {
            return Ok((status, body));
        }
        // The header's other form is a date, which means nothing to a host whose clock is wrong.
        let seconds =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Failure { retry_after: seconds.map(Duration::from_secs), ..self.refusal(status, &body) })
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Failure {
        let code = match status {
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Some(ProblemCode::Invalid),
            StatusCode::PAYLOAD_TOO_LARGE => Some(ProblemCode::TooLarge),
            _ => None,
        };
        if let Ok(problem) = serde_json::from_slice::<Problem>(body) {
            let code = problem.code.parse().ok().or(code);
            return self.failure(code, &format!("answered {status}: {}", problem.detail));
        }
        self.failure(
            code,
            &format!("answered {status}, not in gpuward's words: check --server and any proxy"),
        )
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Failure> {
        serde_json::from_slice(body).map_err(|_| self.stranger())
    }

    fn stranger(&self) -> Failure {
        self.failure(None, "does not answer as a gpuward server does: check --server and any proxy")
    }

    fn unreachable(&self, error: &reqwest::Error) -> Failure {
        let chain = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
        let cause = chain.last().map(ToString::to_string).unwrap_or_default();
        let hint = if error.is_timeout() {
            " (no answer in time)"
        } else if cause.contains("invalid peer certificate") {
            " (for a certificate that the server made itself, give --pin)"
        } else if cause.contains("corrupt message") {
            " (it may speak http://, not https://)"
        } else if self.address.is_plain() && !error.is_connect() {
            " (it may be restarting, or speak https://, not http://)"
        } else {
            ""
        };
        self.failure(None, &format!("cannot be reached: {cause}{hint}"))
    }

    fn failure(&self, code: Option<ProblemCode>, what: &str) -> Failure {
        Failure { code, cause: format!("the server at {} {what}", self.address.server), retry_after: None }
    }
}

#[async_trait]
impl Uplink for Client {
    async fn enrol(&self, join_token: &str, enrolment: &Enrolment) -> Result<Enrolled, Failure> {
        let request = self.post(ENROL_PATH).bearer_auth(join_token).json(enrolment);
        self.parse(&self.send(request).await?.1)
    }

    async fn report(&self, credential: &str, report: &Report) -> Result<Receipt, Failure> {
        let request = self.post(REPORT_PATH).bearer_auth(credential).json(report);
        let answer = self.send(request).await;
        match answer.as_ref().map_err(|failure| failure.code) {
            Err(None | Some(ProblemCode::Unavailable | ProblemCode::Internal)) => {
                self.connections().note_failure(&self.address);
            }
            _ => self.connections().note_success(),
        }
        let answer: serde_json::Value = self.parse(&answer?.1)?;
        // Every field of a receipt has a default, so without this any JSON would empty the spool.
        if answer.get("wants_state").is_none() {
            return Err(self.stranger());
        }
        serde_json::from_value(answer).map_err(|_| self.stranger())
    }

    async fn next_action(&self, credential: &str, poll: &ActionPoll) -> Result<Option<Offer>, Failure> {
        let request = self.get(ACTIONS_PATH).bearer_auth(credential).query(poll);
        match self.send(request.timeout(limits::ACTION_POLL + REQUEST_TIMEOUT)).await? {
            (StatusCode::NO_CONTENT, _) => Ok(None),
            (_, body) => self.parse(&body).map(Some),
        }
    }
}
