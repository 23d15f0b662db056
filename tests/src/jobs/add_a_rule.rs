//! Be told when a reading passes a line of one's own, having seen what that would catch.

use gpuward_protocol::api::{Role, Rule};

use super::first_page_on_a_phone;
use crate::rules::report;
use crate::sign_in::{PASSWORD, add_user};
use crate::support::Site;

#[tokio::test]
async fn an_operator_previews_adds_and_turns_on_rules_and_a_viewer_only_reads_them() {
    let site = Site::start().await;
    let browser = first_page_on_a_phone(&site, Role::Operator).await;
    let mut host = site.host("node-1").await;
    browser.go_to("/settings").await;
    browser.click("tab", "[data-tab='rules']").await;
    browser.shows("rules", " tbody tr", &["Idle holder", "Claimed but idle for 2 h", "Off"]).await;
    browser.click_saying("rules", " button", "Turn on").await;
    browser.shows("rules", " tbody tr", &["Idle holder", "Turn off"]).await;

    browser.click("add-rule", "").await;
    browser.fill("rule-name", "<b>Hot</b>").await;
    browser.choose("rule-metric", "memory_temperature").await;
    browser.click("preview-rule", "").await;
    browser.reads("problem", "Give the threshold as a number").await;
    browser.fill("rule-threshold", "90.5").await;
    report(&mut host, [Some(97), None]).await;
    browser.click("preview-rule", "").await;
    let found = ["1 of 2 GPUs, on 1 host", "No fresh reading: 1 GPU", "node-1", "97 °C"];
    browser.shows("rule-preview", "", &found).await;
    browser.click("save-rule", "").await;
    let added = ["<b>Hot</b>", "Memory temperature above 90.5 °C for 10 min", "Every host"];
    browser.shows("rules", " tbody tr", &added).await;
    browser.fits().await;

    browser.click_saying("rules", " button", "Delete").await;
    browser.click("confirm", "").await;
    browser.counts("rules", " tbody tr", 1).await;
    let [kept]: [Rule; 1] = site.list("/api/v1/rules").await.try_into().unwrap();
    assert_eq!((kept.enabled, kept.changed_by.as_deref()), (true, Some("operator")));

    add_user(&site, "viewer", Role::Viewer).await;
    browser.page.delete_all_cookies().await.unwrap();
    browser.visit(&format!("{}/settings?tab=rules", site.url)).await;
    browser.sign_in("viewer", PASSWORD).await;
    browser.shows("rules", " tbody tr", &added).await;
    browser.counts("rules", " button", 0).await;
    browser.shows("add-rule", ":disabled + small", &["Needs the operator role"]).await;
    browser.close().await;
}
