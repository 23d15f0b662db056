//! Users who wait for an MPS server, daemons that do not answer and servers that have faulted.

use std::collections::BTreeSet;

use gpuward_protocol::agent::{MpsDaemon, MpsServer};
use gpuward_protocol::{Class, FindingKind, Severity};

use super::{Concern, Words, quoted, some_of};
use crate::text::named;

pub(super) fn concerns(daemon: &MpsDaemon) -> Vec<Concern> {
    // Whoever waits on a wedged daemon waits for that reason.
    let first = if daemon.answering == Some(false) { Some(wedged(daemon)) } else { waiting(daemon) };
    first.into_iter().chain(daemon.servers.iter().filter_map(|server| faulted(daemon, server))).collect()
}

fn waiting(daemon: &MpsDaemon) -> Option<Concern> {
    // A server with no clients is about to make way.
    let is_held = |server: &&MpsServer| !server.clients.is_empty() || daemon.answering.is_none();
    let server = daemon.servers.iter().find(is_held).filter(|_| !daemon.multi_user)?;
    let waiting: Vec<_> =
        daemon.waiting.iter().filter(|process| process.user != server.user).cloned().collect();
    let users: BTreeSet<_> = waiting.iter().map(|process| user(&process.user)).collect();
    let verb = match users.len() {
        0 => return None,
        1 => "waits",
        _ => "wait",
    };
    let (users, holder) = (some_of(users), user(&server.user));
    let mut evidence = vec![about_daemon(daemon), about_server(server)];
    evidence.push(format!("Waiting: {}", some_of(waiting.iter().map(named))));
    if let Some(percentage) = server.thread_percentage.filter(|&percentage| percentage < 100) {
        evidence.push(format!(
            "Each client is capped at {percentage}% of the threads, which reserves nothing for others"
        ));
    }
    let words = Words {
        summary: format!(
            "Under MPS, {users} {verb} behind {holder}. This is by design: a daemon runs one \
             server at a time, for one user, and starts the next only when every client of the \
             first has left."
        ),
        evidence,
        not_checked: if daemon.waiting_hidden {
            "Other users' processes, which only root can look into, and how long the running \
             clients will take."
        } else {
            "How long the running clients will take."
        },
        advice: "Wait for those clients to end, or run outside MPS. To let users run together, use \
                 MIG instances, which enforce a share each, or start the daemon as root with \
                 -multiuser-server, which does not.",
    };
    Some(Concern {
        finding: words.finding(FindingKind::MpsUserWaiting, Class::Configuration),
        severity: gravest(daemon),
        title: format!("User {users} {verb} behind the MPS server of {holder}"),
        subject: subject(daemon),
        affected: waiting,
    })
}

fn wedged(daemon: &MpsDaemon) -> Concern {
    let mut evidence =
        vec![about_daemon(daemon), "It did not answer nvidia-cuda-mps-control in time".to_owned()];
    evidence.extend(daemon.servers.iter().map(about_server));
    let words = Words {
        summary:
            "The MPS control daemon is running and does not answer, so new clients hang as they start CUDA."
                .to_owned(),
        evidence,
        not_checked: "Its control.log, and whether the clients that it already has still work.",
        advice: "Let its clients finish, then end the daemon and its server and start the daemon again.",
    };
    Concern {
        finding: words.finding(FindingKind::MpsError, Class::Driver),
        severity: gravest(daemon),
        title: "The MPS daemon does not answer".to_owned(),
        subject: subject(daemon),
        affected: daemon.waiting.clone(),
    }
}

fn faulted(daemon: &MpsDaemon, server: &MpsServer) -> Option<Concern> {
    server.state.as_deref().filter(|&state| state == "FAULT")?;
    let users: BTreeSet<_> =
        server.clients.iter().chain(&daemon.waiting).map(|process| &process.user).collect();
    let words = Words {
        summary:
            "A fatal GPU fault in one client has put the MPS server in the FAULT state. The other clients on \
                  that GPU fail too, and new ones get error 807 until all of them have left."
                .to_owned(),
        evidence: vec![about_daemon(daemon), about_server(server)],
        not_checked: "Which client caused the fault, and whether the hardware did: look for an Xid at \
                      that time.",
        advice: "End the server's remaining clients. It then recovers by itself.",
    };
    Some(Concern {
        finding: words.finding(FindingKind::MpsError, Class::Application),
        severity: if users.len() > 1 { gravest(daemon) } else { Severity::Info },
        title: format!("The MPS server of {} has faulted", user(&server.user)),
        subject: format!("MPS server {}", server.pid),
        affected: server.clients.clone(),
    })
}

/// Anyone can start a daemon, or a program that passes for one, and make it say what they like.
fn gravest(daemon: &MpsDaemon) -> Severity {
    if daemon.owned_by_host { Severity::Warning } else { Severity::Info }
}

/// Of a daemon that does not answer, and of those who wait on one.
pub(crate) fn subject(daemon: &MpsDaemon) -> String {
    format!("MPS daemon {}", daemon.pid)
}

fn user(name: &Option<String>) -> String {
    name.as_deref().map_or_else(|| "an unknown user".to_owned(), quoted)
}

fn about_daemon(daemon: &MpsDaemon) -> String {
    let pipes =
        daemon.pipe_directory.as_ref().map(|folder| format!(", with its pipes in {}", quoted(folder)));
    format!("The daemon is pid {} of {}{}", daemon.pid, user(&daemon.user), pipes.unwrap_or_default())
}

fn about_server(server: &MpsServer) -> String {
    let mut line = format!("The server is pid {} of {}", server.pid, user(&server.user));
    line.extend(server.state.as_ref().map(|state| format!(", in state {}", quoted(state))));
    if !server.clients.is_empty() {
        line += &format!(", and serves {}", some_of(server.clients.iter().map(named)));
    }
    line
}
