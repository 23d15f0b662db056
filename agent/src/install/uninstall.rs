//! Takes the service off the host.

use std::fs;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;

use super::service::Service;
use super::settings::Settings;
use super::{Host, files};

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
        // The settings may name any folder, so only one that is plainly an agent's is removed.
        if state_dir.join("identity.json").exists() {
            fs::remove_dir_all(&state_dir)
                .with_context(|| format!("cannot remove {}", state_dir.display()))?;
        }
        files::remove(&host.settings())?;
    }
    files::remove(&host.program())?;
    println!("Uninstalled the agent. The server keeps this host until you retire it there.");
    if !purge {
        println!("Kept {} and {}, for a reinstall.", host.settings().display(), state_dir.display());
    }
    Ok(())
}
