//! Who or what holds a GPU, and so why it is left alone.

use gpuward_protocol::agent::{Card, ComputeMode, MpsDaemon, Process};
use gpuward_protocol::api::Layer;
use gpuward_protocol::{FindingKind, PciAddress};

use super::Scene;
use super::model::Cause;
use crate::text::{abridged, named};

/// A probe's context takes about a third of this, and a running job must keep some room to grow.
const ROOM_MIB: u64 = 1536;
/// As the kernel cuts it short.
const MPS_SERVER: &str = "nvidia-cuda-mps";

/// Why a probe is not run.
pub enum Obstacle {
    /// The caller's own programs would fail too.
    Blocks(Box<Cause>),
    /// They might work, but a probe could get in someone's way. This says so in a few words.
    Spared(String),
}

impl From<Cause> for Obstacle {
    fn from(cause: Cause) -> Self {
        Self::Blocks(Box::new(cause))
    }
}

/// Even starting CUDA joins the caller's MPS daemon, and so queues behind another user's server or ousts it.
pub fn of_host(scene: &Scene) -> Option<Obstacle> {
    let pipe = scene.caller.mps_pipe.as_ref()?;
    let is_joined = |daemon: &&MpsDaemon| daemon.pipe_directory.as_ref().is_none_or(|own| own == pipe);
    let daemon = daemons(scene).find(is_joined)?;
    if daemon.answering == Some(false) {
        let summary = format!(
            "The MPS daemon at {pipe} (pid {}) does not answer, and CUDA would wait for it.",
            daemon.pid
        );
        let advice = "Have its owner restart it, or set CUDA_MPS_PIPE_DIRECTORY to an empty folder to run without MPS.";
        return Some(Cause::new(Layer::Mps, FindingKind::MpsError, summary, advice).into());
    }
    let server =
        daemon.servers.iter().find(|server| !daemon.multi_user && is_another(scene, &server.user))?;
    let owner = server.user.as_deref().unwrap_or_default();
    if server.clients.is_empty() && daemon.answering == Some(true) {
        return Some(Obstacle::Spared(format!("Starting CUDA would replace the idle MPS server of {owner}")));
    }
    let clients = server.clients.iter().map(|client| format!("Its client: {}.", named_with_job(client)));
    Some(foreign_server(Layer::Mps, server.pid, owner).shown_by(clients).into())
}

pub fn of_card(scene: &Scene, card: &Card) -> Option<Obstacle> {
    let in_use = scene.status.slot(card.pci).is_some_and(|slot| slot.in_use);
    let server = processes(scene, card).iter().find(|process| is_mps_server(process));
    let is_shared = server.is_some_and(|server| {
        let serves_all =
            |daemon: &MpsDaemon| daemon.multi_user && daemon.servers.iter().any(|one| one.pid == server.pid);
        scene.caller.mps_pipe.is_some()
            && (!is_another(scene, &server.user) || daemons(scene).any(serves_all))
    });
    let mut cause = match card.compute_mode {
        Some(ComputeMode::Prohibited) => prohibited(card),
        Some(ComputeMode::ExclusiveProcess) if !in_use => {
            let why = format!(
                "GPU {} is free and in exclusive mode: a probe would take its only context",
                card.index
            );
            return Some(Obstacle::Spared(why));
        }
        Some(ComputeMode::ExclusiveProcess) if !is_shared => exclusive(scene, card, server),
        _ if in_use && free_mib(scene, card).is_some_and(|free| free < ROOM_MIB) => full(scene, card),
        _ => return None,
    };
    cause.finding.pci = Some(card.pci);
    Some(cause.without_checking("No context was made on this GPU, so as not to disturb it.").into())
}

/// The GPU looked open, and then CUDA said that it was out of memory (2) or unavailable (46).
pub fn refusal(scene: &Scene, pci: PciAddress, code: u32) -> Option<Cause> {
    let card = scene.answering().find(|card| card.pci == pci)?;
    if code == 2 {
        return Some(full(scene, card));
    }
    let summary = format!("GPU {} is busy or unavailable. {}", card.index, holders(scene, card));
    let advice =
        "Look at its compute mode and its processes in nvidia-smi, and choose another GPU meanwhile.";
    Some(Cause::new(Layer::Context, FindingKind::DeviceBusy, summary, advice))
}

fn prohibited(card: &Card) -> Cause {
    let index = card.index;
    let summary = format!("GPU {index} is in prohibited compute mode, which admits no CUDA process.");
    let advice =
        format!("Choose another GPU, or have an administrator run nvidia-smi -i {index} -c DEFAULT.");
    Cause::new(Layer::Context, FindingKind::DeviceBusy, summary, advice)
}

fn exclusive(scene: &Scene, card: &Card, server: Option<&Process>) -> Cause {
    let index = card.index;
    match server {
        Some(server) if is_another(scene, &server.user) => {
            foreign_server(Layer::Context, server.pid, server.user.as_deref().unwrap_or_default())
        }
        Some(server) => {
            let summary = format!(
                "GPU {index} admits only an MPS server (pid {}), and this process is not set to use it.",
                server.pid
            );
            let advice = "Set CUDA_MPS_PIPE_DIRECTORY to the folder that the MPS daemon was started with.";
            Cause::new(Layer::Context, FindingKind::DeviceBusy, summary, advice)
        }
        None => {
            let summary = format!(
                "GPU {index} is in exclusive mode, which admits one process. {}",
                holders(scene, card)
            );
            let advice = "Wait for that process, have its owner end it, or choose another GPU with CUDA_VISIBLE_DEVICES.";
            Cause::new(Layer::Context, FindingKind::DeviceBusy, summary, advice)
        }
    }
}

fn foreign_server(layer: Layer, pid: u32, owner: &str) -> Cause {
    let summary = format!(
        "The MPS server (pid {pid}) belongs to user {owner}, and a server serves one user at a time."
    );
    let advice = "Wait until that user's clients have ended, or have an administrator start MPS with \
                  -multiuser-server, which gives up the isolation between users.";
    Cause::new(layer, FindingKind::DeviceBusy, summary, advice)
}

fn full(scene: &Scene, card: &Card) -> Cause {
    let free = free_mib(scene, card).map(|free| format!(", with {free} MiB free")).unwrap_or_default();
    let summary = format!("GPU {} is full{free}. {}", card.index, holders(scene, card));
    let advice = "Wait for memory to be freed, or choose another GPU with CUDA_VISIBLE_DEVICES.";
    Cause::new(Layer::Allocation, FindingKind::DeviceBusy, summary, advice)
}

fn holders(scene: &Scene, card: &Card) -> String {
    const NAMED: usize = 3;
    let mut largest: Vec<_> = processes(scene, card).iter().collect();
    if largest.is_empty() {
        return "Its processes cannot be seen from here.".to_owned();
    }
    largest.sort_by_key(|process| std::cmp::Reverse(process.memory_mib));
    format!("It is held by {}.", abridged(largest.into_iter().map(named_with_job), NAMED))
}

fn named_with_job(process: &Process) -> String {
    let name = named(process);
    let work = &process.workload;
    let places = [("Slurm job", &work.slurm_job), ("pod", &work.pod), ("container", &work.container)];
    let place = places.into_iter().find_map(|(kind, id)| Some(format!(" in {kind} {}", id.as_ref()?)));
    format!("{name}{}", place.unwrap_or_default())
}

fn free_mib(scene: &Scene, card: &Card) -> Option<u64> {
    Some(card.memory_mib?.saturating_sub(*scene.memory_used_mib.get(&card.pci)?))
}

fn processes<'a>(scene: &'a Scene, card: &Card) -> &'a [Process] {
    scene.status.slot(card.pci).and_then(|slot| slot.processes.as_deref()).unwrap_or_default()
}

fn daemons(scene: &Scene) -> impl Iterator<Item = &MpsDaemon> {
    scene.status.survey.iter().flat_map(|survey| survey.mps.iter().flatten())
}

fn is_mps_server(process: &Process) -> bool {
    process.name.as_deref().is_some_and(|name| name.starts_with(MPS_SERVER))
}

fn is_another(scene: &Scene, user: &Option<String>) -> bool {
    user.is_some() && scene.caller.user.is_some() && *user != scene.caller.user
}
