//! Follows the kernel log, from the kernel's own device or from a growing file.

mod bell;
mod dating;
mod device;
mod file;
mod record;
mod syslog;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use gpuward_protocol::agent::{KernelLine, LineOrigin, limits};
use gpuward_protocol::{BootId, Stamp};
use nix::sys::stat::makedev;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::clock::Clock;
use crate::text::clip;

#[async_trait]
pub trait KernelLog: Send {
    /// Waits for more of the log, except that the first call to succeed returns at once, as does the first
    /// after an error. It can be cancelled. An error is a sentence for an operator, and is worth retrying.
    async fn read(&mut self) -> Result<Chunk, String>;
}

/// A stretch of the log.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chunk {
    /// The lines that bear on the GPUs.
    pub entries: Vec<Entry>,
    /// The end of the stretch, which may be after its last entry.
    pub cursor: Option<Cursor>,
    /// Records that the kernel overwrote before they were read.
    pub missed: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub line: KernelLine,
    pub at: Stamp,
    /// The place just after it.
    pub cursor: Cursor,
}

/// A place in the log that means the same to the next run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    /// After this record.
    Device {
        boot: BootId,
        sequence: u64,
    },
    File(FilePosition),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePosition {
    inode: u64,
    offset: u64,
    /// Of the bytes just before `offset`, to notice a file that was emptied and has grown again.
    checksum: u32,
    /// A time before which nothing after `offset` was written, where one is known.
    since: Option<Stamp>,
}

/// Opens /dev/kmsg, under whatever name, or else follows `path` as a file.
pub fn open(path: &Path, cursor: Option<Cursor>, clock: Arc<dyn Clock>) -> Box<dyn KernelLog> {
    let is_kmsg =
        |file: std::fs::Metadata| file.file_type().is_char_device() && file.rdev() == makedev(1, 11);
    if path.metadata().is_ok_and(is_kmsg) {
        Box::new(device::Device::new(path, cursor, clock))
    } else {
        Box::new(file::Follower::new(path, cursor, clock))
    }
}

fn line(text: &str, origin: LineOrigin, sequence: Option<u64>) -> KernelLine {
    let text = clip(text.trim_end(), limits::TEXT_BYTES);
    KernelLine { text, origin, sequence, seen_by_nvml: false, folded: 0 }
}

#[allow(unsafe_code)]
fn watch(file: File) -> io::Result<AsyncFd<File>> {
    // SAFETY: the `AsyncFd` owns the file, whose descriptor stays open and the same until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(file, Interest::READABLE) }?)
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => " Run the agent as root or with CAP_SYSLOG.",
        _ => "",
    };
    format!("Cannot read {}: {error}.{advice}", path.display())
}
