//! Changing passwords and roles, what a removal ends, and the way back in.

use std::time::Duration;

use gpuward_protocol::api::ProblemCode::{Conflict, Forbidden, Invalid, Unauthenticated};
use gpuward_protocol::api::{AuditEntry, IssuedToken, Role, Token, User};
use reqwest::{Method, Response};
use serde_json::json;

use crate::sign_in::{PASSWORD, add_user, browser_of, sign_in};
use crate::support::{Api, Browser, Installation, ScriptedHost, Site, command, eventually};

const NEW_PASSWORD: &str = "another long password";

async fn follow_changes(api: &Api) -> Response {
    api.request(Method::GET, "/api/v1/changes").send().await.unwrap().error_for_status().unwrap()
}

/// Left alone, a stream lasts 15 minutes.
async fn ends(stream: Response) {
    tokio::time::timeout(Duration::from_secs(120), stream.text()).await.expect("the stream ends").unwrap();
}

async fn make_token(maker: &Api, name: &str, role: Role) -> Api {
    let token = json!({"name": name, "kind": "api", "role": role});
    maker.with_token(&maker.post("/api/v1/tokens", token).await.json::<IssuedToken>().secret)
}

#[tokio::test]
async fn a_new_password_ends_the_other_sessions() {
    let site = Site::start().await;
    let user = add_user(&site, "ada", Role::Viewer).await;
    let here = browser_of(&site, &sign_in(&site, "ada", PASSWORD).await);
    let there = browser_of(&site, &sign_in(&site, "ada", PASSWORD).await);
    let change = async |api: &Api, current: Option<&str>, new: &str| {
        api.put("/api/v1/session/password", json!({"current_password": current, "new_password": new})).await
    };
    change(&here, Some("a guess"), NEW_PASSWORD).await.refused(Invalid, "current password");
    change(&here, None, NEW_PASSWORD).await.refused(Invalid, "current password");
    change(&here, Some(PASSWORD), "short").await.refused(Invalid, "12 characters");
    change(&site, Some(PASSWORD), NEW_PASSWORD).await.refused(Conflict, "signed in");

    let stream = follow_changes(&there).await;
    change(&here, Some(PASSWORD), NEW_PASSWORD).await.ok();
    ends(stream).await;
    there.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");
    here.get("/api/v1/fleet").await.ok();
    sign_in(&site, "ada", NEW_PASSWORD).await.ok();
    // By now they have also used up their tries.
    for _ in 0..9 {
        assert!(sign_in(&site, "ada", PASSWORD).await.status.is_client_error());
    }

    site.put(&format!("/api/v1/users/{}/password", user.id), json!({"password": PASSWORD})).await.ok();
    here.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");
    sign_in(&site, "ada", PASSWORD).await.ok();
}

#[tokio::test]
async fn tokens_follow_their_maker_down_and_out() {
    let site = Site::start().await;
    let path = |user: &User, rest: &str| format!("/api/v1/users/{}{rest}", user.id);
    let ada = add_user(&site, "ada", Role::Administrator).await;
    site.put(&path(&ada, "/role"), json!({"role": "operator"})).await.refused(Conflict, "last administrator");
    let bo = add_user(&site, "bo", Role::Administrator).await;
    add_user(&site, "stays", Role::Administrator).await;

    let browser = browser_of(&site, &sign_in(&site, "ada", PASSWORD).await);
    let script = make_token(&browser, "script", Role::Administrator).await;
    let grandchild = make_token(&script, "grandchild", Role::Viewer).await;
    let join = json!({"name": "rack", "kind": "join", "labels": {"rack": "7"}});
    let join: IssuedToken = browser.post("/api/v1/tokens", join).await.json();
    let tokens: Vec<Token> = site.list("/api/v1/tokens").await;
    let used = |name: &str| tokens.iter().find(|token| token.name == name).unwrap().last_used_at.is_some();
    assert_eq!((used("script"), used("grandchild"), &*join.token.labels["rack"]), (true, false, "7"));
    let labelled = json!({"name": "t", "kind": "api", "labels": {"rack": "7"}});
    site.post("/api/v1/tokens", labelled).await.refused(Invalid, "Only a join token");

    site.put(&path(&ada, "/role"), json!({"role": "operator"})).await.ok();
    for api in [&browser, &script] {
        api.get("/api/v1/users").await.refused(Forbidden, "administrator");
        api.get("/api/v1/assignees").await.ok();
    }
    let enrolment = json!({"name": "node-1", "credential": ScriptedHost::new(&site, "node-1").credential});
    let enrolled = site.with_token(&join.secret).post("/agent/v1/enrol", enrolment).await;
    enrolled.refused(Unauthenticated, "no longer an administrator");

    let second = site.second_server().await;
    let mut elsewhere = browser.clone();
    elsewhere.url = second.url().to_owned();
    let streams = [follow_changes(&elsewhere).await, follow_changes(&grandchild).await];
    site.delete(&path(&ada, "")).await.ok();
    for stream in streams {
        ends(stream).await;
    }
    grandchild.get("/api/v1/fleet").await.refused(Unauthenticated, "revoked");
    second.stop().await;

    // Keeping someone's tokens must not give one back a role that they had lost.
    let browser = browser_of(&site, &sign_in(&site, "bo", PASSWORD).await);
    let scraper = make_token(&browser, "scraper", Role::Viewer).await;
    let mighty = make_token(&browser, "mighty", Role::Administrator).await;
    site.put(&path(&bo, "/role"), json!({"role": "viewer"})).await.ok();
    site.delete(&path(&bo, "?keep_tokens=true")).await.ok();
    scraper.get("/api/v1/fleet").await.ok();
    mighty.get("/api/v1/fleet").await.refused(Unauthenticated, "revoked");
}

#[tokio::test]
async fn a_locked_out_administrator_gets_back_in_and_manages_users() {
    let mut installation = Installation::start(&[]).await;
    let api = installation.api.clone();
    add_user(&api, "ada", Role::Viewer).await;
    let data_dir = installation.path("server");
    let recover = |user: &str| {
        let mut recover = command("gpuward");
        recover.args(["recover-admin", "--user", user, "--public-url", &api.url, "--data-dir"]);
        let output = recover.arg(&data_dir).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    // It works with the server stopped, and with it running.
    installation.server.interrupt().await;
    recover("bo");
    installation.start_again(&[]).await;
    let cy = add_user(&api, "cy", Role::Administrator).await;
    let remove_cy = format!("/api/v1/users/{}", cy.id);
    // With no password, bo is no administrator to fall back on.
    api.delete(&remove_cy).await.refused(Conflict, "last administrator");
    let link = recover("ada");

    let browser = Browser::open().await;
    browser.visit(&link).await;
    browser.click("own-password", "").await;
    browser.fill("password-new", NEW_PASSWORD).await;
    browser.fill("password-repeat", NEW_PASSWORD).await;
    browser.click("password-submit", "").await;
    browser.find("password-changed", "").await;
    let visitor = api.with_headers(&[]);
    visitor.post("/api/v1/session", json!({"name": "ada", "password": NEW_PASSWORD})).await.ok();
    api.delete(&remove_cy).await.ok();
    let again = json!({"token": link.split_once('#').unwrap().1});
    visitor.post("/api/v1/session/link", again).await.refused(Unauthenticated, "has been used");

    browser.visit(&format!("{}/settings?tab=access", api.url)).await;
    browser.click_saying("users", " button", "Change role").await;
    browser.choose("user-role", "operator").await;
    browser.click("user-submit", "").await;
    browser.shows("users", " tr", &["bo", "Operator"]).await;
    browser.click_saying("users", " button", "Remove").await;
    browser.click("user-submit", "").await;
    eventually("bo is gone", async || (api.list::<User>("/api/v1/users").await.len() == 1).then_some(()))
        .await;
    browser.close().await;

    let entries: Vec<AuditEntry> = api.list("/api/v1/audit?action=user.recovered").await;
    assert!(entries[0].summary.ends_with("ada, whose role was viewer"), "{}", entries[0].summary);
    assert!(entries[0].actor.starts_with("local:"), "{}", entries[0].actor);
}
