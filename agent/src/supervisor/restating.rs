//! Decides when a status is worth sending again. Each one that is sent costs the server a transaction.

use std::time::Duration;

use gpuward_protocol::agent::Status;

/// A process's memory changes all the time, and alone makes a new status only as often as this allows.
fn patience(stated_mib: u64, mib: u64) -> Duration {
    match stated_mib.abs_diff(mib) {
        ..256 => Duration::from_secs(10 * 60),
        // As a job loads its model.
        _ if mib > stated_mib + stated_mib / 2 => Duration::ZERO,
        _ => Duration::from_secs(60),
    }
}

/// Whether `status` should replace one that was stated `age` ago.
pub(super) fn is_due(stated: &Status, age: Duration, status: &Status) -> bool {
    let mut status = status.clone();
    let before = stated.slots.iter().flat_map(|slot| slot.processes.iter().flatten());
    let now = status.slots.iter_mut().flat_map(|slot| slot.processes.iter_mut().flatten());
    for (before, process) in before.zip(now) {
        if before.memory_mib.zip(process.memory_mib).is_some_and(|(then, now)| age < patience(then, now)) {
            process.memory_mib = before.memory_mib;
        }
    }
    status != *stated
}
