//! The runtime on which a command does its work.

use std::io;

/// Does `work` on this thread, and fails only if no runtime can be made. Call it outside any other.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that is stuck reading /proc must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}
