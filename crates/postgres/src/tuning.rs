//! The settings that a new cluster starts with. They are in its `postgresql.conf`, and an operator's to change.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;

use crate::error::{Context, Error};

const TUNING: &str = "
# gpuward's choices, which suit up to 100,000 GPUs. Memory is taken only as it is used.
shared_buffers = 384MB
# Each checkpoint has every host's pages written to the log again, whole.
checkpoint_timeout = 15min
max_wal_size = 4GB
# What is read often is in memory, and the rest on an SSD.
random_page_cost = 1.1
";

/// Replaces initdb's own lines for these settings, so that each has one place.
pub fn apply(cluster: &Path) -> Result<(), Error> {
    let path = cluster.join("postgresql.conf");
    rewrite(&path).at("write", &path)
}

fn rewrite(path: &Path) -> io::Result<()> {
    // Root may be doing this in a folder that is another account's.
    let mut file =
        File::options().read(true).write(true).custom_flags(OFlag::O_NOFOLLOW.bits()).open(path)?;
    let mut stock = String::new();
    file.read_to_string(&mut stock)?;
    let is_tuned = |line: &str| TUNING.lines().filter_map(name_in).any(|name| name_in(line) == Some(name));
    let kept = stock.split_inclusive('\n').filter(|line| !is_tuned(line));
    let tuned: String = kept.chain([TUNING]).collect();
    file.rewind()?;
    file.write_all(tuned.as_bytes())?;
    file.set_len(tuned.len() as u64)
}

fn name_in(line: &str) -> Option<&str> {
    Some(line.trim_start_matches('#').split_once(" = ")?.0)
}
