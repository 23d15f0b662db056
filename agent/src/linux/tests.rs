use std::os::unix::fs::symlink;

use super::*;
use crate::system::Keeper;
use crate::testing::script;

struct Tree(tempfile::TempDir);

impl Tree {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: &str) {
        fs::write(self.place(path), content).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(target, self.place(path)).unwrap();
    }

    fn roots(&self) -> Roots {
        let (proc_root, sys_root, dev_root) = (self.place("proc"), self.place("sys"), self.place("dev"));
        Roots { kernel_log: None, proc_root, sys_root, dev_root, ..Roots::default() }
    }
}

#[test]
fn only_nvidia_display_devices_are_slots() {
    let tree = Tree::new();
    for (address, vendor, class, driver) in [
        ("0000:3b:00.0", "0x10de", "0x030200", Some("nvidia")),
        ("0000:3b:00.1", "0x10de", "0x040300", Some("snd_hda_intel")),
        ("0000:05:00.0", "0x10de", "0x068000", Some("nvidia-nvswitch")),
        ("0000:00:02.0", "0x8086", "0x030000", Some("i915")),
        ("0000:af:00.0", "0x10de", "0x030000", Some("vfio-pci")),
        ("0000:d8:00.0", "0x10de", "0x030200", None),
    ] {
        let folder = format!("sys/bus/pci/devices/{address}");
        tree.write(&format!("{folder}/vendor"), &format!("{vendor}\n"));
        tree.write(&format!("{folder}/class"), &format!("{class}\n"));
        driver.inspect(|driver| tree.link(&format!("{folder}/driver"), &format!("../../drivers/{driver}")));
    }
    let describe = |device: PciDevice| format!("{} {}", device.pci, device.driver.unwrap_or_default());
    let found: Vec<_> = tree.roots().pci_devices().into_iter().map(describe).collect();
    assert_eq!(found, ["0000:3b:00 nvidia", "0000:af:00 vfio-pci", "0000:d8:00 "]);
}

#[test]
fn a_gpu_that_takes_the_address_of_another_vendors_device_is_found() {
    let (tree, mut bus) = (Tree::new(), Bus::default());
    let (slot, sys_root) = ("sys/bus/pci/devices/0000:3b:00.0", tree.place("sys"));
    for (vendor, gpus) in [("0x8086", 0), ("0x10de", 1)] {
        tree.write(&format!("{slot}/vendor"), vendor);
        tree.write(&format!("{slot}/class"), "0x030200");
        assert_eq!([bus.scan(&sys_root).len(), bus.scan(&sys_root).len()], [gpus; 2]);
        fs::rename(tree.place(slot), tree.place(vendor)).unwrap();
    }
}

#[test]
fn holders_are_found_by_the_cards_own_device_file() {
    let tree = Tree::new();
    tree.write("proc/driver/nvidia/gpus/0000:3b:00.0/information", "Model: \t H100\nDevice Minor: \t 1\n");
    for (pid, target) in [
        (10, "/dev/nvidia-uvm"),
        (11, "/dev/nvidia1"),
        (12, "/dev/nvidia10"),
        (13, "/dev/nvidiactl"),
        (14, "/tmp/nvidia1"),
    ] {
        tree.link(&format!("proc/{pid}/fd/3"), target);
        tree.write(&format!("proc/{pid}/comm"), "python3\n");
    }
    let find =
        |device| holders::find(&tree.roots(), device).iter().map(Holder::to_string).collect::<Vec<_>>();
    assert_eq!(find(Device::Uvm), ["python3 (pid 10)"]);
    assert_eq!(find(Device::Gpu("0000:3b:00".parse().unwrap())), ["python3 (pid 11)"]);
    assert_eq!(find(Device::Gpu("0000:af:00".parse().unwrap())), ["python3 (pid 11)", "python3 (pid 12)"]);
}

#[test]
fn a_daemon_is_kept_only_by_a_unit_or_a_container_of_its_own() {
    let pod = "/kubepods/besteffort/pod0b7d5c3e-1b7d-4c55-9a11-0e2d6f7b8c90/a";
    let job = format!("{pod}-job");
    for (name, user, cgroup, keeper) in [
        ("nv-hostengine", 0, "/system.slice/nvidia-dcgm.service", Keeper::Unit("nvidia-dcgm.service".into())),
        ("nv-hostengine", 0, "/system.slice/cron.service", Keeper::Nobody),
        ("nv-hostengine", 7, "/user.slice/user@7.service/app.slice/nvidia-dcgm.service", Keeper::Nobody),
        ("nvidia-device-p", 0, pod, Keeper::Pod),
        ("nv-hostengine", 0, &job, Keeper::Nobody),
        ("nvidia-device-p", 7, pod, Keeper::Nobody),
        ("nvidia-persiste", 0, pod, Keeper::Nobody),
    ] {
        let tree = Tree::new();
        tree.write("proc/9/stat", &format!("9 ({name}) S 1 0 0 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 9 0 0"));
        tree.write("proc/1/cgroup", &format!("0::{job}\n"));
        tree.write("proc/9/status", &format!("Uid:\t{user}\n"));
        tree.write("proc/9/cgroup", &format!("0::{cgroup}\n"));
        assert_eq!(daemons::find(&Procfs::new(tree.place("proc")))[0].keeper, keeper, "{name} in {cgroup}");
    }
}

#[test]
fn allocations_are_read_from_scheduled_processes_only() {
    let tree = Tree::new();
    for (pid, cgroup, environment) in [
        (
            10,
            "/system.slice/slurmstepd.scope/job_81/step_0",
            "CUDA_VISIBLE_DEVICES=0,1\0SLURM_JOB_GPUS=2,3\0",
        ),
        (11, "/kubepods.slice/a", "NVIDIA_VISIBLE_DEVICES=GPU-5e\0TOKEN=7\0"),
        (12, "/kubepods.slice/b", "NVIDIA_VISIBLE_DEVICES=all\0"),
        (13, "/user.slice", "SLURM_JOB_GPUS=6\0"),
    ] {
        tree.write(&format!("proc/{pid}/cgroup"), &format!("0::{cgroup}\n"));
        tree.write(&format!("proc/{pid}/environ"), environment);
    }
    assert_eq!(Vec::from_iter(allocations::find(&tree.roots().proc_root)), ["2", "3", "GPU-5e"]);
}

#[test]
fn the_boot_id_comes_from_the_proc_root() {
    let tree = Tree::new();
    let boot = "5f0c8a3e-1b7d-4c55-9a11-0e2d6f7b8c90";
    tree.write("proc/sys/kernel/random/boot_id", &format!("{boot}\n"));
    assert_eq!(SystemClock::new(&tree.roots().proc_root).unwrap().now().boot.to_string(), boot);
}

#[tokio::test]
async fn a_failing_program_gives_its_status_and_its_words() {
    let tree = Tree::new();
    let program =
        script(&tree.place("modprobe"), "head -c 300000 /dev/zero | tr '\\0' x; echo 'In use.' >&2; exit 3");
    let performed = programs::run(&program, &["-r"], Duration::from_secs(60)).await;
    assert!(performed.result.unwrap_err().ends_with("modprobe failed (exit status: 3): In use"));
    assert!(
        performed.transcript.contains("modprobe -r\nIn use.\nxxx") && performed.transcript.len() < 20_000
    );

    let missing = programs::run(&tree.place("absent"), &[], Duration::from_secs(60)).await;
    assert!(missing.result.unwrap_err().contains("absent could not be run"));
}

#[tokio::test(start_paused = true)]
async fn a_program_is_given_up_at_its_deadline() {
    let tree = Tree::new();
    let program = script(&tree.place("nvidia-smi"), "exec sleep 600");
    let performed = programs::run(&program, &[], Duration::from_secs(60)).await;
    assert!(performed.result.unwrap_err().ends_with("did not finish within 1m"));
}
