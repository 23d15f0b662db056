//! Where a job's lost time goes, judged from the kernel's own accounts of its threads.

use std::time::Duration;

use gpuward_protocol::agent::StallVerdict;
use gpuward_protocol::{Class, Finding, FindingKind};
use serde::Serialize;

/// Counters can split a wait between two readings, so a 100 ms stall may show as a little less.
const STALL: Duration = Duration::from_millis(80);
/// Any host has the odd hiccup. This many stalls are a pattern.
const PATTERN: u64 = 3;
/// A job that starts up, or saves a checkpoint, waits on disks and on the driver for good reasons.
const SETTLED_MS: u64 = 60_000;

/// What happened to a job's threads between two readings, usually 50 ms apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    pub length: Duration,
    /// The most that one thread waited for a CPU. A wait is counted when it ends, so it can exceed `length`.
    pub waited: Duration,
    /// How long that same thread ran.
    pub ran: Duration,
    /// How long a CPU quota held back the job's cgroup, or one above it.
    pub throttled: Duration,
    /// The longest uninterruptible wait that ended, outside the GPU's driver.
    pub in_io: Duration,
    /// The longest that ended inside it.
    pub in_driver: Duration,
}

/// The time that was lost to one cause.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Lost {
    pub stalls: u64,
    pub longest_ms: u64,
    /// The time in those stalls, and in shorter waits that came one after another.
    pub total_ms: u64,
}

/// The sum of a job's intervals.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Stalls {
    pub followed_ms: u64,
    /// Waits for a CPU while a quota was used up.
    pub quota: Lost,
    /// Other waits for a CPU.
    pub run_queue: Lost,
    pub io: Lost,
    pub driver: Lost,
    /// The quota that throttled it, such as `20 ms of CPU time in every 100 ms`.
    pub limit: Option<String>,
    /// What could not be read, in sentences.
    #[serde(skip)]
    pub blind_spots: Vec<String>,
    #[serde(skip)]
    was_throttled: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Judgement {
    pub verdict: StallVerdict,
    pub summary: String,
    pub evidence: Vec<String>,
    pub not_checked: String,
    pub advice: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cause {
    Quota,
    RunQueue,
    Io,
    Driver,
}

impl Lost {
    fn add(&mut self, wait: Duration, is_stall: bool) {
        let milliseconds = wait.as_millis() as u64;
        self.total_ms += milliseconds;
        if is_stall {
            self.stalls += 1;
            self.longest_ms = self.longest_ms.max(milliseconds);
        }
    }
}

impl Stalls {
    pub fn add(&mut self, interval: Interval) {
        let Interval { length, waited, ran, throttled, in_io, in_driver } = interval;
        self.followed_ms += length.as_millis() as u64;

        // A cgroup is let go just before its threads run again, and a reading can fall between the two.
        let is_throttled = !throttled.is_zero();
        let by_quota = std::mem::replace(&mut self.was_throttled, is_throttled) || is_throttled;
        let is_stall = waited >= STALL && waited >= length / 2;
        // A thread that mostly sleeps loses nothing by short waits, however busy the host is.
        let is_held_back = waited >= length / 4 && waited + ran >= length * 4 / 5;
        if is_stall || is_held_back {
            if by_quota { &mut self.quota } else { &mut self.run_queue }.add(waited, is_stall);
        }
        for (lost, wait) in [(&mut self.io, in_io), (&mut self.driver, in_driver)] {
            if wait >= STALL {
                lost.add(wait, true);
            }
        }
    }

    /// The answer for someone who has asked why a job stalls.
    pub fn judge(&self) -> Judgement {
        self.judgement(self.worst(|_| true))
    }

    /// What is worth telling someone who has not asked.
    pub fn finding(&self) -> Option<Finding> {
        let cause = self.worst(|cause| match cause {
            Cause::Quota | Cause::RunQueue => true,
            Cause::Io | Cause::Driver => self.followed_ms >= SETTLED_MS && self.has_lost(cause, 10),
        })?;
        let Judgement { summary, evidence, not_checked, advice, .. } = self.judgement(Some(cause));
        let class = match cause {
            Cause::Quota | Cause::RunQueue => Class::Configuration,
            Cause::Io => Class::Unknown,
            Cause::Driver => Class::Driver,
        };
        let kind = FindingKind::LatencyStall;
        Some(Finding { kind, code: None, pci: None, class, summary, evidence, not_checked, advice })
    }

    fn lost(&self, cause: Cause) -> Lost {
        match cause {
            Cause::Quota => self.quota,
            Cause::RunQueue => self.run_queue,
            Cause::Io => self.io,
            Cause::Driver => self.driver,
        }
    }

    /// Whether a cause took one part in `parts` of the time.
    fn has_lost(&self, cause: Cause, parts: u64) -> bool {
        self.lost(cause).total_ms * parts >= self.followed_ms
    }

    fn worst(&self, is_wanted: impl Fn(Cause) -> bool) -> Option<Cause> {
        let matters = |&cause: &Cause| {
            let lost = self.lost(cause);
            let is_steady =
                lost.total_ms >= 1000 && self.has_lost(cause, if cause == Cause::Quota { 10 } else { 3 });
            let is_pattern = lost.stalls >= PATTERN && self.has_lost(cause, 1000);
            (is_steady || is_pattern) && is_wanted(cause)
        };
        Cause::ALL.into_iter().filter(matters).max_by_key(|&cause| self.lost(cause).total_ms)
    }

    fn judgement(&self, cause: Option<Cause>) -> Judgement {
        let seen = Cause::ALL.into_iter().filter(|&cause| self.lost(cause).total_ms > 0);
        let mut evidence: Vec<_> = seen.map(|cause| self.account(cause)).collect();
        evidence.extend(self.limit.iter().map(|limit| format!("The quota is {limit}.")));
        let device = "Time on the GPU itself was not measured: gpuward-agent probe latency does that.";
        let not_checked = [self.blind_spots.as_slice(), &[device.to_owned()]].concat().join(" ");
        let Some(cause) = cause else {
            return Judgement {
                verdict: StallVerdict::None,
                summary:
                    "No pattern of stalls was seen in the host or the driver. None of these: look at the \
                          application's runtime."
                        .to_owned(),
                evidence,
                not_checked,
                advice:
                    "Threads that are idle in a stall have chosen to wait: look at timers, locks, garbage \
                         collection and the event loop. If stalls are rare, follow the job for longer."
                        .to_owned(),
            };
        };
        let (verdict, place) = match cause {
            Cause::Driver => (StallVerdict::Driver, "driver"),
            _ => (StallVerdict::Host, "host"),
        };
        let effect = match self.lost(cause) {
            Lost { stalls: PATTERN.., longest_ms, .. } => {
                format!("stalled for up to {longest_ms} ms at a time")
            }
            _ => "was held back again and again".to_owned(),
        };
        let summary = format!("The job {effect}, {}. The time goes in the {place}.", cause.waiting());
        Judgement { verdict, summary, evidence, not_checked, advice: cause.advice().to_owned() }
    }

    fn account(&self, cause: Cause) -> String {
        let Lost { stalls, longest_ms, total_ms } = self.lost(cause);
        let stalls = match stalls {
            0 => "in short waits".to_owned(),
            1 => format!("with 1 stall of {longest_ms} ms"),
            _ => format!("with {stalls} stalls of up to {longest_ms} ms"),
        };
        let followed = self.followed_ms as f64 / 1000.0;
        format!("In {followed:.1} s, it lost {total_ms} ms {}, {stalls}.", cause.waiting())
    }
}

impl Cause {
    const ALL: [Self; 4] = [Self::Quota, Self::RunQueue, Self::Io, Self::Driver];

    fn waiting(self) -> &'static str {
        match self {
            Self::Quota => "waiting for its CPU quota to be renewed",
            Self::RunQueue => "waiting for a CPU that other work held",
            Self::Io => "waiting for storage or for a lock in the kernel",
            Self::Driver => "waiting inside the NVIDIA driver",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Quota => {
                "Raise or remove the CPU limit, give the job cores of its own in place of a quota, or run fewer \
                 threads, so that the quota lasts each period."
            }
            Self::RunQueue => {
                "Give the job cores of its own, check its CPU affinity and priority, or run fewer threads and \
                 workers than it has cores."
            }
            Self::Io => {
                "Keep its data on faster or local storage, and check whether the host is short of memory."
            }
            Self::Driver => {
                "Look for programs that poll the driver hard, and for frequent allocations in the job. Check \
                 that persistence mode is on."
            }
        }
    }
}
