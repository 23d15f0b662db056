//! The hidden subcommands by which the supervisor runs its children.

use std::process::ExitCode;

use nix::sys::prctl;
use nix::sys::signal::Signal;

use crate::doctor::libraries;
use crate::{probe, sampler};

const ROLES: [&str; 3] = [sampler::SUBCOMMAND, probe::child::SUBCOMMAND, libraries::SUBCOMMAND];

/// Runs a child's role if this process was executed for one, and gives its exit code.
///
/// A program that hosts a real agent calls this first in `main`, before it starts a runtime.
pub fn child_role() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let role = arguments.next().filter(|role| ROLES.iter().any(|known| role == known))?;
    let argument = arguments.next().unwrap_or_default();
    // Die with the supervisor, even while waiting on the driver. And be known by name, not as "exe".
    if let Err(error) = prctl::set_pdeathsig(Signal::SIGKILL).and_then(|()| prctl::set_name(c"gpuward-agent"))
    {
        eprintln!("cannot tie this process to the agent: {error}");
    }
    if role == sampler::SUBCOMMAND {
        return Some(sampler::serve(argument.into(), arguments.any(|more| more == sampler::PROFILING)));
    }
    if role == libraries::SUBCOMMAND {
        return Some(libraries::serve());
    }
    match serde_json::from_slice(argument.as_encoded_bytes()) {
        Ok(request) => Some(probe::serve(request)),
        Err(error) => {
            eprintln!("this is not a probe request: {error}");
            Some(ExitCode::FAILURE)
        }
    }
}
