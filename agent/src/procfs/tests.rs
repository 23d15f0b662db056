use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn with_process(comm: &[u8], uid: u32) -> (tempfile::TempDir, Procfs) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("42");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("comm"), comm).unwrap();
    let status = [b"Name:\t", comm, format!("Uid:\t{uid}\t7\t7\t7\n").as_bytes()].concat();
    fs::write(folder.join("status"), status).unwrap();
    let procfs = Procfs::new(root.path());
    (root, procfs)
}

#[test]
fn a_process_has_a_name_and_its_real_user() {
    let (_root, mut procfs) = with_process(b"python3\n", 0);
    assert_eq!(procfs.name(42).as_deref(), Some("python3"));
    assert_eq!(procfs.user(42).as_deref(), Some("root"));
}

#[test]
fn the_children_of_pid_2_are_left_out_only_where_it_is_the_kernels() {
    for (flags, expected) in [(0x0020_0000, vec![2, 4]), (0, vec![2, 3, 4])] {
        let root = tempfile::tempdir().unwrap();
        for pid in [2, 3, 4] {
            fs::create_dir_all(root.path().join(format!("{pid}/task/{pid}"))).unwrap();
            let stat = format!("{pid} (name) S 0 0 0 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 1 0 7");
            fs::write(root.path().join(format!("{pid}/stat")), stat).unwrap();
        }
        fs::write(root.path().join("2/task/2/children"), "3 ").unwrap();
        let mut pids: Vec<_> = Procfs::new(root.path()).stats().map(|stat| stat.pid).collect();
        pids.sort_unstable();
        assert_eq!(pids, expected);
    }
}

#[test]
fn a_user_without_a_name_is_a_number() {
    let (_root, mut procfs) = with_process(b"python3\n", 3_999_999_999);
    assert_eq!(procfs.user(42).as_deref(), Some("3999999999"));
}

#[test]
fn a_name_cut_inside_a_character_does_not_hide_the_process() {
    let (_root, mut procfs) = with_process(b"entra\xc3\n", 0);
    assert_eq!(procfs.name(42).as_deref(), Some("entra\u{fffd}"));
    assert_eq!(procfs.user(42).as_deref(), Some("root"));
}

#[test]
fn a_process_that_has_gone_has_neither() {
    let (_root, mut procfs) = with_process(b"python3\n", 0);
    assert_eq!((procfs.name(43), procfs.user(43)), (None, None));
}

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const UID: &str = "3f2a9c1e-7b4d-4e8a-9c55-0a1b2c3d4e5f";

fn place(lines: &str) -> cgroup::Place {
    cgroup::place(&lines.replace("<id>", ID).replace("<uid>", UID).replace("<u_id>", &UID.replace('-', "_")))
}

#[test]
fn every_engines_layout_gives_the_container() {
    for lines in [
        "0::/system.slice/docker-<id>.scope",
        "12:cpuset:/\n11:devices:/docker/<id>\n0::/system.slice/containerd.service",
        "0::/../docker-<id>.scope/init.scope",
        "0::/default/<id>",
        "0::/system.slice/nerdctl-<id>.scope",
        "0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-<id>.scope/container",
        "4:memory:/libpod_parent/libpod-<id>",
    ] {
        assert_eq!(
            place(lines),
            cgroup::Place { container: Some(ID.into()), ..Default::default() },
            "{lines}"
        );
    }
}

#[test]
fn both_cgroup_drivers_give_the_pod() {
    for lines in [
        "3:devices:/kubepods/burstable/pod<uid>/<id>",
        "0::/kubepods/pod<uid>/crio-<id>",
        "0::/kubepods.slice/kubepods-pod<u_id>.slice/crio-<id>.scope/container",
        "0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod<u_id>.slice/cri-containerd-<id>.scope",
        "0::/system.slice/containerd.service/kubepods-burstable-pod<u_id>.slice:cri-containerd:<id>",
        "0::/../../pod<uid>/<id>",
    ] {
        let expected =
            cgroup::Place { container: Some(ID.into()), pod_uid: Some(UID.into()), slurm_job: None };
        assert_eq!(place(lines), expected, "{lines}");
    }
}

#[test]
fn every_slurm_layout_gives_the_job() {
    for (lines, job) in [
        ("5:cpuset:/slurm_gpu07/uid_1000/job_4211/step_batch/task_0", "4211"),
        ("0::/system.slice/gpu07_slurmstepd.scope/job_4211/step_0/user/task_special", "4211"),
        ("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0", "sEKNKTV3WPV500"),
    ] {
        assert_eq!(place(lines).slurm_job.as_deref(), Some(job));
    }
}

#[test]
fn the_hosts_own_processes_are_part_of_nothing() {
    for path in [
        "/",
        "/system.slice/slurmstepd.scope/system",
        "/batch/job_7",
        "/machine.slice/libpod-conmon-<id>.scope",
    ] {
        assert_eq!(place(&format!("0::{path}")), cgroup::Place::default(), "{path}");
    }
}

#[test]
fn a_pod_is_named_by_either_log_folder_or_else_by_its_uid() {
    for (log, pod, container_name) in [
        (format!("pods/research_train-0_{UID}"), "research/train-0", None),
        (format!("containers/train-0_research_main-{ID}.log"), "research/train-0", Some("main".into())),
        ("pods/other_pod_1".to_owned(), UID, None),
    ] {
        let (root, mut procfs) = with_process(b"python3\n", 0);
        fs::create_dir_all(root.path().join("1/root/var/log").join(log)).unwrap();
        fs::write(root.path().join("42/cgroup"), format!("0::/kubepods/pod{UID}/{ID}\n")).unwrap();
        let (container, pod) = (Some(ID[..12].into()), Some(pod.into()));
        let workload = Workload { container, container_name, slurm_job: None, pod };
        assert_eq!(procfs.process(42).workload, workload);

        // Another process gets the same pid.
        fs::write(root.path().join("42/cgroup"), "0::/\n").unwrap();
        assert_eq!(procfs.process(42).workload, Workload::default());
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_a_user_calls_a_cgroup_the_parts_stay_short(
        path in "(/|:|-|_|é|pod|kubepods|slurm|job_|s|\\.scope|[0-9]{1,20}|[a-f]{32}|<id>|<uid>){0,16}",
    ) {
        let cgroup::Place { container, slurm_job, pod_uid } = place(&format!("0::/{path}"));
        prop_assert!([container, slurm_job, pod_uid].iter().flatten().all(|part| part.is_ascii() && part.len() <= 64));
    }
}
