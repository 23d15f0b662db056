//! Replaces the host's files, each whole or not at all, and can put them back.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::state::private_file;

pub(super) struct Replacement {
    path: PathBuf,
    mode: u32,
    old: Option<Vec<u8>>,
    new: Vec<u8>,
}

impl Replacement {
    /// Gives `None` where the file has this content already.
    pub fn plan(path: PathBuf, new: Vec<u8>, mode: u32) -> anyhow::Result<Option<Self>> {
        let old = read(&path)?;
        Ok((old.as_ref() != Some(&new)).then_some(Self { path, mode, old, new }))
    }

    pub fn overwrites(&self, path: &Path) -> bool {
        self.path == path && self.old.is_some()
    }

    pub fn make(&self) -> anyhow::Result<()> {
        write(&self.path, &self.new, self.mode)
    }

    pub fn undo(&self) -> anyhow::Result<()> {
        match &self.old {
            Some(old) => write(&self.path, old, self.mode),
            None => remove(&self.path),
        }
    }
}

pub(super) fn read(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// By a rename, so that a running program keeps its own file.
pub(super) fn write(path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    let folder = path.parent().unwrap_or(path);
    let replace = || {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut file = private_file().write(true).truncate(true).open(&draft)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(content)?;
        file.sync_all()?;
        drop(file);
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()
    };
    let replaced = replace().inspect_err(|_| drop(fs::remove_file(&draft)));
    replaced.with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn remove(path: &Path) -> anyhow::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
