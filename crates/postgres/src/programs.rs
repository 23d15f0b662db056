//! Finds an installation of PostgreSQL that can serve the cluster.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::account::Account;

pub const OLDEST_MAJOR: u32 = 14;

/// A folder, and how the names of the installations in it begin. Each installation has a `bin`.
const USUAL_PLACES: [(&str, &str); 6] = [
    ("/usr/lib/postgresql", ""),                      // Debian and Ubuntu
    ("/usr", "pgsql-"),                               // PGDG's packages for RHEL and Fedora
    ("/usr/lib", "postgresql"),                       // SUSE
    ("/opt", "pgsql-"),                               // Arch's older versions
    ("/usr/local", "pgsql"),                          // Built from source
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"), // Homebrew
];

#[derive(Debug)]
pub struct Programs {
    pub postgres: PathBuf,
    pub initdb: PathBuf,
    pub major: u32,
}

impl Programs {
    /// The first installation that `account` can run, of exactly the `needed` major version if one is given.
    ///
    /// The error has a line for each installation that was passed over, saying why.
    pub fn find(bin_dir: Option<&Path>, needed: Option<u32>, account: Account) -> Result<Self, String> {
        let folders = bin_dir.map_or_else(candidates, |folder| vec![folder.to_owned()]);
        let wanted = |found| needed.map_or(found >= OLDEST_MAJOR, |major| found == major);
        let mut passed_over = String::new();
        let first =
            folders.iter().find_map(|folder| Self::consider(folder, &wanted, account, &mut passed_over));
        first.ok_or(passed_over)
    }

    /// The same, for the newest in `folders` whose major version is `wanted`.
    pub fn newest(
        folders: impl IntoIterator<Item = PathBuf>,
        wanted: &dyn Fn(u32) -> bool,
        account: Account,
    ) -> Result<Self, String> {
        let mut passed_over = String::new();
        let found = folders
            .into_iter()
            .filter_map(|folder| Self::consider(&folder, wanted, account, &mut passed_over));
        let newest = found.min_by_key(|programs| Reverse(programs.major));
        newest.ok_or(passed_over)
    }

    fn consider(
        folder: &Path,
        wanted: &dyn Fn(u32) -> bool,
        account: Account,
        passed_over: &mut String,
    ) -> Option<Self> {
        let reason = match Self::inspect(folder, account) {
            Ok(found) if wanted(found.major) => return Some(found),
            Ok(found) => format!("this is version {}", found.major),
            Err(reason) => reason,
        };
        *passed_over += &format!("\n  {}: {reason}", folder.display());
        None
    }

    fn inspect(folder: &Path, account: Account) -> Result<Self, String> {
        let folder = folder.canonicalize().map_err(|error| error.to_string())?;
        let postgres = folder.join("postgres").canonicalize().map_err(|_| "`postgres` is not there")?;
        // Where `postgres` is a link, its own initdb is beside the target.
        let initdb = [postgres.with_file_name("initdb"), folder.join("initdb")]
            .into_iter()
            .find(|path| path.is_file())
            .ok_or("`initdb` is not there")?;

        let output =
            account.command(&postgres).arg("--version").output().map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => format!(
                    "PostgreSQL runs as {account}, who may not reach or run these programs. \
                 Put them where every user can, such as under /opt"
                ),
                _ => format!("could not run `postgres` as {account}: {error}"),
            })?;
        let major = parse_major(&String::from_utf8_lossy(&output.stdout)).ok_or_else(|| {
            let complaint = String::from_utf8_lossy(&output.stderr);
            format!("`postgres --version`, run as {account}, gave no version. {}", complaint.trim())
        })?;
        Ok(Self { postgres, initdb, major })
    }
}

/// Folders that hold a `postgres`: those on PATH in its order, then the usual places with the newest first.
pub fn candidates() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute());
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("bin"));
    let mut usual: Vec<_> =
        USUAL_PLACES.iter().flat_map(|(parent, prefix)| installations(parent, prefix)).collect();
    usual.sort_by_key(|folder| Reverse(first_number(&folder.to_string_lossy())));

    let mut seen = HashSet::new();
    let folders = on_path.chain(conda).chain(usual).chain([PathBuf::from("/usr/bin")]);
    folders
        .filter(|folder| folder.join("postgres").canonicalize().is_ok_and(|program| seen.insert(program)))
        .collect()
}

fn installations(parent: &str, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let matching = entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix));
    matching.map(|entry| entry.path().join("bin"))
}

fn parse_major(version_line: &str) -> Option<u32> {
    first_number(version_line.split_once("(PostgreSQL)")?.1)
}

fn first_number(text: &str) -> Option<u32> {
    text.split(|letter: char| !letter.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_major_version() {
        assert_eq!(parse_major("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)\n"), Some(15));
        assert_eq!(parse_major("postgres (PostgreSQL) 19beta1\n"), Some(19));
        assert_eq!(parse_major("postgres (PostgreSQL) 9.6.24\n"), Some(9));
        assert_eq!(parse_major("another program 15.1\n"), None);
    }
}
