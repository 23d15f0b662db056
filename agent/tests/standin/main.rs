//! The real `gpuward-agent` binary, with its real NVML and CUDA code, against the stand-in libraries.

mod agent;
mod deep;
mod doctor;
mod epilog;
mod exporter;
mod machine;
mod probe;
mod repairs;
mod sampler;
mod server;
mod stalls;
mod watch;
