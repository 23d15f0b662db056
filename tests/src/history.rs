//! A card's `deep` results, repeat offenders and the vendor's bundle.

use std::collections::BTreeMap;
use std::io::Read;

use gpuward::Clock;
use gpuward_protocol::agent::{ActionOutcome, ActionResult, Command, Deep, Observation, Process};
use gpuward_protocol::api::ProblemCode::{Invalid, NotFound};
use gpuward_protocol::api::{Blame, Figure, GpuTest, Offender, OffenderDecision, Standing, TestVerdict};
use gpuward_protocol::{Metric, PciAddress};
use reqwest::Method;
use serde_json::json;

use crate::support::{ScriptedHost, Site, deep_result, healthy_figures, slot, xid_line};

const CARD: &str = "GPU-node-1-0";
const DAY: i64 = 86_400;

pub fn set_tflops(figures: &mut Deep, tflops: u64) {
    figures.tensor.as_mut().unwrap().gflops = tflops * 1000;
}

async fn test_at(host: &mut ScriptedHost, pci: PciAddress, tflops: u64) {
    let mut figures = healthy_figures();
    set_tflops(&mut figures, tflops);
    host.observe(Observation::Probe(deep_result(pci, figures)));
    host.report().await.ok();
}

async fn tests_of(site: &Site, card: &str) -> Vec<GpuTest> {
    site.list(&format!("/api/v1/gpus/{card}/tests")).await
}

/// Swaps the first cards of two hosts while both are switched off.
async fn swap(site: &Site, first: &mut ScriptedHost, second: &mut ScriptedHost) {
    first.say_goodbye().await;
    second.say_goodbye().await;
    site.advance(3600);
    std::mem::swap(&mut first.inventory.cards[0], &mut second.inventory.cards[0]);
    for host in [first, second] {
        host.reboot();
        host.report().await.ok();
    }
}

/// An incident of the first GPU that someone then closes.
async fn suffer(site: &Site, host: &mut ScriptedHost, code: u32) {
    site.advance(DAY);
    host.log(xid_line(0, code, "pid=7, name=secret-model, it went wrong"));
    host.report().await.ok();
    for incident in site.open_incidents().await.iter().filter(|incident| incident.code == Some(code.into())) {
        let reason = json!({"reason": "Told alice"});
        site.post(&format!("/api/v1/incidents/{}/resolve", incident.id), reason).await.ok();
    }
}

#[tokio::test]
async fn results_follow_the_card_and_are_judged_against_its_past() {
    let site = Site::start().await;
    let (mut first, mut second) = (site.host("node-1").await, site.host("node-2").await);
    for tflops in [598, 600, 604] {
        test_at(&mut first, slot(0), tflops).await;
    }
    swap(&site, &mut first, &mut second).await;
    // Trying again does not make a slow card its own baseline.
    for _ in 0..4 {
        test_at(&mut second, slot(0), 400).await;
    }
    test_at(&mut first, slot(0), 400).await;

    let tests = tests_of(&site, CARD).await;
    let seen: Vec<_> = tests.iter().map(|test| (test.host.as_str(), test.verdict)).collect();
    assert_eq!(
        seen,
        [vec![("node-2", TestVerdict::Failed); 4], vec![("node-1", TestVerdict::Passed); 3]].concat()
    );
    let tensor = tests[0].judgements.iter().find(|judgement| judgement.figure == Figure::Tensor).unwrap();
    let past = tensor.past.map(|past| (past.median, past.count));
    assert_eq!((tensor.standing, past, tensor.peers), (Standing::Short, Some((600_000, 3)), None));

    let [other] = tests_of(&site, "GPU-node-2-0").await.try_into().unwrap();
    assert_eq!(other.verdict, TestVerdict::Passed);
    site.get("/api/v1/gpus/GPU-none/tests").await.refused(NotFound, "no GPU");
}

#[tokio::test]
async fn a_card_counts_once_among_peers_and_a_resent_result_is_kept_once() {
    let site = Site::start().await;
    let (mut first, mut second) = (site.host("node-1").await, site.host("node-2").await);
    let mut third = site.host("node-3").await;
    for _ in 0..3 {
        test_at(&mut first, slot(0), 600).await;
        test_at(&mut first, slot(1), 600).await;
    }
    test_at(&mut third, slot(0), 400).await;
    test_at(&mut second, slot(0), 600).await;
    let event = third.observe(Observation::Probe(deep_result(slot(1), {
        let mut figures = healthy_figures();
        set_tflops(&mut figures, 400);
        figures
    })));
    let event = event.clone();
    third.report().await.ok();
    third.events.push(event);
    third.report().await.ok();

    assert_eq!(tests_of(&site, "GPU-node-3-0").await[0].verdict, TestVerdict::Passed);
    let [late] = tests_of(&site, "GPU-node-3-1").await.try_into().unwrap();
    assert!(late.judgements.iter().any(|found| found.reason.contains("the median of 5 cards")), "{late:?}");
    assert_eq!(late.verdict, TestVerdict::Failed);
}

#[tokio::test]
async fn offenders_are_ranked_by_their_own_faults_and_each_gets_a_decision() {
    let site = Site::start().await;
    let (mut first, mut second) = (site.host("node-1").await, site.host("node-2").await);
    let ranking = async |query: &str| site.list::<Offender>(&format!("/api/v1/offenders?{query}")).await;
    for code in [31, 31, 79] {
        suffer(&site, &mut first, code).await;
    }
    assert_eq!(ranking("").await, []);

    suffer(&site, &mut first, 79).await;
    let [card] = ranking("").await.try_into().unwrap();
    assert_eq!(
        (card.gpu.unwrap().id.as_str(), card.blame, card.needs_decision),
        (CARD, Blame::Unknown, true)
    );
    assert_eq!(card.reasons[0], "2 hardware incidents: Xid 79 (2 times).");

    let decide = async |request| site.post("/api/v1/offenders/decisions", request).await;
    decide(json!({"gpu": CARD, "disposition": "watch", "note": "Swap it"})).await.ok();
    let [card] = ranking("needs_decision=false").await.try_into().unwrap();
    assert_eq!(card.decision.unwrap().decided_by, "token:GPUWARD_ADMIN_TOKEN");

    swap(&site, &mut first, &mut second).await;
    suffer(&site, &mut second, 79).await;
    let [card] = ranking("needs_decision=true").await.try_into().unwrap();
    assert_eq!((card.host.as_str(), card.blame, card.incidents.len()), ("node-2", Blame::FollowedCard, 3));
    assert_eq!(ranking("days=1").await, []);

    decide(json!({"host": "node-1", "pci": slot(0), "disposition": "no_action"})).await.ok();
    let [place] = ranking("by=slot").await.try_into().unwrap();
    assert_eq!(
        (place.host.as_str(), place.blame, place.needs_decision),
        ("node-1", Blame::FollowedCard, false)
    );
    assert_eq!(place.gpu.unwrap().id, "GPU-node-2-0");

    decide(json!({"gpu": CARD, "host": "node-1", "disposition": "watch"}))
        .await
        .refused(Invalid, "Give `gpu`");
    decide(json!({"host": "node-1", "pci": slot(5), "disposition": "watch"}))
        .await
        .refused(NotFound, "no slot");
    site.get("/api/v1/offenders?days=0").await.refused(Invalid, "from 1 to");
    let decisions: Vec<OffenderDecision> =
        site.list(&format!("/api/v1/offenders/decisions?gpu={CARD}")).await;
    assert_eq!(decisions.iter().map(|decision| &decision.note).collect::<Vec<_>>(), ["Swap it"]);
}

/// The bundle's files, by their names within its one folder.
async fn bundle(site: &Site, card: &str, folder: &str) -> BTreeMap<String, String> {
    let response =
        site.request(Method::GET, &format!("/api/v1/gpus/{card}/vendor-bundle")).send().await.unwrap();
    assert_eq!(
        response.headers()["content-disposition"],
        format!("attachment; filename=\"{folder}.tar.gz\"")
    );
    let bytes = response.bytes().await.unwrap();
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..])).entries().unwrap() {
        let (mut entry, mut text) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        files.insert(entry.path().unwrap().strip_prefix(folder).unwrap().display().to_string(), text);
    }
    files
}

fn count_remapped_rows(host: &mut ScriptedHost, clock: &Clock, rows: i64) {
    host.sample(clock.now(), 70);
    host.frames[0].gpus[0].values.set(Metric::RemappedRowsUncorrected, Some(rows));
}

#[tokio::test]
async fn a_bundle_tells_a_removed_cards_story_and_names_nobody() {
    let site = Site::start().await;
    let (mut host, mut other) = (site.host("node-1").await, site.host("node-2").await);
    let card = &mut host.inventory.cards[0];
    (card.serial, card.vbios) = (Some("165/../2".into()), Some("96.00.A5".into()));
    let job = Process {
        pid: 7,
        name: Some("secret-model".into()),
        user: Some("alice".into()),
        ..Process::default()
    };
    host.status.slots[0].processes = Some(vec![job]);
    host.report().await.ok();
    let flood = host.log(xid_line(0, 48, "pid=7, name=secret-model, An uncorrectable double bit error"));
    let Observation::Kernel(line) = &mut flood.observation else { unreachable!() };
    line.folded = 4;
    host.log(xid_line(1, 31, "a neighbour's fault"));
    count_remapped_rows(&mut host, &site.clock, 3);
    host.status = ScriptedHost::healthy_status();
    host.report().await.ok();

    let incident =
        site.open_incidents().await.into_iter().find(|incident| incident.code == Some(48)).unwrap();
    assert!(incident.summary.contains("secret-model"), "{}", incident.summary);
    site.post(&format!("/api/v1/incidents/{}/repairs", incident.id), json!({"repair": "reset-gpu"}))
        .await
        .ok();
    let action = host.next_action().await;
    let output = "GPU: answering\n  Process 7 secret-model of alice, 9 MiB\n  temperature=88".to_owned();
    let (id, outcome) = (action.id, ActionOutcome::Done);
    host.observe(Observation::Action(ActionResult {
        id,
        outcome,
        detail: "Saved.".into(),
        output,
        probes: vec![],
    }));
    host.report().await.ok();
    host.carry_out(Command::ResetGpu { pci: slot(0), uuid: CARD.into() }).await;
    let action = host.next_action().await;
    host.answer_deep_probe(&action, |_, figures| figures.memory.as_mut().unwrap().errors = 2).await;
    let [offender] = site.list::<Offender>("/api/v1/offenders").await.try_into().unwrap();
    assert_eq!((offender.counts.failed_repairs, offender.counts.failed_tests), (1, 1));

    // Its successor's faults and counters, in the same slot and hour, are not its own.
    let card = host.inventory.cards[0].clone();
    host.reboot();
    (host.inventory.cards[0].uuid, host.inventory.cards[0].serial) = (Some("GPU-spare".into()), None);
    site.advance(10);
    host.log(xid_line(0, 92, "the spare's fault"));
    count_remapped_rows(&mut host, &site.clock, 9);
    host.report().await.ok();

    let files = bundle(&site, CARD, "gpu-165_.._2").await;
    let evidence = files.keys().find(|name| name.starts_with("evidence/")).unwrap();
    for (file, words) in [
        ("summary.txt", "Serial  165/../2\n"),
        ("summary.txt", "VBIOS   96.00.A5\n  State   removed at"),
        ("summary.txt", "Xid 48, 5 times from"),
        ("summary.txt", "uncorrected errors: 3 in the last hour read, 3 at most"),
        ("summary.txt", "Reset the GPU, failed."),
        ("summary.txt", "Words that came back wrong: 2"),
        ("kernel.log", "(PCI:0000:10:00): 48, pid=7, name=[removed], An uncorrectable double bit error\n"),
        ("deep-probes.json", "\"errors\": 2"),
        ("incidents.json", "\"code\": 48"),
        (evidence, "temperature=88"),
    ] {
        assert!(files[file].contains(words), "{file} does not say {words:?}:\n{}", files[file]);
    }
    for (name, text) in &files {
        let leak = ["secret-model", "alice", "token:", "neighbour", "spare"]
            .iter()
            .find(|word| text.contains(*word));
        assert_eq!(leak, None, "{name}:\n{text}");
    }

    other.reboot();
    other.inventory.cards[0] = card;
    other.report().await.ok();
    let later = bundle(&site, CARD, "gpu-165_.._2").await;
    let hosts: Vec<_> = later["slots.csv"].lines().map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!((hosts, &later["kernel.log"]), (vec!["host", "node-1", "node-2"], &files["kernel.log"]));
    assert!(later["summary.txt"].contains("State   installed"));
}
