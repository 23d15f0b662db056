//! Follows a growing file by name, through rotation and truncation.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use gpuward_diagnosis::kernel::{is_relevant, parse};
use gpuward_protocol::Stamp;
use gpuward_protocol::agent::{KernelLine, LineOrigin, limits};
use nix::fcntl::OFlag;
use tokio::time::{Instant, timeout};

use super::bell::Bell;
use super::dating::{self, Written};
use super::record::{Record, is_continuation};
use super::syslog::{Printed, plain_text};
use super::{Chunk, Cursor, Entry, FilePosition, KernelLog};
use crate::clock::Clock;

/// For a rotation, and for writes that ring no bell.
const POLL: Duration = Duration::from_millis(250);
/// How long a last line may lack its newline before it is taken as it is.
const UNFINISHED_PATIENCE: Duration = Duration::from_secs(5);
/// A logger goes on writing to a renamed file until it is told to open the new one.
const ROTATION_PATIENCE: Duration = Duration::from_millis(400);
const BLOCK_BYTES: u64 = 256 << 10;
const CHECKED_BYTES: u64 = 256;

pub(super) struct Follower {
    path: PathBuf,
    clock: Arc<dyn Clock>,
    open: Option<Open>,
    start: Start,
    /// Where reading stopped, if the file was rotated while nobody watched. Its successor is then a backlog too.
    rotated_unseen: Option<FilePosition>,
}

/// Where to begin in the next file that is opened.
enum Start {
    /// No run has read this log, and what it holds may be of any age.
    First,
    Resume(FilePosition),
    /// The file has appeared while the agent watched, so all of it is new.
    Fresh,
}

struct Open {
    file: File,
    bell: Bell,
    inode: u64,
    /// Where the next read begins.
    offset: u64,
    /// The last bytes before `offset`.
    recent: Vec<u8>,
    /// The line that is still being written, as much of it as can be sent.
    unfinished: Vec<u8>,
    last_growth: Instant,
    /// Lines that end by this offset were written before the agent began to watch.
    backlog_end: u64,
    since: Option<Stamp>,
}

impl Follower {
    pub fn new(path: &Path, cursor: Option<Cursor>, clock: Arc<dyn Clock>) -> Self {
        let start = match cursor {
            Some(Cursor::File(position)) => Start::Resume(position),
            _ => Start::First,
        };
        Self { path: path.to_owned(), clock, open: None, start, rotated_unseen: None }
    }

    /// Gives the next chunk, or `None` if there is nothing new.
    fn poll(&mut self) -> io::Result<Option<Chunk>> {
        let just_opened = self.open.is_none();
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.open_next()?,
        };
        let mut chunk = Chunk::default();
        let grew = open.read_block(self.clock.as_ref(), &mut chunk)?;
        let replaced = !grew && open.is_replaced(&self.path);
        let abandoned = !open.unfinished.is_empty() && open.last_growth.elapsed() >= UNFINISHED_PATIENCE;
        if replaced || abandoned {
            open.end_line(self.clock.as_ref(), &mut chunk);
        }
        let news = just_opened || grew || replaced || abandoned;
        if news && open.unfinished.is_empty() {
            chunk.cursor = Some(Cursor::File(open.position(self.clock.now())));
        }
        if let Some(Cursor::File(position)) = chunk.cursor {
            self.start = Start::Resume(position);
        }
        if replaced {
            self.start = Start::Fresh;
        } else {
            self.open = Some(open);
        }
        Ok(news.then_some(chunk))
    }

    fn open_next(&mut self) -> io::Result<Open> {
        match self.start {
            Start::First => Open::new(&self.path, None).inspect_err(|error| {
                if error.kind() == io::ErrorKind::NotFound {
                    self.start = Start::Fresh;
                }
            }),
            Start::Fresh => match self.rotated_unseen.take() {
                Some(position) => Open::new(&self.path, position.since),
                None => Open::new(&self.path, None).map(|open| Open { backlog_end: 0, ..open }),
            },
            Start::Resume(position) => match self.find(position) {
                Some(open) => {
                    let has_successor = self.path.metadata().is_ok_and(|file| file.ino() != open.inode);
                    self.rotated_unseen = has_successor.then_some(position);
                    Ok(open)
                }
                None => Open::new(&self.path, position.since),
            },
        }
    }

    /// The file that a position is in. It may have been rotated to another name while nobody watched.
    fn find(&self, position: FilePosition) -> Option<Open> {
        let folder = self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let siblings = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_the_one = |path: &PathBuf| path.metadata().is_ok_and(|file| file.ino() == position.inode);
        let path = std::iter::once(self.path.clone()).chain(siblings).find(is_the_one)?;
        let open = Open::new(&path, position.since).ok()?;
        let recent = bytes_before(&open.file, position.offset).ok()?;
        (crc32fast::hash(&recent) == position.checksum).then_some(Open {
            offset: position.offset,
            recent,
            ..open
        })
    }
}

#[async_trait]
impl KernelLog for Follower {
    async fn read(&mut self) -> Result<Chunk, String> {
        loop {
            if let Some(chunk) = self.poll().map_err(|error| super::unreadable(&self.path, &error))? {
                return Ok(chunk);
            }
            if let Some(open) = &self.open {
                let _ = timeout(POLL, open.bell.rung()).await;
            }
        }
    }
}

impl Open {
    fn new(path: &Path, since: Option<Stamp>) -> io::Result<Self> {
        // Without this flag, opening a pipe would wait for its writer.
        let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
        let metadata = file.metadata()?;
        // /dev/null is a way to ask for no kernel log.
        if !metadata.is_file() && !metadata.file_type().is_char_device() {
            return Err(io::Error::other("it is neither /dev/kmsg nor an ordinary file"));
        }
        if matches!(bytes_before(&file, 2).as_deref(), Ok([0xff, 0xfe] | [0xfe, 0xff])) {
            return Err(io::Error::other("it is UTF-16 text, and must be UTF-8"));
        }
        Ok(Self {
            file,
            bell: Bell::on(path),
            inode: metadata.ino(),
            offset: 0,
            recent: Vec::new(),
            unfinished: Vec::new(),
            last_growth: Instant::now(),
            backlog_end: metadata.len(),
            since,
        })
    }

    /// Reads on, from the start if the file has been emptied, and says whether there was more.
    fn read_block(&mut self, clock: &dyn Clock, chunk: &mut Chunk) -> io::Result<bool> {
        let length = self.file.metadata()?.len();
        if length < self.offset || bytes_before(&self.file, self.offset)? != self.recent {
            (self.offset, self.backlog_end) = (0, 0);
            self.recent.clear();
            self.unfinished.clear();
        }
        let mut block = vec![0; (length - self.offset).min(BLOCK_BYTES) as usize];
        let read = self.file.read_at(&mut block, self.offset)?;
        for piece in block[..read].split_inclusive(is_line_end) {
            self.advance(piece);
            if piece.last().is_some_and(is_line_end) {
                self.end_line(clock, chunk);
            }
        }
        Ok(read > 0)
    }

    fn advance(&mut self, piece: &[u8]) {
        self.offset += piece.len() as u64;
        self.last_growth = Instant::now();
        self.recent.extend_from_slice(piece);
        self.recent.drain(..self.recent.len().saturating_sub(CHECKED_BYTES as usize));
        // A writer that keeps its offset after a truncation leaves NULs before its next line.
        let room = limits::TEXT_BYTES - self.unfinished.len();
        self.unfinished.extend(piece.iter().filter(|&&byte| byte != 0).take(room));
    }

    fn end_line(&mut self, clock: &dyn Clock, chunk: &mut Chunk) {
        let now = clock.now();
        let cursor = Cursor::File(self.position(now));
        chunk.cursor = Some(cursor);
        let bytes = std::mem::take(&mut self.unfinished);
        let text = plain_text(&String::from_utf8_lossy(&bytes));
        if let Some((line, written)) = interpret(&text, now) {
            let at = match written.filter(|_| self.offset <= self.backlog_end) {
                Some(written) => dating::of_file_line(written, self.since, clock.time_asleep(), now),
                None => now,
            };
            chunk.entries.push(Entry { line, at, cursor });
        }
    }

    fn position(&self, now: Stamp) -> FilePosition {
        let since = if self.offset < self.backlog_end { self.since } else { Some(now) };
        FilePosition {
            inode: self.inode,
            offset: self.offset,
            checksum: crc32fast::hash(&self.recent),
            since,
        }
    }

    /// Whether the logger has moved on to another file of this name.
    fn is_replaced(&self, path: &Path) -> bool {
        let deleted = self.file.metadata().is_ok_and(|file| file.nlink() == 0);
        let succeeded = path.metadata().is_ok_and(|next| next.ino() != self.inode && next.len() > 0);
        deleted || (succeeded && self.last_growth.elapsed() >= ROTATION_PATIENCE)
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn bytes_before(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let length = offset.min(CHECKED_BYTES);
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset - length).map(|()| bytes)
}

/// Reads a line that is worth sending.
fn interpret(text: &str, now: Stamp) -> Option<(KernelLine, Option<Written>)> {
    if let Some(record) = Record::parse(text) {
        let line = is_relevant(&record.text)
            .then(|| super::line(&record.text, record.origin, Some(record.sequence)))?;
        return Some((line, Some(Written::Awake(record.time_awake))));
    }
    if is_continuation(text) || !is_relevant(text) {
        return None;
    }
    let printed = Printed::parse(text, now.wall);
    // What programs log can hold command lines, so only an imitation of the driver is of interest.
    let (origin, wanted) = if printed.from_program {
        (LineOrigin::Userspace, printed.message.starts_with("NVRM") && parse(printed.message).is_some())
    } else {
        (LineOrigin::File, is_relevant(printed.message))
    };
    wanted.then(|| (super::line(text, origin, None), printed.written))
}
