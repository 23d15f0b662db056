//! Whatever is oversized, malformed or replayed gets a clear 4xx and changes nothing.

use gpuward_protocol::agent::limits::{EVENTS_PER_REPORT, REPORT_BYTES, TEXT_BYTES};
use gpuward_protocol::agent::{ENROL_PATH, REPORT_PATH, Report};
use gpuward_protocol::api::ProblemCode::{Invalid, NotFound, Replayed, TooLarge};
use gpuward_protocol::api::{EventRecord, Host};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Answer, JOIN_TOKEN, Site, xid_line};

#[tokio::test]
async fn a_bad_report_changes_nothing() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.sample(site.clock.now(), 100);
    let good = serde_json::to_value(host.draft()).unwrap();
    let before = site.dump().await;

    let cases: [(&str, Value, &str); 10] = [
        ("/sequence", json!(u64::MAX), "out of range"),
        ("/sequence", json!(-1), "sequence"),
        ("/sent/boottime", json!(u64::MAX), "century"),
        ("/sent/wall", json!("yesterday"), "sent.wall"),
        ("/events/0/observation/kind", json!(["kernel"]), "events[0].observation"),
        ("/events/0/observation/text", json!("x".repeat(TEXT_BYTES + 1)), "limit"),
        ("/events", json!(vec![&good["events"][0]; EVENTS_PER_REPORT + 1]), "501 events"),
        ("/frames/0/gpus/0/pci", json!("the left one"), "not a PCI address"),
        ("/status/slots/1/pci", good["status"]["slots"][0]["pci"].clone(), "twice"),
        ("/inventory/cards/0/index", json!(u32::MAX), "index"),
    ];
    for (pointer, value, words) in cases {
        let mut report = good.clone();
        *report.pointer_mut(pointer).unwrap() = value;
        host.as_agent().post(REPORT_PATH, report).await.refused(Invalid, words);
    }
    let post = || host.as_agent().request(Method::POST, REPORT_PATH);
    for body in [b"{\"sent\":".to_vec(), vec![0xff, 0xfe, 0], vec![b'['; 100_000]] {
        Answer::to(post().body(body)).await.refused(Invalid, "body");
    }
    Answer::to(post().header("content-encoding", "gzip").json(&good)).await.refused(Invalid, "compressed");
    assert_eq!(site.dump().await, before);

    host.as_agent().post(REPORT_PATH, good).await.ok();
    assert_ne!(site.dump().await, before);
}

#[tokio::test]
async fn an_oversized_body_is_refused_whether_or_not_its_sender_waits() {
    let site = Site::start().await;
    let host = site.host("node-1").await;
    let length = 8 * REPORT_BYTES;
    for (credential, sent, expected) in
        [(&*host.credential, 0, 413), (&host.credential, length, 413), ("wrong", length, 401)]
    {
        let mut socket = tokio::net::TcpStream::connect(site.server.address()).await.unwrap();
        let head = format!(
            "POST {REPORT_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {credential}\r\nContent-Length: {length}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        socket.write_all(&vec![b' '; sent]).await.unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(status, format!("HTTP/1.1 {expected}").as_bytes());
    }

    site.post("/api/v1/channels", json!({"name": "x".repeat(70_000)})).await.refused(TooLarge, "65536 bytes");
}

#[tokio::test]
async fn a_replayed_report_changes_nothing() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let eventful = host.draft();
    host.sample(site.clock.now(), 100);
    let routine = Report { inventory: None, status: None, ..host.draft() };
    host.send(&eventful).await.ok();
    host.send(&routine).await.ok();
    let replay = async |host: &crate::support::ScriptedHost| {
        let before = site.dump().await;
        host.send(&eventful).await.refused(Replayed, "already");
        host.send(&routine).await.refused(Replayed, "already");
        assert_eq!(site.dump().await, before);
    };
    replay(&host).await;

    host.reboot();
    host.say_goodbye().await;
    replay(&host).await;
}

#[tokio::test]
async fn a_bad_request_names_its_fault() {
    let site = Site::start().await;
    site.host("node-1").await;
    let before = site.dump().await;
    for (path, code, words) in [
        ("/api/v1/hosts?limit=1001", Invalid, "1 to 1000"),
        ("/api/v1/hosts?limit=many", Invalid, "limit"),
        ("/api/v1/events?cursor=bogus", Invalid, "cursor"),
        ("/api/v1/events?host=a%00b", Invalid, "NUL"),
        ("/api/v1/events?from=-200000-01-01T00:00:00Z", Invalid, "out of range"),
        ("/api/v1/incidents?state=opened", Invalid, "`open`, `repairing`, `resolved`"),
        ("/api/v1/incidents/first", Invalid, "first"),
        ("/api/v1/gpus/GPU-node-1-0/series?metric=speed", Invalid, "`utilization`"),
        ("/api/v1/gpus/GPU-node-1-0/series?metric=power&from=2999-01-01T00:00:00Z", Invalid, "before"),
        ("/api/v1/gpus/GPU-none/series?metric=power", NotFound, "no GPU GPU-none"),
        ("/api/v1/hosts/node-2", NotFound, "no host called node-2"),
        ("/api/v1/nothing", NotFound, "no route"),
    ] {
        site.get(path).await.refused(code, words);
    }
    site.delete("/api/v1/fleet").await.refused(Invalid, "does not take DELETE");
    site.post("/api/v1/channels", json!({"name": "a", "kind": "webhook", "url": "hooks"}))
        .await
        .refused(Invalid, "URL");
    site.post("/api/v1/channels", json!({"name": "a", "kind": "webhook", "uri": ""}))
        .await
        .refused(Invalid, "`uri`");
    for (name, credential, words) in
        [("", JOIN_TOKEN, "empty"), ("a\nb", JOIN_TOKEN, "control"), ("node-2", "short", "32")]
    {
        let enrolment = json!({"name": name, "credential": credential});
        site.with_token(JOIN_TOKEN).post(ENROL_PATH, enrolment).await.refused(Invalid, words);
    }
    assert_eq!(site.dump().await, before);
}

#[tokio::test]
async fn a_hosts_text_stays_text() {
    let site = Site::start().await;
    let name = "<b>x'); DROP TABLE hosts; -- 50%/é";
    let mut host = site.host(name).await;
    host.log(xid_line(0, 31, "pid=1, name=a\0b'\"\\, fault"));
    host.report().await.ok();

    let encoded: String = name.bytes().map(|byte| format!("%{byte:02x}")).collect();
    assert_eq!(site.get(&format!("/api/v1/hosts/{encoded}")).await.json::<Host>().name, name);
    let events = site.list::<EventRecord>(&format!("/api/v1/events?host={encoded}")).await;
    assert!(events[0].message.ends_with("name=a\u{fffd}b'\"\\, fault"), "{}", events[0].message);
}
