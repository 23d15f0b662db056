use gpuward_protocol::agent::{
    Arithmetic, BadWord, Deep, Load, Measured, MemoryTest, PeerLink, ProbeLevel, ProbeOutcome, ProbeResult,
};
use gpuward_protocol::api::Figure::{Clock, HostToDevice, Memory, Ordinary, Peer, Tensor};
use gpuward_protocol::api::Standing::{Good, Low, Short, Unjudged, Wrong};
use gpuward_protocol::api::{Figure, Judgement, Standing, TestVerdict};
use gpuward_protocol::{HostId, PciAddress, ThrottleReason};

use super::*;

const SLOT: PciAddress = PciAddress { domain: 0, bus: 0x18, device: 0 };

#[derive(Clone)]
struct Run {
    setting: Setting,
    result: ProbeResult,
}

fn healthy() -> Run {
    let unit = |gflops| Some(Arithmetic { kernel: "k".into(), gflops, ..Arithmetic::default() });
    let deep = Deep {
        memory: Some(MemoryTest { mb_per_s: 2_800_000, ..MemoryTest::default() }),
        tensor: unit(600_000),
        ordinary: unit(45_000),
        host_to_device_mb_per_s: Some(52_000),
        device_to_host_mb_per_s: None,
        peers: vec![PeerLink { pci: SLOT, mb_per_s: 370_000 }],
        load: Some(Load {
            sm_clock_mhz: Some(1700),
            power_limit_watts: Some(700),
            pcie_generation: Some(5),
            pcie_width: Some(16),
            throttled_by: vec![ThrottleReason::PowerCap],
            ..Load::default()
        }),
    };
    let passed = ProbeResult::new(ProbeLevel::Deep, Some(SLOT), ProbeOutcome::Pass, String::new());
    Run {
        setting: Setting {
            model: Some("NVIDIA H100 80GB HBM3".into()),
            simulated: false,
            slot: (HostId(1), SLOT),
            gpus_in_host: 8,
            max_pcie_width: Some(16),
        },
        result: ProbeResult { duration_ms: 60_000, measured: Some(Box::new(Measured::Deep(deep))), ..passed },
    }
}

impl Run {
    fn with(mut self, change: impl FnOnce(&mut Deep)) -> Self {
        let Some(Measured::Deep(deep)) = self.result.measured.as_deref_mut() else { unreachable!() };
        change(deep);
        self
    }

    fn under(self, change: impl FnOnce(&mut Load)) -> Self {
        self.with(|deep| change(deep.load.as_mut().unwrap()))
    }

    fn set(mut self, change: impl FnOnce(&mut Setting)) -> Self {
        change(&mut self.setting);
        self
    }

    fn tflops(self, tflops: u64) -> Self {
        self.with(|deep| deep.tensor.as_mut().unwrap().gflops = tflops * 1000)
    }

    fn upload(self, mb_per_s: u64) -> Self {
        self.with(|deep| deep.host_to_device_mb_per_s = Some(mb_per_s))
    }

    fn times(self, count: usize) -> Vec<Self> {
        vec![self; count]
    }

    fn trial(&self) -> Trial<'_> {
        Trial::new(&self.setting, &self.result).unwrap()
    }

    fn judged(&self, past: &[Self], others: &[Self]) -> Vec<Judgement> {
        let mut peers = Tally::default();
        others.iter().chain([self]).for_each(|run| peers.add(&run.trial()));
        judge(
            &self.trial(),
            &Norms::of_past(&self.trial(), past.iter().map(Self::trial)),
            &peers.into_norms(),
        )
    }

    #[track_caller]
    fn check(&self, past: &[Self], others: &[Self], figure: Figure, standing: Standing, words: &str) {
        let judgements = self.judged(past, others);
        let found = judgements.iter().find(|judgement| judgement.figure == figure).unwrap();
        assert!(found.standing == standing && found.reason.contains(words), "{found:?}");
        assert_eq!(verdict(&self.result, &judgements) == TestVerdict::Failed, standing.fails());
    }
}

#[test]
fn a_card_alone_is_held_against_the_floor_of_its_model() {
    healthy().check(&[], &[], Tensor, Good, "Above the floor.");
    healthy().tflops(90).check(&[], &[], Tensor, Short, "90.0 TFLOPS is under this model's floor of 98.9");
    healthy().upload(300).check(&[], &[], HostToDevice, Short, "floor of 0.4 GB/s");
    let unknown = healthy().tflops(1).set(|setting| setting.model = Some("NVIDIA H100-80C".into()));
    unknown.check(&[], &[], Tensor, Unjudged, "This model has no floor.");
}

#[test]
fn a_setting_or_a_virtual_gpu_fails_nothing() {
    let (slow, fleet) = (healthy().tflops(90), healthy().times(7));
    slow.clone()
        .under(|load| load.power_limit_watts = Some(250))
        .check(&fleet, &fleet, Tensor, Good, "floor.");
    let locked = slow.clone().under(|load| load.throttled_by = vec![ThrottleReason::ApplicationClocks]);
    locked.check(&fleet, &fleet, Tensor, Low, "someone has set its clocks");
    slow.under(|load| load.power_limit_watts = None).check(&[], &[], Tensor, Low, "virtual GPU");
}

#[test]
fn peers_count_once_there_are_enough_of_them() {
    let slow = healthy().tflops(400);
    slow.check(&[], &healthy().times(3), Tensor, Good, "Above the floor.");
    slow.check(&[], &healthy().times(4), Tensor, Short, "67% of 600 TFLOPS, the median of 5 cards");
    healthy().tflops(500).check(&[], &healthy().times(4), Tensor, Low, "83%");
    // A second bad card does not hide the first.
    slow.check(&[], &[healthy().times(3), healthy().tflops(150).times(1)].concat(), Tensor, Short, "67%");
}

#[test]
fn only_like_runs_are_compared() {
    let mut brief = healthy();
    brief.result.duration_ms = 10_000;
    let unlike = [
        brief,
        healthy().with(|deep| deep.tensor.as_mut().unwrap().kernel = "tuned".into()),
        healthy().set(|setting| setting.simulated = true),
        healthy().set(|setting| setting.model = Some("NVIDIA H200".into())),
    ];
    for others in unlike.map(|run| run.times(7)) {
        healthy().tflops(300).check(&others, &others, Tensor, Good, "Above the floor.");
    }
}

#[test]
fn a_card_that_has_slowed_fails_unless_its_peers_have_too() {
    let slow = healthy().tflops(400);
    slow.check(&healthy().times(2), &[], Tensor, Good, "");
    slow.check(&healthy().times(3), &[], Tensor, Short, "its 3 earlier runs");
    slow.check(&healthy().times(3), &slow.clone().times(6), Tensor, Low, "its peers are no faster");
}

#[test]
fn a_slow_copy_fails_only_over_a_link_that_has_shrunk() {
    let (slow, fleet) = (healthy().upload(13_000), healthy().times(7));
    slow.check(&fleet, &fleet, HostToDevice, Low, "may share");
    let narrow = slow.clone().under(|load| load.pcie_width = Some(4));
    narrow.check(&[], &fleet, HostToDevice, Short, "25%");
    narrow.check(&[], &[], HostToDevice, Short, "4 of the card's 16 PCIe lanes");
    slow.clone().under(|load| load.pcie_width = Some(8)).check(
        &[],
        &[],
        HostToDevice,
        Low,
        "8 of the card's",
    );
    let in_a_desktop = narrow.clone().set(|setting| setting.model = Some("NVIDIA GeForce RTX 4090".into()));
    in_a_desktop.check(&[], &[], HostToDevice, Low, "4 of the card's");
    narrow.set(|setting| setting.max_pcie_width = Some(4)).check(
        &[],
        &fleet,
        HostToDevice,
        Low,
        "no more lanes",
    );

    let older = slow.under(|load| load.pcie_generation = Some(3));
    older.check(&fleet, &[], HostToDevice, Short, "earlier runs");
    older.set(|setting| setting.slot.0 = HostId(2)).check(&fleet, &fleet, HostToDevice, Good, "");
}

#[test]
fn a_slow_peer_link_fails_where_nvlink_is_expected() {
    let slow = |run: Run| run.with(|deep| deep.peers[0].mb_per_s = 25_000);
    slow(healthy()).check(&[], &healthy().times(7), Peer, Short, "7%");
    let bridged = healthy().set(|setting| setting.model = Some("NVIDIA H100 PCIe".into()));
    slow(bridged.clone()).check(&[], &bridged.clone().times(7), Peer, Low, "different ways");
    slow(bridged.clone()).check(&bridged.times(3), &[], Peer, Short, "earlier runs");
}

#[test]
fn wrong_data_and_hardware_brakes_fail_at_any_speed() {
    let bad_word = healthy().with(|deep| {
        let memory = deep.memory.as_mut().unwrap();
        (memory.errors, memory.bad_words) = (2, vec![BadWord { offset: 0x40, expected: 1, found: 3 }]);
    });
    bad_word.check(&[], &[], Memory, Wrong, "2, the first at offset 0x40");
    let bad_product = healthy().with(|deep| deep.ordinary.as_mut().unwrap().wrong = vec![17]);
    bad_product.check(&[], &[], Ordinary, Wrong, "Multiprocessor 17 gave");
    let throttled = |reason| healthy().under(|load| load.throttled_by.push(reason));
    throttled(ThrottleReason::PowerBrake).check(&[], &[], Clock, Short, "power brake");
    throttled(ThrottleReason::SoftwareThermal).check(&[], &[], Clock, Low, "Heat");
}

/// Real cards of one model differ by a few percent. These differ by more, and in the smallest groups that count.
#[test]
fn healthy_cards_raise_no_alarm_in_twenty_thousand_runs() {
    let mut state = 1_u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1_u64 << 53) as f64
    };
    let mut draw = || {
        let normal = (0..12).map(|_| uniform()).sum::<f64>() - 6.0;
        let sharers = 1 + (uniform() * 4.0) as u64;
        healthy().tflops((600.0 * (1.0 + 0.04 * normal)) as u64).upload(52_000 / sharers)
    };
    let runs: Vec<_> = (0..20_007).map(|_| draw()).collect();
    for runs in runs.windows(8) {
        assert_eq!(shortfall(&runs[0].judged(&runs[1..4], &runs[4..])), None);
    }
}

#[test]
fn absurd_figures_are_judged_without_overflow() {
    let absurd = healthy().upload(u64::MAX).under(|load| load.pcie_width = Some(u32::MAX));
    healthy().upload(0).check(&absurd.clone().times(3), &absurd.times(5), HostToDevice, Short, "0.0 GB/s");
}
