//! /dev/kmsg, which gives one record for each read and starts at the oldest that it still holds.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use gpuward_diagnosis::kernel::is_relevant;
use nix::fcntl::OFlag;
use tokio::io::unix::AsyncFd;

use super::record::Record;
use super::{Chunk, Cursor, Entry, KernelLog, dating, watch};
use crate::clock::Clock;

/// The kernel's own limit is 8 KiB.
const RECORD_BYTES: usize = 16 << 10;
const RECORDS_PER_CHUNK: usize = 1024;

pub(super) struct Device {
    path: PathBuf,
    file: Option<AsyncFd<File>>,
    reader: Reader,
}

/// Turns reads into chunks.
pub(super) struct Reader {
    clock: Arc<dyn Clock>,
    /// The last record of this boot that this run or an earlier one has read.
    last: Option<u64>,
    /// Once true, records are read as they are written. The kernel's timestamps drift over months, so
    /// those are stamped from the agent's clock.
    caught_up: bool,
}

impl Device {
    pub fn new(path: &Path, cursor: Option<Cursor>, clock: Arc<dyn Clock>) -> Self {
        Self { path: path.to_owned(), file: None, reader: Reader::new(cursor, clock) }
    }

    async fn next_chunk(&mut self) -> io::Result<Chunk> {
        let Some(file) = &self.file else {
            let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&self.path)?;
            let file = watch(file)?;
            let (chunk, _) = self.reader.drain(file.get_ref())?;
            self.file = Some(file);
            return Ok(chunk);
        };
        let mut ready = file.readable().await?;
        let (chunk, emptied) = self.reader.drain(file.get_ref())?;
        if emptied {
            ready.clear_ready();
        }
        Ok(chunk)
    }
}

#[async_trait]
impl KernelLog for Device {
    async fn read(&mut self) -> Result<Chunk, String> {
        self.next_chunk().await.map_err(|error| {
            self.file = None;
            self.reader.caught_up = false;
            super::unreadable(&self.path, &error)
        })
    }
}

impl Reader {
    pub fn new(cursor: Option<Cursor>, clock: Arc<dyn Clock>) -> Self {
        let last = match cursor {
            Some(Cursor::Device { boot, sequence }) if boot == clock.now().boot => Some(sequence),
            _ => None,
        };
        Self { clock, last, caught_up: false }
    }

    /// Reads a chunk without waiting, and says whether that emptied the device.
    pub fn drain(&mut self, mut device: impl Read) -> io::Result<(Chunk, bool)> {
        let mut chunk = Chunk::default();
        let mut buffer = vec![0; RECORD_BYTES];
        for _ in 0..RECORDS_PER_CHUNK {
            let read = device.read(&mut buffer).and_then(|length| match length {
                0 => Err(io::ErrorKind::WouldBlock.into()),
                _ => Ok(length),
            });
            match read {
                Ok(length) => self.take(&buffer[..length], &mut chunk),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.caught_up = true;
                    return Ok((chunk, true));
                }
                // Records were overwritten. The next one's number says how many.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Err(error) if chunk.cursor.is_none() => return Err(error),
                Err(_) => break,
            }
        }
        Ok((chunk, false))
    }

    fn take(&mut self, bytes: &[u8], chunk: &mut Chunk) {
        let Some(record) = Record::parse(&String::from_utf8_lossy(bytes)) else { return };
        match self.last {
            Some(last) if record.sequence <= last => return,
            Some(last) => chunk.missed += record.sequence - last - 1,
            None => {}
        }
        self.last = Some(record.sequence);
        let now = self.clock.now();
        let cursor = Cursor::Device { boot: now.boot, sequence: record.sequence };
        chunk.cursor = Some(cursor);
        if is_relevant(&record.text) {
            let written = dating::of_this_boot(record.time_awake, self.clock.time_asleep(), now);
            let at = written.filter(|_| !self.caught_up).unwrap_or(now);
            let line = super::line(&record.text, record.origin, Some(record.sequence));
            chunk.entries.push(Entry { line, at, cursor });
        }
    }
}
