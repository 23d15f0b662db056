//! The kernel's one-line accounts of a process or a thread.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

/// `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: u32,
    pub forked_without_exec: bool,
}

impl Stat {
    pub fn read(folder: &Path) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?))
    }

    /// A process chooses its own name, brackets and all.
    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = rest.split_ascii_whitespace();
        Some(Self {
            name: name.to_owned(),
            state: fields.next()?.chars().next()?,
            parent: fields.next()?.parse().ok()?,
            forked_without_exec: fields.nth(4)?.parse::<u64>().ok()? & FORKED_WITHOUT_EXEC != 0,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Schedstat {
    pub ran: Duration,
    /// The time spent ready to run and not running, which includes the time throttled.
    pub waited: Duration,
    pub turns: u64,
}

impl Schedstat {
    /// Reads an open schedstat file afresh, in one system call.
    pub fn read(file: &File) -> Option<Self> {
        let mut bytes = [0; 64];
        let length = file.read_at(&mut bytes, 0).ok()?;
        let mut fields = str::from_utf8(&bytes[..length]).ok()?.split_ascii_whitespace();
        let mut next = || fields.next()?.parse().ok();
        Some(Self {
            ran: Duration::from_nanos(next()?),
            waited: Duration::from_nanos(next()?),
            turns: next()?,
        })
    }
}
