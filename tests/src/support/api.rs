//! Calling the server as some kind of caller.

use gpuward_protocol::api::{Gpu, GpuState, Incident, Page, Problem, ProblemCode};
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    client: Client,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

/// rustls needs it once in a process, before any client or server is made.
pub fn enable_tls() {
    #[expect(deprecated, reason = "it is the provider that the programs use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

impl Api {
    pub fn anonymous(url: &str) -> Self {
        enable_tls();
        // The one test of TLS checks the certificate through the agent's pin.
        let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        Self { url: url.to_owned(), client, headers: Vec::new() }
    }

    /// Another caller of the same server.
    pub fn with_headers(&self, headers: &[(&'static str, &str)]) -> Self {
        Self {
            headers: headers.iter().map(|&(name, value)| (name, value.to_owned())).collect(),
            ..self.clone()
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_headers(&[("authorization", &format!("Bearer {token}"))])
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: impl Serialize) -> Answer {
        Answer::to(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: impl Serialize) -> Answer {
        Answer::to(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::DELETE, path)).await
    }

    /// Every item of a list, from all its pages.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Vec<T> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page: Page<T> =
                Answer::to(self.request(Method::GET, path).query(&[("cursor", cursor)])).await.json();
            items.extend(page.items);
            match page.next {
                Some(next) => cursor = next,
                None => return items,
            }
        }
    }

    pub async fn open_incidents(&self) -> Vec<Incident> {
        self.list("/api/v1/incidents?state=open").await
    }

    /// The one incident that is open.
    pub async fn only_incident(&self) -> Incident {
        let [incident] = self.open_incidents().await.try_into().expect("exactly one open incident");
        incident
    }

    pub async fn gpu_states(&self, host: &str) -> Vec<GpuState> {
        self.list::<Gpu>(&format!("/api/v1/gpus?host={host}")).await.iter().map(|gpu| gpu.state).collect()
    }
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self {
            status: response.status(),
            headers: response.headers().clone(),
            body: response.text().await.unwrap(),
        }
    }

    #[track_caller]
    pub fn ok(&self) {
        assert!(self.status.is_success(), "{}: {}", self.status, self.body);
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        self.ok();
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }

    /// Asserts that this is a problem document with this code, whose detail has these words.
    #[track_caller]
    pub fn refused(&self, code: ProblemCode, words: &str) {
        assert!(self.status.is_client_error(), "{}: {}", self.status, self.body);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Problem = serde_json::from_str(&self.body).unwrap();
        assert_eq!((problem.status, problem.code), (self.status.as_u16(), code), "{}", problem.detail);
        assert!(problem.detail.contains(words), "{:?} does not say {words:?}", problem.detail);
    }
}
