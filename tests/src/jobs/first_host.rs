//! From an empty installation to its first host, with the command that the page gives.

use gpuward_protocol::api::Automation;
use tempfile::TempDir;

use crate::install::machine::{Machine, agents_dir};
use crate::sign_in::PASSWORD;
use crate::support::{Browser, Site};

#[tokio::test]
async fn an_empty_installation_leads_to_its_first_host_and_offers_holding() {
    let folder = TempDir::new().unwrap();
    agents_dir(folder.path());
    let site = Site::start_with(&["--agents-dir", folder.path().to_str().unwrap()]).await;
    let browser = Browser::open().await;
    browser.visit(&site.server.setup_link().await.unwrap().unwrap()).await;
    for (field, text) in [("setup-name", "first"), ("setup-password", PASSWORD), ("setup-repeat", PASSWORD)] {
        browser.fill(field, text).await;
    }
    browser.click("setup-submit", "").await;
    browser.reads("fleet-headline", "Add your first host").await;
    browser.reads("automation-state", "ask first").await;

    browser.click("choose-holding", "").await;
    browser.reads("automation-state", "hold and ask").await;
    browser.counts("choose-holding", "", 0).await;
    assert_eq!(site.get("/api/v1/automation").await.json::<Automation>().holding, Some(true));

    browser.fill("join-labels", "rack=r12").await;
    browser.click("make-join-token", "").await;
    browser.reads("arrivals", "Waiting for a host to join").await;
    let line = browser.texts("secret", "").await.remove(0);
    let machine = Machine::new(folder.path().join("host"));
    machine.succeeds(&format!("{line} --name node-1"), "Repairs allowed on this host: none").await;

    browser.reads("arrival", "node-1").await;
    browser.reads("fleet-headline", "2 of 2").await;
    assert_eq!(site.count("hosts WHERE labels ->> 'rack' = 'r12'").await, 1);
    assert_eq!(browser.texts("secret", "").await, [line], "the other hosts need the command too");
    browser.close().await;
}
