//! The short soak: every fault once, and every event accounted for. `./x bench soak` is the long one.

use gpuward_bench::rig::Programs;
use gpuward_bench::soak;

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_doubled_through_every_fault() {
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let figures = soak::short(&Programs::within(folder).unwrap(), 1).await.unwrap();
    print!("{figures}");
    assert!(figures.all_met());
}
