//! A pretend GPU host in a folder: the two libraries, their scenario, and /proc, /sys and /dev to match.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::{FAULT_LOG, Gpu, SCENARIO_FILE, Scenario};

const LIBRARIES: [&str; 2] = ["libnvidia-ml.so.1", "libcuda.so.1"];

pub struct Host {
    root: PathBuf,
    scenario: Scenario,
}

impl Host {
    /// Fills `root`, which is made if it is missing.
    pub fn install(root: &Path, scenario: Scenario) -> io::Result<Self> {
        let host = Self { root: root.to_owned(), scenario };
        for folder in [host.libraries(), host.proc_root(), host.pci_devices(), host.dev_root()] {
            fs::create_dir_all(folder)?;
        }
        host.write_libraries(&fs::read(built_library()?)?)?;
        host.write_scenario()?;
        fs::write(host.kernel_log(), "")?;
        host.write_kernel_files()?;
        for gpu in &host.scenario.gpus {
            host.add_pci_device(&gpu.slot(), Some("nvidia"))?;
        }
        for (minor, gpu) in host.scenario.gpus.iter().enumerate() {
            host.write_driver_files(gpu, minor)?;
        }
        Ok(host)
    }

    /// The variables that keep an agent to this host, and away from the machine's own driver and kernel log.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        vec![
            ("LD_LIBRARY_PATH", self.libraries().into()),
            ("GPUWARD_PROC_ROOT", self.proc_root().into()),
            ("GPUWARD_SYS_ROOT", self.sys_root().into()),
            ("GPUWARD_DEV_ROOT", self.dev_root().into()),
            ("GPUWARD_HOST_ROOT", self.root.clone().into()),
            ("GPUWARD_KERNEL_LOG", self.kernel_log().into()),
            ("GPUWARD_JOB_SOCKET", self.root.join("jobs.sock").into()),
        ]
    }

    pub fn scenario(&self) -> &Scenario {
        &self.scenario
    }

    /// Changes the scenario. The very next call into a stand-in sees all of the change.
    pub fn change(&mut self, change: impl FnOnce(&mut Scenario)) -> io::Result<()> {
        change(&mut self.scenario);
        self.write_scenario()
    }

    /// Makes `dlsym` fail for these functions, in processes that start from now on.
    pub fn remove_symbols(&self, names: &[&str]) -> io::Result<()> {
        let mut library = fs::read(self.libraries().join(LIBRARIES[0]))?;
        for name in names {
            let places: Vec<_> =
                memchr::memmem::find_iter(&library, format!("{name}\0").as_bytes()).collect();
            if places.is_empty() {
                return Err(io::Error::other(format!("the stand-in has no function {name}")));
            }
            places.into_iter().for_each(|place| library[place] = b'_');
        }
        self.write_libraries(&library)
    }

    /// Makes `dlopen` fail. Empty files end the loader's search, where none would let it find a real driver.
    pub fn remove_libraries(&self) -> io::Result<()> {
        self.write_libraries(b"")
    }

    /// Puts an NVIDIA display device on the PCI bus, whether or not NVML lists it.
    pub fn add_pci_device(&self, slot: &str, driver: Option<&str>) -> io::Result<()> {
        let device = self.pci_devices().join(format!("{slot}.0"));
        fs::create_dir_all(&device)?;
        for (file, text) in [("vendor", "0x10de\n"), ("device", "0x2330\n"), ("class", "0x030200\n")] {
            fs::write(device.join(file), text)?;
        }
        let Some(driver) = driver else { return Ok(()) };
        let driver = self.sys_root().join("bus/pci/drivers").join(driver);
        fs::create_dir_all(&driver)?;
        symlink(driver, device.join("driver"))
    }

    /// The process behind each call that has met a fault of this function, oldest first.
    pub fn callers(&self, function: &str) -> Vec<u32> {
        let log = fs::read_to_string(self.libraries().join(FAULT_LOG)).unwrap_or_default();
        log.lines().filter_map(|line| line.strip_prefix(function)?.strip_prefix(' ')?.parse().ok()).collect()
    }

    /// How often a field that the scenario lacks has been asked for.
    pub fn refusals_of_field(&self, field: u32) -> usize {
        self.callers(&format!("field-{field}")).len()
    }

    /// How many times a GPU has been registered for Xid events.
    pub fn xid_listeners(&self) -> usize {
        self.callers("listening").len()
    }

    pub fn libraries(&self) -> PathBuf {
        self.root.join("lib")
    }

    pub fn proc_root(&self) -> PathBuf {
        self.root.join("proc")
    }

    pub fn sys_root(&self) -> PathBuf {
        self.root.join("sys")
    }

    pub fn dev_root(&self) -> PathBuf {
        self.root.join("dev")
    }

    /// An ordinary file, to which a test can append records.
    pub fn kernel_log(&self) -> PathBuf {
        self.dev_root().join("kmsg")
    }

    fn pci_devices(&self) -> PathBuf {
        self.sys_root().join("bus/pci/devices")
    }

    fn write_libraries(&self, bytes: &[u8]) -> io::Result<()> {
        LIBRARIES.iter().try_for_each(|name| replace(&self.libraries().join(name), bytes))
    }

    fn write_scenario(&self) -> io::Result<()> {
        for process in self.scenario.gpus.iter().flat_map(|gpu| &gpu.processes) {
            let (name, uid) = (&process.name, process.uid);
            let folder = self.proc_root().join(process.pid.to_string());
            fs::create_dir_all(&folder)?;
            replace(&folder.join("comm"), format!("{name}\n").as_bytes())?;
            replace(
                &folder.join("status"),
                format!("Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n").as_bytes(),
            )?;
        }
        replace(&self.libraries().join(SCENARIO_FILE), &serde_json::to_vec(&self.scenario)?)
    }

    fn write_kernel_files(&self) -> io::Result<()> {
        let kernel = self.proc_root().join("sys/kernel");
        fs::create_dir_all(kernel.join("random"))?;
        fs::write(kernel.join("osrelease"), "6.8.0-standin\n")?;
        fs::write(kernel.join("random/boot_id"), "b007b007-0000-4000-8000-000000000001\n")
    }

    fn write_driver_files(&self, gpu: &Gpu, minor: usize) -> io::Result<()> {
        let folder = self.proc_root().join(format!("driver/nvidia/gpus/{}.0", gpu.slot()));
        fs::create_dir_all(&folder)?;
        let information =
            format!("Model: \t\t {}\nGPU UUID: \t {}\nDevice Minor: \t {minor}\n", gpu.model, gpu.uuid);
        fs::write(folder.join("information"), information)?;
        fs::write(self.dev_root().join(format!("nvidia{minor}")), "")
    }
}

/// A reader sees the old file or the new one, and a library that is already loaded stays whole.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let new = path.with_extension("new");
    fs::write(&new, bytes)?;
    fs::rename(new, path)
}

/// Cargo builds the shared library beside any test that depends on this crate.
fn built_library() -> io::Result<PathBuf> {
    let library = env::current_exe()?.with_file_name("libgpuward_standin.so");
    let below_a_program = library.with_file_name("deps/libgpuward_standin.so");
    if let Some(found) = [&below_a_program, &library].into_iter().find(|path| path.exists()) {
        return Ok(found.clone());
    }
    Err(io::Error::other(format!("{} is missing: run the tests with `cargo test`", library.display())))
}
