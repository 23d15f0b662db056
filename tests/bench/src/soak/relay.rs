//! A TCP load balancer on loopback, whose network can fail.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub enum Target {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// What does not pass is held, and arrives late once it may, as TCP's retransmissions do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    Everything,
    OnlyRequests,
    Nothing,
}

/// The two ways to be rid of the connections that exist at one time.
#[derive(Clone, Default)]
struct Fate {
    closed: CancellationToken,
    silent: CancellationToken,
}

struct Shared {
    targets: Mutex<Vec<Target>>,
    fate: Mutex<Fate>,
    passing: watch::Sender<Passing>,
    held: AtomicUsize,
}

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _accepting: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (targets, fate, held) = Default::default();
        let shared =
            Arc::new(Shared { targets, fate, passing: watch::Sender::new(Passing::Everything), held });
        let address = listener.local_addr()?;
        let _accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, shared.clone())));
        Ok(Self { address, shared, _accepting })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// New connections go to these in turn, and to the next if one refuses.
    pub fn aim(&self, targets: impl IntoIterator<Item = Target>) {
        *lock(&self.shared.targets) = targets.into_iter().collect();
    }

    pub fn pass(&self, passing: Passing) {
        self.shared.passing.send_replace(passing);
    }

    /// Heals the network, but closes every connection first, so what was held never arrives.
    pub fn reset(&self) {
        std::mem::take(&mut *lock(&self.shared.fate)).closed.cancel();
        self.pass(Passing::Everything);
    }

    /// Leaves every connection open and unanswered for ever, as a machine that has lost its power does.
    pub fn abandon(&self) {
        std::mem::take(&mut *lock(&self.shared.fate)).silent.cancel();
    }

    /// How many messages have been held up since this was last asked.
    pub fn take_held(&self) -> usize {
        self.shared.held.swap(0, Ordering::SeqCst)
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    for turn in 0.. {
        let Ok((mut client, _)) = listener.accept().await else { continue };
        while connections.try_join_next().is_some() {}
        let (shared, fate) = (shared.clone(), lock(&shared.fate).clone());
        connections.spawn(async move {
            tokio::select! {
                biased;
                () = fate.closed.cancelled() => return,
                () = fate.silent.cancelled() => {}
                _ = shared.carry(&mut client, turn) => return,
            }
            let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
        });
    }
}

impl Shared {
    async fn carry(&self, client: &mut TcpStream, turn: usize) -> io::Result<()> {
        let passes_requests = |passing: &Passing| *passing != Passing::Nothing;
        self.hold_until(passes_requests).await;
        client.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_target, to_target) = tokio::io::split(self.connect(turn).await?);
        let requests = self.copy(from_client, to_target, passes_requests);
        let answers = self.copy(from_target, to_client, |passing| *passing == Passing::Everything);
        tokio::try_join!(requests, answers).map(drop)
    }

    async fn connect(&self, turn: usize) -> io::Result<Either<TcpStream, UnixStream>> {
        let targets = lock(&self.targets).clone();
        for offset in 0..targets.len() {
            let connection = match &targets[(turn + offset) % targets.len()] {
                Target::Tcp(address) => TcpStream::connect(address)
                    .await
                    .and_then(|stream| stream.set_nodelay(true).map(|()| Either::Left(stream))),
                Target::Unix(path) => UnixStream::connect(path).await.map(Either::Right),
            };
            if connection.is_ok() {
                return connection;
            }
        }
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        passes: fn(&Passing) -> bool,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 32 << 10];
        loop {
            let length = from.read(&mut buffer).await?;
            self.hold_until(passes).await;
            match length {
                0 => return to.shutdown().await,
                _ => to.write_all(&buffer[..length]).await?,
            }
        }
    }

    async fn hold_until(&self, passes: fn(&Passing) -> bool) {
        if !passes(&self.passing.borrow()) {
            self.held.fetch_add(1, Ordering::SeqCst);
            let _ = self.passing.subscribe().wait_for(passes).await;
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
