//! Single sign-on in a real browser, against oidc-provider-mock, which is built on Authlib.

use std::net::TcpListener;
use std::process::Command;

use fantoccini::Locator;
use gpuward_protocol::api::{AuditEntry, Role, User};
use serde_json::{Value, json};

use crate::support::{Api, Browser, Installation, Program, eventually};

async fn sign_in_as(browser: &Browser, subject: &str) {
    browser.click("single-sign-on", "").await;
    let field = async || browser.page.find(Locator::Css("input[name='sub']")).await.ok();
    let field = eventually("the provider asks who is there", field).await;
    field.send_keys(subject).await.unwrap();
    browser.page.find(Locator::Css("button[type='submit']")).await.unwrap().click().await.unwrap();
}

#[tokio::test]
async fn people_sign_in_with_the_role_of_their_groups() {
    let flags =
        ["--host", "127.0.0.1", "--port", "0", "--require-registration", "true", "--require-nonce", "true"];
    let mut program = Program::spawn(Command::new("oidc-provider-mock").args(flags).env("NO_COLOR", "1"));
    let port = program.says("running on http://127.0.0.1:").await;
    // To a browser this is another site than 127.0.0.1, so the cookies' SameSite counts.
    let provider = Api::anonymous(&format!("http://localhost:{}", port.split(' ').next().unwrap()));

    // The client is registered with the server's address, so that is chosen first.
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let registration = json!({"redirect_uris": [format!("http://{address}/sign-in/oidc")]});
    let client: Value = provider.post("/oauth2/clients", registration).await.json();
    provider.put("/users/1", json!({"email": "ada@example.org", "groups": ["staff", "oncall"]})).await.ok();
    provider.put("/users/2", json!({"email": "guest@example.org", "groups": ["guests"]})).await.ok();
    let flags = [
        ["--oidc-issuer", &provider.url],
        ["--oidc-client-id", client["client_id"].as_str().unwrap()],
        ["--oidc-client-secret", client["client_secret"].as_str().unwrap()],
        ["--oidc-administrator-groups", "sre"],
        ["--oidc-operator-groups", "oncall"],
        ["--oidc-viewer-groups", "staff"],
    ];
    let installation = Installation::start_on(&address, flags.as_flattened()).await;
    let api = &installation.api;

    let browser = Browser::open().await;
    let wanted = format!("{}/incidents?state=resolved", api.url);
    browser.visit(&wanted).await;
    sign_in_as(&browser, "1").await;
    browser.find("live-status", "[data-state='live']").await;
    assert_eq!(browser.page.current_url().await.unwrap().as_str(), wanted);
    let [user] = api.list::<User>("/api/v1/users").await.try_into().unwrap();
    assert_eq!(
        (&*user.name, user.role, user.issuer.as_ref()),
        ("ada@example.org", Role::Operator, Some(&provider.url))
    );
    assert_eq!(api.list::<AuditEntry>("/api/v1/audit?action=user.signed_in").await[0].actor, user.name);

    api.delete(&format!("/api/v1/users/{}", user.id)).await.ok();
    browser.reads("sign-in-reason", "session has ended").await;
    sign_in_as(&browser, "1").await;
    browser.reads("sign-in-reason", "removed this account").await;
    sign_in_as(&browser, "2").await;
    browser.reads("sign-in-reason", "sent these: guests").await;

    // The refusals are in the console, and so is whatever the provider's page lacks.
    for entry in browser.console_errors().await.as_array().unwrap() {
        assert_eq!(entry["source"], "network", "{entry}");
    }
    browser.close().await;
}
