use gpuward_protocol::RecoveryAction;
use proptest::prelude::*;

use super::*;
use crate::testing::{pci, seeded};

/// Whatever is understood must also pass the agent's filter.
#[track_caller]
fn fact(record: &str) -> KernelFact {
    assert!(is_relevant(record), "{record}");
    parse(record).unwrap_or_else(|| panic!("not understood: {record}"))
}

#[track_caller]
fn xid(record: &str) -> Xid {
    match fact(record) {
        KernelFact::Xid(xid) => xid,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_shape_of_xid_is_read() {
    let cases = [
        ("(0005:00): 8, Channel 00000001", 8, None, "Channel 00000001"),
        ("(0005:00): 34", 34, None, ""),
        ("(0000:05:00): 13, 0003 00000000", 13, None, "0003 00000000"),
        ("(PCI:0000:05:00): 31, Ch 00000010", 31, None, "Ch 00000010"),
        ("(PCI:0000:05:00): 94, pid=88, Ch 00000002", 94, Some((88, None)), "Ch 00000002"),
        ("(PCI:0000:05:00): 43, pid=88, name=my job, Ch 4", 43, Some((88, Some("my job"))), "Ch 4"),
        ("(PCI:0000:05:00): 62, pid='<unknown>', name=<unknown>, 0000(0000)", 62, None, "0000(0000)"),
        (
            "(PCI:0000:05:00): 79, GPU has fallen off the bus.\nNVRM: x",
            79,
            None,
            "GPU has fallen off the bus.",
        ),
    ];
    for (rest, code, process, message) in cases {
        let process =
            process.map(|(pid, name): (_, Option<&str>)| Process { pid, name: name.map(Into::into) });
        let expected = Xid { code, pci: pci(5), process, message: message.into() };
        assert_eq!(xid(&format!("Mar  3 09:12:44 gpu-17 kernel: [ 51.2] NVRM: Xid {rest}")), expected);
    }
}

#[test]
fn details_of_an_xid_are_read() {
    assert_eq!(xid("NVRM: Xid (PCI:0000:05:00 GPU-I:03 GPU-CI:01): 31, pid=9, name=a, Ch 1").pci, pci(5));
    let change = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)";
    let asked = xid(&format!("NVRM: Xid (PCI:0000:05:00): 154, {change}")).recovery_action();
    assert_eq!(asked, Some(RecoveryAction::Reset));
    assert_eq!(xid("NVRM: Xid (PCI:0000:05:00): 145, RLW_SRC Nonfatal XC0 i0 Link 2").fatal(), Some(false));
    let remote = "NVRM: Xid (PCI:0000:05:00): 74, NVLink: failed to train link 2 to remote PCI:0000:09:00";
    assert_eq!(xid(remote).pci, pci(5));
}

#[test]
fn faults_with_no_xid_are_read() {
    let here = Some(pci(5));
    let mismatch = KernelFact::ApiMismatch { client: Some("580.9".into()), module: Some("575.1.02".into()) };
    let cases = [
        (
            "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 22003, Fatal, Link 04",
            KernelFact::Sxid(Sxid { code: 22003, pci: pci(5), message: "Fatal, Link 04".into() }),
        ),
        ("NVRM: GPU at 0000:05:00.0 has fallen off the bus.", KernelFact::FallenOffBus { pci: here }),
        (
            "NVRM: The NVIDIA GPU 0000:05:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\n\
             NVRM: fallen off the bus and is not responding to commands.",
            KernelFact::FallenOffBus { pci: here },
        ),
        (
            "NVRM: GPU 0000:05:00.0: RmInitAdapter failed! (0x23:0x65:1426)",
            KernelFact::InitFailed { pci: here },
        ),
        ("NVRM: RmInitAdapter failed! (0x26:0xffff:1200)", KernelFact::InitFailed { pci: None }),
        (
            "NVRM: API mismatch: the client 'nvidia-smi' (pid 7)\nNVRM: has the version 580.9, but this kernel \
             module has\nNVRM: the version 575.1.02.  Please",
            mismatch,
        ),
        (
            "pcieport 0000:00:01.0: AER: Uncorrected (Non-Fatal) error received: 0000:05:00.0",
            KernelFact::PcieError { pci: here, corrected: false },
        ),
        (
            "nvidia 0000:05:00.0: PCIe Bus Error: severity=Corrected, type=Physical Layer",
            KernelFact::PcieError { pci: here, corrected: true },
        ),
        ("PM: suspend entry (deep)", KernelFact::Suspend),
        ("PM: suspend exit", KernelFact::Resume),
    ];
    for (record, expected) in cases {
        assert_eq!(fact(record), expected);
    }
}

#[test]
fn lookalikes_say_nothing() {
    for record in [
        "r8169 0000:03:00.0 eth0: RTL8125B, XID 641, IRQ 77",
        "pcieport 0000:00:01.0: AER: enabled with IRQ 25",
        "Xid (0:5:0): 79[412]: segfault at 0 ip 0000000000401000",
        "NVRM: Xid (PCI:0000:05:00): 99999999999, too large",
    ] {
        assert_eq!(parse(record), None, "{record}");
    }
    assert!(!is_relevant("EXT4-fs (sda1): mounted filesystem"));
    assert!(is_relevant("mlx5_core 0000:0c:00.0 ibp12s0: Link down"));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn an_xid_is_found_behind_any_prefix(prefix in "\\PC{0,40}", code: u32, bus: u8, pid in 1u32..) {
        let found = xid(&format!("{prefix}NVRM: Xid (PCI:{}): {code}, pid={pid}, name=é, text", pci(bus)));
        prop_assert_eq!((found.code, found.pci, found.process.map(|p| p.pid)), (code, pci(bus), Some(pid)));
    }

    #[test]
    fn a_damaged_line_never_names_another_slot(cut in 0usize..70, junk in "[^0-9a-fA-F]{0,6}") {
        let line = "NVRM: Xid (PCI:0000:05:00 GPU-I:01): 79, pid=4, name=a, GPU has fallen off the bus.";
        let slot = parse(&format!("{}{junk}{}", &line[..cut], &line[cut..])).and_then(|fact| fact.pci());
        prop_assert!(slot.is_none_or(|slot| slot == pci(5)));
    }
}
