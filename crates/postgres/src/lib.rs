//! A private PostgreSQL server, run as a supervised child process.
//!
//! The cluster is `postgres/data` in the data folder. Its Unix socket is inside it and there is no
//! TCP port. `postgres/` is closed to other users, which is the only reason that connections need
//! no password. An operator connects with:
//!
//! ```text
//! psql --host DATA_DIR/postgres/data --username gpuward postgres
//! ```
//!
//! PostgreSQL is never given the cluster's path. It inherits an open descriptor of the folder and
//! is told to use `/proc/self/fd/N`, which has three uses:
//!
//! - An unprivileged server reaches a folder whose parents it may not enter, such as root's home.
//! - The socket's path is short, however long the real one is.
//! - The descriptor carries a lock, which every backend inherits. So a free lock proves that
//!   nothing is left of an earlier server, whatever has become of its process ids.

mod account;
mod claim;
mod cluster;
mod error;
mod home;
mod log;
mod pid_file;
mod postmaster;
mod process;
mod programs;
mod replacement;
mod supervisor;
mod tuning;

use std::fs::File;
use std::path::{Path, PathBuf};

use cluster::Cluster;
use error::Context;
pub use error::Error;
use home::Home;
pub use replacement::{Replacement, Upgrade};
use supervisor::Supervisor;

/// With no TCP listener, this is only a part of the socket's name.
const PORT: u16 = 5432;

/// Where the database and PostgreSQL's programs are.
#[derive(Clone, Debug)]
pub struct Settings {
    /// gpuward's data folder, made if it is missing. The cluster goes in a subfolder.
    pub data_dir: PathBuf,
    /// The folder that holds `postgres` and `initdb`. Without it, PATH and the usual places are searched.
    pub bin_dir: Option<PathBuf>,
}

/// A running server, which is started again if it dies.
///
/// Dropping it asks for a fast shutdown and blocks until that is over, unless another gpuward runs it.
#[derive(Debug)]
pub struct Postgres {
    socket_dir: PathBuf,
    _runner: Runner,
}

#[derive(Debug)]
#[expect(dead_code, reason = "each is only held, to keep the socket's path valid")]
enum Runner {
    Ours(Supervisor),
    /// Another gpuward runs the cluster in this folder.
    Theirs(File),
}

impl Postgres {
    /// The role to connect as. It is a superuser and has no password.
    pub const USER: &str = "gpuward";
    /// The database to connect to.
    pub const DATABASE: &str = "postgres";

    /// Creates the cluster if there is none, starts the server, and blocks until it accepts connections.
    pub fn start(settings: &Settings) -> Result<Self, Error> {
        let settings = settings.clone();
        Self::supervise(move || Cluster::open_or_create(&settings))
    }

    fn supervise(open: impl FnOnce() -> Result<Cluster, Error> + Send + 'static) -> Result<Self, Error> {
        let supervisor = Supervisor::start(open)?;
        Ok(Self { socket_dir: supervisor.socket_dir().to_owned(), _runner: Runner::Ours(supervisor) })
    }

    /// Reaches a cluster that exists: through the gpuward that runs it, or else by starting it.
    pub fn attach(settings: &Settings) -> Result<Self, Error> {
        if !Home::has_cluster(&settings.data_dir)? {
            return Err(Error::NoCluster { data_dir: settings.data_dir.clone() });
        }
        match Self::start(settings) {
            Err(Error::InUse { .. }) => {
                let cluster = settings.data_dir.join(home::FOLDER).join(home::CLUSTER);
                let folder = File::open(&cluster).at("open", &cluster)?;
                Ok(Self { socket_dir: claim::descriptor_path(&folder), _runner: Runner::Theirs(folder) })
            }
            started => started,
        }
    }

    /// The socket's folder. The path holds across restarts, but only within this process.
    pub fn socket_dir(&self) -> &Path {
        &self.socket_dir
    }

    /// The port number in the socket's name.
    pub fn port(&self) -> u16 {
        PORT
    }
}
