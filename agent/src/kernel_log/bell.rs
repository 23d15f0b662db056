//! Wakes the reader of a file as soon as the file is written to.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Only a hint. It never rings on a network file system, or where the user's inotify instances are used up.
pub(super) struct Bell(Option<AsyncFd<File>>);

impl Bell {
    pub fn on(path: &Path) -> Self {
        let watch = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            inotify.add_watch(path, AddWatchFlags::IN_MODIFY)?;
            super::watch(OwnedFd::from(inotify).into())
        };
        // Every program on the host writes to /dev/null.
        Self(path.is_file().then(watch).and_then(io::Result::ok))
    }

    /// Returns at once if the file has been written to since this last returned.
    pub async fn rung(&self) {
        if let Some(inotify) = &self.0
            && inotify.async_io(Interest::READABLE, |mut events| events.read(&mut [0; 1024])).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
