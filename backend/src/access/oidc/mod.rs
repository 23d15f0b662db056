//! Single sign-on, with OpenID Connect.
//!
//! The provider sends the browser back to a page of the dashboard, which posts what it was given. So the
//! server never redirects, a `GET` changes nothing, and each refusal is a problem document.

mod accounts;
mod options;
mod provider;
mod roles;
mod transport;

use std::net::SocketAddr;

use axum::Json;
use axum::extract::{ConnectInfo, State};
use axum::http::HeaderMap;
use chrono::TimeDelta;
use gpuward_protocol::api::{OidcAnswer, OidcPage, OidcSession, OidcStart, ProblemCode, SignInMethod};
use utoipa_axum::routes;

pub use accounts::bar;
pub use options::OidcOptions;
pub use provider::Provider;

use self::provider::Handshake;
use super::attempts::{self, client_address};
use super::cookies::{BROWSER, SetCookie};
use super::{Access, sessions};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, Routes};
use crate::secret;
use crate::work::{SERVER, Work};

/// How long someone may spend at the provider.
const PATIENCE: TimeDelta = TimeDelta::minutes(15);
const RETURN_BYTES: usize = 4096;
const QUOTED_CHARS: usize = 400;

pub fn routes(routes: &mut Routes) {
    routes
        .add(Access::Public, routes!(begin_single_sign_on))
        .add(Access::Public, routes!(finish_single_sign_on));
    accounts::routes(routes);
}

/// Begin single sign-on, and get the provider's page
#[utoipa::path(post, path = "/api/v1/session/oidc", tag = "access", request_body = OidcStart,
    responses((status = OK, body = OidcPage)))]
async fn begin_single_sign_on(
    State(app): State<App>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(start): Body<OidcStart>,
) -> Result<(SetCookie, Json<OidcPage>)> {
    let provider = provider(&app)?;
    attempts::count_single_sign_on(&app, client_address(&app, peer, &headers)).await?;
    // One secret serves all of a browser's tabs, so that beginning in one does not spoil another.
    let fresh = secret::generate("gwb");
    let browser =
        BROWSER.offered(&headers).into_iter().find(|kept| kept.len() == fresh.len()).unwrap_or(fresh);
    let handshake = handshake(&app, &browser, secret::generate("state"));
    let metadata = provider.discover().await.map_err(unreachable)?;
    let url = provider.sign_in_page(metadata, &handshake)?;
    sqlx::query("INSERT INTO oidc_sign_ins (secret_hash, return_to, expires_at) VALUES ($1, $2, $3)")
        .bind(secret::hash(&handshake.verifier))
        .bind(own_page(start.return_to.as_deref()))
        .bind(app.clock.now() + PATIENCE)
        .execute(&app.pool)
        .await?;
    Ok((BROWSER.set(&app.site, &browser, PATIENCE), Json(OidcPage { url: url.into() })))
}

/// Finish single sign-on, with the query that the provider sent the browser back with
#[utoipa::path(post, path = "/api/v1/session/oidc/callback", tag = "access", request_body = OidcAnswer,
    responses((status = OK, body = OidcSession)))]
async fn finish_single_sign_on(
    State(app): State<App>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(answer): Body<OidcAnswer>,
) -> Result<(SetCookie, Json<OidcSession>)> {
    let provider = provider(&app)?;
    let (handshake, return_to) = spend(&app, &headers, &answer.state).await?;
    let Some(code) = answer.code else {
        let said =
            answer.error_description.or(answer.error).unwrap_or_else(|| "it gave no reason".to_owned());
        return Err(Error::forbidden(format!("The identity provider did not sign you in: {}", quote(&said))));
    };
    let address = client_address(&app, peer, &headers);
    let metadata = provider.discover().await.map_err(unreachable)?;
    let person = provider.redeem(metadata, &handshake, code, app.clock.now()).await.map_err(|error| {
        let cause = quote(&format!("{error:#}"));
        tracing::warn!("a single sign-on from {address} failed at the identity provider: {cause}");
        Error::unauthenticated(format!("Sign-in failed at the identity provider: {cause}"))
    })?;

    let mut work = Work::begin(&app, SERVER).await?;
    let user = match accounts::admit(&mut work, provider, &person).await? {
        Ok(user) => user,
        Err(refusal) => return work.commit().await.and(Err(refusal)),
    };
    work.actor.clone_from(&user.name);
    let summary = format!("Signed in from {address}, by single sign-on");
    let (cookie, Json(session)) = sessions::start(work, user, SignInMethod::Oidc, &summary).await?;
    Ok((cookie, Json(OidcSession { session, return_to })))
}

fn provider(app: &App) -> Result<&Provider> {
    app.sign_in.provider.as_ref().ok_or_else(|| Error::not_found("single sign-on on this server"))
}

/// The nonce and the verifier follow from the browser's cookie and the state. So any server can finish a
/// sign-in, only for the browser that began it, and the database holds neither.
fn handshake(app: &App, browser: &str, state: String) -> Handshake {
    let derive = |purpose| hex::encode(secret::hash(&format!("{purpose} {browser} {state}")));
    let (nonce, verifier) = (derive("nonce"), derive("verifier"));
    Handshake { redirect_uri: format!("{}/sign-in/oidc", app.site.url), state, nonce, verifier }
}

/// Uses up the sign-in that this browser began with `state`, and gives the page to return to.
async fn spend(app: &App, headers: &HeaderMap, state: &str) -> Result<(Handshake, String)> {
    // A browser has one such cookie, unless a neighbouring site has planted more.
    for browser in BROWSER.offered(headers).iter().take(4) {
        let handshake = handshake(app, browser, state.to_owned());
        let return_to = sqlx::query_scalar(
            "DELETE FROM oidc_sign_ins WHERE secret_hash = $1 AND expires_at > $2 RETURNING return_to",
        )
        .bind(secret::hash(&handshake.verifier))
        .bind(app.clock.now())
        .fetch_optional(&app.pool)
        .await?;
        if let Some(return_to) = return_to {
            return Ok((handshake, return_to));
        }
    }
    Err(Error::unauthenticated(format!(
        "This sign-in has been used, has expired, or was not begun in this browser at {}. Sign in again.",
        app.site.url
    )))
}

/// Anyone can cause this, so the cause goes only to the log.
fn unreachable(error: anyhow::Error) -> Error {
    tracing::warn!("cannot read the identity provider's configuration: {}", quote(&format!("{error:#}")));
    Error::new(
        ProblemCode::Unavailable,
        "The identity provider cannot be reached. The server's log says why.",
    )
}

fn quote(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).take(QUOTED_CHARS).collect()
}

/// A path on this site, or else its first page. Browsers read `\` as `/`, and skip tabs and line breaks.
fn own_page(wanted: Option<&str>) -> &str {
    let is_own = |page: &&str| {
        page.starts_with('/')
            && !page[1..].starts_with(['/', '\\'])
            && !page.contains(char::is_control)
            && page.len() <= RETURN_BYTES
    };
    wanted.filter(is_own).unwrap_or("/")
}
