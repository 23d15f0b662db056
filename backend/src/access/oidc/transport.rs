//! HTTP to the identity provider.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use reqwest::Client;
use url::Url;

use crate::alerts::is_loopback;
use crate::tls;

/// A sign-in makes up to four requests, and the dashboard waits 20 s for it.
const TIMEOUT: Duration = Duration::from_secs(8);
const ANSWER_BYTES: usize = 1 << 20;

pub struct Transport(Client);

impl Transport {
    pub fn new(issuer: &Url, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let builder = tls::client_of(issuer, ca_file, "--oidc-ca-file")?.timeout(TIMEOUT);
        Ok(Self(builder.build().context("cannot set up TLS to the identity provider (see --oidc-ca-file)")?))
    }

    pub async fn send(&self, request: HttpRequest) -> anyhow::Result<HttpResponse> {
        let request = reqwest::Request::try_from(request)?;
        check_private(request.url())?;
        let mut answer = self.0.execute(request).await?;
        let mut response = HttpResponse::default();
        *response.status_mut() = answer.status();
        *response.headers_mut() = answer.headers().clone();
        while let Some(chunk) = answer.chunk().await? {
            ensure!(response.body().len() + chunk.len() <= ANSWER_BYTES, "{} sent over 1 MiB", answer.url());
            response.body_mut().extend_from_slice(&chunk);
        }
        Ok(response)
    }
}

impl<'c> AsyncHttpClient<'c> for Transport {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async { self.send(request).await.map_err(|error| io::Error::other(format!("{error:#}"))) })
    }
}

/// Codes, secrets and keys travel only where others can neither read nor change them.
pub fn check_private(url: &Url) -> anyhow::Result<()> {
    ensure!(url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)), "{url} is not https");
    Ok(())
}
