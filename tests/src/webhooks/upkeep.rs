//! What an administrator does with a channel: tests it, mends it, retries its notices and changes its secret.

use gpuward::Clock;
use gpuward_protocol::api::ChannelKind::{Discord, PagerDuty, Slack};
use gpuward_protocol::api::DeliveryState::{self, Abandoned, Delivered, Pending};
use gpuward_protocol::api::ProblemCode::{Conflict, Invalid};
use gpuward_protocol::api::{Channel, ChannelTest, CreatedChannel, Delivery, Retried, Role};
use serde_json::{Value, json};

use super::service::{ROUTING_KEY, Service, TOKEN, Trouble};
use super::{close, fail};
use crate::jobs::first_page;
use crate::support::{Api, Installation, Receiver, ScriptedHost, Site, eventually};

/// Waits until the log has these states, newest first.
async fn log_of(api: &Api, service: &Service, states: &[DeliveryState]) -> Vec<Delivery> {
    let has_them = |log: &Vec<Delivery>| log.iter().map(|delivery| &delivery.state).eq(states);
    eventually(&format!("the log is {states:?}"), async || Some(service.log(api).await).filter(has_them))
        .await
}

async fn test(api: &Api, channel: &str) -> ChannelTest {
    api.post(&format!("{channel}/test"), ()).await.json()
}

#[tokio::test]
async fn a_broken_channel_is_mended_and_its_secrets_are_nowhere_to_be_read() {
    let site = Installation::start(&["--log", "trace"]).await;
    let (api, clock) = (&site.api, Clock::default());
    let discord = Service::subscribe(api, &clock, Discord, &["incidents"]).await;
    let pager = Service::subscribe(api, &clock, PagerDuty, &["incidents"]).await;
    let mut webhook = Receiver::subscribe(api).await;
    discord.will(&[Trouble::Status(404), Trouble::Status(404)]);
    pager.will(&[Trouble::Status(400)]);
    let tested = test(api, &discord.channel).await;
    assert!(!tested.delivered && tested.answer.contains("404 Not Found. It said: no_service"), "{tested:?}");

    let mut host = ScriptedHost::calling(api, &clock, "node-1");
    host.enrol().await.ok();
    fail(&mut host, 79).await;
    let disabled = async || api.get(&discord.channel).await.json::<Channel>().disabled_reason;
    eventually("the channel is disabled", disabled).await;
    let lost = log_of(api, &discord, &[Pending]).await.remove(0);
    let refused = log_of(api, &pager, &[Abandoned]).await.remove(0);
    let mut shown = format!("{tested:?} {lost:?} {refused:?} {}", api.get("/api/v1/channels").await.body);

    // After a 404 Discord gets nothing more, until a person says so.
    let retry =
        async |delivery: &Delivery| api.post(&format!("/api/v1/deliveries/{}/retry", delivery.id), ()).await;
    retry(&lost).await.refused(Conflict, "disabled");
    api.post(&format!("{}/enable", discord.channel), ()).await.ok();
    log_of(api, &discord, &[Delivered]).await;
    retry(&lost).await.refused(Conflict, "has been delivered");

    // A 400 ends only its own notice, which may not follow the notice of the incident's end.
    pager.will(&[Trouble::Status(400)]);
    let retry_all = async || api.post(&format!("{}/retry", pager.channel), ()).await.json::<Retried>();
    assert_eq!(retry_all().await.deliveries, 1);
    log_of(api, &pager, &[Abandoned]).await;
    close(api).await;
    log_of(api, &pager, &[Delivered, Abandoned]).await;
    retry(&refused).await.refused(Conflict, "contradict");
    assert_eq!((retry_all().await.deliveries, pager.requests()), (0, 3));

    let filters = json!({"name": "pager", "kind": "pagerduty", "classes": ["driver"], "remind_minutes": 30});
    let with = |field: &str, value: Value| {
        let mut settings = filters.clone();
        settings[field] = value;
        settings
    };
    assert_eq!(api.put(&pager.channel, &filters).await.json::<Channel>().remind_minutes, Some(30));
    assert!(test(api, &pager.channel).await.delivered);
    assert_eq!(pager.posted()[1]["routing_key"], ROUTING_KEY);
    for (settings, code, words) in [
        (with("url", json!(discord.url)), Invalid, "routing_key"),
        (with("routing_key", json!(TOKEN)), Invalid, "32 letters"),
        (with("remind_minutes", json!(0)), Invalid, "Reminders"),
        (with("kind", json!("slack")), Conflict, "cannot change"),
        (with("name", json!(webhook.channel.channel.name)), Conflict, "already"),
    ] {
        let answer = api.put(&pager.channel, settings).await;
        answer.refused(code, words);
        shown += &answer.body;
    }
    let (channel, url) = (discord.channel.clone(), discord.url.clone());
    let heir = Service::subscribe(api, &clock, Discord, &["holds"]).await;
    log_of(api, &discord, &[Delivered, Delivered]).await;
    api.put(&channel, json!({"name": "chat", "kind": "discord", "url": heir.url})).await.ok();
    assert!(test(api, &channel).await.delivered && heir.posted().len() == 1);
    api.put(&channel, json!({"name": "chat", "kind": "discord", "url": url.replace("http:", "https:")}))
        .await
        .ok();
    let unanswered = test(api, &channel).await;
    assert!(unanswered.answer.starts_with("No answer came"), "{unanswered:?}");

    // Both secrets verify what is sent after a rotation.
    let path = format!("/api/v1/channels/{}", webhook.channel.channel.id);
    webhook.wait_for(2).await;
    webhook.forget();
    let rotated: CreatedChannel = api.post(&format!("{path}/secret"), ()).await.json();
    assert!(test(api, &path).await.delivered);
    assert_eq!(webhook.bodies::<Value>()[0].1["type"], "channel.test");
    let old = std::mem::replace(&mut webhook.channel, rotated).secret.unwrap();
    assert_eq!(webhook.bodies::<Value>().len(), 1);
    let new = webhook.channel.secret.as_deref().unwrap();
    assert_ne!(old, new);

    let audit = api.get("/api/v1/audit?limit=1000").await.body;
    for action in ["added", "tested", "disabled", "enabled", "changed", "secret_rotated"] {
        assert!(audit.contains(&format!("channel.{action}")), "{action}");
    }
    let log = site.server.output();
    assert!(log.contains("disabled the channel"));
    shown += &[unanswered.answer, audit, log, api.get("/api/v1/channels").await.body].concat();
    for secret in [TOKEN, ROUTING_KEY, "secret-path", &old, new] {
        assert!(!shown.contains(secret), "{secret} can be read");
    }
}

#[tokio::test]
async fn a_channel_is_added_tested_edited_and_retried_in_the_browser_and_its_log_ages() {
    let site = Site::start().await;
    let slack = Service::subscribe(&site, &site.clock, Slack, &["holds"]).await;
    site.delete(&slack.channel).await.ok();
    let browser = first_page(&site, Role::Administrator).await;
    browser.visit(&format!("{}/settings?tab=alerts", site.url)).await;
    browser.click("add-channel", "").await;
    browser.fill("channel-name", "on-call").await;
    browser.fill("channel-url", &slack.url).await;
    browser.click("save-channel", "").await;
    browser.click("edit-channel", "").await;
    browser.fill("channel-labels", "pool=new").await;
    browser.click("save-channel", "").await;
    browser.shows("channel", "", &["on-call", "Slack", "Hosts with pool=new"]).await;
    browser.click("test-channel", "").await;
    browser.shows("test-result", "", &["went through", "200 OK. It said: ok"]).await;

    slack.will(&[Trouble::Status(400)]);
    let mut host = site.host("node-1").await;
    host.inventory.labels.insert("pool".into(), "new".into());
    host.report().await.ok();
    fail(&mut host, 79).await;
    host.report_during(async {
        browser.click("deliveries", "").await;
        browser.shows("channel", "", &["Abandoned", "400 Bad Request"]).await;
        browser.click("retry", "").await;
        browser.shows("channel", "", &["Delivered"]).await;
    })
    .await;
    assert_eq!(slack.posted().len(), 2);
    browser.close().await;

    close(&site).await;
    site.post("/api/v1/hosts/node-1/revoke", ()).await.ok();
    let left = async |rows, count| (site.count(rows).await == count).then_some(());
    let old = "deliveries JOIN incidents ON incidents.id = incident_id WHERE code = 79 AND deliveries.state = 'delivered'";
    eventually("its end is told", async || left(old, 2).await).await;
    site.advance(31 * 86_400);
    eventually("the log forgets both", async || left(old, 0).await).await;
}
