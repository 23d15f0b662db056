//! The HTTP plumbing that every feature's routes go through.

mod allowance;
mod assets;
mod budget;
mod changes;
pub mod download;
mod extract;
mod health;
mod linger;
mod paging;
mod routes;

use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use gpuward_protocol::api::ProblemCode;

pub use allowance::Visit;
pub use assets::accepts;
pub use budget::Lease;
pub use extract::{Body, HOST_LIST_BYTES, Path, Query, chunks, extension, read_json};
pub use paging::Paging;
pub use routes::Routes;

use crate::app::App;
use crate::error::{Error, problem};
use crate::{
    access, advice, alerts, audit, automation, events, fleet, gpus, history, hosts, incidents, ingest,
    install, kubernetes, lists, metrics, repairs, rules, schedulers, telemetry, usage, waves,
};

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
    img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
const RETRY_AFTER_SECONDS: u16 = 2;

pub fn router(app: &App) -> Router {
    let mut routes = Routes::new(app);
    for add in [
        health::routes,
        changes::routes,
        access::routes,
        fleet::routes,
        hosts::routes,
        gpus::routes,
        lists::routes,
        telemetry::routes,
        events::routes,
        incidents::routes,
        repairs::routes,
        rules::routes,
        usage::routes,
        waves::routes,
        automation::routes,
        history::routes,
        alerts::routes,
        alerts::heartbeat::routes,
        alerts::silences::routes,
        advice::routes,
        audit::routes,
        ingest::routes,
        metrics::routes,
        install::routes,
        kubernetes::routes,
        schedulers::routes,
    ] {
        add(&mut routes);
    }
    routes
        .finish()
        .route(install::SCRIPT_PATH, axum::routing::get(install::script))
        .fallback(unrouted)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(app.clone(), protect))
        .with_state(app.clone())
}

/// Anything outside the API is the dashboard's.
async fn unrouted(request: Request) -> Response {
    let path = request.uri().path();
    let is_api = ["/api/", "/agent/", "/metrics"].iter().any(|prefix| path.starts_with(prefix));
    if is_api || !request.method().is_safe() {
        return Error::not_found(format!("route {} {path}", request.method())).into_response();
    }
    assets::serve(path, request.headers()).into_response()
}

async fn wrong_method(method: Method, uri: Uri) -> Response {
    problem(
        StatusCode::METHOD_NOT_ALLOWED,
        ProblemCode::Invalid,
        format!("{} does not take {method}.", uri.path()),
    )
}

/// Refuses what no route should see, adds the headers that keep browsers safe, and counts every request.
///
/// It is one layer, since axum clones all that is inside a layer for each request.
async fn protect(State(app): State<App>, request: Request, next: Next) -> Response {
    let (began, method) = (Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let request = linger::on_refusal(request);
    let mut response = match refusal(&request) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    if response.status() == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().entry(header::RETRY_AFTER).or_insert(RETRY_AFTER_SECONDS.into());
    }
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_SECURITY_POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    // With a self-made certificate it would stop people from accepting that certificate.
    if app.site.is_https() && app.site.pin.is_none() {
        headers.insert(header::STRICT_TRANSPORT_SECURITY, HeaderValue::from_static("max-age=31536000"));
    }
    app.meters.count_request(&method, route.as_ref(), response.status(), began.elapsed());
    response
}

fn refusal(request: &Request) -> Option<Error> {
    let headers = request.headers();
    let from_another_site = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site");
    let mut encodings = headers.get_all(header::CONTENT_ENCODING).iter();
    if request.uri().path_and_query().is_some_and(|target| target.as_str().contains("%00")) {
        Some(Error::invalid("The URL holds a NUL character."))
    } else if encodings.any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity")) {
        Some(Error::invalid("The body is compressed. Send it as it is."))
    } else if from_another_site && !request.method().is_safe() {
        Some(Error::forbidden("Another site's page cannot change anything here."))
    } else {
        None
    }
}
