//! Finds the agent for each architecture, and keeps one copy in memory however many hosts fetch it.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use axum::body::Bytes;
use gpuward_protocol::api::ProblemCode;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::error::{Error, Result};

const PREFIX: &str = "gpuward-agent-";
const PACKAGED: &str = "/usr/share/gpuward/agents";

#[derive(Clone)]
pub(super) struct Program {
    pub bytes: Bytes,
    pub sha256: String,
    /// The file's inode, and when it last changed.
    version: (u64, i64, i64),
}

enum Place {
    Folder(PathBuf),
    /// An agent that was built with this server, and so for its architecture.
    Sibling(PathBuf),
}

pub(super) struct Programs {
    /// Best first.
    places: Vec<Place>,
    read: Mutex<HashMap<PathBuf, Program>>,
}

impl Programs {
    pub fn new(chosen: Option<&Path>) -> anyhow::Result<Self> {
        let places = if let Some(folder) = chosen {
            fs::read_dir(folder).with_context(|| format!("cannot read --agents-dir {}", folder.display()))?;
            vec![Place::Folder(folder.to_owned())]
        } else {
            let own = env::current_exe().context("cannot find this program's own file")?;
            vec![
                Place::Folder(own.with_file_name("../share/gpuward/agents")),
                Place::Sibling(own.with_file_name("gpuward-agent")),
                Place::Folder(PACKAGED.into()),
            ]
        };
        Ok(Self { places, read: Mutex::default() })
    }

    pub async fn get(&self, architecture: &str) -> Result<Program> {
        let mut found = self.by_architecture();
        let path = found.remove(architecture).ok_or_else(|| missing(architecture, &found))?;
        let mut read = self.read.lock().await;
        let (known, file) = (read.get(&path).cloned(), path.clone());
        let program = spawn_blocking(move || refresh(&file, known)).await.map_err(anyhow::Error::from)?;
        let program = program.with_context(|| format!("cannot read {}", path.display()))?;
        read.insert(path, program.clone());
        Ok(program)
    }

    /// A request only chooses among these, and so never names a path.
    fn by_architecture(&self) -> BTreeMap<String, PathBuf> {
        let mut found = BTreeMap::new();
        for place in self.places.iter().rev() {
            match place {
                Place::Folder(folder) => {
                    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                    found.extend(entries.filter_map(|entry| {
                        let architecture = entry.file_name().to_str()?.strip_prefix(PREFIX)?.to_owned();
                        entry.path().is_file().then(|| (architecture, entry.path()))
                    }));
                }
                Place::Sibling(file) => {
                    found.extend(file.is_file().then(|| (env::consts::ARCH.to_owned(), file.clone())));
                }
            }
        }
        found
    }
}

fn refresh(path: &Path, known: Option<Program>) -> std::io::Result<Program> {
    let file = fs::metadata(path)?;
    let version = (file.ino(), file.ctime(), file.ctime_nsec());
    if let Some(known) = known.filter(|known| known.version == version) {
        return Ok(known);
    }
    let bytes = fs::read(path)?;
    Ok(Program { sha256: hex::encode(Sha256::digest(&bytes)), bytes: bytes.into(), version })
}

fn missing(architecture: &str, found: &BTreeMap<String, PathBuf>) -> Error {
    let others: Vec<_> = found.keys().map(String::as_str).collect();
    let others =
        if others.is_empty() { String::new() } else { format!(", only for {}", others.join(" and ")) };
    let detail = format!(
        "This server has no agent for the architecture {architecture}{others}. \
         Put one in its --agents-dir, named {PREFIX}{architecture}."
    );
    Error::new(ProblemCode::NotFound, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_replaced_agent_is_served_at_once_and_no_other_file_ever() {
        let folder = tempfile::tempdir().unwrap();
        let programs = Programs::new(Some(folder.path())).unwrap();
        for content in ["old", "new"] {
            fs::write(folder.path().join("draft"), content).unwrap();
            fs::rename(folder.path().join("draft"), folder.path().join("gpuward-agent-aarch64")).unwrap();
            let program = programs.get("aarch64").await.unwrap();
            assert_eq!(program.bytes, content);
            assert_eq!(program.sha256, hex::encode(Sha256::digest(content)));
        }
        let refusal = programs.get("../gpuward-agent-aarch64").await.err().unwrap().to_string();
        assert!(refusal.contains("only for aarch64"), "{refusal}");
    }
}
