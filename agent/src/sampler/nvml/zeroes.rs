//! Gives back the memory that NVML clears as it starts and then never uses.
//!
//! That is 13 of its 15 MiB: static tables, with room for far more GPUs than a host has. A page of static
//! data that has been given back reads as zeroes, and is made again at its first write, so NVML cannot tell.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::path::Path;
use std::slice;

use nix::libc;

use crate::procfs::numbered;

/// A multiple of every size of page.
const BLOCK: usize = 64 << 10;

/// The threads of this process at one moment.
pub struct Threads(BTreeSet<u32>);

impl Threads {
    pub fn now() -> Self {
        Self(numbered(Path::new("/proc/self/task")).collect())
    }

    /// Where threads cannot be listed, one may have started.
    fn are_still_all(&self) -> bool {
        let Self(now) = Self::now();
        !now.is_empty() && now.is_subset(&self.0)
    }
}

/// Does nothing if NVML has started a thread, which could write to a block just as it goes.
///
/// # Safety
///
/// `before_nvml` must have been listed before NVML was loaded, and none of those threads may be calling it.
pub unsafe fn release(before_nvml: &Threads) {
    if !before_nvml.are_still_all() {
        return;
    }
    // SAFETY: the callback takes no argument of ours, and the caller vouches for the rest.
    unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) };
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader describes a loaded object, with its name and that many headers.
    let (base, name, headers) = unsafe {
        let object = &*object;
        let headers = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        (object.dlpi_addr, CStr::from_ptr(object.dlpi_name), headers)
    };
    if name.to_string_lossy().contains("/libnvidia-ml.so") {
        for header in headers.iter().filter(|header| header.p_type == libc::PT_LOAD) {
            let at = |offset| (base + header.p_vaddr + offset) as usize;
            // SAFETY: the loader maps what lies past the file's end of a segment as private, anonymous memory.
            unsafe { release_within(at(header.p_filesz)..at(header.p_memsz)) };
        }
    }
    0
}

/// Gives the number of blocks that went.
///
/// # Safety
///
/// The addresses must be private, anonymous memory that nothing is writing.
unsafe fn release_within(addresses: Range<usize>) -> usize {
    let blocks = addresses.start.div_ceil(BLOCK)..addresses.end / BLOCK;
    let release_if_blank = |&block: &*mut u64| {
        // SAFETY: the block is within the addresses, and reads the same afterwards.
        unsafe {
            slice::from_raw_parts(block, BLOCK / size_of::<u64>()).iter().all(|&word| word == 0)
                && libc::madvise(block.cast(), BLOCK, libc::MADV_DONTNEED) == 0
        }
    };
    blocks.map(|number| (number * BLOCK) as *mut u64).filter(release_if_blank).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_has_started_since_is_noticed() {
        let before = Threads::now();
        assert!(!std::thread::spawn(move || before.are_still_all()).join().unwrap());
    }

    #[test]
    fn only_whole_blocks_of_zeroes_go_and_everything_reads_the_same() {
        let mut memory = vec![0_u8; 6 * BLOCK];
        let skipped = memory.as_ptr().align_offset(BLOCK);
        let blocks = &mut memory[skipped..][..5 * BLOCK];
        let written = [(0, 5), (3 * BLOCK - 1, 7), (5 * BLOCK - 1, 9)];
        written.iter().for_each(|&(place, byte)| blocks[place] = byte);
        let start = blocks.as_mut_ptr() as usize;
        // SAFETY: the heap is such memory, and this part of it is ours.
        assert_eq!(unsafe { release_within(start + 1..start + 5 * BLOCK - 1) }, 2);
        let left = std::hint::black_box(blocks).iter().copied().enumerate().filter(|&(_, byte)| byte != 0);
        assert_eq!(left.collect::<Vec<_>>(), written);
    }
}
