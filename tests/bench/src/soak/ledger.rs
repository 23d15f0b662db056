//! Compares the lines that a host's kernel wrote with the events that the API lists. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use chrono::TimeDelta;
use gpuward_protocol::{EventId, Timestamp};
use serde::Deserialize;

use super::kernel_log::{Line, numbers_in};

/// The server corrects its idea of when a host booted only by more than this.
const DISORDER: TimeDelta = TimeDelta::seconds(1);

/// An event, as the API lists it.
#[derive(Debug, Clone, Deserialize)]
pub struct Row {
    pub id: EventId,
    pub at: Timestamp,
    pub message: String,
    /// How many lines it stands for.
    pub count: usize,
}

impl Row {
    pub fn number(&self) -> Option<usize> {
        numbers_in(&self.message).next()
    }

    /// How many of what, if it reports a loss.
    fn loss(&self) -> Option<(usize, &str)> {
        let (count, what) = self.message.strip_prefix("The host lost ")?.split_once(' ')?;
        Some((count.parse().ok()?, what))
    }
}

/// What the faults have destroyed on a host.
#[derive(Debug, Default)]
pub struct Excuses {
    /// The lines whose place in the spool was overwritten.
    pub lines: BTreeSet<usize>,
    /// All the records that were, those lines among them.
    pub events: usize,
    /// Whether its disk has been full or damaged, which costs samples.
    pub samples: bool,
}

#[derive(Debug, Default)]
pub struct Account {
    pub written: usize,
    pub stored: usize,
    pub folded: usize,
    pub destroyed: usize,
    /// The furthest that an event's time is from the moment at which its line was written.
    pub worst_dating: TimeDelta,
    pub discrepancies: Vec<String>,
}

impl Account {
    /// Accounts for one more host, from its Xids and its reports of losses.
    pub fn enter(&mut self, host: &str, lines: &[Line], rows: &[Row], losses: &[Row], excuses: &Excuses) {
        let mut wrong = Vec::new();
        let mut stored = BTreeMap::new();
        for row in rows {
            match row.number().filter(|&number| number < lines.len()) {
                Some(number) if stored.insert(number, row).is_some() => {
                    wrong.push(format!("line {number} is doubled"))
                }
                Some(_) => {}
                None => wrong.push(format!("nobody wrote {:?}", row.message)),
            }
        }
        // For each Xid, the lines that have had no row since the last that had one.
        let mut skipped: BTreeMap<i64, Vec<usize>> = BTreeMap::new();
        let (mut latest, mut destroyed) = (Timestamp::MIN_UTC, 0);
        for (number, line) in lines.iter().enumerate() {
            let Some(row) = stored.get(&number) else {
                if excuses.lines.contains(&number) {
                    destroyed += 1;
                } else {
                    skipped.entry(line.xid).or_default().push(number);
                }
                continue;
            };
            let before = skipped.remove(&line.xid).unwrap_or_default();
            if row.count != before.len() + 1 {
                let (count, span) = (row.count, span(&before));
                wrong.push(format!(
                    "line {number} counts for {count}, after {} with no row {span:?}",
                    before.len()
                ));
            }
            if row.at + DISORDER < latest {
                wrong.push(format!("line {number} is dated {} before an earlier one", latest - row.at));
            }
            latest = latest.max(row.at);
            self.folded += before.len();
            self.worst_dating = self.worst_dating.max((row.at - line.at).abs());
        }
        wrong.extend(
            skipped.values().map(|lost| format!("{} lines of {:?} are lost", lost.len(), span(lost))),
        );
        wrong.extend(misreported(losses, destroyed, excuses));

        self.written += lines.len();
        self.stored += stored.len();
        self.destroyed += destroyed;
        self.discrepancies.extend(wrong.into_iter().map(|wrong| format!("{host}: {wrong}")));
    }
}

/// Every loss must be reported, and nothing else as one.
fn misreported(losses: &[Row], destroyed: usize, excuses: &Excuses) -> Vec<String> {
    let (mut events, mut wrong) = (0, Vec::new());
    for row in losses {
        match row.loss() {
            Some((count, what)) if what.starts_with("event") => events += count,
            Some((_, what)) if what.starts_with("sample") && excuses.samples => {}
            _ => wrong.push(row.message.clone()),
        }
    }
    if !(destroyed..=excuses.events).contains(&events) {
        let overwritten = excuses.events;
        wrong.push(format!(
            "{events} events are reported lost: {overwritten} were overwritten, {destroyed} lines are gone"
        ));
    }
    wrong
}

fn span(numbers: &[usize]) -> Range<usize> {
    numbers.first().zip(numbers.last()).map_or(0..0, |(&first, &last)| first..last + 1)
}
