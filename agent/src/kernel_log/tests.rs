use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use chrono::{Local, TimeDelta};
use proptest::prelude::*;
use tokio::time::timeout;

use super::*;
use crate::testing::{TestClock, UPTIME, test_start};

fn xid(code: u32) -> String {
    format!("NVRM: Xid (PCI:0000:3b:00): {code}, test")
}

/// A log file and its reader, which remembers its cursor as the spool would.
struct Log {
    _folder: tempfile::TempDir,
    path: PathBuf,
    clock: Arc<TestClock>,
    reader: Box<dyn KernelLog>,
    cursor: Option<Cursor>,
}

impl Log {
    fn missing() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (path, clock) = (folder.path().join("kern.log"), Arc::new(TestClock::new()));
        Self { reader: open(&path, None, clock.clone()), _folder: folder, path, clock, cursor: None }
    }

    fn holding(content: impl AsRef<[u8]>) -> Self {
        let log = Self::missing();
        log.append(content);
        log
    }

    fn append(&self, content: impl AsRef<[u8]>) {
        File::options()
            .create(true)
            .append(true)
            .open(&self.path)
            .unwrap()
            .write_all(content.as_ref())
            .unwrap();
    }

    fn restart(&mut self) {
        self.reader = open(&self.path, self.cursor, self.clock.clone());
    }

    async fn entries_within(&mut self, quiet: Duration) -> Vec<Entry> {
        let mut entries = Vec::new();
        while let Ok(chunk) = timeout(quiet, self.reader.read()).await {
            let chunk = chunk.unwrap();
            self.cursor = chunk.cursor.or(self.cursor);
            entries.extend(chunk.entries);
        }
        entries
    }

    async fn entries(&mut self) -> Vec<Entry> {
        self.entries_within(Duration::from_secs(1)).await
    }

    async fn texts(&mut self) -> Vec<String> {
        self.entries().await.into_iter().map(|entry| entry.line.text).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn each_format_is_read_with_its_origin() {
    let fault = xid(79);
    let mut log = Log::holding(format!(
        "\u{feff}3,9,100,-;{fault}\\x0aNVRM: more\r\n DEVICE=+pci:nvidia\r\n14,9,1,-,caller=T1;{fault}\n\
         [   12.5] {fault}\nJun 15 11:00:00 gpu7 kernel: {fault}\nJun 15 11:00:00 gpu7 prank[7]: {fault}\n\
         Jun 15 11:00:00 gpu7 sudo: COMMAND=nvidia-smi --secret\nJun 15 11:00:00 nvidia-7 kernel: eth0 up\n"
    ));
    let entries = log.entries().await;
    let origins: Vec<_> = entries.iter().map(|entry| entry.line.origin.as_str()).collect();
    assert_eq!(origins, ["kernel", "userspace", "file", "file", "userspace"]);
    assert_eq!(entries[0].line.text, format!("{fault}\nNVRM: more"));
    let sequences: Vec<_> = entries.iter().map(|entry| entry.line.sequence).collect();
    assert_eq!(sequences, [Some(9), Some(9), None, None, None]);
}

#[tokio::test(start_paused = true)]
async fn old_lines_keep_a_believable_time() {
    let ago = |seconds| test_start() - TimeDelta::seconds(seconds);
    let local = |format| ago(600).with_timezone(&Local).format(format).to_string();
    for (header, expected) in [
        ("3,1,3000000000,-;".to_owned(), ago(600)),
        ("<3>[ 3000.000000] ".to_owned(), ago(600)),
        (local("[%a %b %e %T %Y] "), ago(600)),
        (local("%b %e %T gpu7 kernel: [1.0] "), ago(600)),
        (local("%F %T gpu7 kernel: "), ago(600)),
        (local("%a %F %T CET gpu7 kernel: "), ago(600)),
        ("kern  :err   : [ 3000.000000] ".to_owned(), ago(600)),
        ("\x1b[32m[\u{a0}3000.000000] \x1b[0m\x1b[1;31m".to_owned(), ago(600)),
        ("<3>1 2026-06-15T11:50:00Z gpu7 kernel - - - ".to_owned(), ago(600)),
        ("2026-06-15T13:50:00.000000+02:00 gpu7 kernel: ".to_owned(), ago(600)),
        ("2026-06-15T11:50:00+0000 gpu7 kernel: ".to_owned(), ago(600)),
        ("2026-06-15T11:50:00Z gpu7 kernel: ".to_owned(), ago(600)),
        ("2026-06-15T11:50:00,123456+00:00 ".to_owned(), ago(600)),
        ("2026-06-14T12:00:00Z gpu7 kernel: ".to_owned(), ago(86_400)),
        ("3,1,18446744073709551615,-;".to_owned(), ago(0)),
        ("1970-01-01T00:00:09Z gpu7 kernel: ".to_owned(), ago(0)),
        ("2031-01-01T00:00:00Z gpu7 kernel: ".to_owned(), ago(0)),
        (String::new(), ago(0)),
    ] {
        let mut log = Log::holding(format!("{header}{}\n", xid(79)));
        let at = log.entries().await[0].at;
        assert_eq!(at.wall, expected, "{header}");
        assert_eq!(at.boot == BootId::EARLIER, expected < test_start() - UPTIME, "{header}");
    }
}

#[tokio::test(start_paused = true)]
async fn new_lines_are_stamped_now_whatever_they_claim() {
    let line = format!("3,1,5,-;{}\n", xid(79));
    let mut log = Log::missing();
    assert!(log.reader.read().await.unwrap_err().contains("kern.log: No such file"));
    for restart in [false, false, true] {
        log.append(&line);
        if restart {
            log.restart();
        }
        let before = log.clock.now();
        let entries = log.entries().await;
        assert_eq!(entries.len(), 1);
        assert!(entries[0].at.boottime >= before.boottime);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_line_does_not_wait_for_a_timer() {
    let mut log = Log::holding("");
    log.entries().await;
    let (path, began) = (log.path.clone(), tokio::time::Instant::now());
    // Time stands still while a blocking task runs, so only the bell can end the read.
    let (done, read) = std::sync::mpsc::channel::<()>();
    let writing = async {
        tokio::task::yield_now().await;
        fs::write(path, "NVRM: 1\n").unwrap();
        tokio::task::spawn_blocking(move || read.recv_timeout(Duration::from_secs(30)));
    };
    let (chunk, ()) = tokio::join!(biased; log.reader.read(), writing);
    assert_eq!((chunk.unwrap().entries.len(), began.elapsed()), (1, Duration::ZERO));
    drop(done);
}

#[test]
fn a_wall_clock_that_was_set_back_does_not_discredit_a_lines_own_time() {
    let stamp = |seconds, wall| Stamp {
        boot: BootId(uuid::Uuid::max()),
        boottime: Duration::from_secs(seconds).into(),
        wall,
    };
    let (since, now) = (stamp(100, test_start() + TimeDelta::days(1)), stamp(900, test_start()));
    let written = dating::Written::Awake(Duration::from_secs(200));
    assert_eq!(
        dating::of_file_line(written, Some(since), Duration::ZERO, now).boottime.elapsed().as_secs(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn a_line_from_just_before_a_reboot_belongs_to_the_earlier_boot() {
    let mut log = Log::holding("");
    log.entries().await;
    log.append(format!("[999999.0] {}\n", xid(79)));
    log.clock.reboot();
    log.restart();
    assert_eq!(log.entries().await[0].at.boot, BootId::EARLIER);
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_line_waits_for_its_end_but_not_for_ever() {
    let mut log = Log::holding("NVRM: half");
    assert!(log.texts().await.is_empty());
    log.append(" and half\nNVRM: never ended");
    assert_eq!(log.texts().await, ["NVRM: half and half"]);
    assert_eq!(log.entries_within(Duration::from_secs(60)).await[0].line.text, "NVRM: never ended");
}

#[tokio::test(start_paused = true)]
async fn rotation_and_truncation_lose_nothing_whether_watched_or_not() {
    for restart in [false, true] {
        let mut log = Log::holding("NVRM: 1\n");
        assert_eq!(log.texts().await, ["NVRM: 1"]);
        log.append("NVRM: 2\n");
        fs::rename(&log.path, log.path.with_extension("1")).unwrap();
        log.append("NVRM: 3\n");
        if restart {
            log.restart();
        }
        assert_eq!(log.texts().await, ["NVRM: 2", "NVRM: 3"]);
        fs::write(&log.path, "NVRM: 4\nNVRM: 5\n").unwrap();
        if restart {
            log.restart();
        }
        assert_eq!(log.texts().await, ["NVRM: 4", "NVRM: 5"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_rotated_unwatched_is_not_taken_for_the_present() {
    let mut log = Log::holding("NVRM: 1\n");
    log.entries().await;
    fs::rename(&log.path, log.path.with_extension("1")).unwrap();
    let written = log.clock.now().wall + TimeDelta::minutes(1);
    log.append(format!("{} node kernel: {}\n", written.to_rfc3339(), xid(79)));
    tokio::time::advance(Duration::from_secs(3600)).await;
    log.restart();
    let [entry] = &log.entries_within(Duration::from_secs(60)).await[..] else { panic!("one line") };
    assert_eq!(entry.at.wall, written);
}

#[tokio::test(start_paused = true)]
async fn a_huge_or_garbled_line_does_not_hide_the_next() {
    let mut log = Log::holding([b"NVRM: \xff\0", &[b'x'; 1 << 20][..], b"\nNVRM: next\n"].concat());
    let texts = log.texts().await;
    assert!(texts[0].starts_with("NVRM: \u{fffd}x") && texts[0].len() <= limits::TEXT_BYTES);
    assert_eq!(texts[1..], ["NVRM: next"]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_followed_says_why() {
    let clock = Arc::new(TestClock::new());
    let mut wide = Log::holding(b"\xff\xfeN\0V\0");
    assert!(wide.reader.read().await.unwrap_err().contains("UTF-16"));
    let folder = wide.path.parent().unwrap();
    assert!(open(folder, None, clock.clone()).read().await.unwrap_err().contains("ordinary file"));
    assert_eq!(open(Path::new("/dev/null"), None, clock).read().await.unwrap().entries, []);
}

/// Gives one scripted answer for each read, as /dev/kmsg does.
struct Kmsg(VecDeque<io::Result<String>>);

impl Read for Kmsg {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.pop_front().unwrap_or(Err(io::ErrorKind::WouldBlock.into()))?.as_bytes().read(buffer)
    }
}

#[tokio::test(start_paused = true)]
async fn the_device_resumes_after_its_cursor_and_counts_what_was_overwritten() {
    let clock = Arc::new(TestClock::new());
    *clock.asleep.lock().unwrap() = Duration::from_secs(100);
    let record = |sequence| Ok(format!("4,{sequence},7000000,-;{}\n SUBSYSTEM=pci\n", xid(31)));
    let script = || Kmsg([record(5), record(6), Err(io::ErrorKind::BrokenPipe.into()), record(10)].into());
    let sequences =
        |chunk: &Chunk| chunk.entries.iter().flat_map(|entry| entry.line.sequence).collect::<Vec<_>>();
    let cursor = Some(Cursor::Device { boot: clock.now().boot, sequence: 5 });

    let mut reader = device::Reader::new(cursor, clock.clone());
    let (chunk, emptied) = reader.drain(script()).unwrap();
    assert_eq!((sequences(&chunk), chunk.missed, emptied), (vec![6, 10], 3, true));
    assert_eq!(chunk.entries[0].line.text, xid(31));
    assert_eq!(chunk.entries[0].at.boottime.elapsed(), Duration::from_secs(107));
    let (live, _) = reader.drain(Kmsg([record(11)].into())).unwrap();
    assert_eq!(live.entries[0].at, clock.now());

    clock.reboot();
    let (chunk, _) = device::Reader::new(cursor, clock).drain(script()).unwrap();
    assert_eq!(sequences(&chunk), [5, 6, 10]);
}

fn paused<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(test)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_line_is_read_once_however_writes_and_restarts_fall(
        lines in prop::collection::vec(("[a-zé]{0,400}", prop::sample::select(vec!["\n", "\r\n", "\n\n"])), 0..12),
        writes in prop::collection::vec((1..300_usize, any::<bool>()), 0..8),
    ) {
        let expected: Vec<_> = lines.iter().map(|(text, _)| format!("NVRM:{text}")).collect();
        let content: String = expected.iter().zip(&lines).map(|(text, (_, end))| format!("{text}{end}")).collect();
        let read = paused(async {
            let mut log = Log::holding("");
            let mut read = Vec::new();
            let mut rest = content.as_bytes();
            for (length, restart) in writes.into_iter().chain([(usize::MAX, false)]) {
                log.append(rest.split_off(..length.min(rest.len())).unwrap());
                if restart {
                    log.restart();
                }
                read.extend(log.texts().await);
            }
            read
        });
        prop_assert_eq!(read, expected);
    }

    #[test]
    fn no_header_hides_a_fault_or_dates_it_in_the_future(header in "[-0-9,;:.<>\\[\\] TZ+eé]{0,40}") {
        let entries = paused(async { Log::holding(format!("{header} {}\n", xid(79))).entries().await });
        prop_assert_eq!(entries.len(), 1);
        prop_assert!(entries[0].at.wall <= test_start());
    }
}
