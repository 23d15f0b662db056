//! Takes the service off the host.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;

use super::service::Service;
use super::settings::Settings;
use super::{Host, files};

const STATE_FILES: [&str; 9] = [
    "identity.json",
    "actions.json",
    "preparing.json",
    "undo.json",
    "pause.json",
    "maintenance.json",
    "program.lock",
    "lock",
    "agent.sock",
];
const SPOOL_FILES: [&str; 2] = ["losses.jsonl", "rejected.jsonl"];

#[derive(Debug, clap::Args)]
pub struct UninstallOptions {
    /// Also remove the settings, this host's credential and whatever the server has not yet received
    #[arg(long, env = "GPUWARD_PURGE", value_parser = BoolishValueParser::new())]
    purge: bool,

    #[command(flatten)]
    host: Host,
}

pub async fn uninstall(UninstallOptions { purge, host }: UninstallOptions) -> anyhow::Result<()> {
    let _lock = host.lock()?;
    ensure!(!host.has_the_package(), "this agent is from a package: remove it with apt, dnf or zypper");
    let settings = Settings::read(&host.settings())?;
    let (service, state_dir) = (Service::new(&host, &settings), host.state_dir(&settings));
    if service.is_running().await? {
        service.no_repair().await?;
    }
    if host.unit().exists() {
        // Even a unit that is not active may be waiting to start again.
        if host.runs_systemd() {
            service.stop()?;
        }
        service.disable()?;
        files::remove(&host.unit())?;
        if host.runs_systemd() {
            service.reread_unit()?;
        }
    }
    if purge {
        remove_state(&state_dir)?;
        files::remove(&host.settings())?;
    }
    files::remove(&host.program())?;
    println!("Uninstalled the agent. The server keeps this host until you retire it there.");
    if !purge {
        println!("Kept {} and {}, for a reinstall.", host.settings().display(), state_dir.display());
    }
    Ok(())
}

/// The settings may name any folder, even one that others use, so only the agent's own files are removed.
fn remove_state(state_dir: &Path) -> anyhow::Result<()> {
    if !state_dir.join("identity.json").exists() {
        return Ok(());
    }
    let is_segment = |name: &str| name.starts_with("events-") || name.starts_with("samples-");
    remove_from(&state_dir.join("spool"), |name| is_segment(name) || SPOOL_FILES.contains(&name))?;
    remove_from(state_dir, |name| STATE_FILES.contains(&name.trim_end_matches(".new")))
}

/// The folder goes too, if that leaves it empty.
fn remove_from(folder: &Path, is_ours: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        if is_ours(&entry.file_name().to_string_lossy()) {
            files::remove(&entry.path())?;
        }
    }
    let _ = fs::remove_dir(folder);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_purge_takes_only_what_is_the_agents() {
        let root = tempfile::tempdir().unwrap();
        let state_dir = root.path().join("state");
        let fill = || {
            fs::create_dir_all(state_dir.join("spool")).unwrap();
            for name in ["identity.json", "undo.json.new", "lock", "spool/events-0000000004.v1"] {
                fs::write(state_dir.join(name), "").unwrap();
            }
        };
        fill();
        remove_state(&state_dir).unwrap();
        assert!(!state_dir.exists());

        fill();
        fs::write(state_dir.join("results.csv"), "").unwrap();
        remove_state(&state_dir).unwrap();
        let left: Vec<_> = fs::read_dir(&state_dir).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(left, [state_dir.join("results.csv")]);
    }
}
