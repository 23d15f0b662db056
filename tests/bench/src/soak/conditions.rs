//! The clocks and the disk that one program sees. The machine's own are never touched.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use chrono::TimeDelta;

const LIBRARY: &str = "conditions.so";

pub struct Conditions {
    path: PathBuf,
    file: File,
    /// Takes effect at [`Self::apply`], like the other two.
    pub wall_ahead: TimeDelta,
    /// Change it only while the program is down, since its timers go by it.
    pub uptime_ahead: TimeDelta,
    pub disk_is_full: bool,
}

/// Compiles the library that imposes the conditions of a folder.
pub fn compile(folder: &Path) -> Result<()> {
    let (source, library) = (folder.join("conditions.c"), folder.join(LIBRARY));
    fs::write(&source, include_str!("conditions.c"))?;
    // On a machine with no `cc`, ./x names another. The name may be several words.
    let mut compiler = Command::new("sh");
    compiler.args(["-c", r#"exec ${CC:-cc} "$@""#, "sh"]);
    compiler.args(["-shared", "-fPIC", "-O1", "-o"]).args([&library, &source]).arg("-ldl");
    let output = compiler.output().context("cannot run cc")?;
    ensure!(output.status.success(), "cc failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(fs::set_permissions(library, Permissions::from_mode(0o755))?)
}

impl Conditions {
    pub fn new(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(format!("{name}.conditions"));
        let file = File::create(&path)?;
        // PostgreSQL may run as another user.
        file.set_permissions(Permissions::from_mode(0o644))?;
        let (wall_ahead, uptime_ahead, disk_is_full) = Default::default();
        let conditions = Self { path, file, wall_ahead, uptime_ahead, disk_is_full };
        conditions.apply()?;
        Ok(conditions)
    }

    pub fn apply(&self) -> Result<()> {
        let words =
            [self.wall_ahead.num_seconds(), self.uptime_ahead.num_seconds(), self.disk_is_full.into()];
        Ok(self.file.write_all_at(words.map(i64::to_ne_bytes).as_flattened(), 0)?)
    }

    pub fn set_disk_full(&mut self, is_full: bool) -> Result<()> {
        self.disk_is_full = is_full;
        self.apply()
    }

    /// `disk` is the folder that can be full.
    pub fn impose(&self, command: &mut Command, disk: &Path) {
        command.env("LD_PRELOAD", self.path.with_file_name(LIBRARY));
        command.env("SOAK_CONDITIONS", &self.path).env("SOAK_DISK", disk);
    }
}
