//! Whatever is oversized, malformed or replayed gets a clear 4xx and changes nothing.

use gpuward_protocol::agent::limits::{EVENTS_PER_REPORT, LIST_ITEMS, NAME_BYTES, REPORT_BYTES, TEXT_BYTES};
use gpuward_protocol::agent::{ENROL_PATH, REPORT_PATH, Report};
use gpuward_protocol::api::ProblemCode::{Invalid, NotFound, Replayed, TooLarge, TooManyRequests};
use gpuward_protocol::api::{EventRecord, Host};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Answer, JOIN_TOKEN, Site, eventually, xid_line};

/// Begins a report of `length` bytes, and sends only so many of them.
async fn begin_report(site: &Site, credential: &str, headers: &str, length: usize, sent: usize) -> TcpStream {
    let mut socket = TcpStream::connect(site.server.address()).await.unwrap();
    let head = format!(
        "POST {REPORT_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {credential}\r\n{headers}\
         Content-Length: {length}\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    socket.write_all(&vec![b' '; sent]).await.unwrap();
    socket
}

async fn status_from(socket: &mut TcpStream) -> u16 {
    let mut line = [0; 12];
    socket.read_exact(&mut line).await.unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

/// Gives it once the server is waiting for its body.
async fn open_report(site: &Site, credential: &str, length: usize) -> TcpStream {
    let mut socket = begin_report(site, credential, "Expect: 100-continue\r\n", length, 0).await;
    assert_eq!(status_from(&mut socket).await, 100);
    socket
}

#[tokio::test]
async fn a_bad_report_changes_nothing() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.sample(site.clock.now(), 100);
    let good = serde_json::to_value(host.draft()).unwrap();
    let before = site.dump().await;

    let cases: [(&str, Value, &str); 14] = [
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
        ("/inventory/versions/driver", json!("5".repeat(NAME_BYTES + 1)), "254 bytes in a version"),
        ("/status/slots/0/processes", json!([{"pid": 1, "pod": "p".repeat(NAME_BYTES + 1)}]), "254 bytes"),
        ("/status/survey", json!({"containers": vec![json!({}); LIST_ITEMS + 1]}), "1025 items"),
        ("/status/survey", json!({"mps": vec![json!({"servers": vec![json!({}); 1000]}); 66]}), "65536"),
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
        assert_eq!(status_from(&mut begin_report(&site, credential, "", length, sent).await).await, expected);
    }
    let compressed = "Content-Encoding: identity\r\nContent-Encoding: zstd\r\n";
    for (headers, expected) in [(compressed, 400), (&format!("Cookie: {}\r\n", "x".repeat(128 << 10)), 431)] {
        assert_eq!(
            status_from(&mut begin_report(&site, &host.credential, headers, 9, 0).await).await,
            expected
        );
    }

    site.post("/api/v1/channels", json!({"name": "x".repeat(70_000)})).await.refused(TooLarge, "65536 bytes");
}

#[tokio::test]
async fn large_bodies_in_flight_turn_away_only_other_large_ones() {
    let site = Site::start().await;
    let mut honest = site.host("honest").await;
    let mut stalled = Vec::new();
    for name in ["slow-1", "slow-2", "slow-3"] {
        let credential = site.host(name).await.credential;
        for _ in 0..8 {
            stalled.push(open_report(&site, &credential, REPORT_BYTES).await);
        }
        site.with_token(&credential)
            .post(REPORT_PATH, json!({}))
            .await
            .refused(TooManyRequests, "8 requests at once");
    }
    let large = honest.as_agent().request(Method::POST, REPORT_PATH).body(vec![b' '; REPORT_BYTES]);
    let send_large = || Answer::to(large.try_clone().unwrap());
    // What is only announced holds nothing, so this is read.
    send_large().await.refused(Invalid, "missing field");

    for socket in &mut stalled {
        // It fails for one that the others have left no room.
        let _ = socket.write_all(&vec![b' '; REPORT_BYTES - 1]).await;
    }
    let is_busy = |answer: &Answer| answer.status == 503;
    let refusal =
        eventually("a large body is turned away", async || Some(send_large().await).filter(is_busy)).await;
    assert_eq!(refusal.headers["retry-after"], "2");
    honest.log(xid_line(0, 79, "GPU has fallen off the bus."));
    honest.report().await.ok();

    drop(stalled);
    eventually("there is room again", async || (send_large().await.status == 400).then_some(())).await;
}

#[tokio::test]
async fn a_host_that_sends_too_much_waits_and_others_do_not() {
    let site = Site::start().await;
    let (mut greedy, mut other) = (site.host("greedy").await, site.host("other").await);
    let junk = greedy.as_agent().request(Method::POST, REPORT_PATH).body(vec![0xff; REPORT_BYTES]);
    let mut answers = Vec::new();
    while answers.last().is_none_or(|answer: &Answer| answer.status == 400) && answers.len() < 200 {
        answers.push(Answer::to(junk.try_clone().unwrap()).await);
    }
    assert!(answers.len() > 64, "its burst is 256 MiB");
    answers.last().unwrap().refused(TooManyRequests, "bytes in a burst");
    other.report().await.ok();

    site.clock.advance(chrono::TimeDelta::seconds(5));
    greedy.report().await.ok();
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
