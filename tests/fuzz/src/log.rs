//! The log parsers: kernel records, dmesg and syslog lines, what they say, and `explain`.

use std::time::Duration;

use gpuward_diagnosis::explain::{self, Explainer};
use gpuward_diagnosis::{describe, kernel};
use gpuward_protocol::agent::{KernelLine, LineOrigin, Observation};
use gpuward_protocol::{BootId, Stamp};

use crate::dating::{self, Written};
use crate::record::{self, Record};
use crate::syslog::{self, Printed};

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(record) = Record::parse(&text) {
        date(Written::Awake(record.time_awake));
        interpret(&record.text, record.origin);
    }
    for line in text.lines().filter(|line| !record::is_continuation(line)) {
        Printed::parse(&syslog::plain_text(line), crate::NOW).written.into_iter().for_each(date);
    }
    interpret(&text, LineOrigin::File);

    let mut explainer = Explainer::default();
    input.chunks(input.len() % 17 + 1).for_each(|piece| explainer.feed(piece));
    assert_eq!(explainer.finish(), explain::explain(input), "where the text was cut changed its meaning");
}

fn date(written: Written) {
    let now = Stamp { boot: BootId::EARLIER, boottime: Duration::from_secs(86_400).into(), wall: crate::NOW };
    for since in [None, Some(now)] {
        let at = dating::of_file_line(written, since, Duration::from_secs(60), now);
        assert!(at.boottime <= now.boottime && at.wall <= now.wall, "a line was dated in the future");
    }
}

fn interpret(text: &str, origin: LineOrigin) {
    kernel::is_relevant(text);
    let line = KernelLine { text: text.to_owned(), origin, sequence: None, seen_by_nvml: false, folded: 0 };
    assert_eq!(describe(&Observation::Kernel(line)).message, text, "the raw line was not kept");
}
