//! A new cluster that is filled beside the old one, and then takes its place.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::account::Account;
use crate::cluster::{self, Cluster};
use crate::error::Error;
use crate::home::{self, Home};
use crate::programs::Programs;
use crate::{Postgres, Settings};

/// An empty cluster, running. Unless it is committed, it is removed and nothing has changed.
#[derive(Debug)]
pub struct Replacement {
    // The server is dropped before its folder.
    postgres: Postgres,
    draft: Draft,
}

#[derive(Debug)]
struct Draft(Arc<Home>);

impl Drop for Draft {
    fn drop(&mut self) {
        if let Err(error) = self.0.discard_draft() {
            tracing::warn!("{error}");
        }
    }
}

/// The cluster under the version that made it, and an empty one under a newer version.
#[derive(Debug)]
pub struct Upgrade {
    pub old: Postgres,
    pub new: Replacement,
    pub old_major: u32,
    pub new_major: u32,
}

impl Replacement {
    /// The cluster that is there now is not started, so it may be damaged or have lost its programs.
    pub fn begin(settings: &Settings, may_replace: bool) -> Result<Self, Error> {
        let (home, account) = lock(&settings.data_dir)?;
        let cluster = home.cluster();
        if !may_replace && home::exists(&cluster)? {
            return Err(Error::Occupied { cluster });
        }
        let find = |major| Programs::find(settings.bin_dir.as_deref(), major, account);
        let programs = find(cluster::existing_major(&cluster).ok().flatten())
            .or_else(|_| find(None))
            .map_err(|passed_over| Error::NotInstalled { passed_over })?;
        Self::start(home, account, programs)
    }

    fn start(home: Arc<Home>, account: Account, programs: Programs) -> Result<Self, Error> {
        let draft = Draft(home.clone());
        let postgres = Postgres::supervise(move || {
            let path = home.draft();
            cluster::initialise(&path, account, &programs)?;
            Cluster::open(home, path, account, programs)
        })?;
        Ok(Self { postgres, draft })
    }

    pub fn postgres(&self) -> &Postgres {
        &self.postgres
    }

    /// Stops it and makes it the cluster. Gives the place where the one before is kept, if there was one.
    pub fn commit(self) -> Result<Option<PathBuf>, Error> {
        drop(self.postgres);
        self.draft.0.promote_draft()
    }
}

impl Upgrade {
    /// Where a version's folder is not named, `settings.bin_dir` is tried as well as the usual places.
    pub fn begin(settings: &Settings, old_bin: Option<&Path>, new_bin: Option<&Path>) -> Result<Self, Error> {
        let no_cluster = || Error::NoCluster { data_dir: settings.data_dir.clone() };
        if !Home::has_cluster(&settings.data_dir)? {
            return Err(no_cluster());
        }
        let (home, account) = lock(&settings.data_dir)?;
        let path = home.cluster();
        let old_major = cluster::existing_major(&path)?.ok_or_else(no_cluster)?;
        let choose = |named: Option<&Path>, wanted: &dyn Fn(u32) -> bool| match named {
            Some(folder) => Programs::newest([folder.to_owned()], wanted, account),
            None => {
                let folders = settings.bin_dir.clone().into_iter().chain(crate::programs::candidates());
                Programs::newest(folders, wanted, account)
            }
        };
        let old = choose(old_bin, &|major| major == old_major)
            .map_err(|passed_over| Error::not_found(&path, Some(old_major), passed_over))?;
        let new = choose(new_bin, &|major| major > old_major)
            .map_err(|passed_over| Error::NothingNewer { major: old_major, passed_over })?;
        let (new_major, shared) = (new.major, home.clone());
        Ok(Self {
            old: Postgres::supervise(move || Cluster::open(shared, path, account, old))?,
            new: Replacement::start(home, account, new)?,
            old_major,
            new_major,
        })
    }

    /// Stops both, and makes the new one the cluster. Gives the place where the old one is kept.
    pub fn commit(self) -> Result<Option<PathBuf>, Error> {
        drop(self.old);
        self.new.commit()
    }
}

/// Root may be working for a server that runs as the data folder's owner, who must be able to open the result.
fn lock(data_dir: &Path) -> Result<(Arc<Home>, Account), Error> {
    let folder = data_dir.join(home::FOLDER);
    let is_a_users = |path: &Path| path.metadata().is_ok_and(|metadata| metadata.uid() != 0);
    if !home::exists(&folder)? && is_a_users(data_dir) {
        cluster::hand_over(&folder, Account::choose(data_dir))?;
    }
    let home = Home::lock(data_dir)?;
    let account = Account::choose(&if is_a_users(&folder) { folder } else { home.cluster() });
    Ok((Arc::new(home), account))
}
