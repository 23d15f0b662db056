//! `gpuward-agent install`, `upgrade`, `restart` and `uninstall`: the agent as a service of its host.

mod files;
mod host;
mod options;
mod service;
mod settings;
mod uninstall;
mod upgrade;

use std::fs;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use self::files::Replacement;
pub use self::host::Host;
pub use self::options::Options;
use self::service::Service;
use self::settings::Settings;
pub use self::uninstall::{UninstallOptions, uninstall};
pub use self::upgrade::upgrade;
use crate::state::{Durability, StateDir};
use crate::supervisor::identity;
use crate::uplink::Client;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNIT: &str = include_str!("../../../deploy/systemd/gpuward-agent.service");

/// Makes this very program the host's agent. Whatever can be refused is tried before a file is replaced.
pub async fn install(options: Options) -> anyhow::Result<()> {
    let host = &options.host;
    ensure!(
        options.no_start || host.runs_systemd(),
        "systemd is not running here. Add --no-start to install the files only, and start the agent your own way"
    );
    let _lock = host.lock()?;
    let mut settings = Settings::read(&host.settings())?;
    options.apply_to(&mut settings)?;
    settings.check()?;
    let client = Client::new(&settings.address()?)?;
    let service = Service::new(host, &settings);
    let changes = changes(host, &settings)?;
    if options.no_start {
        changes.iter().try_for_each(Replacement::make)?;
        service.enable()?;
        println!("Installed the agent, and started nothing. It enrols when it first runs.");
        println!("Without systemd, run `gpuward-agent run` with the variables in {}.", host::SETTINGS);
        return Ok(());
    }

    let was_running = service.is_running().await?;
    let needs_a_start = !was_running || !changes.is_empty();
    if needs_a_start {
        service.no_repair().await?;
    }
    enrol(&client, host, &settings, options.has_join_token()).await?;
    let replace = |each: fn(&Replacement) -> anyhow::Result<()>| {
        changes.iter().try_for_each(each)?;
        if changes.iter().any(|change| change.overwrites(&host.unit())) {
            service.reread_unit()?;
        }
        anyhow::Ok(())
    };
    let outcome = async {
        replace(Replacement::make)?;
        service.enable()?;
        if needs_a_start {
            service.restart()?;
            service.started().await?;
        }
        service.accepted().await
    };
    match outcome.await {
        Err(error) if was_running && needs_a_start => {
            match replace(Replacement::undo).and_then(|()| service.restart()) {
                Ok(()) => bail!("{error:#}\nThe agent and the settings from before are back in place."),
                Err(second) => bail!("{error:#}\nNor could the agent from before be put back: {second:#}"),
            }
        }
        outcome => outcome?,
    }

    match (host.has_the_package(), needs_a_start) {
        (true, _) => println!("The agent is the package's, and is upgraded with the package."),
        (false, true) => println!("Installed gpuward-agent {VERSION}."),
        (false, false) => println!("gpuward-agent {VERSION} was installed already, and nothing has changed."),
    }
    println!("The server is accepting reports from {}.", settings.name()?);
    println!("Repairs allowed on this host: {}.", settings.get(settings::REPAIRS).unwrap_or("none"));
    Ok(())
}

/// The files that are not yet as they should be.
fn changes(host: &Host, settings: &Settings) -> anyhow::Result<Vec<Replacement>> {
    let mut changes = vec![Replacement::plan(host.settings(), settings.text().into_bytes(), 0o600)?];
    if !host.has_the_package() {
        let program = fs::read("/proc/self/exe").context("cannot read this program's own file")?;
        let unit = UNIT.replace(host::PACKAGED_PROGRAM, host::PROGRAM);
        changes.push(Replacement::plan(host.program(), program, 0o755)?);
        changes.push(Replacement::plan(host.unit(), unit.into_bytes(), 0o644)?);
    }
    Ok(changes.into_iter().flatten().collect())
}

/// A host that has enrolled does so again only with a token given just now, since its stored one may be stale.
async fn enrol(client: &Client, host: &Host, settings: &Settings, is_asked: bool) -> anyhow::Result<()> {
    let state = StateDir::create(host.state_dir(settings), Durability::PowerLoss)?;
    if !is_asked && identity::credential(&state)?.is_some() {
        return Ok(());
    }
    let token = settings.get(settings::JOIN_TOKEN);
    let token = token.context("this host has not enrolled yet: set GPUWARD_JOIN_TOKEN")?;
    let enrolled = identity::enrol_ahead(&state, client, token, settings.name()?).await;
    enrolled.context("this host could not enrol, so nothing was installed")
}

/// Restarts the service between repairs, which `systemctl restart` would cut short after a minute.
pub async fn restart(host: Host) -> anyhow::Result<()> {
    let settings = Settings::read(&host.settings())?;
    settings.check()?;
    let service = Service::new(&host, &settings);
    if !service.is_running().await? {
        bail!("the agent's service is not running: start it with `gpuward-agent install`");
    }
    service.no_repair().await?;
    service.restart()?;
    service.started().await
}

/// Asks until the answer is yes, and says whether that came in time.
async fn within(patience: Duration, mut question: impl AsyncFnMut() -> bool) -> bool {
    let asking = async {
        while !question().await {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(patience, asking).await.is_ok()
}
