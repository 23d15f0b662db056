//! The recent frames that have not been spooled. A frame leaves when it is taken, so none is sent twice.

use std::collections::VecDeque;
use std::time::Duration;

use gpuward_protocol::Boottime;
use gpuward_protocol::agent::{Frame, SlotSample};
use tokio::time::Instant;

/// The shortest time between two replays for faults.
const REPLAY_GAP: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct History {
    span: Duration,
    latest: Option<Frame>,
    /// Packed, which takes a fifth of the memory.
    earlier: VecDeque<(Boottime, Box<[u8]>)>,
    last_replay: Option<Instant>,
    is_owed: bool,
}

impl History {
    pub fn new(span: Duration) -> Self {
        Self { span, latest: None, earlier: VecDeque::new(), last_replay: None, is_owed: false }
    }

    pub fn push(&mut self, frame: Frame) {
        let now = frame.at.boottime;
        if let Some(previous) = self.latest.replace(frame)
            && !self.span.is_zero()
            && let Ok(packed) = pack(&previous)
        {
            self.earlier.push_back((previous.at.boottime, packed.into()));
        }
        while self.earlier.front().is_some_and(|&(at, _)| now.since(at) > self.span) {
            self.earlier.pop_front();
        }
    }

    pub fn take_latest(&mut self) -> Option<Frame> {
        self.latest.take()
    }

    /// Oldest first. They are unpacked one at a time.
    pub fn take_all(&mut self) -> impl Iterator<Item = Frame> + use<> {
        self.is_owed = false;
        let earlier = std::mem::take(&mut self.earlier).into_iter();
        earlier.filter_map(|(_, packed)| unpack(&packed).ok()).chain(self.latest.take())
    }

    /// Whether a fault may have the history spooled now. A yes counts as its turn.
    pub fn may_replay(&mut self) -> bool {
        let allowed =
            !self.earlier.is_empty() && self.last_replay.is_none_or(|at| at.elapsed() >= REPLAY_GAP);
        if allowed {
            (self.last_replay, self.is_owed) = (Some(Instant::now()), true);
        }
        allowed
    }

    /// Whether a fault has had its turn, and the history has not been taken since.
    pub fn is_owed(&self) -> bool {
        self.is_owed
    }
}

/// As tuples, since a sample leaves an empty field out when it is written, and postcard cannot read that back.
fn pack(frame: &Frame) -> postcard::Result<Vec<u8>> {
    let gpus: Vec<_> = frame.gpus.iter().map(|gpu| (gpu.pci, &gpu.values, &gpu.instances)).collect();
    postcard::to_allocvec(&(frame.at, gpus))
}

fn unpack(packed: &[u8]) -> postcard::Result<Frame> {
    let (at, gpus): (_, Vec<(_, _, _)>) = postcard::from_bytes(packed)?;
    let gpus = gpus.into_iter().map(|(pci, values, instances)| SlotSample { pci, values, instances });
    Ok(Frame { at, gpus: gpus.collect() })
}
