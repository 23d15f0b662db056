mod api;
mod browser;
mod deep;
mod patient;
mod programs;
mod receiver;
mod scripted_host;
mod site;

use std::time::{Duration, Instant};

pub use api::{Answer, Api, enable_tls};
pub use browser::Browser;
pub use deep::{deep_result, healthy_figures};
pub use patient::Patient;
pub use programs::{Installation, Program, command};
pub use receiver::Receiver;
pub use scripted_host::{ScriptedHost, slot, xid_line};
pub use site::{Site, serve_options};

pub const ADMIN_TOKEN: &str = "the-administrators-token-for-these-tests";
pub const JOIN_TOKEN: &str = "the-join-token-for-these-tests-only";

/// Polls until `check` gives a value. The deadline is only there so that a failure ends.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
