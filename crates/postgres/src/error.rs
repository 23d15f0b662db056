use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use crate::programs::OLDEST_MAJOR;

/// Why the private PostgreSQL could not start. Each message is complete, and written for an operator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "PostgreSQL {OLDEST_MAJOR} or newer was not found.{passed_over}\n\
         Install its server programs: the package is `postgresql` on Debian, Ubuntu, Arch and conda-forge, and \
         `postgresql-server` on Fedora, RHEL and SUSE. Or name their folder with --postgres-bin, or use a server \
         of your own with --database-url."
    )]
    NotInstalled { passed_over: String },

    #[error(
        "the database in {cluster} needs PostgreSQL {major}, the version that made it, and that was not \
         found.{passed_over}\n\
         Install PostgreSQL {major} (`postgresql-{major}` on Debian and Ubuntu, `postgresql{major}-server` on RHEL \
         and SUSE, `postgresql={major}` on conda-forge), or name its folder with --postgres-bin. While both are \
         installed, `gpuward upgrade-postgres` moves the database to a newer version."
    )]
    NeedsVersion { cluster: PathBuf, major: u32, passed_over: String },

    #[error(
        "the database is on PostgreSQL {major}, and no newer major version was found.{passed_over}\n\
         Install one beside it, or name its folder with --new-postgres-bin."
    )]
    NothingNewer { major: u32, passed_over: String },

    #[error("there is a database in {cluster} already. With --replace it is kept aside, under another name.")]
    Occupied { cluster: PathBuf },

    #[error(
        "there is no database in {data_dir}. Give the server's --data-dir, or its --database-url if it has one."
    )]
    NoCluster { data_dir: PathBuf },

    #[error("another gpuward is using {data_dir}. Stop it, or choose another folder with --data-dir.")]
    InUse { data_dir: PathBuf },

    #[error(
        "processes of an earlier PostgreSQL still use {cluster} and did not end. `fuser -v` on it lists them."
    )]
    StillRunning { cluster: PathBuf },

    #[error(
        "{cluster} is not a PostgreSQL cluster: its PG_VERSION file is missing or damaged. Restore a backup with \
         `gpuward restore --replace`, or move it away to start with an empty database."
    )]
    NotACluster { cluster: PathBuf },

    #[error("{program} failed ({status}) in {cluster}:{log}{}", advice(.log))]
    Failed { program: &'static str, status: ExitStatus, cluster: PathBuf, log: String },

    #[error("could not {action}: {cause}")]
    System { action: String, cause: io::Error },
}

impl Error {
    /// No programs were found for `cluster`, which has this major version if it exists.
    pub(crate) fn not_found(cluster: &Path, major: Option<u32>, passed_over: String) -> Self {
        match major {
            Some(major) => Self::NeedsVersion { cluster: cluster.to_owned(), major, passed_over },
            None => Self::NotInstalled { passed_over },
        }
    }
}

/// The cure for complaints that do not name their own. Both come from very small containers.
fn advice(log: &str) -> &'static str {
    if log.contains(r#"invalid value for parameter "TimeZone""#) {
        "\nThis machine has no time zone data. Install the package `tzdata`."
    } else if log.contains("could not look up effective user ID") {
        "\ninitdb needs its user to have a name. Add that id to /etc/passwd or, as root, run `useradd --system gpuward`."
    } else {
        ""
    }
}

/// Says what was being done when a system call failed.
pub(crate) trait Context<T> {
    fn context(self, action: &str) -> Result<T, Error>;
    fn at(self, verb: &str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::System { action: action.to_owned(), cause: cause.into() })
    }

    fn at(self, verb: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::System {
            action: format!("{verb} {}", path.display()),
            cause: cause.into(),
        })
    }
}
