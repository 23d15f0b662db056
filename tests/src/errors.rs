//! The fleet's error history.

use chrono::{SecondsFormat, TimeDelta};
use gpuward_protocol::Timestamp;
use gpuward_protocol::api::ProblemCode::Invalid;
use gpuward_protocol::api::{ErrorFacet, ErrorHistory, EventRecord, Role};

use crate::jobs::first_page;
use crate::support::{ScriptedHost, Site, xid_line};

fn logged(host: &mut ScriptedHost, minutes_ago: i64, code: u32, message: &str) {
    let at = host.stamp(host.now() - TimeDelta::minutes(minutes_ago));
    host.log(xid_line(0, code, message)).at = at;
}

/// Five errors on two hosts, one of which is then upgraded and has a sixth. Its backlog holds a seventh.
async fn troubled_fleet() -> Site {
    let site = Site::start().await;
    let (mut first, mut second) = (site.host("node-1").await, site.host("node-2").await);
    first.inventory.versions.driver = Some("570.1".into());
    second.inventory.cards[0].model = Some("NVIDIA L40S".into());
    for minutes_ago in [600, 600, 7] {
        logged(&mut first, minutes_ago, 13, "pid=7, name=train_llm.py, Graphics Exception");
    }
    logged(&mut second, 300, 13, "pid=9, name=render, Graphics Exception");
    logged(&mut second, 1, 79, "GPU has fallen off the bus.");
    let report = first.draft();
    for host in [first.send(&report).await, second.report().await] {
        host.ok();
    }
    // Sent again, as after a lost answer.
    first.events = report.events;
    logged(&mut first, 2, 48, "An uncorrectable double bit error");
    first.reboot();
    first.inventory.versions.driver = Some("580.2".into());
    logged(&mut first, 0, 79, "GPU has fallen off the bus.");
    first.report().await.ok();
    site
}

fn tallies(history: &ErrorHistory, facet: ErrorFacet) -> Vec<(Option<&str>, i64, i64)> {
    let tallies = history.tallies.iter().filter(|tally| tally.facet == facet);
    tallies.map(|tally| (tally.value.as_deref(), tally.errors, tally.hosts)).collect()
}

#[tokio::test]
async fn errors_are_counted_once_under_the_driver_of_their_time_and_agree_with_the_list() {
    let site = troubled_fleet().await;
    let history: ErrorHistory = site.get("/api/v1/errors").await.json();
    assert_eq!((history.errors, history.bars.iter().map(|bar| bar.of_machines).sum()), (7, 3));
    assert_eq!(
        tallies(&history, ErrorFacet::Code),
        [(Some("13"), 4, 2), (Some("79"), 2, 2), (Some("48"), 1, 1)]
    );
    assert_eq!(
        tallies(&history, ErrorFacet::Driver),
        [(Some("570.1"), 4, 1), (None, 2, 1), (Some("580.2"), 1, 1)]
    );
    assert_eq!(tallies(&history, ErrorFacet::Model)[1], (Some("NVIDIA L40S"), 2, 1));
    assert_eq!(tallies(&history, ErrorFacet::Host), [(Some("node-1"), 5, 1), (Some("node-2"), 2, 1)]);

    let text = |at: Timestamp| at.to_rfc3339_opts(SecondsFormat::Secs, true);
    let now = site.clock.now();
    let ago = |seconds| text(now - TimeDelta::seconds(seconds));
    for (query, errors) in [
        ("code=79".to_owned(), 2),
        ("host=node-2&class=hardware".to_owned(), 1),
        ("model=NVIDIA+L40S".to_owned(), 2),
        ("driver=570.1&code=13".to_owned(), 3),
        ("search=NAME%3Dtrain_l".to_owned(), 3),
        ("search=fallen+%26+!bus'".to_owned(), 2),
        ("search=%25graphics+nothing".to_owned(), 0),
        // Ranges that end within the five minutes of a stored count.
        (format!("from={}&to={}", ago(36_060), ago(100)), 5),
        (format!("from={}&to={}", ago(35_990), ago(30)), 4),
        (format!("from={}", ago(200)), 3),
    ] {
        let counted = site.get(&format!("/api/v1/errors?{query}")).await.json::<ErrorHistory>().errors;
        let listed = site.list::<EventRecord>(&format!("/api/v1/events?errors=true&{query}")).await.len();
        assert_eq!((counted, listed as i64), (errors, errors), "{query}");
    }
    site.get("/api/v1/errors?search=%26%26").await.refused(Invalid, "letters or digits");
    site.get(&format!("/api/v1/errors?from={}&to={}", ago(1), ago(9))).await.refused(Invalid, "before");
}

#[tokio::test]
async fn a_search_tells_apart_the_lines_of_one_count_and_a_retired_host_keeps_its_errors() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    // The lines of Xid 13 differ within a report, and those of Xid 31 from one to the next.
    for lines in
        [[(13, "ant bee"), (13, "ant cow"), (31, "ant bee")], [(13, "ant"), (31, "ant cow"), (43, "bee")]]
    {
        lines.into_iter().for_each(|(code, words)| logged(&mut host, 60, code, words));
        host.report().await.ok();
    }
    assert_eq!(site.count("error_counts WHERE is_varied").await, 2);
    for (search, errors) in
        [("xid", 6), ("ant", 5), ("bee", 3), ("ant+cow", 2), ("bee+cow", 0), ("cow&code=31", 1)]
    {
        let history: ErrorHistory = site.get(&format!("/api/v1/errors?search={search}")).await.json();
        assert_eq!(history.errors, errors, "{search}");
    }

    site.delete("/api/v1/hosts/node-1").await.ok();
    let history: ErrorHistory = site.get("/api/v1/errors").await.json();
    assert_eq!(tallies(&history, ErrorFacet::Host), [(Some("node-1"), 6, 1)]);
}

#[tokio::test]
async fn the_errors_page_narrows_by_a_breakdown_a_bar_and_a_search() {
    let site = troubled_fleet().await;
    let browser = first_page(&site, Role::Viewer).await;
    browser.go_to("/errors").await;
    browser.reads("error-total", "7 errors").await;
    browser.click_saying("tally", " a", "Xid 13").await;
    browser.reads("error-total", "4 errors").await;
    browser.click("error-bar", "").await;
    browser.reads("error-total", "2 errors").await;
    browser.counts("event-row", "", 2).await;
    browser.shows("event-row", "", &["Xid 13", "node-1", "driver 570.1", "name=train_llm.py"]).await;

    browser.page.back().await.unwrap();
    browser.reads("error-total", "4 errors").await;
    browser.find("error-filters", " input").await.send_keys("render").await.unwrap();
    browser.reads("error-total", "1 error").await;
    browser.counts("event-row", "", 1).await;
    browser.close().await;
}
