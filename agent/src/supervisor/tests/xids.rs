//! Kernel lines and NVML's announcements.

use std::collections::BTreeSet;

use super::*;

/// For each Xid event, whether the log and whether NVML saw it.
fn witnesses(rig: &Rig) -> Vec<(bool, bool)> {
    rig.seen(|seen| match seen {
        Observation::Kernel(line) => Some((true, line.seen_by_nvml)),
        Observation::NvmlXid { .. } => Some((false, true)),
        _ => None,
    })
}

#[tokio::test(start_paused = true)]
async fn an_xid_is_one_event_in_either_order() {
    for (nvml_at, line_at, expected) in [
        (Some(0), Some(900), (true, true)),
        (Some(50), Some(0), (true, true)),
        (Some(900), Some(0), (true, false)),
        (None, Some(0), (true, false)),
        (Some(0), None, (false, true)),
    ] {
        let rig = Rig::settled().await;
        for millis in (0..1000).step_by(50) {
            rig.host().xids.extend((nvml_at == Some(millis)).then_some((A, 31)));
            if line_at == Some(millis) {
                rig.host().log_xid(31);
            }
            sleep(Duration::from_millis(50)).await;
        }
        pass(10).await;
        assert_eq!(witnesses(&rig), [expected], "{nvml_at:?} {line_at:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_gpu_or_code_is_another_event_and_a_stop_keeps_it() {
    let mut rig = Rig::settled().await;
    rig.host().xids.extend([(B, 31), (A, 48)]);
    rig.host().log_xid(31);
    pass(1).await;
    rig.stop().await.unwrap();
    assert_eq!(witnesses(&rig), [(true, false), (false, true), (false, true)]);
}

/// The rows and the lines that they stand for.
fn counted(rig: &Rig, code: u32) -> (usize, u64) {
    let counts = rig.seen(|seen| match seen {
        Observation::Kernel(line) if line.text.contains(&format!(": {code},")) => Some(line.folded + 1),
        _ => None,
    });
    (counts.len(), counts.iter().sum())
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_folded_and_counted_through_a_kill_and_does_not_hide_another_xid() {
    let mut rig = Rig::settled().await;
    (0..12_000).for_each(|_| rig.host().log_xid(13));
    rig.host().log_xid(79);
    pass(1).await;
    assert_eq!((counted(&rig, 13), counted(&rig, 79)), ((10_002, 12_000), (1, 1)));

    // The first round is tallied at once, and the second is in folds that have not been stored yet.
    for _ in 0..2 {
        (0..150).for_each(|_| [13, 79].into_iter().for_each(|code| rig.host().log_xid(code)));
        pass(1).await;
    }
    assert!(counted(&rig, 13).1 < 12_300);
    rig.kill().await;
    rig.start();
    pass(15).await;
    assert_eq!((counted(&rig, 13).1, counted(&rig, 79).1), (12_300, 301));
}

#[tokio::test(start_paused = true)]
async fn a_fault_sends_the_last_ten_minutes_and_no_frame_twice() {
    let rig = Rig::settled().await;
    pass(900).await;
    let fault = rig.clock.now().boottime;
    for _ in 0..3 {
        rig.host().log_xid(79);
        pass(40).await;
    }
    let times: Vec<_> = rig
        .server()
        .reports
        .iter()
        .flat_map(|report| &report.frames)
        .map(|frame| frame.at.boottime)
        .collect();
    assert_eq!(BTreeSet::from_iter(&times).len(), times.len());
    let within =
        |seconds| times.iter().filter(|&&at| at < fault && fault.since(at).as_secs() < seconds).count();
    assert!(within(600) >= 595 && within(900) < 640, "{} {}", within(600), within(900));
}

#[tokio::test(start_paused = true)]
async fn the_last_xid_is_the_latest_fault_and_not_its_aftermath() {
    let rig = Rig::settled().await;
    for (codes, expected) in
        [(&[][..], None), (&[45], Some(45)), (&[31], Some(31)), (&[79, 154, 45], Some(79))]
    {
        for &code in codes {
            rig.host().log_xid(code);
        }
        pass(12).await;
        assert_eq!(rig.status().slot(A).unwrap().last_xid, expected, "after {codes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_right_after_a_fault_keeps_the_seconds_before_it() {
    let mut rig = Rig::settled().await;
    pass(100).await;
    rig.host().log_xid(79);
    rig.until(|rig| !rig.lines().is_empty()).await;
    let frames = |rig: &Rig| rig.server().reports.iter().map(|report| report.frames.len()).sum::<usize>();
    assert!(frames(&rig) < 20);
    rig.stop().await.unwrap();
    rig.start();
    pass(5).await;
    assert!(frames(&rig) > 100, "{}", frames(&rig));
}
