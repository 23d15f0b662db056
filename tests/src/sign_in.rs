//! People, their sessions and their tokens.

use gpuward_protocol::api::ProblemCode::{Conflict, Forbidden, Invalid, TooManyRequests, Unauthenticated};
use gpuward_protocol::api::{AuditEntry, CSRF_HEADER, IssuedToken, Role, Session, SessionState, Token, User};
use serde_json::json;

use crate::support::{ADMIN_TOKEN, Answer, Api, JOIN_TOKEN, Site};

pub const PASSWORD: &str = "a long enough password";

pub async fn add_user(api: &Api, name: &str, role: Role) -> User {
    api.post("/api/v1/users", json!({"name": name, "password": PASSWORD, "role": role})).await.json()
}

pub async fn sign_in(site: &Site, name: &str, password: &str) -> Answer {
    site.with_headers(&[]).post("/api/v1/session", json!({"name": name, "password": password})).await
}

pub fn cookie_of(answer: &Answer) -> &str {
    answer.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap()
}

pub fn browser_of(site: &Site, answer: &Answer) -> Api {
    site.with_headers(&[("cookie", cookie_of(answer)), (CSRF_HEADER, &answer.json::<Session>().csrf_token)])
}

pub async fn signed_in_as(site: &Site, role: Role) -> Api {
    add_user(site, role.as_str(), role).await;
    browser_of(site, &sign_in(site, role.as_str(), PASSWORD).await)
}

#[tokio::test]
async fn the_set_up_link_makes_one_administrator() {
    let site = Site::start().await;
    let visitor = site.with_headers(&[]);
    assert!(visitor.get("/api/v1/session").await.json::<SessionState>().needs_setup);
    let (older, link) =
        (site.server.setup_link().await.unwrap().unwrap(), site.server.setup_link().await.unwrap().unwrap());
    let set_up = async |link: &str, password: &str| {
        let token = link.split_once("/setup#").unwrap().1;
        visitor.post("/api/v1/setup", json!({"token": token, "name": "first", "password": password})).await
    };

    set_up("/setup#a-guess", PASSWORD).await.refused(Unauthenticated, "link");
    set_up(&link, "short").await.refused(Invalid, "12 characters");
    let answer = set_up(&link, PASSWORD).await;
    browser_of(&site, &answer).get("/api/v1/users").await.ok();

    set_up(&link, PASSWORD).await.refused(Unauthenticated, "has been used");
    set_up(&older, PASSWORD).await.refused(Unauthenticated, "has been used");
    assert_eq!(site.server.setup_link().await.unwrap(), None);
    sign_in(&site, " First", PASSWORD).await.ok();
}

#[tokio::test]
async fn a_cookie_alone_changes_nothing() {
    let site = Site::start().await;
    add_user(&site, "admin", Role::Administrator).await;
    let answer = sign_in(&site, "admin", PASSWORD).await;
    let attributes = answer.headers["set-cookie"].to_str().unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"), "{attributes}");

    let (cookie, csrf) = (("cookie", cookie_of(&answer)), answer.json::<Session>().csrf_token);
    let token = json!({"name": "ci", "kind": "api"});
    site.with_headers(&[cookie]).get("/api/v1/fleet").await.ok();
    for headers in [
        vec![cookie],
        vec![cookie, (CSRF_HEADER, "wrong")],
        vec![cookie, (CSRF_HEADER, &csrf), ("sec-fetch-site", "cross-site")],
    ] {
        site.with_headers(&headers).post("/api/v1/tokens", &token).await.refused(Forbidden, "");
    }
    browser_of(&site, &answer).post("/api/v1/tokens", &token).await.ok();
    let newest = &site.list::<AuditEntry>("/api/v1/audit").await[0];
    assert_eq!((newest.actor.as_str(), newest.action.as_str()), ("admin", "token.created"));
}

#[tokio::test]
async fn guessing_is_stopped_for_a_while() {
    let site = Site::start().await;
    add_user(&site, "target", Role::Viewer).await;
    add_user(&site, "bystander", Role::Viewer).await;
    sign_in(&site, "nobody", PASSWORD).await.refused(Unauthenticated, "name or the password");
    for _ in 0..10 {
        sign_in(&site, "target", "a guess").await.refused(Unauthenticated, "name or the password");
    }
    sign_in(&site, "TARGET", PASSWORD).await.refused(TooManyRequests, "15 minutes");
    sign_in(&site, "bystander", PASSWORD).await.ok();
    site.advance(15 * 60);
    sign_in(&site, "target", PASSWORD).await.ok();
}

#[tokio::test]
async fn behind_a_proxy_the_address_is_the_one_that_it_added() {
    let site = Site::start_with(&["--behind-proxy", "--public-url", "https://gpuward.test"]).await;
    add_user(&site, "ada", Role::Viewer).await;
    for (forwarded, address) in [
        ("192.0.2.1, 192.0.2.2", "192.0.2.2"),
        ("192.0.2.3:50000", "192.0.2.3"),
        ("[2001:db8::1]:50000", "2001:db8::1"),
        ("unknown", "127.0.0.1"),
    ] {
        let visitor = site.with_headers(&[("x-forwarded-for", forwarded)]);
        visitor.post("/api/v1/session", json!({"name": "ada", "password": PASSWORD})).await.ok();
        let entries: Vec<AuditEntry> = site.list("/api/v1/audit?action=user.signed_in").await;
        assert_eq!(entries[0].summary, format!("Signed in from {address}"));
    }
}

#[tokio::test]
async fn a_session_ends_at_sign_out_removal_or_expiry() {
    let site = Site::start().await;
    let leaver = signed_in_as(&site, Role::Viewer).await;
    let removed = signed_in_as(&site, Role::Operator).await;
    let stayer = signed_in_as(&site, Role::Administrator).await;
    let users = site.list::<User>("/api/v1/users").await;

    leaver.delete("/api/v1/session").await.ok();
    leaver.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");
    site.delete(&format!("/api/v1/users/{}", users[1].id)).await.ok();
    removed.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");
    stayer.delete(&format!("/api/v1/users/{}", users[2].id)).await.refused(Conflict, "last administrator");
    site.advance(7 * 86_400);
    stayer.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");
}

#[tokio::test]
async fn a_token_says_why_it_is_refused() {
    let site = Site::start().await;
    let expires_at = site.clock.now() + chrono::TimeDelta::hours(1);
    let brief: IssuedToken = site
        .post("/api/v1/tokens", json!({"name": "brief", "kind": "api", "expires_at": expires_at}))
        .await
        .json();
    site.with_token(&brief.secret).get("/api/v1/fleet").await.ok();
    site.advance(3600);
    site.with_token(&brief.secret).get("/api/v1/fleet").await.refused(Unauthenticated, "expired");
    site.with_token(JOIN_TOKEN).get("/api/v1/fleet").await.refused(Unauthenticated, "that is a join token");

    // A restart seeds the environment's tokens again, and must not bring a revoked one back.
    let seeded = site.list::<Token>("/api/v1/tokens").await.remove(0);
    site.delete(&format!("/api/v1/tokens/{}", seeded.id)).await.ok();
    let site = site.restart(chrono::TimeDelta::zero()).await;
    site.get("/api/v1/fleet").await.refused(Unauthenticated, "revoked");
}

#[tokio::test]
async fn no_secret_is_stored_as_it_is() {
    let site = Site::start().await;
    let host = site.host("node-1").await;
    add_user(&site, "admin", Role::Administrator).await;
    let answer = sign_in(&site, "admin", PASSWORD).await;
    let dump = site.dump().await.concat();
    assert!(dump.contains("$argon2id$"));
    for secret in
        [PASSWORD, ADMIN_TOKEN, JOIN_TOKEN, &host.credential, cookie_of(&answer).split_once('=').unwrap().1]
    {
        assert!(!dump.contains(secret) && !dump.contains(&hex::encode(secret)), "{secret}");
    }
}
