//! A client of the server's API.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuward_protocol::api::Change;
use reqwest::{Client, Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone)]
pub struct Api {
    /// With no slash at the end.
    pub url: String,
    token: String,
    client: Client,
}

impl Api {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        // The server is our own child, on loopback, with a certificate that was made a moment ago.
        let client = Client::builder().no_proxy().danger_accept_invalid_certs(true);
        let client = client.connect_timeout(Duration::from_secs(30)).build()?;
        Ok(Self { url: url.trim().to_owned(), token: token.to_owned(), client })
    }

    /// The same credential on connections of its own, as another browser would have.
    pub fn another(&self) -> Result<Self> {
        Self::new(&self.url, &self.token)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(Self::succeed(self.request(Method::GET, path)).await?.json().await?)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        Ok(Self::succeed(self.request(Method::POST, path).json(body)).await?.json().await?)
    }

    /// Passes on each hint of the stream of changes. The server ends one now and then, and a browser opens another.
    pub async fn follow(&self, hinted: impl Fn(Change)) -> Result<Infallible> {
        loop {
            let mut stream = Self::succeed(self.request(Method::GET, "/api/v1/changes")).await?;
            let mut text = String::new();
            while let Some(chunk) = stream.chunk().await? {
                text.push_str(str::from_utf8(&chunk)?);
                let lines: String = text.drain(..text.rfind('\n').unwrap_or_default()).collect();
                for hint in lines.lines().filter_map(|line| line.strip_prefix("data:")) {
                    hinted(hint.trim().parse()?);
                }
            }
        }
    }

    /// Sends a request, and makes an error of any refusal.
    pub async fn succeed(request: RequestBuilder) -> Result<Response> {
        let response = request.send().await?;
        let (status, url) = (response.status(), response.url().clone());
        ensure!(status.is_success(), "{url} answered {status}: {}", response.text().await?);
        Ok(response)
    }
}
