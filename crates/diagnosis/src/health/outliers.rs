//! Which of a job's GPUs holds it back, on whichever host. The limits are those that open an incident.

use std::collections::BTreeMap;

use gpuward_protocol::api::{Deviation, DeviationKind, JobReadings, JobVerdict};
use gpuward_protocol::{Metric, Sample, ThrottleReason};

use super::load::{self, Pace};
use crate::text::list;

/// Below this a GPU drops its clocks and its link by design.
const BUSY_PERCENT: i64 = 50;
/// A minute's worth.
const ENOUGH_SAMPLES: usize = 6;
/// The most outliers that a summary describes.
const DESCRIBED: usize = 3;

const METRICS: [Metric; 7] = [
    Metric::Utilization,
    Metric::SmClock,
    Metric::MemoryClock,
    Metric::Power,
    Metric::Temperature,
    Metric::PcieWidth,
    Metric::ThrottleReasons,
];

/// A sample cut down to [`METRICS`], since a job can have many thousands of GPUs.
type Moment = [Option<i32>; METRICS.len()];

/// One of a job's GPUs, over the minutes that are compared.
pub struct Member {
    /// Such as `GPU 3 of node-7`.
    name: String,
    model: Option<String>,
    moments: Vec<Moment>,
}

impl Member {
    /// All that it takes from a sample.
    pub const METRICS: [Metric; METRICS.len()] = METRICS;

    pub fn new(name: String, model: Option<String>) -> Self {
        Self { name, model, moments: Vec::new() }
    }

    pub fn add(&mut self, sample: &Sample) {
        self.moments.push(METRICS.map(|metric| sample.get(metric)?.try_into().ok()));
    }

    fn observe(&self) -> Observed<'_> {
        let is_busy = |moment: &&Moment| moment[0].is_some_and(|busy| i64::from(busy) >= BUSY_PERCENT);
        let busy: Vec<_> = self.moments.iter().filter(is_busy).collect();
        let is_busy_enough = busy.len() >= ENOUGH_SAMPLES;
        let moments = if is_busy_enough { busy } else { self.moments.iter().collect() };
        let columns: [Vec<i32>; METRICS.len()] =
            std::array::from_fn(|column| moments.iter().filter_map(|moment| moment[column]).collect());
        let [utilization, sm_clock, memory_clock, power, temperature, width, throttling] = columns;
        let throttled_by = |reason: &ThrottleReason| {
            2 * throttling.iter().filter(|&&bits| i64::from(bits) & reason.bit() != 0).count()
                > throttling.len()
        };
        let obstacle = match () {
            () if self.moments.is_empty() => Some("no samples"),
            () if self.moments.len() < ENOUGH_SAMPLES => Some("less than a minute of samples"),
            () if !is_busy_enough => Some("not busy"),
            () if sm_clock.len() < ENOUGH_SAMPLES => Some("its clock cannot be read"),
            () => None,
        };
        let readings = JobReadings {
            utilization_percent: median(utilization).map(f64::from),
            sm_clock_mhz: median(sm_clock).map(f64::from),
            memory_clock_mhz: median(memory_clock).map(f64::from),
            power_watts: median(power).map(|raw| Metric::Power.scale(raw.into())),
            temperature_celsius: median(temperature).map(f64::from),
            pcie_width: width.into_iter().max().map(f64::from),
            throttled_by: (!throttling.is_empty())
                .then(|| ThrottleReason::ALL.iter().copied().filter(throttled_by).collect()),
        };
        Observed { model: self.model.as_deref(), readings, obstacle }
    }
}

/// What became of one member.
#[derive(Debug, Clone, PartialEq)]
pub struct Placing {
    pub readings: JobReadings,
    pub deviations: Vec<Deviation>,
    pub not_judged: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Comparison {
    pub verdict: JobVerdict,
    pub title: String,
    pub summary: String,
    /// In the order of the members.
    pub placings: Vec<Placing>,
}

struct Observed<'a> {
    model: Option<&'a str>,
    readings: JobReadings,
    obstacle: Option<&'static str>,
}

impl Observed<'_> {
    fn throttled_by(&self) -> &[ThrottleReason] {
        self.readings.throttled_by.as_deref().unwrap_or_default()
    }

    fn is_capped(&self) -> bool {
        load::is_capped(self.throttled_by(), self.model)
    }

    fn clock(&self) -> Option<u32> {
        self.readings.sm_clock_mhz.map(|clock| clock as u32)
    }

    fn width(&self) -> Option<u32> {
        self.readings.pcie_width.map(|width| width as u32)
    }

    fn place(self, norm: Option<&Norm>) -> Placing {
        let mut deviations = Vec::new();
        let mut note = |kind, summary| deviations.push(Deviation { kind, summary });
        if self.obstacle.is_none() {
            if let Some(pace) = norm.and_then(|norm| norm.pace(&self)).filter(|pace| pace.is_behind(0)) {
                let summary = format!("runs at {} MHz against its peers' {} MHz", pace.own, pace.usual);
                note(DeviationKind::Clock, summary);
            }
            if let Some(reason) = load::slowdown(self.throttled_by(), self.model) {
                note(DeviationKind::Slowdown, slowdown_words(reason).to_owned());
            }
            if let Some((own, usual)) = self.width().zip(norm.and_then(|norm| norm.width))
                && own < usual
            {
                note(DeviationKind::LinkWidth, format!("has an x{own} link against its peers' x{usual}"));
            }
        }
        let is_alone = norm.is_none() && deviations.is_empty();
        let not_judged = self.obstacle.or(is_alone.then_some("no busy peer of its model"));
        Placing { readings: self.readings, deviations, not_judged }
    }
}

/// How the busy GPUs of one model run, where there are several.
struct Norm {
    clock: u32,
    /// Among those at their power or temperature target, where there are several.
    capped_clock: Option<u32>,
    width: Option<u32>,
}

impl Norm {
    fn of(peers: &[&Observed]) -> Option<Self> {
        let usual = |values: Vec<u32>| if values.len() > 1 { median(values) } else { None };
        let capped = peers.iter().filter(|peer| peer.is_capped());
        Some(Self {
            clock: usual(peers.iter().filter_map(|peer| peer.clock()).collect())?,
            capped_clock: usual(capped.filter_map(|peer| peer.clock()).collect()),
            width: usual(peers.iter().filter_map(|peer| peer.width()).collect()),
        })
    }

    fn pace(&self, gpu: &Observed) -> Option<Pace> {
        let alike = if gpu.is_capped() { self.capped_clock } else { Some(self.clock) };
        Pace::new(gpu.clock()?, alike, Some(self.clock))
    }
}

/// The upper one, so that the slower of two GPUs is measured against the faster.
fn median<T: Ord + Copy>(mut values: Vec<T>) -> Option<T> {
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

fn slowdown_words(reason: ThrottleReason) -> &'static str {
    match reason {
        ThrottleReason::PowerBrake => "is slowed by its host's power brake",
        ThrottleReason::HardwareThermal | ThrottleReason::SoftwareThermal => "is slowed by heat",
        _ => "is slowed by its own hardware",
    }
}

pub fn compare(members: &[Member]) -> Comparison {
    let observed: Vec<_> = members.iter().map(Member::observe).collect();
    let mut by_model = BTreeMap::<_, Vec<_>>::new();
    for gpu in observed.iter().filter(|gpu| gpu.obstacle.is_none() && gpu.model.is_some()) {
        by_model.entry(gpu.model).or_default().push(gpu);
    }
    let norms: BTreeMap<_, _> =
        by_model.into_iter().filter_map(|(model, peers)| Some((model, Norm::of(&peers)?))).collect();
    let place = |gpu: Observed| {
        let norm = norms.iter().find(|(model, _)| **model == gpu.model).map(|(_, norm)| norm);
        gpu.place(norm)
    };
    let placings: Vec<_> = observed.into_iter().map(place).collect();
    let (verdict, title, summary) = conclude(members, &placings);
    Comparison { verdict, title, summary, placings }
}

fn conclude(members: &[Member], placings: &[Placing]) -> (JobVerdict, String, String) {
    let outliers: Vec<_> =
        members.iter().zip(placings).filter(|(_, placing)| !placing.deviations.is_empty()).collect();
    let mut obstacles: Vec<_> = placings.iter().filter_map(|placing| placing.not_judged).collect();
    let (all, unjudged) = (placings.len(), obstacles.len());
    obstacles.sort_unstable();
    obstacles.dedup();
    let left_out = format!("{unjudged} of its {all} GPUs could not be compared: {}.", obstacles.join("; "));
    if let [(first, _), rest @ ..] = outliers.as_slice() {
        let title = match rest.len() {
            0 => format!("The outlier is {}", first.name),
            more => format!("{} GPUs are outliers", more + 1),
        };
        let describe = |(member, placing): &(&Member, &Placing)| {
            let deviations: Vec<_> = placing.deviations.iter().map(|it| it.summary.clone()).collect();
            format!("{} {}.", member.name, list(&deviations))
        };
        let sentences =
            outliers.iter().take(DESCRIBED).map(describe).chain((unjudged > 0).then_some(left_out));
        return (JobVerdict::Outlier, title, sentences.collect::<Vec<_>>().join(" "));
    }
    let why = match placings {
        [] => "No GPU of it is on record for these minutes.".to_owned(),
        [_] => "It has one GPU, and so no peer to compare that with.".to_owned(),
        _ if unjudged == all => left_out,
        _ if unjudged > 0 => format!("{left_out} None of the others stands out."),
        _ => {
            let summary = format!(
                "Its {all} GPUs run at like clocks and link widths, and none is slowed by heat or a power brake. \
                 If it is slow, look at its network, its storage, its CPUs and its code."
            );
            return (JobVerdict::NoHardwareOutlier, "No hardware outlier".to_owned(), summary);
        }
    };
    (JobVerdict::TooLittleData, "Too little data to name an outlier".to_owned(), why)
}
