//! An agent's spool, from outside.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use gpuward_agent::spool::DEFAULT_LIMIT;
use gpuward_agent::state::{Durability, StateDir};
use gpuward_protocol::Stamp;
use gpuward_protocol::agent::Frame;

pub struct Spool(pub PathBuf);

impl Spool {
    /// The files of `events` or of `samples` with their bytes, oldest first.
    pub fn segments(&self, lane: &str) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let files = fs::read_dir(&self.0)?.flatten();
        let of_lane = files.filter(|file| file.file_name().to_string_lossy().starts_with(lane));
        let mut segments: Vec<_> =
            of_lane.filter_map(|file| Some((file.path(), fs::read(file.path()).ok()?))).collect();
        segments.sort();
        Ok(segments)
    }

    /// What the host's clocks showed at its newest event.
    pub fn latest_stamp(&self) -> Result<Stamp> {
        let bytes: Vec<_> = self.segments("events")?.into_iter().flat_map(|(_, bytes)| bytes).collect();
        let stamp_in = |line: &str| {
            let entry: serde_json::Value = serde_json::from_str(line.split_once(' ')?.1).ok()?;
            serde_json::from_value(entry["record"]["event"]["at"].clone()).ok()
        };
        String::from_utf8_lossy(&bytes).lines().rev().find_map(stamp_in).context("the spool holds no event")
    }

    /// Through the agent's own code. The agent must be down.
    pub fn add(&self, frames: impl Iterator<Item = Frame>) -> Result<()> {
        let folder = StateDir::create(&self.0, Durability::Crash)?;
        let mut spool = gpuward_agent::spool::Spool::open(folder, DEFAULT_LIMIT)?;
        frames.for_each(|frame| spool.push_frame(frame));
        Ok(())
    }
}
