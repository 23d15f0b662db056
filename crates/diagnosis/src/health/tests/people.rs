//! Who is hurt, whose programs fault, and what users report.

use super::*;

const FORK: &str = "Cannot re-initialize CUDA in forked subprocess";
const FORKED: &str = "fork-after-init application info [] untrusted";

fn pids(case: &Case) -> Vec<u32> {
    case.verdict.affected.iter().map(|process| process.pid).collect()
}

fn faults(gpu: u8, user: &str) -> [Step; 3] {
    [Runs(gpu, vec![process(412, user)]), Together(vec![Runs(gpu, Vec::new()), xid(gpu, 31)]), Wait(60)]
}

#[test]
fn the_victims_of_a_lost_gpu_are_remembered_and_named_by_their_jobs() {
    let workload =
        Workload { pod: Some("ml/train-0".into()), container: Some("3f2a".into()), ..Workload::default() };
    let pod = Process { workload, ..process(9, "root") };
    let job = |pid| in_slurm_job("4411", process(pid, "user07"));
    let steps = [
        Runs(3, vec![process(5, "user08"), job(412), job(413), pod]),
        Runs(0, vec![process(77, "user09")]),
        Together(vec![Slot(3, Reach::Lost), Runs(3, Vec::new())]),
        xid(3, 79),
        Asks(0, RecoveryAction::Reboot),
        fails(None, 999),
        Reboot,
    ];
    let world = check(steps, &["open xid 79 hardware critical [3]"]);
    assert_eq!(pids(&world.cases[0]), [412, 5, 413, 9]);
    let named = "It hit Slurm job 4411 (user user07), pod ml/train-0 and trainer (pid 5, user user08).";
    assert!(world.cases[0].verdict.summary.contains(named), "{}", world.cases[0].verdict.summary);
}

#[test]
fn a_programs_fault_hurts_only_that_program() {
    let shared = || Runs(0, vec![process(412, "user07"), process(500, "user08")]);
    let world = World::after([shared(), Together(vec![Runs(0, Vec::new()), xid(0, 31)])]);
    assert_eq!(world.cases[0].verdict.affected, [process(412, "user07")]);
    let world = World::after([shared(), Event(Observation::NvmlXid { pci: pci(0), code: 31 })]);
    assert_eq!(pids(&world.cases[0]), [0; 0]);
}

#[test]
fn a_late_line_does_not_name_those_who_came_after() {
    let mut world = World::after([Runs(1, vec![process(500, "user08")])]);
    world.apply(xid(1, 48), world.now - TimeDelta::hours(2));
    world.assess();
    assert_eq!(pids(&world.cases[0]), [412]);
}

#[test]
fn a_crowd_of_victims_is_bounded() {
    let crowd = |gpu: u8| Runs(gpu, (0..200).map(|n| process(u32::from(gpu) * 1000 + n, "user07")).collect());
    let verdict = World::after([every(crowd), Driver(DriverState::Hung)]).cases.remove(0).verdict;
    assert_eq!(verdict.affected.len(), 32);
    assert!(verdict.summary.ends_with("user user07) and others."));
}

#[test]
fn stored_notes_are_read_without_the_fields_that_have_defaults() {
    let mut world = World::after([xid(1, 48)]);
    let signal = serde_json::json!({
        "fault": { "kind": "xid", "code": 48, "fatal": null }, "slot": "0000:01:00", "boot": world.view().boot,
        "first": world.now, "last": world.now, "trusted": true, "detail": null, "affected": [{"pid": 7, "name": "solver"}],
        "cleared": null, "expected": true,
    });
    let notes = serde_json::json!({ "signals": [signal], "after_resume": false });
    world.cases[0].notes = serde_json::from_value(notes).unwrap();
    world.assess();
    assert_eq!(
        world.cases[0].verdict.summary,
        "The driver reported Xid 48 on 0000:01:00. It hit solver (pid 7)."
    );
}

#[test]
fn faults_that_follow_one_gpu_across_three_users_are_suspect() {
    let three_users = || ["user01", "user02", "user03"].into_iter().flat_map(|user| faults(2, user));
    let after = |last: Vec<Step>, state: &str| {
        let earlier = "resolved xid 31 application info [2]";
        check(
            three_users().chain(last),
            &[earlier, earlier, &format!("{state} xid 31 hardware warning test-gpus [2]")],
        )
    };
    let world = after(vec![Reboot, Heal, all_pass()], "open");
    assert!(world.cases[2].verdict.summary.contains("other GPUs: user01, user02 and user03."));
    after(vec![Wait(20 * 60), xid(2, 13), Wait(20 * 60)], "open");
    after(vec![Wait(24 * 60)], "resolved");
}

#[test]
fn faults_that_follow_a_user_or_the_whole_host_are_not() {
    let timelines: [&[(u8, &str)]; 3] = [
        &[(2, "user01"), (2, "user02"), (2, "user01"), (2, "user02")],
        &[(0, "user01"), (2, "user01"), (2, "user02"), (2, "user03")],
        &[(0, "user04"), (0, "user05"), (2, "user01"), (2, "user02"), (2, "user03")],
    ];
    let only_gpu = Together([0, 1, 3].into_iter().flat_map(|gpu| [Unplug(gpu), Forget(gpu)]).collect());
    let alone = [only_gpu]
        .into_iter()
        .chain(["user01", "user02", "user03"].into_iter().flat_map(|user| faults(2, user)));
    let shared = timelines.map(|hits| World::after(hits.iter().flat_map(|&(gpu, user)| faults(gpu, user))));
    for world in shared.into_iter().chain([World::after(alone)]) {
        assert!(world.incidents().iter().all(|incident| incident.contains("application info")));
    }
}

#[test]
fn a_users_repeats_are_one_incident_that_closes_by_itself() {
    let (open, resolved) = (format!("open {FORKED}"), format!("resolved {FORKED}"));
    let world = check([job("user07", FORK), Wait(9), job("user07", FORK), Wait(9)], &[&open]);
    assert_eq!(world.cases[0].verdict.affected, [process(900, "user07")]);
    check([job("user07", FORK), job("user08", FORK), Wait(11)], &[&resolved, &resolved]);
    check(
        [job("user07", "CUDA error 46, then CUDA error 35")],
        &[
            "open driver-too-old 35 configuration info [] untrusted",
            "open device-busy 46 configuration info [] untrusted",
        ],
    );
}

#[test]
fn a_forged_report_alerts_nobody_and_changes_no_real_incident() {
    let forged = || job("user07", &xid_text(0, 79, "GPU has fallen off the bus."));
    check([forged()], &["open xid 79 hardware info [] untrusted"]);

    let lost = ["open xid 79 hardware critical reboot [3]"];
    let mut world = check([xid(3, 79)], &lost);
    let before = world.cases[0].clone();
    world.play(forged());
    assert_eq!(world.cases, [Case { evidence: vec![0], ..before }]);

    let world = check([forged(), Wait(5), xid(3, 79)], &lost);
    assert_eq!((world.cases[0].first_seen, pids(&world.cases[0])), (world.now, vec![412]));
}

#[test]
fn a_jobs_bad_pointer_and_its_xid_are_one_incident() {
    let report = || job("user07", "CUDA error: an illegal memory access was encountered");
    check([report(), xid(0, 31)], &["open xid 31 application info [0]"]);
    check([xid(0, 31), report()], &["open xid 31 application info [0]"]);
}

#[test]
fn reports_open_only_so_many_incidents() {
    let everything =
        [2, 3, 35, 46, 100, 209, 214, 700, 802].map(|code| format!("CUDA error {code}\n\n")).concat();
    assert_eq!(World::after([job("user07", &everything), job("user08", FORK)]).cases.len(), 7);
    assert_eq!(World::after((0..100).map(|user| job(&format!("user{user}"), FORK))).cases.len(), 24);
}
