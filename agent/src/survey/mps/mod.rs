//! MPS daemons, their servers and clients, and who waits for one.

mod control;
mod owner;
mod sockets;
mod waiting;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::thread;
use std::time::{Duration, Instant};

use gpuward_protocol::agent::limits::{MPS_DAEMONS, NAME_BYTES, SERVERS_PER_MPS_DAEMON};
use gpuward_protocol::agent::{MpsDaemon, MpsServer};

use self::control::Contact;
pub(crate) use self::control::{mebibytes, percentage};
use self::owner::Owner;
pub(crate) use self::owner::locate;
use self::sockets::Listener;
use super::processes::Processes;
use super::program::Asker;
use crate::linux::Roots;
use crate::procfs::{Procfs, Stat};
use crate::system::Launch;
use crate::text::clip;

/// The kernel cuts the daemon's name and the server's to the same 15 bytes.
const SHORT_NAME: &str = "nvidia-cuda-mps";
/// MPS itself serves at most 60 on a card.
const CLIENTS: usize = 256;

pub(super) struct Mps {
    procfs: Procfs,
    patience: Duration,
    /// By the daemon's pid.
    askers: BTreeMap<u32, Asker>,
}

/// What is learnt of one daemon along the way.
struct Found {
    daemon: MpsDaemon,
    listener: Option<Listener>,
    contact: Option<Contact>,
    asker: Asker,
}

impl Mps {
    pub fn new(procfs: Procfs, patience: Duration) -> Self {
        Self { procfs, patience, askers: BTreeMap::new() }
    }

    pub fn daemons(&mut self, roots: &Roots, processes: &Processes) -> Option<Vec<MpsDaemon>> {
        let family: Vec<_> = processes.all.iter().filter(|entry| entry.name == SHORT_NAME).collect();
        let mut found: Vec<_> =
            family.iter().filter_map(|entry| self.find(roots, entry, &family)).take(MPS_DAEMONS).collect();
        // Before any question is put, since each is one more connection to its daemon.
        waiting::fill_in(&mut self.procfs, processes, &mut found);

        let (procfs, deadline) = (&self.procfs, Instant::now() + self.patience);
        thread::scope(|scope| {
            for one in &mut found {
                // Without a thread, a daemon is left unasked.
                let _ = thread::Builder::new().spawn_scoped(scope, move || one.ask(roots, procfs, deadline));
            }
        });

        let mut daemons = Vec::new();
        for Found { mut daemon, asker, .. } in found {
            for server in &mut daemon.servers {
                let pids: Vec<_> = server.clients.drain(..).map(|client| client.pid).collect();
                let mut pids = self.as_the_host_numbers_them(&pids, daemon.pid, processes);
                // Any other daemon can name whatever pids it likes.
                if !daemon.owned_by_host {
                    let user = |pid| self.procfs.status_numbers(pid, "Uid:").first().copied();
                    let servers = user(server.pid);
                    pids.retain(|&pid| servers.is_some() && user(pid) == servers);
                }
                server.clients = pids.into_iter().map(|pid| self.procfs.process(pid)).collect();
            }
            self.askers.insert(daemon.pid, asker);
            daemons.push(daemon);
        }
        self.askers.retain(|_, asker| asker.is_stuck());
        (processes.is_complete || !daemons.is_empty()).then_some(daemons)
    }

    /// What /proc says of a process, if it is a daemon.
    fn find(&mut self, roots: &Roots, entry: &Stat, family: &[&Stat]) -> Option<Found> {
        let pid = entry.pid;
        let command = self.procfs.read(pid, "cmdline")?;
        let has = |options: &[&str]| command.split('\0').skip(1).any(|word| options.contains(&word));
        // A daemon's child has its command line until it becomes a server.
        let is_a_child = family.iter().any(|other| other.pid == entry.parent);
        if is_a_child || !has(&Launch::DAEMON) {
            return None;
        }
        let children = family.iter().filter(|other| other.parent == pid).take(SERVERS_PER_MPS_DAEMON);
        let server = |child: &&Stat| MpsServer {
            pid: child.pid,
            user: self.procfs.user(child.pid),
            ..MpsServer::default()
        };
        let servers = children.map(server).collect();
        let owner = Owner::of(&self.procfs, pid, &roots.mps_control)?;
        let listener = Listener::of(&self.procfs, pid);
        let daemon = MpsDaemon {
            pid,
            user: self.procfs.user(pid),
            owned_by_host: owner == Owner::Host,
            pipe_directory: listener.as_ref().map(|listener| clip(&listener.folder, NAME_BYTES)),
            multi_user: has(&Launch::MULTI_USER),
            servers,
            ..MpsDaemon::default()
        };
        let contact =
            listener.as_ref().and_then(|listener| Contact::with(&self.procfs, pid, owner, &listener.folder));
        Some(Found { daemon, listener, contact, asker: self.askers.remove(&pid).unwrap_or_default() })
    }

    /// A daemon in a container numbers its clients as the container does.
    fn as_the_host_numbers_them(&self, pids: &[u32], daemon: u32, processes: &Processes) -> Vec<u32> {
        if self.procfs.own_pid(daemon) == daemon {
            return pids.to_vec();
        }
        let namespace = |pid| std::fs::read_link(self.procfs.path(pid, "ns/pid")).ok();
        let Some(daemons) = namespace(daemon) else { return Vec::new() };
        let beside = processes
            .all
            .iter()
            .map(|entry| entry.pid)
            .filter(|&pid| namespace(pid).as_ref() == Some(&daemons));
        beside.filter(|&pid| pids.contains(&self.procfs.own_pid(pid))).collect()
    }
}

impl Found {
    fn ask(&mut self, roots: &Roots, procfs: &Procfs, deadline: Instant) {
        let Some(contact) = &self.contact else { return };
        let mut ask =
            |questions: &str| self.asker.ask(contact.command(&roots.mps_control)?, questions, deadline);
        match ask(control::ABOUT_THE_DAEMON) {
            Ok(answer) => {
                self.daemon.default_thread_percentage = answer.lines().find_map(control::percentage);
                self.daemon.answering = self.daemon.default_thread_percentage.map(|_| true);
            }
            Err(error) => self.daemon.answering = (error.kind() == ErrorKind::TimedOut).then_some(false),
        }
        if self.daemon.answering == Some(true) {
            for server in &mut self.daemon.servers {
                let answer = ask(&control::about_a_server(procfs.own_pid(server.pid)));
                control::read_server(&answer.unwrap_or_default(), server);
            }
        }
    }
}

/// Gives a daemon commands, with no more rights than a question has, and returns its answer.
pub(crate) fn tell(roots: &Roots, daemon: u32, commands: &str, patience: Duration) -> io::Result<String> {
    let procfs = Procfs::new(&roots.proc_root);
    let reach = || {
        let owner = Owner::of(&procfs, daemon, &roots.mps_control)?;
        Contact::with(&procfs, daemon, owner, &Listener::of(&procfs, daemon)?.folder)
    };
    let contact = reach().ok_or(ErrorKind::NotFound)?;
    Asker::default().ask(contact.command(&roots.mps_control)?, commands, Instant::now() + patience)
}
