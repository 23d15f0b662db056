//! A backup on disk or in a pipe. It is gzip, whose checksum and length show damage.
//!
//! A thread of its own compresses, so that it overlaps with the database's work and a stuck pipe does not
//! keep Ctrl-C waiting.

use std::fs::{self, File};
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use tempfile::TempPath;
use tokio::io::BufReader;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::format::{BATCH_BYTES, NOT_A_BACKUP};

const STANDARD_STREAM: &str = "-";
const GZIP: u8 = 0x1f;

/// A backup that is being written. It has its name only once it is whole and on disk.
pub struct Writing {
    thread: Thread<File>,
    /// `None` for standard output.
    names: Option<(TempPath, PathBuf)>,
}

impl Writing {
    pub fn begin(path: &Path) -> anyhow::Result<(Self, pipe::Sender)> {
        let (file, names) = if path == STANDARD_STREAM {
            ensure!(
                !io::stdout().is_terminal(),
                "a backup is not for a terminal: name a file, or use a pipe"
            );
            (File::from(io::stdout().as_fd().try_clone_to_owned()?), None)
        } else {
            // Renaming would replace a device or a link, and not write to it.
            ensure!(
                fs::symlink_metadata(path).ok().is_none_or(|existing| existing.is_file()),
                "{} is not an ordinary file. Name one, or give - for standard output.",
                path.display()
            );
            let path = std::path::absolute(path)?;
            let partial = tempfile::Builder::new().prefix(".gpuward-backup-").tempfile_in(folder_of(&path));
            let (file, partial) =
                partial.with_context(|| format!("cannot write {}", path.display()))?.into_parts();
            (file, Some((partial, path)))
        };
        let (sender, receiver) = pipe::pipe()?;
        let mut plain = io::BufReader::with_capacity(BATCH_BYTES, File::from(receiver.into_blocking_fd()?));
        let thread = Thread::spawn(move || {
            let mut encoder = GzEncoder::new(file, Compression::fast());
            io::copy(&mut plain, &mut encoder)
                .and_then(|_| encoder.finish())
                .context("cannot write the backup")
        });
        Ok((Self { thread, names }, sender))
    }

    /// Takes the outcome of writing to the pipe, which must be closed. A full disk shows there as a broken pipe.
    pub async fn finish<T>(self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        let file = self.thread.join().await?;
        let value = outcome?;
        if let Some((partial, path)) = self.names {
            let keep = || {
                file.sync_all()?;
                partial.persist(&path)?;
                File::open(folder_of(&path))?.sync_all()
            };
            keep().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(value)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A backup that is being read. Nothing from it is to be trusted before [`Self::finish`].
pub struct Reading {
    pub input: BufReader<pipe::Receiver>,
    thread: Thread<()>,
}

impl Reading {
    pub fn begin(path: &Path) -> anyhow::Result<Self> {
        let file = if path == STANDARD_STREAM {
            ensure!(!io::stdin().is_terminal(), "a backup cannot be typed: name a file, or use a pipe");
            File::from(io::stdin().as_fd().try_clone_to_owned()?)
        } else {
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?
        };
        let (sender, receiver) = pipe::pipe()?;
        let plain = File::from(sender.into_blocking_fd()?);
        let thread = Thread::spawn(move || inflate(file, plain));
        Ok(Self { input: BufReader::with_capacity(BATCH_BYTES, receiver), thread })
    }

    /// Reads to the end, where the checksum is. Damage explains any other failure, so it comes before `outcome`.
    pub async fn finish<T>(mut self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        let left_over = tokio::io::copy_buf(&mut self.input, &mut tokio::io::sink()).await?;
        self.thread.join().await?;
        let value = outcome?;
        ensure!(left_over == 0, "the backup is damaged: something follows its last table");
        Ok(value)
    }
}

fn inflate(file: File, mut plain: File) -> anyhow::Result<()> {
    let mut file = io::BufReader::with_capacity(BATCH_BYTES, file);
    ensure!(file.fill_buf().context("cannot read the backup")?.first() == Some(&GZIP), NOT_A_BACKUP);
    let (mut decoder, mut batch) = (MultiGzDecoder::new(file), vec![0; BATCH_BYTES]);
    loop {
        match decoder.read(&mut batch).context("the backup is damaged or cut short")? {
            0 => return Ok(()),
            length => plain.write_all(&batch[..length])?,
        }
    }
}

/// Unlike one of the runtime's, it is not waited for when the program ends.
struct Thread<T>(oneshot::Receiver<anyhow::Result<T>>);

impl<T: Send + 'static> Thread<T> {
    fn spawn(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> Self {
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(move || drop(sender.send(work())));
        Self(receiver)
    }

    async fn join(self) -> anyhow::Result<T> {
        self.0.await?
    }
}
