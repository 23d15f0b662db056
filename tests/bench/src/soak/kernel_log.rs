//! A host's kernel log, and the record of every line that was written to it.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use gpuward_protocol::Timestamp;

use super::calendar::Calendar;

/// Each line ends with these words and its number.
const MARK: &str = "soak line ";

/// A job's bad address, which is written all the time and takes nothing out of service.
pub const STEADY: i64 = 31;
/// Another fault of a job.
pub const FLOOD: i64 = 13;
/// A warning, which makes an alert. It strikes a GPU of its own, and so has its own incident.
pub const ALARM: i64 = 54;

#[derive(Debug, Clone, Copy)]
pub struct Line {
    pub xid: i64,
    pub at: Timestamp,
}

pub struct KernelLog {
    file: File,
    calendar: Arc<Calendar>,
    /// By number.
    lines: Mutex<Vec<Line>>,
}

impl KernelLog {
    pub fn open(path: &Path, calendar: Arc<Calendar>) -> Result<Self> {
        Ok(Self { file: File::options().append(true).open(path)?, calendar, lines: Mutex::default() })
    }

    pub fn lines(&self) -> MutexGuard<'_, Vec<Line>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes lines now, and gives their numbers.
    pub fn write(&self, xid: i64, count: usize) -> Result<Range<usize>> {
        self.write_dated(xid, std::iter::repeat_with(|| self.calendar.now()).take(count))
    }

    /// Writes records as /dev/kmsg gives them.
    pub fn write_dated(&self, xid: i64, times: impl Iterator<Item = Timestamp>) -> Result<Range<usize>> {
        let (mut lines, mut text) = (self.lines(), String::new());
        let (first, slot) = (lines.len(), if xid == ALARM { "0000:1b:00" } else { "0000:1a:00" });
        for at in times {
            let (number, awake) = (lines.len(), self.calendar.awake_at(at).as_micros());
            writeln!(
                text,
                "4,{number},{awake},-;NVRM: Xid (PCI:{slot}): {xid}, pid=7, name=trainer, {MARK}{number}"
            )?;
            lines.push(Line { xid, at });
        }
        (&self.file).write_all(text.as_bytes())?;
        Ok(first..lines.len())
    }
}

/// The numbers of the lines that a text quotes.
pub fn numbers_in(text: &str) -> impl Iterator<Item = usize> {
    text.split(MARK).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}
