//! The lines of a segment: a CRC-32 in hexadecimal, a space, and JSON.
//!
//! A damaged line costs only itself, because the next newline starts afresh. A last line with no
//! newline is a write that never finished.

use gpuward_protocol::agent::{Event, Frame};
use serde::{Deserialize, Serialize};

use crate::kernel_log::Cursor;

/// Something that waits for the server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "records wait on disk, and few are in memory at a time")]
pub enum Record {
    Event(Event),
    Frame(Frame),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    /// How many records come before this one in its segment, so that damage can be counted by the gap it leaves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<u64>,
    /// How far the kernel log has been read. It shares a line with the event that it follows, so that a
    /// crash keeps both or neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    /// The indexes of this segment's records that need not be sent again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settled: Vec<u64>,
}

impl Entry {
    pub fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_string(self).expect("an entry holds nothing that JSON cannot express");
        format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into_bytes()
    }

    /// Gives `None` for a damaged line.
    pub fn decode(line: &[u8]) -> Option<Self> {
        let (checksum, json) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once(' ')?;
        let intact = u32::from_str_radix(checksum, 16).ok()? == crc32fast::hash(json.as_bytes());
        intact.then(|| serde_json::from_str(json).ok())?
    }
}
