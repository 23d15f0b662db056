//! Prometheus's HTTP service discovery: a target for each host, all of them on this server.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::{App, Site};
use crate::error::Result;

/// Prometheus escapes a target's path, but for its slashes. One in a host's name is therefore escaped here,
/// and reaches us escaped twice.
pub(super) const SLASH: &str = "%2F";

#[derive(Serialize, ToSchema)]
pub struct ScrapeTarget {
    /// This server's address.
    targets: Vec<String>,
    labels: BTreeMap<String, String>,
}

type Labels = BTreeMap<String, String>;

/// Every host as a target for Prometheus's `http_sd_configs`. That format has no pages
#[utoipa::path(get, path = "/metrics/targets", tag = "metrics", responses((status = OK, body = Vec<ScrapeTarget>)))]
pub async fn list_scrape_targets(
    State(app): State<App>,
    uri: Uri,
    request: HeaderMap,
) -> Result<Json<Vec<ScrapeTarget>>> {
    let hosts: Vec<(String, bool, sqlx::types::Json<Labels>)> =
        sqlx::query_as("SELECT name, simulated, labels FROM hosts WHERE retired_at IS NULL ORDER BY name")
            .fetch_all(&app.pool)
            .await?;
    let address = address(&app.site, &uri, &request);
    let targets = hosts.into_iter().map(|(name, simulated, own)| {
        let mut labels = host_labels(&own);
        labels.insert("__metrics_path__".to_owned(), format!("/metrics/hosts/{}", name.replace('/', SLASH)));
        labels.insert("instance".to_owned(), name);
        labels.extend(simulated.then(|| ("simulated".to_owned(), "true".to_owned())));
        ScrapeTarget { targets: vec![address.clone()], labels }
    });
    Ok(Json(targets.collect()))
}

/// The address by which this request came, since Prometheus may not be able to reach the public one.
fn address(site: &Site, uri: &Uri, request: &HeaderMap) -> String {
    let named = request.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    // A proxy may have put its own name for us there.
    let is_proxied = site.behind_proxy && request.contains_key("x-forwarded-for");
    match uri.authority().or(named.as_ref()).filter(|_| !is_proxied) {
        Some(authority) => authority.to_string(),
        None => site.url.split_once("://").map_or(site.url.as_str(), |(_, address)| address).to_owned(),
    }
}

/// A host's labels under names that Prometheus and Alertmanager take.
///
/// The prefix keeps a host from setting `__address__`, which would send Prometheus's token elsewhere.
pub fn host_labels(own: &Labels) -> Labels {
    let is_foreign = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    // A key that needs no change has the first claim to its name.
    let (changed, plain): (Vec<_>, Vec<_>) = own.iter().partition(|(key, _)| key.contains(is_foreign));
    let mut labels = Labels::new();
    for (key, value) in plain.into_iter().chain(changed) {
        let mut name = format!("label_{}", key.replace(is_foreign, "_"));
        while labels.contains_key(&name) {
            name.push('_');
        }
        labels.insert(name, value.clone());
    }
    labels
}
