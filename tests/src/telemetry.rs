//! Samples, before and after they are packed.

use std::collections::BTreeMap;

use chrono::{DurationRound, SecondsFormat, TimeDelta};
use gpuward_protocol::agent::{Frame, SlotSample};
use gpuward_protocol::api::Series;
use gpuward_protocol::{Metric, Timestamp, Unit};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::support::{ScriptedHost, Site, eventually, slot};

/// A host, and the start of an hour that ended some hours ago. Samples are taken 5 s into a step, which keeps
/// them clear of its edges whatever the delay of a report.
async fn host_with_a_past(site: &Site) -> (ScriptedHost, Timestamp) {
    let hour = site.clock.now().duration_trunc(TimeDelta::hours(1)).unwrap() - TimeDelta::hours(4);
    (site.host("node-1").await, hour)
}

fn sample(host: &mut ScriptedHost, hour: Timestamp, samples: &[(i64, i64)]) {
    for &(second, watts) in samples {
        host.sample(hour + TimeDelta::seconds(second + 5), watts);
    }
}

async fn series(site: &Site, uuid: &str, from: Timestamp, more: &str) -> Series {
    let from = from.to_rfc3339_opts(SecondsFormat::Secs, true);
    site.get(&format!("/api/v1/gpus/{uuid}/series?from={from}&{more}")).await.json()
}

async fn watts(site: &Site, uuid: &str, from: Timestamp) -> Vec<Option<f64>> {
    series(site, uuid, from, "metric=power").await.points.iter().map(|point| point.value).collect()
}

async fn pack(site: &Site) {
    site.advance(2 * 3600);
    let is_packed = async || {
        // This wakes a packer whose last pass failed.
        site.advance(0);
        (site.count("frames").await == 0).then_some(())
    };
    eventually("the frames are packed", is_packed).await;
}

#[tokio::test]
async fn packing_changes_no_series_and_late_samples_find_their_place() {
    let site = Site::start().await;
    let (mut host, hour) = host_with_a_past(&site).await;
    for _ in 0..2 {
        sample(&mut host, hour, &[(0, 100), (10, 0), (60, 300), (3600, 400)]);
        host.report_routinely().await.ok();
    }
    let fresh = series(&site, "GPU-node-1-0", hour, "metric=power").await;
    assert_eq!((fresh.unit, fresh.step_seconds), (Unit::Watts, None));
    assert_eq!(
        watts(&site, "GPU-node-1-0", hour).await,
        [Some(100.0), Some(0.0), None, Some(300.0), None, Some(400.0)]
    );
    assert_eq!(series(&site, "GPU-node-1-0", hour, "metric=temperature").await.points, []);
    assert_eq!(watts(&site, "GPU-node-1-1", hour).await, []);

    pack(&site).await;
    assert_eq!(site.count("chunks").await, 2);
    assert_eq!(series(&site, "GPU-node-1-0", hour, "metric=power").await.points, fresh.points);

    sample(&mut host, hour, &[(30, 150), (45, 250)]);
    host.report().await.ok();
    let filled = [Some(100.0), Some(0.0), Some(150.0), Some(250.0), Some(300.0), None, Some(400.0)];
    let hourly = async || {
        let to = (hour + TimeDelta::hours(2)).to_rfc3339_opts(SecondsFormat::Secs, true);
        let series = series(&site, "GPU-node-1-0", hour, &format!("metric=power&points=2&to={to}")).await;
        series.points.iter().map(|point| (point.min, point.value, point.max)).collect::<Vec<_>>()
    };
    for _ in ["before packing again", "after it"] {
        assert_eq!(watts(&site, "GPU-node-1-0", hour).await, filled);
        assert_eq!(
            hourly().await,
            [(Some(0.0), Some(160.0), Some(300.0)), (Some(400.0), Some(400.0), Some(400.0))]
        );
        pack(&site).await;
    }
}

/// Some steps of packing fail between a chunk and its rollup, as if their server had been killed there.
const CRASHES: &str = "
    CREATE SEQUENCE writes;
    CREATE FUNCTION crash() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF nextval('writes') IN (2, 9, 20, 31, 38) THEN RAISE 'killed'; END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER crash BEFORE INSERT ON rollups FOR EACH ROW EXECUTE FUNCTION crash()";

/// Each GPU's temperatures, by the second in which they were taken.
type Model = BTreeMap<String, BTreeMap<i64, i64>>;

async fn assert_charts_show(site: &Site, start: Timestamp, model: &Model) {
    let to = (start + TimeDelta::hours(6)).to_rfc3339_opts(SecondsFormat::Secs, true);
    for (uuid, samples) in model {
        for (points, step_seconds) in [(10_000, None), (5, Some(7200))] {
            let series =
                series(site, uuid, start, &format!("metric=temperature&points={points}&to={to}")).await;
            assert_eq!(series.step_seconds, step_seconds);
            let step = step_seconds.map_or(10, u64::cast_signed);
            let mut steps = BTreeMap::<_, Vec<_>>::new();
            samples
                .iter()
                .for_each(|(second, &value)| steps.entry(second / step).or_default().push(value as f64));
            let drawn: Vec<_> = series.points.iter().filter(|point| point.value.is_some()).collect();
            assert_eq!(drawn.len(), steps.len(), "{uuid} in steps of {step}");
            for (point, (number, values)) in drawn.into_iter().zip(steps) {
                let mean = values.iter().sum::<f64>() / values.len() as f64;
                let bound = |pick: fn(f64, f64) -> f64| step_seconds.and(values.iter().copied().reduce(pick));
                assert_eq!(
                    (point.at.timestamp() / step, point.min, point.max),
                    (number, bound(f64::min), bound(f64::max))
                );
                assert!((point.value.unwrap() - mean).abs() < 1e-9, "{uuid}: {point:?} should be {mean}");
            }
        }
    }
}

#[tokio::test]
async fn two_crashing_packers_lose_and_double_nothing_of_late_and_repeated_samples() {
    let site = Site::start().await;
    let _second = site.second_server().await;
    sqlx::raw_sql(CRASHES).execute(site.server.pool()).await.unwrap();
    // The first rounds come before the day is over, and the last ones after.
    let midnight = site.clock.now().duration_round_up(TimeDelta::days(1)).unwrap();
    let start = midnight - TimeDelta::hours(3);
    site.clock.advance(start + TimeDelta::hours(6) - site.clock.now());
    let mut hosts = [site.host("node-0").await, site.host("node-1").await];
    let (mut chance, mut model) = (SmallRng::seed_from_u64(1), Model::new());
    for round in 0..4 {
        for host in [0, 1, 0, 1] {
            // So few moments that many are drawn again, in one report, one partition or another.
            let moments: Vec<i64> = (0..25).map(|_| chance.random_range(0..120)).collect();
            for moment in moments.into_iter().chain([0]) {
                let at = start + TimeDelta::seconds(moment * 180 + 2);
                let slots = (0..2).filter(|_| moment == 0 || chance.random_bool(0.7)).collect::<Vec<_>>();
                let gpus = slots.into_iter().map(|index| {
                    let samples = model.entry(format!("GPU-node-{host}-{index}")).or_default();
                    let degrees = *samples.entry(at.timestamp()).or_insert(chance.random_range(20..90));
                    SlotSample::new(slot(index), [(Metric::Temperature, degrees)].into_iter().collect())
                });
                let frame = Frame { at: hosts[host].stamp(at), gpus: gpus.collect() };
                hosts[host].frames.push(frame);
            }
            hosts[host].report().await.ok();
        }
        assert_charts_show(&site, start, &model).await;
        pack(&site).await;
        assert_charts_show(&site, start, &model).await;
        if round == 1 {
            assert_eq!(site.count("rollups WHERE NOT is_day").await, 6);
            site.advance(86_400);
        }
    }
    assert_eq!((site.count("chunks").await, site.count("rollups").await), (12, 4));
    assert_eq!(site.count("writes WHERE last_value > 38").await, 1);
}

#[tokio::test]
async fn damage_is_a_gap_and_stops_no_packing() {
    let site = Site::start().await;
    let (mut host, hour) = host_with_a_past(&site).await;
    sample(&mut host, hour, &[(0, 100), (3600, 200)]);
    host.report().await.ok();
    pack(&site).await;
    for samples in [[(10, 300)], [(3610, 400)]] {
        sample(&mut host, hour, &samples);
        host.report().await.ok();
    }
    let damage = "
        UPDATE chunks SET data = set_bit(data, 3, 1 - get_bit(data, 3)) WHERE hour = (SELECT min(hour) FROM chunks);
        UPDATE frames SET data = substring(data FOR 9) WHERE last_at = (SELECT max(last_at) FROM frames)";
    sqlx::raw_sql(damage).execute(site.server.pool()).await.unwrap();
    assert_eq!(watts(&site, "GPU-node-1-0", hour).await, [Some(300.0), None, Some(200.0)]);
    pack(&site).await;
    assert_eq!(watts(&site, "GPU-node-1-0", hour).await, [Some(300.0), None, Some(200.0)]);

    // The rollup still knows what the damaged chunk held.
    let hourly = series(&site, "GPU-node-1-0", hour, "metric=power&points=1").await;
    assert_eq!(hourly.points[0].min, Some(100.0));
    assert_eq!(site.count("damaged_samples WHERE source = 'chunks'").await, 1);
}

#[tokio::test]
async fn a_late_sample_costs_a_damaged_chunk_none_of_its_sound_metrics() {
    let site = Site::start().await;
    let (mut host, hour) = host_with_a_past(&site).await;
    sample(&mut host, hour, &[(0, 100)]);
    host.frames[0].gpus[0].values.set(Metric::Temperature, Some(60));
    host.report().await.ok();
    pack(&site).await;
    let damage =
        sqlx::query("UPDATE chunks SET data = set_byte(data, bounds[$1], get_byte(data, bounds[$1]) # 1)");
    damage.bind(Metric::Temperature.index() as i32 + 1).execute(site.server.pool()).await.unwrap();
    sample(&mut host, hour, &[(10, 200)]);
    host.report().await.ok();
    pack(&site).await;
    assert_eq!(watts(&site, "GPU-node-1-0", hour).await, [Some(100.0), Some(200.0)]);
    assert_eq!(site.count("damaged_samples").await, 1);
    let hourly = series(&site, "GPU-node-1-0", hour, "metric=temperature&points=1").await;
    assert_eq!(hourly.points[0].max, Some(60.0));
}

#[tokio::test]
async fn a_sample_that_is_sent_again_after_its_boot_was_corrected_is_stored_once() {
    let site = Site::start().await;
    let mut host = ScriptedHost::new(&site, "node-1");
    host.enrol().await.ok();
    let from = site.clock.now() - TimeDelta::minutes(10);
    sample(&mut host, from, &[(0, 100)]);
    let slow = host.draft();
    site.advance(20);
    host.send(&slow).await.ok();
    // The first of these corrects the boot, and the second is routine.
    for _ in 0..2 {
        host.frames.clone_from(&slow.frames);
        host.report_routinely().await.ok();
    }
    assert_eq!(site.count("boots WHERE superseded <> '[]'").await, 1);
    assert_eq!(site.count("frames").await, 3);
    assert_eq!(site.count("(SELECT DISTINCT first_at FROM frames) times").await, 1);
}

#[tokio::test]
async fn a_leap_of_the_clock_expires_nothing_for_a_day() {
    let site = Site::start().await;
    let leap = "UPDATE steady_clock SET believed = now() - interval '30 days'";
    // By the time that is believed, only the first of these has expired.
    let chunks = "
        INSERT INTO chunks (host_id, hour, head, bounds, data)
        SELECT 1, now() - days * interval '1 day', ''::bytea, ARRAY[0], ''::bytea FROM unnest(ARRAY[50, 31]) days";
    let is_left = async |rows, count| {
        site.advance(0);
        (site.count(rows).await == count).then_some(())
    };
    sqlx::raw_sql(leap).execute(site.server.pool()).await.unwrap();
    eventually("it is doubted", async || is_left("steady_clock WHERE doubted_since IS NULL", 0).await).await;
    sqlx::raw_sql(chunks).execute(site.server.pool()).await.unwrap();
    eventually("the older chunk expires", async || is_left("chunks", 1).await).await;

    let another_leap = "UPDATE steady_clock SET doubted_since = doubted_since - interval '20 days'";
    sqlx::raw_sql(another_leap).execute(site.server.pool()).await.unwrap();
    let renewed = "steady_clock WHERE doubted_since > now() - interval '1 hour'";
    eventually("the doubt begins again", async || is_left(renewed, 1).await).await;
    assert_eq!(site.count("chunks").await, 1);

    let a_day_later = "UPDATE steady_clock SET doubted_since = doubted_since - interval '24 hours'";
    sqlx::raw_sql(a_day_later).execute(site.server.pool()).await.unwrap();
    eventually("the other expires", async || is_left("chunks", 0).await).await;
}

#[tokio::test]
async fn a_live_partition_that_a_wrong_clock_had_sealed_takes_reports_again() {
    let site = Site::start().await;
    let mut host = site.host("node-1").await;
    let now = site.clock.now();
    host.sample(now, 100);
    host.report().await.ok();
    let seal = "
        DO $$ DECLARE live regclass := (SELECT tableoid FROM frames); BEGIN
            UPDATE packing SET hour = (SELECT date_bin('1 hour', received_at, 'epoch') FROM frames);
            EXECUTE format('ALTER TABLE %s ADD CONSTRAINT sealed CHECK (false) NOT VALID', live);
        END $$";
    sqlx::raw_sql(seal).execute(site.server.pool()).await.unwrap();
    eventually("a report is taken", async || {
        site.advance(0);
        host.sample(now + TimeDelta::milliseconds(-1), 200);
        host.report().await.status.is_success().then_some(())
    })
    .await;
    assert_eq!(site.count("chunks").await, 1);
}

#[tokio::test]
async fn rollups_outlive_samples() {
    let site = Site::start().await;
    let (mut host, hour) = host_with_a_past(&site).await;
    sample(&mut host, hour, &[(0, 100), (10, 200), (20, 600), (7200, 50)]);
    host.report_routinely().await.ok();
    pack(&site).await;
    site.advance(15 * 86_400);
    eventually("the samples expire", async || (site.count("chunks").await == 0).then_some(())).await;

    // A straggler joins the summary of the whole hour, and a repeat does not.
    sample(&mut host, hour, &[(10, 200), (30, 20)]);
    host.report().await.ok();
    pack(&site).await;
    let series = series(&site, "GPU-node-1-0", hour, "metric=power").await;
    let points: Vec<_> = series
        .points
        .iter()
        .map(|point| ((point.at - hour).num_hours(), point.min, point.value, point.max))
        .collect();
    assert_eq!(series.step_seconds, Some(3600));
    assert_eq!(
        points,
        [
            (0, Some(20.0), Some(230.0), Some(600.0)),
            (1, None, None, None),
            (2, Some(50.0), Some(50.0), Some(50.0))
        ]
    );

    site.advance(400 * 86_400);
    eventually("the rollups expire", async || (site.count("rollups").await == 0).then_some(())).await;
}

#[tokio::test]
async fn samples_go_on_expiring_while_packing_fails() {
    let site = Site::start().await;
    let trouble = "
        ALTER TABLE packing RENAME TO out_of_order;
        INSERT INTO chunks (host_id, hour, head, bounds, data)
        SELECT host, 'epoch'::timestamptz, ''::bytea, ARRAY[0], ''::bytea FROM generate_series(1, 2000) host";
    sqlx::raw_sql(trouble).execute(site.server.pool()).await.unwrap();
    site.advance(0);
    eventually("the samples expire", async || (site.count("chunks").await == 0).then_some(())).await;
}

#[tokio::test]
async fn a_replaced_card_keeps_its_own_samples() {
    let site = Site::start().await;
    let (mut host, hour) = host_with_a_past(&site).await;
    sample(&mut host, hour, &[(0, 100)]);
    host.say_goodbye().await;
    host.reboot();
    site.advance(5);
    host.inventory.cards[0].uuid = Some("GPU-spare".into());
    host.sample(site.clock.now() - TimeDelta::seconds(1), 700);
    host.report().await.ok();

    assert_eq!(watts(&site, "GPU-node-1-0", hour).await, [Some(100.0)]);
    assert_eq!(watts(&site, "GPU-spare", hour).await, [Some(700.0)]);
}

#[tokio::test]
async fn reports_that_arrive_together_are_each_stored_and_packed() {
    let site = Site::start().await;
    let mut hosts = Vec::new();
    // More than the packer takes in one step.
    for number in 0..34 {
        hosts.push(site.host(&format!("node-{number}")).await);
    }
    let reports = hosts.iter_mut().zip(0..).map(async |(host, watts)| {
        host.sample(site.clock.now(), watts);
        host.report_routinely().await.ok();
    });
    futures_util::future::join_all(reports).await;
    let from = site.clock.now() - TimeDelta::hours(1);
    assert_eq!(site.count("frames").await, 34);
    pack(&site).await;
    for number in 0..34 {
        assert_eq!(watts(&site, &format!("GPU-node-{number}-0"), from).await, [Some(f64::from(number))]);
    }
}
