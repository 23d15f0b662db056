//! The state folder: a few small private files, each replaced whole or not at all.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const STICKY: u32 = 0o1000;
const WRITABLE_BY_OTHERS: u32 = 0o022;
/// A process that has just been killed can take a moment to let go of its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// What a write must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    PowerLoss,
    /// Only the death of the process, which is enough for a simulated host.
    Crash,
}

#[derive(Debug, Clone)]
pub struct StateDir {
    path: PathBuf,
    durability: Durability,
}

/// Keeps other processes out of a state folder until it is dropped.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    state: T,
}

impl StateDir {
    pub fn create(path: impl Into<PathBuf>, durability: Durability) -> anyhow::Result<Self> {
        let path = path.into();
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        created.with_context(|| format!("cannot make the state folder {}", path.display()))?;
        // What the folder holds is acted on with root's rights, so whoever could write there would have them.
        if geteuid().is_root() {
            reserve(&path, 0).with_context(|| format!("cannot trust the state folder {}", path.display()))?;
        }
        Ok(Self { path, durability })
    }

    pub fn subfolder(&self, name: &str) -> anyhow::Result<Self> {
        Self::create(self.path.join(name), self.durability)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn lock(&self) -> anyhow::Result<Lock> {
        let folder = self.path.display();
        let opened = private_file().write(true).open(self.path.join("lock"));
        let file = opened.with_context(|| format!("cannot write to the state folder {folder}"))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock { _file: file }),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(LOCK_PATIENCE / 50);
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "the state folder {folder} is in use by another process: stop it, or choose another --state-dir"
                ),
                Err(TryLockError::Error(error)) => bail!("cannot lock the state folder {folder}: {error}"),
            }
        }
    }

    /// Reads a file that [`Self::save`] wrote, if it exists.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let path = self.path.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged", path.display());
        let file: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).with_context(damaged)?;
        if file.format > FORMAT {
            bail!("{} has format {}, which needs a newer version of gpuward", path.display(), file.format);
        }
        serde_json::from_value(file.state).map(Some).with_context(damaged)
    }

    /// For a file that the agent can do without.
    pub(crate) fn load_or_ignore<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.load(name).inspect_err(|error| tracing::warn!("ignoring a state file: {error:#}")).ok()?
    }

    pub fn save<T: Serialize>(&self, name: &str, state: &T) -> anyhow::Result<()> {
        let bytes = serde_json::to_vec(&Versioned { format: FORMAT, state })?;
        self.replace(name, &bytes).with_context(|| format!("cannot write {}", self.path.join(name).display()))
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = self.path.join(format!("{name}.new"));
        let mut file = private_file().write(true).truncate(true).open(&draft)?;
        file.write_all(bytes)?;
        self.sync_file(&file)?;
        fs::rename(&draft, self.path.join(name))?;
        self.sync_names()
    }

    pub(crate) fn sync_file(&self, file: &File) -> io::Result<()> {
        match self.durability {
            Durability::PowerLoss => file.sync_data(),
            Durability::Crash => Ok(()),
        }
    }

    pub(crate) fn sync_names(&self) -> io::Result<()> {
        match self.durability {
            Durability::PowerLoss => File::open(&self.path)?.sync_all(),
            Durability::Crash => Ok(()),
        }
    }
}

/// Leaves `user` as the only one who can write to a folder, and fails if anything there is another's.
fn reserve(folder: &Path, user: u32) -> anyhow::Result<()> {
    let found = fs::metadata(folder)?;
    ensure!(found.uid() == user, "it belongs to uid {}: choose another --state-dir", found.uid());
    if found.mode() & WRITABLE_BY_OTHERS != 0 {
        // Closing a folder such as /tmp would break the host.
        ensure!(found.mode() & STICKY == 0, "it is shared between users: name a new folder inside it");
        let closed = Permissions::from_mode(found.mode() & !WRITABLE_BY_OTHERS);
        fs::set_permissions(folder, closed).context("other users can write to it")?;
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let owner = match entry.metadata() {
            // The installer looks while an agent is replacing its files.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            found => found?.uid(),
        };
        ensure!(owner == user, "{} belongs to uid {owner}: remove it", entry.path().display());
    }
    Ok(())
}

/// Options that create a file, where it is missing, for its owner's eyes only.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder() -> (tempfile::TempDir, StateDir) {
        let root = tempfile::tempdir().unwrap();
        let state = StateDir::create(root.path().join("state"), Durability::PowerLoss).unwrap();
        (root, state)
    }

    #[test]
    fn a_saved_file_is_private_and_reads_back() {
        let (_root, state) = folder();
        assert_eq!(state.load::<u32>("count").unwrap(), None);
        state.save("count", &7).unwrap();
        assert_eq!(state.load("count").unwrap(), Some(7));
        assert_eq!(fs::metadata(state.path().join("count")).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_newer_or_damaged_file_is_named() {
        let (_root, state) = folder();
        for (content, cause) in [(r#"{"format":2,"state":[]}"#, "newer version"), ("{", "count is damaged")] {
            fs::write(state.path().join("count"), content).unwrap();
            assert!(state.load::<u32>("count").unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn a_folder_is_closed_to_others_unless_it_is_theirs_or_shared() {
        let (_root, state) = folder();
        let (path, user) = (state.path(), geteuid().as_raw());
        let reserved = |mode, user| {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
            let refusal = reserve(path, user).err().map(|error| error.to_string());
            (refusal, fs::metadata(path).unwrap().mode() & 0o7777)
        };
        assert_eq!(reserved(0o777, user), (None, 0o755));
        for (mode, user, cause) in [(0o777, user + 1, "belongs to uid"), (0o1777, user, "is shared")] {
            let (refusal, after) = reserved(mode, user);
            assert!(refusal.unwrap().contains(cause) && after == mode, "{cause}");
        }
        // Only root can give a file away.
        if geteuid().is_root() {
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
            std::os::unix::fs::symlink(".", path.join("undo.json")).unwrap();
            std::os::unix::fs::lchown(path.join("undo.json"), Some(61002), None).unwrap();
            let error = StateDir::create(path, Durability::Crash).unwrap_err();
            assert!(format!("{error:#}").contains("undo.json belongs to uid 61002"), "{error:#}");
        }
    }

    #[test]
    fn a_folder_has_one_user_at_a_time() {
        let (_root, state) = folder();
        let held = state.lock().unwrap();
        assert!(state.lock().unwrap_err().to_string().contains("in use by another process"));
        drop(held);
        state.lock().unwrap();
    }
}
