//! The NVIDIA display devices in sysfs. None of these files is served by the GPU's driver.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::{fs, mem};

use super::read_trimmed;
use crate::system::PciDevice;

const NVIDIA: &str = "0x10de";
const DISPLAY_CLASS: &str = "0x03";

/// Keep one to scan again and again: a large host has hundreds of other devices, and each is then read once.
#[derive(Debug, Default)]
pub struct Bus {
    /// By name and inode. A device that takes another's address gets a new inode.
    of_other_vendors: BTreeSet<(OsString, u64)>,
}

impl Bus {
    pub fn scan(&mut self, sys_root: &Path) -> Vec<PciDevice> {
        let known = mem::take(&mut self.of_other_vendors);
        let mut folders = Vec::new();
        for entry in fs::read_dir(sys_root.join("bus/pci/devices")).into_iter().flatten().flatten() {
            let identity = (entry.file_name(), entry.ino());
            if known.contains(&identity) {
                self.of_other_vendors.insert(identity);
                continue;
            }
            match read_trimmed(&entry.path().join("vendor")).as_deref() {
                Some(NVIDIA) => folders.push(entry.path()),
                None | Some("") => {}
                Some(_) => drop(self.of_other_vendors.insert(identity)),
            }
        }
        folders.sort();
        let mut devices: Vec<_> = folders.iter().filter_map(|folder| display(folder)).collect();
        // A card's virtual functions share its slot.
        devices.dedup_by_key(|device| device.pci);
        devices
    }
}

fn display(folder: &Path) -> Option<PciDevice> {
    if !read_trimmed(&folder.join("class"))?.starts_with(DISPLAY_CLASS) || folder.join("physfn").exists() {
        return None;
    }
    let driver = fs::read_link(folder.join("driver")).ok();
    let driver = driver.and_then(|link| Some(link.file_name()?.to_string_lossy().into_owned()));
    Some(PciDevice { pci: folder.file_name()?.to_str()?.parse().ok()?, driver })
}
