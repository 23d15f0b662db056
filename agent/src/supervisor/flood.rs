//! Folds a storm of kernel lines into a few that carry a count, without hiding a new fault behind it.

use std::collections::HashMap;
use std::mem::Discriminant;
use std::time::Duration;

use gpuward_diagnosis::kernel::KernelFact;
use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::LineOrigin;
use tokio::time::Instant;

use crate::kernel_log::Entry;

const BURST: f64 = 10_000.0;
const PER_SECOND: f64 = 20.0;
/// In a flood, a line still goes at once if none of its kind has for this long.
const KIND_GAP: Duration = Duration::from_secs(60);
const KINDS: usize = 1024;

/// What makes two lines the same fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Numbered(PciAddress, u32),
    Other(Discriminant<KernelFact>, Option<PciAddress>),
}

impl From<&KernelFact> for Kind {
    fn from(fact: &KernelFact) -> Self {
        match fact {
            KernelFact::Xid(xid) => Self::Numbered(xid.pci, xid.code),
            KernelFact::Sxid(sxid) => Self::Numbered(sxid.pci, sxid.code),
            other => Self::Other(std::mem::discriminant(other), other.pci()),
        }
    }
}

/// A token bucket. Lines leave it in the order of the log, and none before an earlier one is counted, so the
/// cursor of a stored line never passes a line that a crash would lose.
#[derive(Debug)]
pub(super) struct Gate {
    tokens: f64,
    filled: Instant,
    last_admitted: HashMap<Kind, Instant>,
    /// The latest line of each kind, with its place among all the lines that were folded.
    folds: HashMap<(LineOrigin, Option<Kind>), (u64, Entry)>,
    lines_folded: u64,
}

impl Gate {
    pub fn new() -> Self {
        let (last_admitted, folds) = Default::default();
        Self { tokens: BURST, filled: Instant::now(), last_admitted, folds, lines_folded: 0 }
    }

    /// Adds to `admitted` whatever is to be sent now.
    pub fn pass(&mut self, kind: Option<Kind>, entry: Entry, admitted: &mut Vec<Entry>) {
        if self.admit(kind) {
            admitted.extend(self.take_folds());
            admitted.push(entry);
        } else {
            self.fold(kind, entry);
        }
    }

    pub fn admit(&mut self, kind: Option<Kind>) -> bool {
        let now = Instant::now();
        self.tokens = BURST.min(self.tokens + (now - self.filled).as_secs_f64() * PER_SECOND);
        self.filled = now;
        if kind.is_some_and(|kind| self.is_first_lately(kind, now)) {
            return true;
        }
        let admitted = self.tokens >= 1.0 && !self.is_folding();
        if admitted {
            self.tokens -= 1.0;
        }
        admitted
    }

    fn is_first_lately(&mut self, kind: Kind, now: Instant) -> bool {
        if self.last_admitted.get(&kind).is_some_and(|&at| now - at < KIND_GAP) {
            return false;
        }
        self.last_admitted.retain(|_, at| now - *at < KIND_GAP);
        self.last_admitted.len() < KINDS && self.last_admitted.insert(kind, now).is_none()
    }

    fn fold(&mut self, kind: Option<Kind>, mut entry: Entry) {
        let key = (entry.line.origin, kind.filter(|kind| self.last_admitted.contains_key(kind)));
        if let Some((_, earlier)) = self.folds.get(&key) {
            entry.line.folded = earlier.line.folded + 1;
        }
        self.lines_folded += 1;
        self.folds.insert(key, (self.lines_folded, entry));
    }

    pub fn is_folding(&self) -> bool {
        !self.folds.is_empty()
    }

    pub fn take_folds(&mut self) -> impl Iterator<Item = Entry> + use<> {
        let mut folds: Vec<_> = self.folds.drain().map(|(_, fold)| fold).collect();
        folds.sort_by_key(|&(place, _)| place);
        folds.into_iter().map(|(_, entry)| entry)
    }
}
