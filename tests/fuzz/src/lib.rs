//! What the fuzzer feeds its inputs to. Each target takes any bytes, and a panic is a find.
//!
//! The pure parts of the server and the agent are included by path, which spares instrumenting the rest of both.

pub mod log;
pub mod mutate;
pub mod report;
pub mod samples;

#[path = "../../../agent/src/kernel_log/dating.rs"]
mod dating;
#[path = "../../../agent/src/kernel_log/record.rs"]
mod record;
#[path = "../../../agent/src/kernel_log/syslog.rs"]
mod syslog;
#[path = "../../../backend/src/ingest/timeline.rs"]
pub mod timeline;

use gpuward_protocol::Timestamp;

/// A fixed time, so that a find can be replayed.
const NOW: Timestamp = Timestamp::from_timestamp_secs(1_796_126_400).unwrap();
