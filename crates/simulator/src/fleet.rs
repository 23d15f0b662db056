//! `gpuward simulate`: many hosts in one process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use gpuward_agent::state::{Durability, Lock, StateDir};
use gpuward_agent::supervisor::HISTORY;
use gpuward_agent::uplink::{Address, Client, check_join_token};
use gpuward_protocol::agent::limits;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::chance::Seed;
use crate::host::Host;
use crate::model::Build;
use crate::scenario::Scenario;
use crate::trace::{self, Script};

const FILE: &str = "fleet.json";
/// Host names have five digits.
const MOST_HOSTS: i64 = 99_999;
/// Each holds a long poll open, and a server allows about 200 streams on an HTTP/2 connection.
const HOSTS_PER_CLIENT: usize = 64;
/// In a larger fleet only the hosts with a scenario keep samples at full rate.
const MOST_HOSTS_WITH_HISTORY: usize = 256;
/// Hosts start this far apart, or closer if that would take more than one report's interval.
const START_GAP: Duration = Duration::from_millis(20);
/// From the start of the last host to a trace's first fault.
const BEFORE_TRACE: Duration = Duration::from_secs(5);
/// Beyond one for each host's long poll.
const SPARE_FILES: u64 = 256;

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    pub address: Address,

    /// The token that lets the hosts enrol
    #[arg(
        long,
        env = "GPUWARD_JOIN_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub join_token: String,

    /// Where the hosts keep their identities, their spools and what is broken
    #[arg(long, env = "GPUWARD_STATE_DIR", value_name = "DIR")]
    pub state_dir: PathBuf,

    /// How many hosts to run
    #[arg(long, env = "GPUWARD_HOSTS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_HOSTS))]
    pub hosts: u32,

    /// How many GPUs each host has
    #[arg(
        long,
        env = "GPUWARD_GPUS",
        value_name = "N",
        default_value_t = 8,
        value_parser = clap::value_parser!(u32).range(1..=limits::SLOTS_PER_HOST as i64)
    )]
    pub gpus: u32,

    /// A fault. Repeat it: the first strikes the first host, the second the second, and so on
    #[arg(long = "scenario", env = "GPUWARD_SCENARIO", value_name = "NAME", value_delimiter = ',')]
    pub scenarios: Vec<Scenario>,

    /// Replay this timeline of faults: a JSON array, as in the InfiniteHBD trace
    #[arg(long, env = "GPUWARD_TRACE", value_name = "FILE", conflicts_with = "scenarios")]
    pub trace: Option<PathBuf>,

    /// How many of the trace's seconds pass in a real one [default: 1]
    #[arg(long, env = "GPUWARD_SPEED", value_name = "X", requires = "trace", value_parser = speed)]
    pub speed: Option<f64>,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.parse().ok().filter(|speed: &f64| speed.is_finite() && *speed >= 0.001);
    speed.ok_or("expected a number of 0.001 or more, such as 86400 for a day in each second")
}

/// Runs a fleet until `stop`, or until the server refuses its join token.
pub async fn run(options: Options, stop: CancellationToken) -> anyhow::Result<()> {
    let Options { address, join_token, state_dir, hosts, gpus, scenarios, trace, speed } = options;
    let count = scenarios.len();
    ensure!(
        count <= hosts as usize,
        "{count} scenarios need {count} hosts, one each, and --hosts is {hosts}"
    );
    let mut scripts = match &trace {
        Some(path) => load_trace(path, hosts, speed.unwrap_or(1.0))?,
        None => BTreeMap::new(),
    };
    let last_cue = scripts.values().filter_map(|script| Some(script.last()?.0)).max();
    let fleet = Fleet::open(&state_dir)?;
    let build = |number: u32| {
        let healthy = Build::new(fleet.seed, number, gpus);
        match (scenarios.get(number as usize - 1), scripts.remove(&number)) {
            (Some(&scenario), _) => healthy.struck_by(scenario),
            (None, Some(script)) => healthy.following(script),
            (None, None) => healthy,
        }
    };
    let tell_of_end = async {
        if let Some(at) = last_cue {
            sleep_until(at).await;
            tracing::info!("the trace has ended, and the hosts go on reporting");
        }
        std::future::pending().await
    };
    tokio::select! {
        ended = fleet.run((1..=hosts).map(build).collect(), &address, &join_token, stop) => ended,
        never = tell_of_end => never,
    }
}

fn load_trace(path: &Path, hosts: u32, speed: f64) -> anyhow::Result<BTreeMap<u32, Script>> {
    let entries = trace::read(path)?;
    let start = Instant::now() + (START_GAP * hosts).min(limits::REPORT_INTERVAL) + BEFORE_TRACE;
    let scripts = trace::scripts(&entries, hosts, speed, start)?;
    let faults = entries.iter().filter(|entry| entry.is_start);
    let of_gpus = faults.clone().filter(|entry| entry.signals.is_some()).count();
    let end = scripts.values().flatten().map(|&(at, _)| at).max().unwrap_or(start);
    tracing::info!(
        "replaying {} fault(s) on {} host(s) in {} s: {of_gpus} of a GPU, and the rest as hosts that go dark",
        faults.count(),
        scripts.len(),
        (end - start).as_secs()
    );
    Ok(scripts)
}

pub struct Fleet {
    /// Drawn once for each state folder, so that two fleets share no UUID.
    pub seed: Seed,
    folder: StateDir,
    /// Whether the first host logs. It speaks for all, or an outage would be told once for each.
    has_voice: bool,
    _lock: Lock,
}

impl Fleet {
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let folder = StateDir::create(state_dir, Durability::Crash)?;
        let lock = folder.lock()?;
        let seed = folder.load(FILE)?.unwrap_or_else(|| Seed(rand::random()));
        folder.save(FILE, &seed)?;
        Ok(Self { seed, folder, has_voice: true, _lock: lock })
    }

    pub fn silent(self) -> Self {
        Self { has_voice: false, ..self }
    }

    pub async fn run(
        &self,
        builds: Vec<Build>,
        address: &Address,
        join_token: &str,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let join_token = check_join_token(join_token)?;
        let count = builds.len();
        let clients = builds.chunks(HOSTS_PER_CLIENT).map(|_| Client::new(address).map(Arc::new));
        let clients = clients.collect::<anyhow::Result<Vec<_>>>()?;
        allow_open_files(count as u64 + SPARE_FILES);
        let gap = START_GAP.min(limits::REPORT_INTERVAL / count.max(1) as u32);
        let stop = stop.child_token();
        let _stop_on_error = stop.clone().drop_guard();
        let backfill_turn = Arc::new(Semaphore::new(1));
        let mut hosts = JoinSet::new();
        tracing::info!("simulating {count} host(s)");
        for (place, build) in builds.into_iter().enumerate() {
            let keeps_history = count <= MOST_HOSTS_WITH_HISTORY || build.scenario.is_some();
            let host = Host {
                folder: self.folder.subfolder(&build.name())?,
                uplink: clients[place / HOSTS_PER_CLIENT].clone(),
                join_token: join_token.clone(),
                history: if keeps_history { HISTORY } else { Duration::ZERO },
                backfill_turn: backfill_turn.clone(),
                build,
            };
            let stop = stop.clone();
            let life = async move {
                let name = host.build.name();
                stop.run_until_cancelled(sleep(gap * place as u32)).await;
                host.live(stop).await.with_context(|| format!("{name} has stopped"))
            };
            match place {
                0 if self.has_voice => hosts.spawn(life),
                _ => hosts.spawn(life.with_subscriber(NoSubscriber::new())),
            };
        }
        while let Some(ended) = hosts.join_next().await {
            ended??;
        }
        Ok(())
    }
}

/// Raises the soft limit to the hard one, and warns if even that is too low.
fn allow_open_files(needed: u64) {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return };
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    if limit < needed {
        tracing::warn!("over plain HTTP this fleet needs {needed} open files, and the limit is {limit}");
    }
}
