//! The first page and what it reads: the newest readings, the map and what needs a person.

use chrono::TimeDelta;
use fantoccini::key::Key;
use futures_util::future::join_all;
use gpuward_protocol::agent::{Frame, Process, SlotSample, Workload};
use gpuward_protocol::api::ProblemCode::Invalid;
use gpuward_protocol::api::{FleetMap, Hold, Needs, Role, StepBack};
use gpuward_protocol::{Metric, Timestamp};
use serde_json::json;

use crate::jobs::{first_page, first_page_on_a_phone};
use crate::support::{ScriptedHost, Site, eventually, slot, xid_line};

const FELL_OFF: &str = "GPU has fallen off the bus.";

/// Samples the first GPU.
fn sample(host: &mut ScriptedHost, at: Timestamp, readings: &[(Metric, i64)]) {
    let gpus = vec![SlotSample::new(slot(0), readings.iter().copied().collect())];
    host.frames.push(Frame { at: host.stamp(at), gpus });
}

fn run_job(host: &mut ScriptedHost, user: &str, job: &str) {
    let workload = Workload { slurm_job: Some(job.into()), ..Workload::default() };
    let process = Process { pid: 4242, user: Some(user.into()), workload, ..Process::default() };
    (host.status.slots[0].processes, host.status.slots[0].in_use) = (Some(vec![process]), true);
}

/// `node-0` and so on, four to a rack from `r0`.
async fn racks(site: &Site, hosts: i64) -> Vec<ScriptedHost> {
    let join = async |number: i64| {
        let mut host = ScriptedHost::new(site, &format!("node-{number}"));
        host.inventory.labels.insert("rack".into(), format!("r{}", number / 4));
        host.enrol().await.ok();
        host.report().await.ok();
        host
    };
    let mut joined = Vec::new();
    for some in Vec::from_iter(0..hosts).chunks(4) {
        joined.extend(join_all(some.iter().copied().map(join)).await);
    }
    joined
}

async fn map(site: &Site, query: &str) -> FleetMap {
    site.get(&format!("/api/v1/fleet/map?{query}")).await.json()
}

async fn needs(site: &Site) -> Needs {
    site.get("/api/v1/fleet/needs").await.json()
}

#[tokio::test]
async fn the_map_has_the_newest_reading_while_it_is_fresh_and_a_backlog_does_not_replace_it() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let temperatures = async || {
        let map = map(&site, "colour=temperature").await;
        map.groups[0].hosts[0].gpus.iter().map(|gpu| gpu.value).collect::<Vec<_>>()
    };
    assert_eq!(temperatures().await, [None, None]);

    for (is_routine, degrees) in [(false, 61), (true, 62)] {
        site.advance(10);
        for (age, sampled) in [(0, Some(degrees)), (5, Some(30)), (0, None)] {
            if let Some(sampled) = sampled {
                sample(
                    &mut host,
                    site.clock.now() - TimeDelta::seconds(age),
                    &[(Metric::Temperature, sampled)],
                );
            }
            if is_routine {
                host.report_routinely().await.ok()
            } else {
                host.report().await.ok()
            }
            assert_eq!(temperatures().await, [Some(degrees as i32), None]);
        }
    }

    site.advance(40);
    host.report_routinely().await.ok();
    assert_eq!(temperatures().await, [None, None]);
    host.frames.push(Frame { at: host.stamp(site.clock.now()), gpus: Vec::new() });
    host.report_routinely().await.ok();
    assert_eq!(temperatures().await, [None, None]);
}

#[tokio::test]
async fn a_workstation_shows_its_users_and_free_memory_until_it_goes_quiet() {
    let site = Site::start().await;
    let mut host = site.host("desk").await;
    host.inventory.cards[0].memory_mib = Some(24_576);
    run_job(&mut host, "<i>ada</i>", "7");
    let readings = [(Metric::MemoryUsed, 6144), (Metric::Power, 150_000), (Metric::PowerLimit, 300_000)];
    sample(&mut host, site.clock.now(), &readings);
    host.report().await.ok();
    for (colour, percent) in [("memory", 25), ("power", 50)] {
        assert_eq!(
            map(&site, &format!("colour={colour}")).await.groups[0].hosts[0].gpus[0].value,
            Some(percent)
        );
    }

    let browser = first_page_on_a_phone(&site, Role::Viewer).await;
    sample(&mut host, site.clock.now(), &readings);
    host.report().await.ok();
    browser.shows("map-gpu", "", &["<i>ada</i>", "18 GiB free"]).await;
    browser.fits().await;
    site.advance(40);
    browser.shows("map-gpu", "[href$='desk-0']", &["Unknown", "memory unknown"]).await;
    assert!(!browser.texts("workstation", "").await[0].contains("ada"));
    browser.close().await;
}

#[tokio::test]
async fn a_large_fleet_is_summed_up_in_tiles_that_lead_to_their_hosts() {
    let site = Site::start().await;
    let mut hosts = racks(&site, 130).await;
    for (number, host) in (0..).zip(&mut hosts) {
        sample(
            host,
            site.clock.now(),
            &[(Metric::Temperature, number), (Metric::Utilization, number % 4 * 20)],
        );
        host.report_routinely().await.ok();
    }
    hosts[41].log(xid_line(1, 79, FELL_OFF));
    hosts[41].report().await.ok();

    let whole = map(&site, "colour=temperature").await;
    assert_eq!((whole.group.as_str(), whole.groups.len(), whole.small_groups.len()), ("label:rack", 0, 33));
    assert_eq!(whole.small_groups.iter().flat_map(|tile| &tile.states).sum::<u32>(), 260);
    let tile = &whole.small_groups[10];
    assert_eq!((tile.first.as_str(), tile.hosts, tile.value), ("r10", 4, Some(43)));
    assert_eq!(tile.states, [1, 0, 0, 0, 0, 7]);
    assert_eq!(map(&site, "colour=utilization").await.small_groups[10].value, Some(30));

    let by_model = map(&site, "group=model").await;
    let (group, run) = (&by_model.groups[0], &by_model.groups[0].tiles[1]);
    assert_eq!((group.tiles.len(), run.first.as_str(), run.last.as_str()), (17, "node-8", "node-15"));
    let inside = map(&site, "group=driver&from=(none)&to=(none)&from_host=node-8&to_host=node-15").await;
    assert_eq!(inside.groups[0].hosts.len(), 8);
    assert!(inside.groups[0].hosts[0].gpus[0].occupancy.is_none());
    assert_eq!(map(&site, "group=label:');--").await.groups[0].name, "(none)");
    site.get("/api/v1/fleet/map?group=rack").await.refused(Invalid, "label:NAME");

    let browser = first_page(&site, Role::Viewer).await;
    browser.find("map-tile", "[data-state='out_of_service'][title^='rack r10,']").await;
    browser.choose("map-colour", "temperature").await;
    browser.reads("map-legend", "80 °C or more").await;
    let press = async |keys: &[Key]| {
        for key in keys {
            browser.page.active_element().await.unwrap().send_keys(key).await.unwrap();
        }
    };
    browser.fill("map", &Key::Home).await;
    press(&[Key::Right, Key::Right, Key::Down, Key::Up, Key::Left]).await;
    browser.reads("map-readout", "rack r1, 4 hosts").await;
    press(&[Key::Enter]).await;
    browser.counts("map-gpu", "", 8).await;
    press(&[Key::Escape]).await;
    browser.click("map-tile", "[title^='rack r10,']").await;
    browser.click("map-gpu", "[data-state='out_of_service']").await;
    assert_eq!(browser.page.current_url().await.unwrap().path(), "/gpus/GPU-node-41-1");
    browser.close().await;
}

#[tokio::test]
async fn what_needs_a_person_is_ordered_by_impact_and_steps_back_once_someone_has_it() {
    let site = Site::start().await;
    let mut hosts = racks(&site, 4).await;
    run_job(&mut hosts[2], "ada", "88214");
    hosts[2].report().await.ok();
    for host in &mut hosts {
        host.log(xid_line(0, 79, FELL_OFF));
        host.report().await.ok();
    }
    let order = async || {
        let incidents = needs(&site).await.incidents.into_iter();
        incidents
            .map(|need| (need.host.unwrap()[5..].parse().unwrap(), need.stepped_back))
            .collect::<Vec<(u8, _)>>()
    };
    assert_eq!(order().await, [(2, None), (0, None), (1, None), (3, None)]);
    let waiting = needs(&site).await.incidents;
    assert_eq!((waiting[0].hit.as_slice(), waiting[0].gpus), (["job 88214".to_owned()].as_slice(), 1));

    let act = async |place: usize, action: &str, body| {
        site.post(&format!("/api/v1/incidents/{}/{action}", waiting[place].id), body).await.ok();
    };
    act(0, "acknowledgement", json!({})).await;
    act(1, "silence", json!({"minutes": 60})).await;
    act(2, "repairs", json!({})).await;
    site.post("/api/v1/automation/stop", json!({"reason": "A test"})).await.ok();
    assert_eq!(order().await, [(3, None), (2, Some(StepBack::Acknowledged)), (0, Some(StepBack::Silenced))]);
    let now = needs(&site).await;
    let [repair] = now.repairs.try_into().unwrap();
    assert_eq!((repair.host.as_str(), repair.incident_id), ("node-1", Some(waiting[2].id)));
    assert!(0 < repair.steps_done && repair.steps_done < repair.steps, "{repair:?}");
    assert_eq!((now.stop.unwrap().reason.as_str(), now.breaker), ("A test", None));
}

#[tokio::test]
async fn an_outage_stands_for_its_hosts_and_outranks_one_dead_gpu() {
    let site = Site::start().await;
    let mut hosts = racks(&site, 5).await;
    hosts[4].log(xid_line(0, 79, FELL_OFF));
    hosts[4].report().await.ok();
    for _ in 0..3 {
        site.advance(25);
        hosts[4].report().await.ok();
    }
    eventually("every silence has its incident", async || (site.count("incidents").await == 6).then_some(()))
        .await;
    let waiting = needs(&site).await;
    let costs: Vec<_> = waiting.incidents.iter().map(|need| (need.host.as_deref(), need.gpus)).collect();
    assert_eq!((costs, waiting.more_incidents), (vec![(None, 8), (Some("node-4"), 1)], 0));
}

#[tokio::test]
async fn a_hold_that_nothing_will_end_needs_a_person() {
    let site = Site::start().await;
    let browser = first_page(&site, Role::Viewer).await;
    let mut hosts = racks(&site, 2).await;
    hosts[0].log(xid_line(0, 79, FELL_OFF));
    hosts[0].report().await.ok();
    let incident = site.only_incident().await.id;
    site.post(&format!("/api/v1/incidents/{incident}/repairs"), json!({})).await.ok();
    site.post("/api/v1/hosts/node-1/repairs", json!({"repair": "drain", "reason": "A fan"})).await.ok();

    browser.reads("also-needed", "1 held host that no repair will return to service").await;
    let holds: Vec<Hold> = site.list("/api/v1/holds").await;
    assert_eq!((holds.len(), needs(&site).await.left_held), (2, 1));
    let drain = holds.iter().find(|hold| hold.host == "node-1").unwrap();
    site.delete(&format!("/api/v1/holds/{}", drain.id)).await.ok();
    browser.counts("also-needed", "", 0).await;
    browser.close().await;
}
