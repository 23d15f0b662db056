//! The sampler as a child process.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use tokio::sync::mpsc::{self, Receiver};

use super::SamplerMessage;
use super::nvml::Nvidia;

/// The hidden subcommand that the program must route to [`serve`]. Its first argument is the /proc root.
pub const SUBCOMMAND: &str = "internal-sampler";
/// Its second argument, where the profiling metrics are wanted.
pub const PROFILING: &str = "profiling";

/// The child's `main`. Call it outside any tokio runtime.
///
/// It writes one [`SamplerMessage`] a line on standard output, and exits when standard input closes.
pub fn serve(proc_root: PathBuf, profiling: bool) -> ExitCode {
    match try_serve(Nvidia::new(proc_root, profiling)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "The sampler stopped: {error}.");
            ExitCode::FAILURE
        }
    }
}

fn try_serve(hardware: Nvidia) -> io::Result<()> {
    thread::Builder::new().name("stdin".to_owned()).stack_size(64 << 10).spawn(exit_when_stdin_closes)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let (sender, receiver) = mpsc::channel(16);
    runtime.block_on(async { tokio::join!(super::run(hardware, sender), print(receiver)).1 })
}

async fn print(mut messages: Receiver<SamplerMessage>) -> io::Result<()> {
    while let Some(message) = messages.recv().await {
        let mut line = serde_json::to_vec(&message)?;
        line.push(b'\n');
        io::stdout().write_all(&line)?;
    }
    Ok(())
}

#[allow(unsafe_code)]
fn exit_when_stdin_closes() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    // SAFETY: `_exit` has no preconditions. Unlike `exit` it runs none of NVML's destructors, which
    // could wait for a lock that a stuck thread holds.
    unsafe { nix::libc::_exit(0) }
}
