//! The options that say where the database is.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use sqlx::postgres::PgConnectOptions;

const SERVICE_SETTINGS: &str = "/etc/gpuward/server.env";

/// Where the database is, for the server and for every command that works on it directly.
#[derive(Clone, clap::Args)]
pub struct DatabaseOptions {
    /// Where the private database lives [default: /var/lib/gpuward for root and for its owner, else ~/.local/share/gpuward]
    #[arg(long, env = "GPUWARD_DATA_DIR")]
    pub data_dir: Option<PathBuf>,

    /// Use this PostgreSQL database instead of a private one. Prefer the variable: flags show in `ps`
    #[arg(long, env = "GPUWARD_DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<String>,

    /// The folder with PostgreSQL's programs, where they are not found by themselves
    #[arg(long, env = "GPUWARD_POSTGRES_BIN")]
    pub postgres_bin: Option<PathBuf>,
}

impl DatabaseOptions {
    /// The data folder. `default_name` names the one to use where none was given.
    pub(crate) fn data_dir(&self, default_name: &str) -> anyhow::Result<PathBuf> {
        if let Some(folder) = &self.data_dir {
            return Ok(folder.clone());
        }
        let (user, of_system) = (nix::unistd::geteuid(), Path::new("/var/lib").join(default_name));
        if user.is_root() || of_system.metadata().is_ok_and(|folder| folder.uid() == user.as_raw()) {
            return Ok(of_system);
        }
        let parent = match std::env::var_os("XDG_DATA_HOME") {
            Some(folder) if !folder.is_empty() => PathBuf::from(folder),
            _ => {
                std::env::home_dir().context("there is no home folder: give --data-dir")?.join(".local/share")
            }
        };
        Ok(parent.join(default_name))
    }

    /// For a command. Left to the default, it must not pass over the service's database for a stale or a new one.
    pub(crate) fn check_against_service(&self) -> anyhow::Result<()> {
        if self.data_dir.is_none()
            && self.database_url.is_none()
            && let Ok(settings) = std::fs::read(SERVICE_SETTINGS)
            && let Some(variable) = moved_by(&String::from_utf8_lossy(&settings))
        {
            bail!(
                "{SERVICE_SETTINGS} sets {variable}, and only the service reads that file. Give this command the \
                 same variable, or --data-dir."
            );
        }
        Ok(())
    }

    pub(crate) fn external(&self) -> anyhow::Result<Option<PgConnectOptions>> {
        self.database_url.as_deref().map(super::url::parse).transpose()
    }

    pub(crate) fn private(&self) -> anyhow::Result<gpuward_postgres::Settings> {
        Ok(gpuward_postgres::Settings {
            data_dir: self.data_dir("gpuward")?,
            bin_dir: self.postgres_bin.clone(),
        })
    }
}

/// The variable in an environment file that puts the database somewhere other than the default.
fn moved_by(settings: &str) -> Option<&str> {
    let names = settings.lines().filter_map(|line| Some(line.split_once('=')?.0));
    let mut names = names.map(|name| name.trim_start_matches('\u{feff}').trim());
    names.find(|name| matches!(*name, "GPUWARD_DATABASE_URL" | "GPUWARD_DATA_DIR"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packaged_settings_move_the_database_only_once_edited() {
        let packaged = include_str!("../../../deploy/systemd/server.env");
        assert_eq!(moved_by(packaged), None);
        assert_eq!(moved_by(&packaged.replace("#GPUWARD", " GPUWARD")), Some("GPUWARD_DATABASE_URL"));
    }
}
