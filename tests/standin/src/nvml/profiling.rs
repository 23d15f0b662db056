//! The performance monitor (GPM).

use super::{Handle, on_gpu, on_host, put};
use crate::call::log;
use crate::code;

/// What was sampled: a GPU, and perhaps one of its GPU instances.
type Sample = Option<(Handle, Option<u32>)>;

#[repr(C)]
struct Value {
    id: u32,
    code: u32,
    value: f64,
    names: [usize; 3],
}

#[repr(C)]
struct Request<'a> {
    version: u32,
    count: u32,
    before: &'a Sample,
    after: &'a Sample,
    /// As many as the first driver with GPM has room for.
    values: [Value; 98],
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmQueryDeviceSupport(handle: Handle, [version, supported]: &mut [u32; 2]) -> u32 {
    on_gpu("nvmlGpmQueryDeviceSupport", handle, |gpu| match *version {
        1 => put(supported, u32::from(!gpu.profile.is_empty())),
        _ => Err(code::NVML_INVALID_ARGUMENT),
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleAlloc(out: &mut Option<Box<Sample>>) -> u32 {
    on_host("nvmlGpmSampleAlloc", |_| put(out, Some(Box::new(None))))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleFree(_sample: Option<Box<Sample>>) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleGet(handle: Handle, sample: &mut Sample) -> u32 {
    log("gpm-sample");
    on_gpu("nvmlGpmSampleGet", handle, |_| put(sample, Some((handle, None))))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMigSampleGet(handle: Handle, gpu_instance: u32, sample: &mut Sample) -> u32 {
    on_gpu("nvmlGpmMigSampleGet", handle, |_| put(sample, Some((handle, Some(gpu_instance)))))
}

/// An instance's value is its card's, divided by its own id.
#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMetricsGet(request: &mut Request) -> u32 {
    let (1, Some(_), &Some((handle, instance))) = (request.version, request.before, request.after) else {
        return code::NVML_INVALID_ARGUMENT;
    };
    on_gpu("nvmlGpmMetricsGet", handle, |gpu| {
        for entry in &mut request.values[..request.count as usize] {
            (entry.code, entry.value) = match gpu.profile.get(&entry.id) {
                Some(value) => (0, value / f64::from(instance.unwrap_or(1))),
                None => (code::NVML_NOT_SUPPORTED, 0.0),
            };
        }
        Ok(())
    })
}
