//! A reboot is reported before it is made, and is made at most once.

use gpuward_protocol::agent::ActionOutcome::{self, Done, Failed};

use super::actions::{REBOOT, assert_refused, holder, steps};
use super::*;

#[tokio::test(start_paused = true)]
async fn a_reboot_spares_jobs_unless_told_and_reports_first() {
    let rig = Rig::settled().await;
    rig.host().run_job(B, 100);
    assert_refused(&rig, rig.action(REBOOT), "python3 (pid 42) on 0000:af:00").await;
    rig.host().stuck = true;
    rig.host().holders = holder("trainer");
    assert_refused(&rig, rig.action(REBOOT), "trainer (pid 77)").await;
    rig.host().proc_hangs = true;
    assert_refused(&rig, rig.action(REBOOT), "a search of /proc did not finish").await;

    rig.host().failing_step = Some("Reboot");
    let action = rig.action(Command::Reboot { interrupt_jobs: true });
    rig.server().offered = Some(action.clone());
    let outcomes = || rig.results(action.id).iter().map(|result| result.outcome).collect::<Vec<_>>();
    rig.until(|rig| !rig.host().steps.is_empty()).await;
    assert_eq!(outcomes(), [Done]);
    pass(10).await;
    assert_eq!((outcomes(), rig.host().steps.len()), (vec![Done, Failed], 1));
}

#[tokio::test(start_paused = true)]
async fn a_reboot_that_cut_the_agent_short_is_done() {
    let mut rig = Rig::settled().await;
    // With no fresh round, the reboot waits just after it has been journalled.
    rig.host().stuck = true;
    let action = rig.action(REBOOT);
    rig.server().offered = Some(action.clone());
    pass(3).await;
    rig.kill().await;
    rig.clock.reboot();
    rig.start();
    pass(5).await;
    assert_eq!(rig.results(action.id).iter().map(|result| result.outcome).collect::<Vec<_>>(), [Done]);
    assert!(rig.host().steps.is_empty());
}

/// Kills the agent once it has promised a reboot, while it waits for the server to hear of it.
async fn killed_before_rebooting() -> (Rig, ActionId) {
    let mut rig = Rig::settled().await;
    let action = rig.action(REBOOT);
    rig.server().offered = Some(action.clone());
    rig.until(|rig| rig.folder.path().join("actions.json").exists()).await;
    rig.server().down = true;
    pass(3).await;
    rig.kill().await;
    rig.server().down = false;
    assert!(steps(&rig).is_empty() && rig.results(action.id).is_empty());
    (rig, action.id)
}

/// Starts and kills the agent twice, and gives the action's results and the steps that were taken.
async fn after_restarts(mut rig: Rig, id: ActionId) -> (Vec<ActionOutcome>, Vec<String>) {
    for _ in 0..2 {
        rig.start();
        pass(20).await;
        rig.kill().await;
        rig.host().reading(A).processes = Some(Vec::new());
    }
    (rig.results(id).iter().map(|result| result.outcome).collect(), steps(&rig))
}

#[tokio::test(start_paused = true)]
async fn a_promised_reboot_is_made_once_by_the_next_agent() {
    let (rig, id) = killed_before_rebooting().await;
    assert_eq!(after_restarts(rig, id).await, (vec![Done], vec!["Reboot".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn a_promised_reboot_is_dropped_for_good_after_a_boot_a_new_job_or_its_expiry() {
    let (rig, id) = killed_before_rebooting().await;
    rig.clock.reboot();
    assert_eq!(after_restarts(rig, id).await, (vec![Done], vec![]));

    let (rig, id) = killed_before_rebooting().await;
    rig.host().run_job(A, 100);
    assert_eq!(after_restarts(rig, id).await, (vec![Done, Failed], vec![]));

    let (rig, id) = killed_before_rebooting().await;
    sleep(HISTORY).await;
    assert_eq!(after_restarts(rig, id).await, (vec![Done, Failed], vec![]));
}
