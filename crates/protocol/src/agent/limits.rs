//! The sizes and paces that agents keep to and the server enforces.

use std::time::Duration;

/// An agent reports at least this often.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// The server answers a poll for actions within this time, with 204 if it has none.
pub const ACTION_POLL: Duration = Duration::from_secs(25);

pub const REPORT_BYTES: usize = 4 << 20;
pub const EVENTS_PER_REPORT: usize = 500;
pub const FRAMES_PER_REPORT: usize = 400;
pub const SLOTS_PER_HOST: usize = 64;
pub const INSTANCES_PER_GPU: usize = 16;
pub const VALUES_PER_SAMPLE: usize = 256;
pub const PROCESSES_PER_GPU: usize = 256;
pub const MPS_DAEMONS: usize = 64;
pub const SERVERS_PER_MPS_DAEMON: usize = 16;
pub const FINDINGS_PER_JOB: usize = 16;
pub const LABELS_PER_HOST: usize = 64;
/// The length of any other list in a report, and the fields of an object.
pub const LIST_ITEMS: usize = 1024;
/// The length of a host's name, a label, a card's UUID or another short text.
pub const NAME_BYTES: usize = 253;
/// The length of a kernel line, or of the detail of a probe or an action.
pub const TEXT_BYTES: usize = 32 << 10;
/// The shortest text that is accepted as a token or a credential.
pub const SECRET_CHARS: usize = 32;
