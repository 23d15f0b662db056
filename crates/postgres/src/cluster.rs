//! The cluster on disk, and its creation.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::account::Account;
use crate::claim::{self, Claim};
use crate::error::{Context, Error};
use crate::home::{self, Home};
use crate::process::Process;
use crate::programs::Programs;
use crate::{Postgres, Settings, tuning};

/// A complete cluster that no other gpuward is using, and the means to run it.
#[derive(Debug)]
pub struct Cluster {
    pub path: PathBuf,
    pub account: Account,
    pub programs: Programs,
    /// Kept open so that `socket_dir` stays valid.
    folder: File,
    _home: Arc<Home>,
}

impl Cluster {
    pub fn open_or_create(settings: &Settings) -> Result<Self, Error> {
        let home = Arc::new(Home::lock(&settings.data_dir)?);
        let path = home.cluster();
        let major = existing_major(&path)?;
        let account = Account::choose(&path);
        let programs = Programs::find(settings.bin_dir.as_deref(), major, account)
            .map_err(|passed_over| Error::not_found(&path, major, passed_over))?;
        if major.is_none() {
            tracing::info!("Creating a PostgreSQL {} database in {}", programs.major, path.display());
            initialise(&home.draft(), account, &programs)?;
            home.promote_draft()?;
        }
        Self::open(home, path, account, programs)
    }

    pub fn open(home: Arc<Home>, path: PathBuf, account: Account, programs: Programs) -> Result<Self, Error> {
        hand_over(&path, account)?;
        let folder = File::open(&path).at("open", &path)?;
        Ok(Self { path, account, programs, folder, _home: home })
    }

    pub fn socket_dir(&self) -> PathBuf {
        claim::descriptor_path(&self.folder)
    }
}

/// The major version that made the cluster, if there is one.
pub fn existing_major(cluster: &Path) -> Result<Option<u32>, Error> {
    if !home::exists(cluster)? {
        return Ok(None);
    }
    let file = cluster.join("PG_VERSION");
    let version = match fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other.at("read", &file)?,
    };
    version.trim().parse().map(Some).map_err(|_| Error::NotACluster { cluster: cluster.to_owned() })
}

pub fn initialise(draft: &Path, account: Account, programs: &Programs) -> Result<(), Error> {
    hand_over(draft, account)?;
    let claim = Claim::take(draft, account)?;
    let mut command = account.command(&programs.initdb);
    command.arg("--pgdata").arg(claim.path()).args(["--username", Postgres::USER]);
    command.args([
        "--auth-local=trust",
        "--auth-host=reject",
        "--encoding=UTF8",
        "--locale=C",
        "--data-checksums",
    ]);
    command.args(["--no-instructions", "--no-sync"]);
    let mut initdb = Process::spawn(command, claim)?;
    let status = initdb.wait()?;
    if !status.success() {
        return Err(Error::Failed {
            program: "initdb",
            status,
            cluster: draft.to_owned(),
            log: initdb.last_words(),
        });
    }
    tuning::apply(draft)
}

pub fn hand_over(folder: &Path, account: Account) -> Result<(), Error> {
    home::make_private(folder)?;
    account.adopt(folder).at(&format!("make {account} the owner of"), folder)
}
