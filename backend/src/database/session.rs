//! What makes a connection safe to rely on, when either end of it can vanish without a word.

use std::fs;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::sys::socket::{Shutdown, SockaddrStorage, getpeername, shutdown};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, Executor, PgConnection, Row};

/// By default PostgreSQL keeps the locks of a server that lost power for two hours, and those of a frozen
/// one for ever. And a report is acknowledged at its commit, so that must be durable.
const SETTINGS: &str = "
    SELECT current_setting('transaction_read_only')::boolean,
           set_config('tcp_keepalives_idle', '10', false), set_config('tcp_keepalives_interval', '5', false),
           set_config('tcp_keepalives_count', '3', false), set_config('tcp_user_timeout', '25s', false),
           set_config('idle_in_transaction_session_timeout', '60s', false), set_config('jit', 'off', false),
           set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)";

/// Sets up a server's new connection. It refuses a standby, which an address can lead to during a failover.
pub async fn prepare(connection: &mut PgConnection) -> sqlx::Result<()> {
    match connection.fetch_one(SETTINGS).await?.try_get(0)? {
        true => Err(std::io::Error::other("the database is read-only, as a standby is").into()),
        false => Ok(()),
    }
}

/// A reader's best plan depends on what it filters by, and it gets one core and half a minute.
pub async fn prepare_reader(connection: &mut PgConnection) -> sqlx::Result<()> {
    prepare(connection).await?;
    let settings = "SET plan_cache_mode = force_custom_plan; SET max_parallel_workers_per_gather = 0;
                    SET statement_timeout = '30s'; SET work_mem = '32MB'";
    connection.execute(settings).await.map(drop)
}

/// The pool tested it on its way in, so one that is wanted again at once is spared a second round trip.
pub async fn is_alive(connection: &mut PgConnection, idle_for: Duration) -> sqlx::Result<bool> {
    Ok(idle_for < Duration::from_millis(250) || connection.ping().await.is_ok())
}

/// Ends every TCP connection of this process to the database's port, so that whatever waits on one fails and
/// connects again.
///
/// After a failover the old ones may never be answered. sqlx has no time-out or keepalive for that, and does
/// not show its sockets.
pub fn hang_up(target: &PgConnectOptions) {
    if target.get_socket().is_some() {
        return;
    }
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for socket in descriptors.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if peer_port(socket) == Some(target.get_port()) {
            // Its owner still closes it. It fails only where that has just happened.
            let _ = shutdown(socket, Shutdown::Both);
        }
    }
}

fn peer_port(socket: RawFd) -> Option<u16> {
    let peer: SockaddrStorage = getpeername(socket).ok()?;
    peer.as_sockaddr_in().map(|peer| peer.port()).or_else(|| Some(peer.as_sockaddr_in6()?.port()))
}
