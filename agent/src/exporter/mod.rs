//! Serves this host's GPU metrics to Prometheus, as dcgm-exporter does, whether or not the server can be reached.
//!
//! A scrape reads only what the supervisor has in memory, so it never touches the driver.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use gpuward_diagnosis::exposition::CONTENT_TYPE;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

/// Anyone on the network can connect, so all that a connection can take is bounded. Any more wait in the kernel.
const CONNECTIONS: usize = 32;
const CONNECTION_LIFE: Duration = Duration::from_secs(5);
const REQUEST_BYTES: usize = 16 << 10;
const RETRY: Duration = Duration::from_secs(2);

/// Where to listen, if anywhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Listen(Option<SocketAddr>);

impl Listen {
    pub const USUAL: &str = "0.0.0.0:9400";
}

impl FromStr for Listen {
    type Err = &'static str;

    /// A variable that is set to a yes or a no means what it looks like.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.trim().to_ascii_lowercase().as_str() {
            "off" | "none" | "false" | "no" | "0" | "" => return Ok(Self(None)),
            "on" | "true" | "yes" | "1" => Self::USUAL.parse().ok(),
            text => match text.strip_prefix(':') {
                Some(port) => port.parse().ok().map(|port: u16| (Ipv4Addr::UNSPECIFIED, port).into()),
                None => text.parse().ok(),
            },
        };
        address
            .map(|address| Self(Some(address)))
            .ok_or("give an IP address and a port, such as 0.0.0.0:9400")
    }
}

/// Answers each scrape with `page`. It ends only if it can never listen there.
pub async fn serve(listen: Listen, page: impl Fn() -> String) -> anyhow::Result<Infallible> {
    let Listen(Some(address)) = listen else { return std::future::pending().await };
    let listener = bind(address).await.with_context(|| format!("--metrics-listen cannot use {address}"))?;
    tracing::info!("serving metrics on http://{}/metrics", listener.local_addr()?);
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => connections.push(converse(stream, &page)),
                Err(error) => {
                    tracing::debug!("cannot accept a scrape: {error}");
                    sleep(RETRY).await;
                }
            },
            Some(()) = connections.next() => {}
        }
    }
}

/// Waits for a port that is taken. That must not leave the GPUs unwatched, and it lets dcgm-exporter hand over.
async fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let mut has_warned = false;
    loop {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            result => return result,
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                "{address} is in use, perhaps by dcgm-exporter; metrics will be served once it is free"
            );
        }
        sleep(RETRY).await;
    }
}

async fn converse(stream: TcpStream, page: &impl Fn() -> String) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, page))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(CONNECTION_LIFE, connection).await {
        tracing::debug!("a scrape failed: {error}");
    }
}

fn answer<B>(request: &Request<B>, page: impl Fn() -> String) -> Response<String> {
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "Only GET is served.\n".to_owned())
        }
        "/metrics" => (StatusCode::OK, page()),
        "/health" => (StatusCode::OK, "OK\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
    headers.insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_spelled_as_here_or_as_for_dcgm_exporter() {
        let parse =
            |text: &str| text.parse().map(|Listen(address)| address.map(|address| address.to_string()));
        for text in ["0.0.0.0:9400", ":9400", "true"] {
            assert_eq!(parse(text), Ok(Some(Listen::USUAL.to_owned())), "{text}");
        }
        assert_eq!(parse("[::1]:9401"), Ok(Some("[::1]:9401".to_owned())));
        assert_eq!((parse("off"), parse("")), (Ok(None), Ok(None)));
        for text in ["9400", "localhost:9400", ":99999", "127.0.0.1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
