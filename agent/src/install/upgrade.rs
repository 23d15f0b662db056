//! Fetches the server's agent with the host's own credential, and has that one install itself.

use std::process::Command;

use anyhow::{Context, ensure};

use super::settings::Settings;
use super::{Host, files};
use crate::state::{Durability, StateDir};
use crate::supervisor::identity;
use crate::uplink::Client;

pub async fn upgrade(host: Host) -> anyhow::Result<()> {
    host.require_root()?;
    ensure!(!host.has_the_package(), "this agent is from a package: upgrade it with apt, dnf or zypper");
    ensure!(host.program().exists(), "no agent is installed here: run the command from Add hosts");
    let settings = Settings::read(&host.settings())?;
    let state = StateDir::create(host.state_dir(&settings), Durability::PowerLoss)?;
    let credential = identity::credential(&state)?;
    let credential = credential.context("this host has not enrolled: run the command from Add hosts")?;
    let program = Client::new(&settings.address()?)?.program(&credential).await?;

    let fetched = host.program().with_file_name(format!(".gpuward-agent-{}", std::process::id()));
    files::write(&fetched, &program, 0o700)?;
    let mut installer = Command::new(&fetched);
    installer.args(["install", "--wait", &humantime::format_duration(host.wait).to_string()]);
    installer.arg("--host-root").arg(&host.host_root).arg("--proc-root").arg(&host.proc_root);
    let status = installer.arg("--systemctl").arg(&host.systemctl).status();
    files::remove(&fetched)?;
    ensure!(
        status.context("the server's agent does not start on this host")?.success(),
        "the upgrade failed"
    );
    Ok(())
}
