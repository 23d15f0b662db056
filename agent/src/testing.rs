//! What the crate's tests share.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use chrono::{DateTime, Utc};
use gpuward_protocol::{BootId, Stamp};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use uuid::Uuid;

use crate::clock::Clock;
use crate::state::{Durability, StateDir};

/// A clock that follows tokio's, on a host that booted an hour before the test began.
pub struct TestClock {
    began: Instant,
    pub boot: Mutex<BootId>,
    pub asleep: Mutex<Duration>,
}

pub const UPTIME: Duration = Duration::from_secs(3600);

pub fn test_start() -> DateTime<Utc> {
    "2026-06-15T12:00:00Z".parse().unwrap()
}

impl TestClock {
    pub fn new() -> Self {
        Self { began: Instant::now(), boot: Mutex::new(BootId(Uuid::new_v4())), asleep: Mutex::default() }
    }

    pub fn reboot(&self) {
        *self.boot.lock().unwrap() = BootId(Uuid::new_v4());
    }
}

impl Clock for TestClock {
    fn now(&self) -> Stamp {
        let elapsed = self.began.elapsed();
        Stamp {
            boot: *self.boot.lock().unwrap(),
            boottime: (UPTIME + elapsed).into(),
            wall: test_start() + elapsed,
        }
    }

    fn time_asleep(&self) -> Duration {
        *self.asleep.lock().unwrap()
    }
}

/// Makes a stand-in program. A shell writes it, because a file that this process had open for writing
/// could be inherited by another test's child, and would then be too busy to execute.
pub fn script(path: &Path, body: &str) -> PathBuf {
    let install = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", install]).arg(path).arg(body).status().unwrap().success());
    path.to_owned()
}

/// A state folder in the formats of the first release. Hosts hold such files, so none of it may be edited.
pub fn released_state() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/state/0.1")
}

/// Checks that a file of the first release is read, and is saved again as it was.
pub fn assert_format_is_kept<T: Serialize + DeserializeOwned>(name: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (released, copy) = (released_state().join(name), folder.path().join(name));
    fs::copy(&released, &copy).unwrap();
    let state = StateDir::create(folder.path(), Durability::Crash).unwrap();
    state.save(name, &state.load::<T>(name).unwrap().unwrap()).unwrap();
    let [before, after] = [released, copy].map(|path| fs::read_to_string(path).unwrap());
    assert_eq!(after, before.trim_end());
}
