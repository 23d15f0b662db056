//! The stand-in for NVML.

mod events;
mod fabric;
mod identity;
mod metrics;
mod processes;
mod profiling;

use std::ffi::c_char;

use crate::call::{Outcome, begin, return_code};
use crate::{Gpu, Scenario, code};

const MIB: u64 = 1 << 20;

/// A GPU's index plus one in the low byte, and above it any MIG instance's place plus one.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Handle(usize);

impl Handle {
    fn of_gpu(index: usize) -> Self {
        Self(index + 1)
    }

    fn of_instance(self, place: usize) -> Self {
        Self(self.0 | (place + 1) << 8)
    }

    fn gpu(self) -> usize {
        (self.0 & 0xff).wrapping_sub(1)
    }

    fn instance(self) -> Option<usize> {
        (self.0 >> 8).checked_sub(1)
    }
}

fn on_host(function: &str, work: impl FnOnce(&Scenario) -> Outcome) -> u32 {
    return_code(begin(function, None).and_then(|scenario| work(&scenario)))
}

fn on_gpu(function: &str, handle: Handle, work: impl FnOnce(&Gpu) -> Outcome) -> u32 {
    return_code(begin(function, Some(handle.gpu())).and_then(
        |scenario| match scenario.gpus.get(handle.gpu()) {
            Some(gpu) if !gpu.lost => work(gpu),
            _ => Err(code::NVML_GPU_IS_LOST),
        },
    ))
}

fn put<T>(out: &mut T, value: T) -> Outcome {
    *out = value;
    Ok(())
}

/// A C string buffer that a caller passed.
struct Buffer<'a>(&'a mut [u8]);

impl Buffer<'_> {
    /// # Safety
    /// `start` must point to `length` writable bytes.
    unsafe fn new(start: *mut c_char, length: u32) -> Self {
        // SAFETY: the caller says so.
        Self(unsafe { std::slice::from_raw_parts_mut(start.cast(), length as usize) })
    }

    fn put(self, text: &str) -> Outcome {
        let text = format!("{text}\0");
        self.0.get_mut(..text.len()).ok_or(code::NVML_INSUFFICIENT_SIZE)?.copy_from_slice(text.as_bytes());
        Ok(())
    }
}

/// Exports functions that give one number about a GPU.
macro_rules! numbers {
    ($($name:ident: $type:ty = |$gpu:pat_param| $value:expr;)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: Handle, out: &mut $type) -> u32 {
            on_gpu(stringify!($name), handle, |$gpu| put(out, $value))
        }
    )+};
}
use numbers;

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    on_host("nvmlInit_v2", |_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    on_host("nvmlShutdown", |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(out: *mut c_char, length: u32) -> u32 {
    // SAFETY: nvml.h asks for a buffer of this length.
    let out = unsafe { Buffer::new(out, length) };
    on_host("nvmlSystemGetDriverVersion", |host| out.put(&host.driver_version))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetNVMLVersion(out: *mut c_char, length: u32) -> u32 {
    // SAFETY: nvml.h asks for a buffer of this length.
    let out = unsafe { Buffer::new(out, length) };
    on_host("nvmlSystemGetNVMLVersion", |host| out.put(&format!("13.{}", host.driver_version)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetCudaDriverVersion_v2(out: &mut i32) -> u32 {
    on_host("nvmlSystemGetCudaDriverVersion_v2", |_| put(out, 13_000))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(out: &mut u32) -> u32 {
    on_host("nvmlDeviceGetCount_v2", |host| put(out, host.gpus.len() as u32))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut Handle) -> u32 {
    let handle = Handle::of_gpu(index as usize);
    on_gpu("nvmlDeviceGetHandleByIndex_v2", handle, |_| put(out, handle))
}
