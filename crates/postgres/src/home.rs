//! The folder around the cluster: the lock that keeps a second gpuward out, and how a new cluster moves in.
//!
//! A cluster is made as `data.new`, which counts for nothing. Renaming it to `data.ready` commits it, and
//! whoever holds the lock next finishes the move. So a crash at any point leaves the old cluster or the new.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::account::Account;
use crate::claim::{self, Claim};
use crate::error::{Context, Error};

pub const FOLDER: &str = "postgres";
pub const CLUSTER: &str = "data";
const DRAFT: &str = "data.new";
const READY: &str = "data.ready";

const PRIVATE: u32 = 0o700;
/// A gpuward that has just been killed takes a moment to let go of its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// It stays ours, so PostgreSQL's account cannot swap what is in it.
#[derive(Debug)]
pub struct Home {
    path: PathBuf,
    lock: File,
}

impl Home {
    /// Makes the folder if it is missing, and tidies up after a crash.
    pub fn lock(data_dir: &Path) -> Result<Self, Error> {
        let data_dir = std::path::absolute(data_dir).context("find the data folder")?;
        let path = data_dir.join(FOLDER);
        make_private(&path)?;
        let lock = File::open(&path).at("open", &path)?;
        if !claim::lock_within(&lock, LOCK_PATIENCE).at("lock", &path)? {
            return Err(Error::InUse { data_dir });
        }
        let home = Self { path, lock };
        home.finish_move()?;
        home.discard_draft()?;
        Ok(home)
    }

    pub fn has_cluster(data_dir: &Path) -> Result<bool, Error> {
        let path = data_dir.join(FOLDER);
        Ok(exists(&path.join(READY))? || exists(&path.join(CLUSTER))?)
    }

    pub fn cluster(&self) -> PathBuf {
        self.path.join(CLUSTER)
    }

    pub fn draft(&self) -> PathBuf {
        self.path.join(DRAFT)
    }

    pub fn discard_draft(&self) -> Result<(), Error> {
        let draft = self.draft();
        if exists(&draft)? {
            // An interrupted initdb or server may still be writing there.
            let _claim = Claim::take(&draft, Account::choose(&draft))?;
            fs::remove_dir_all(&draft).at("remove", &draft)?;
        }
        Ok(())
    }

    /// Makes the draft the cluster. Gives the place where the one before is kept, if there was one.
    pub fn promote_draft(&self) -> Result<Option<PathBuf>, Error> {
        // One call in place of initdb's thousand.
        nix::unistd::syncfs(&self.lock).at("sync", &self.path)?;
        self.rename(&self.draft(), &self.path.join(READY))?;
        self.finish_move()
    }

    fn finish_move(&self) -> Result<Option<PathBuf>, Error> {
        let (ready, cluster) = (self.path.join(READY), self.cluster());
        if !exists(&ready)? {
            return Ok(None);
        }
        let mut kept = None;
        if exists(&cluster)? {
            let _claim = Claim::take(&cluster, Account::choose(&cluster))?;
            let mut places = (1..u32::MAX).map(|number| self.path.join(format!("data.old-{number}")));
            kept = places.find(|place| !place.exists());
            kept.iter().try_for_each(|place| self.rename(&cluster, place))?;
        }
        self.rename(&ready, &cluster)?;
        Ok(kept)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), Error> {
        fs::rename(from, to).at("rename", from)?;
        self.lock.sync_all().at("sync", &self.path)
    }
}

pub fn exists(path: &Path) -> Result<bool, Error> {
    path.try_exists().at("inspect", path)
}

pub fn make_private(folder: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder).at("create", folder)?;
    // A copy or a volume mount may have opened it up.
    fs::set_permissions(folder, Permissions::from_mode(PRIVATE)).at("set the permissions of", folder)
}
