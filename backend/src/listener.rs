//! Taking connections: one from each agent, and all of them at once after a restart.

use std::future::{Ready, ready};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum_server::Handle;
use axum_server::accept::Accept;
use axum_server::tls_rustls::RustlsAcceptor;
use hyper_util::rt::TokioTimer;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::tls::Tls;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// Files that connections must leave for the database, webhooks and schedulers.
const SPARE_FILES: u64 = 256;
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
/// How long a connection may go without a whole request, so that dead or idle peers cannot use up sockets.
const QUIET: Duration = Duration::from_secs(60);
const HEADER_BYTES: u32 = 32 << 10;
const STREAMS: u32 = 200;
/// What a peer can make us hold before a handler asks for it. A whole fleet may do so at once.
const WINDOW_BYTES: u32 = 64 << 10;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `handle` shuts it down.
pub async fn serve(
    socket: TcpListener,
    tls: Option<Tls>,
    router: Router,
    handle: Handle<SocketAddr>,
) -> io::Result<()> {
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let room = files - SPARE_FILES.min(files / 4);
    let door = Door { handle: handle.clone(), room, complained_at: Arc::default() };
    let witness = door.clone();
    let mut server = axum_server::Server::from_listener(socket)
        .handle(handle)
        .first_request_timeout(QUIET)
        .accept_error_handler(move |peer, error| {
            // With a peer it is that one's failed handshake.
            if peer.is_none() {
                witness.complain(format_args!("cannot accept connections: {error}"));
            }
        });
    let http = server.http_builder();
    http.http1().timer(TokioTimer::new()).header_read_timeout(QUIET).max_buf_size(HEADER_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(QUIET)
        .max_header_list_size(HEADER_BYTES)
        .max_concurrent_streams(STREAMS)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_send_buf_size(WINDOW_BYTES as usize);
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    match tls {
        Some(tls) => server.acceptor(RustlsAcceptor::new(tls.config).acceptor(door)).serve(service).await,
        None => server.acceptor(door).serve(service).await,
    }
}

/// Closes a connection at once if there is no room for it.
#[derive(Clone)]
struct Door {
    handle: Handle<SocketAddr>,
    room: u64,
    complained_at: Arc<Mutex<Option<Instant>>>,
}

impl Door {
    fn complain(&self, complaint: std::fmt::Arguments) {
        let mut last = self.complained_at.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() >= COMPLAIN_EVERY) {
            *last = Some(Instant::now());
            tracing::error!("{complaint}");
        }
    }
}

impl<S> Accept<TcpStream, S> for Door {
    type Stream = TcpStream;
    type Service = S;
    type Future = Ready<io::Result<(TcpStream, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let room = self.room;
        if self.handle.connection_count() as u64 > room {
            self.complain(format_args!(
                "turning connections away, since {room} are open: raise the limit on open files (LimitNOFILE)"
            ));
            return ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        ready(stream.set_nodelay(true).map(|()| (stream, service)))
    }
}
