//! What each GPU has been asked, what it answered, and how late it is.

use std::mem;
use std::time::Duration;

use gpuward_protocol::agent::{Card, Reach};
use gpuward_protocol::{PciAddress, Sample};
use tokio::time::Instant;

use super::{GpuError, Measurement, Reading};

const HUNG_AFTER: Duration = Duration::from_secs(10);
/// How often a card's settings are read again.
const IDENTIFY_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub enum Question {
    Identify,
    Read,
}

pub enum Answer {
    Card(Box<Card>),
    Measurement(Measurement),
    Error(GpuError),
}

#[derive(Default)]
struct Gpu {
    card: Option<Card>,
    identified: Option<Instant>,
    /// When the call that has not yet returned was made.
    asked: Option<Instant>,
    /// The newest answer that no round has carried yet.
    unsent: Option<Result<Measurement, GpuError>>,
}

pub struct Roster {
    gpus: Vec<Gpu>,
    slots: Vec<PciAddress>,
    cards_changed: bool,
}

impl Roster {
    pub fn new(count: u32, mut slots: Vec<PciAddress>) -> Self {
        slots.sort_unstable();
        Self { gpus: (0..count).map(|_| Gpu::default()).collect(), slots, cards_changed: true }
    }

    /// What to ask each GPU that has no call outstanding.
    pub fn begin_round(&mut self) -> Vec<(u32, Question)> {
        let now = Instant::now();
        let idle = (0..).zip(&mut self.gpus).filter(|(_, gpu)| gpu.asked.is_none());
        idle.map(|(index, gpu)| {
            gpu.asked = Some(now);
            let known = gpu.identified.is_some_and(|at| now - at < IDENTIFY_EVERY);
            (index, if known { Question::Read } else { Question::Identify })
        })
        .collect()
    }

    /// Takes an answer, and gives the question that follows it in the same round, if one does.
    pub fn answered(&mut self, index: u32, answer: Answer) -> Option<Question> {
        let gpu = &mut self.gpus[index as usize];
        let was_hung = gpu.is_hung();
        gpu.asked = None;
        match answer {
            Answer::Card(card) => {
                self.identified(index, *card);
                return Some(Question::Read);
            }
            // Part of it was read before the hang, and must not pass for fresh.
            Answer::Measurement(_) if was_hung => {}
            Answer::Measurement(measurement) => gpu.unsent = Some(Ok(measurement)),
            Answer::Error(error) => gpu.unsent = Some(Err(error)),
        }
        None
    }

    fn identified(&mut self, index: u32, card: Card) {
        let now = Instant::now();
        let gpu = &mut self.gpus[index as usize];
        self.cards_changed |= gpu.card.as_ref() != Some(&card);
        gpu.identified = Some(now);
        gpu.asked = Some(now);
        if gpu.card.replace(card).is_none() {
            // The driver initialises cold cards one after another. While that queue moves, nothing is hung.
            let queued = self.gpus.iter_mut().filter(|gpu| gpu.card.is_none());
            for asked in queued.filter_map(|gpu| gpu.asked.as_mut()).filter(|at| now - **at < HUNG_AFTER) {
                *asked = now;
            }
        }
    }

    /// Every card that has been named, the first time and whenever one has changed since.
    pub fn changed_cards(&mut self) -> Option<Vec<Card>> {
        mem::take(&mut self.cards_changed).then(|| self.cards().cloned().collect())
    }

    /// A reading for every GPU whose slot is known.
    pub fn end_round(&mut self, last_question: impl Fn(u32) -> Option<&'static str>) -> Vec<Reading> {
        let is_vacant = |slot: &PciAddress| self.cards().all(|card| card.pci != *slot);
        let vacant: Vec<_> = self.slots.iter().copied().filter(is_vacant).collect();
        let unnamed = || self.gpus.iter().filter(|gpu| gpu.card.is_none());

        // NVML numbers GPUs in slot order, so those that never answered sit in the slots that are left over.
        // With more slots left than GPUs, as in a container, a guess could blame the wrong card.
        let mut readings = Vec::new();
        let mut guesses = [].iter();
        if vacant.len() == unnamed().count() {
            guesses = vacant.iter();
        } else if unnamed().any(|gpu| gpu.asked.is_some() && !gpu.is_hung()) {
            readings.extend(vacant.iter().map(|&pci| without_data(pci, Reach::NotAsked, None)));
        }
        for (index, gpu) in (0..).zip(&mut self.gpus) {
            if let Some(pci) = gpu.card.as_ref().map(|card| card.pci).or_else(|| guesses.next().copied()) {
                readings.push(gpu.take_reading(pci, || last_question(index)));
            }
        }
        readings
    }

    /// Whether some GPU is late, and not yet late enough to be called hung.
    pub fn is_waiting(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.asked.is_some() && !gpu.is_hung())
    }

    fn cards(&self) -> impl Iterator<Item = &Card> {
        self.gpus.iter().filter_map(|gpu| gpu.card.as_ref())
    }
}

impl Gpu {
    fn is_hung(&self) -> bool {
        self.asked.is_some_and(|at| at.elapsed() >= HUNG_AFTER)
    }

    fn take_reading(&mut self, pci: PciAddress, last_question: impl Fn() -> Option<&'static str>) -> Reading {
        match self.unsent.take() {
            Some(Ok(Measurement { sample, instances, processes, fabric })) => {
                Reading { pci, reach: Reach::Answering, detail: None, sample, instances, processes, fabric }
            }
            Some(Err(GpuError::Lost(detail))) => without_data(pci, Reach::Lost, Some(detail)),
            Some(Err(GpuError::Failing(detail))) => without_data(pci, Reach::Failing, Some(detail)),
            None if self.is_hung() => {
                let detail = match last_question() {
                    Some(question) => format!("NVML was asked for its {question} and has not answered."),
                    None => "A call to NVML has not returned.".to_owned(),
                };
                without_data(pci, Reach::Hung, Some(detail))
            }
            None => without_data(pci, Reach::NotAsked, None),
        }
    }
}

fn without_data(pci: PciAddress, reach: Reach, detail: Option<String>) -> Reading {
    Reading {
        pci,
        reach,
        detail,
        sample: Sample::default(),
        instances: Vec::new(),
        processes: None,
        fabric: None,
    }
}
