//! `gpuward-agent run`: the supervisor on a real host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use gpuward_protocol::RepairKind;
use gpuward_protocol::agent::limits;
use tokio_util::sync::CancellationToken;

use super::DEFAULT_STATE_DIR;
use super::control::Listener;
use crate::exporter::{self, Listen};
use crate::linux::{ChildProcesses, Linux, Programs, Roots, SystemClock};
use crate::spool::{self, Spool};
use crate::state::{Durability, StateDir};
use crate::supervisor::{HISTORY, Settings, Supervisor, Surroundings, repairs_of_a_host};
use crate::uplink::{Address, Client, check_join_token};
use crate::watch::{self, JobSocket};

const SMALLEST_SPOOL: u64 = 64 << 10;

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    address: Address,

    /// The token that lets this host enrol. It is not needed afterwards
    #[arg(
        long,
        env = "GPUWARD_JOIN_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    join_token: Option<String>,

    /// Where the agent keeps its credential and its spool
    #[arg(long, env = "GPUWARD_STATE_DIR", value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,

    /// This host's name [default: its host name]
    #[arg(long, env = "GPUWARD_NAME", value_parser = parse_name)]
    name: Option<String>,

    /// A label for this host, such as rack=r12. Repeat it, or separate several with commas
    #[arg(long, env = "GPUWARD_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    label: Vec<(String, String)>,

    /// Let the server run repairs here: all, or a list such as reload-uvm,reset-gpu,reboot
    #[arg(
        long,
        env = "GPUWARD_ALLOW_REPAIRS",
        value_name = "LIST",
        num_args = 0..=1,
        default_value = "none",
        default_missing_value = "all",
        value_parser = parse_repairs
    )]
    allow_repairs: BTreeSet<RepairKind>,

    /// The most disk to use for what the server has not yet acknowledged
    #[arg(long, env = "GPUWARD_SPOOL_LIMIT", value_name = "SIZE", default_value = "64MiB", value_parser = parse_size)]
    spool_limit: u64,

    /// Serve GPU metrics to Prometheus under dcgm-exporter's names. With no address, on 0.0.0.0:9400
    #[arg(
        long,
        env = "GPUWARD_METRICS_LISTEN",
        value_name = "ADDRESS",
        num_args = 0..=1,
        default_value = "off",
        default_missing_value = Listen::USUAL
    )]
    metrics_listen: Listen,

    /// Do not read the profiling metrics of Hopper and later cards, such as tensor core activity
    #[arg(long, env = "GPUWARD_NO_PROFILING", value_parser = clap::builder::BoolishValueParser::new())]
    no_profiling: bool,

    #[command(flatten, next_help_heading = "Paths")]
    roots: Roots,

    #[command(flatten)]
    job_socket: JobSocket,

    #[command(flatten)]
    programs: Programs,
}

impl Options {
    /// An agent for this machine that allows no repair.
    pub fn observing(address: Address, join_token: String, state_dir: PathBuf) -> Self {
        Self {
            address,
            join_token: Some(join_token),
            state_dir,
            name: None,
            label: Vec::new(),
            allow_repairs: BTreeSet::new(),
            spool_limit: spool::DEFAULT_LIMIT,
            metrics_listen: Listen::default(),
            no_profiling: false,
            roots: Roots::default(),
            job_socket: JobSocket::default(),
            programs: Programs::default(),
        }
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let name = match &self.name {
            Some(name) => name.clone(),
            None => {
                let name = nix::unistd::gethostname().context("cannot read the host name: give --name")?;
                parse_name(&name.to_string_lossy()).map_err(|cause| anyhow!("{cause}: give --name"))?
            }
        };
        let labels: BTreeMap<_, _> = self.label.iter().cloned().collect();
        ensure!(
            labels.len() <= limits::LABELS_PER_HOST,
            "a host has at most {} labels",
            limits::LABELS_PER_HOST
        );
        let join_token = self.join_token.as_deref().filter(|token| !token.is_empty());
        Ok(Settings {
            name,
            labels,
            join_token: join_token.map(check_join_token).transpose()?,
            allowed_repairs: self.allow_repairs.iter().copied().collect(),
            history: HISTORY,
            simulated: false,
        })
    }
}

/// Runs the agent until `stop`. The program must call [`child_role`](crate::child_role) first in `main`.
pub async fn run(options: Options, stop: CancellationToken) -> anyhow::Result<()> {
    let settings = options.settings()?;
    let Options {
        address,
        state_dir,
        spool_limit,
        metrics_listen,
        no_profiling,
        roots,
        job_socket,
        programs,
        ..
    } = options;
    let uplink = Arc::new(Client::new(&address)?);
    let trees =
        [("--proc-root", &roots.proc_root), ("--sys-root", &roots.sys_root), ("--dev-root", &roots.dev_root)];
    for (option, root) in trees {
        ensure!(root.is_dir(), "{option} names {}, which is not a folder", root.display());
    }
    let state = StateDir::create(&state_dir, Durability::PowerLoss)?;
    let _lock = state.lock()?;
    let spool = Spool::open(state.subfolder("spool")?, spool_limit);
    let spool = spool.with_context(|| format!("cannot open the spool in {}", state_dir.display()))?;
    let clock = Arc::new(SystemClock::new(&roots.proc_root)?);
    let launcher = Arc::new(ChildProcesses::new(roots.proc_root.clone(), !no_profiling));
    let jobs = watch::Listener::open(&job_socket, roots.proc_root.clone());
    let system = Arc::new(Linux::new(roots, programs, clock.clone(), &state_dir));
    let supervisor =
        Supervisor::new(settings, Surroundings { clock, system, launcher, uplink, state, spool })?;

    let control = Listener::bind(&state_dir).inspect_err(|error| {
        tracing::warn!("`pause` will not work: cannot listen in {}: {error}", state_dir.display());
    });
    tokio::select! {
        result = supervisor.run(stop) => result,
        Some(never) = async { Some(control.as_ref().ok()?.serve(&supervisor).await) } => match never {},
        never = jobs.serve(|report| supervisor.report_job(report)) => match never {},
        failure = exporter::serve(metrics_listen, || supervisor.metrics()) => match failure? {},
    }
}

pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_plain = !text.is_empty() && text.len() <= limits::NAME_BYTES && !text.contains(char::is_control);
    let rule = || format!("a name is 1 to {} bytes, with no control character", limits::NAME_BYTES);
    is_plain.then(|| text.to_owned()).ok_or_else(rule)
}

pub(crate) fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("a label is KEY=VALUE, such as rack=r12")?;
    Ok((parse_name(key)?, parse_name(value)?))
}

/// A variable that is set to a yes or a no means what it looks like.
pub(crate) fn parse_repairs(text: &str) -> Result<BTreeSet<RepairKind>, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "all" | "true" | "yes" | "1" => Ok(repairs_of_a_host().collect()),
        "none" | "false" | "no" | "0" | "" => Ok(BTreeSet::new()),
        list => list.split(',').map(|name| parse_repair(name.trim())).collect(),
    }
}

fn parse_repair(name: &str) -> Result<RepairKind, String> {
    repairs_of_a_host().find(|repair| repair.as_str() == name).ok_or_else(|| {
        let names: Vec<_> = repairs_of_a_host().map(RepairKind::as_str).collect();
        format!("{name} is not a repair that a host must allow. Those are {}", names.join(", "))
    })
}

fn parse_size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    match unit.zip(digits.parse().ok()).and_then(|(unit, count)| unit.checked_mul(count)) {
        Some(size) if size >= SMALLEST_SPOOL => Ok(size),
        Some(_) => Err("the spool needs at least 64KiB".to_owned()),
        None => Err("a size is a whole number and a unit, such as 64MiB or 1GB".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    fn parse(arguments: &str) -> Result<Options, String> {
        let line = format!("run --server http://127.0.0.1:1 {arguments}");
        Line::try_parse_from(line.split_whitespace())
            .map(|line| line.options)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn repairs_are_off_unless_allowed() {
        let allowed = |arguments| parse(arguments).unwrap().settings().unwrap().allowed_repairs;
        assert_eq!(allowed(""), []);
        let all = allowed("--allow-repairs --name a");
        assert!(all.contains(&RepairKind::StopProcess) && !all.contains(&RepairKind::Drain));
        assert_eq!(allowed("--allow-repairs=reboot,reload-uvm"), [RepairKind::ReloadUvm, RepairKind::Reboot]);
        assert_eq!(allowed("--allow-repairs=false"), []);
    }

    #[test]
    fn sizes_have_units() {
        assert_eq!(parse("").unwrap().spool_limit, spool::DEFAULT_LIMIT);
        assert_eq!(["2MB", "128k", "70000"].map(parse_size), [Ok(2_000_000), Ok(131_072), Ok(70_000)]);
    }

    #[test]
    fn a_wrong_option_names_the_cause() {
        for (arguments, cause) in [
            ("--allow-repairs=reset", "reload-uvm, reset-gpu, reload-driver, reboot"),
            ("--allow-repairs=drain", "not a repair that a host must allow"),
            ("--label rack", "KEY=VALUE"),
            ("--spool-limit 64", "at least 64KiB"),
            ("--spool-limit 1.5GB", "whole number"),
            ("--metrics-listen=9400", "an IP address and a port"),
            ("--pin abc", "64 hexadecimal digits"),
        ] {
            assert!(parse(arguments).err().unwrap().contains(cause), "{arguments}");
        }
        let short = parse("--join-token short").unwrap().settings().err().unwrap().to_string();
        assert!(short.contains("join token"), "{short}");
    }

    #[test]
    fn every_option_has_a_variable() {
        let command = <Line as clap::CommandFactory>::command();
        for option in command.get_arguments() {
            let expected = format!("GPUWARD_{}", option.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(option.get_env().unwrap(), expected.as_str());
        }
    }
}
