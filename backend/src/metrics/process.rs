//! What this process is using, under the names that Prometheus's client libraries give.

use std::fs;
use std::time::UNIX_EPOCH;

use nix::sys::resource::{Resource, getrlimit};
use nix::time::ClockId;
use prometheus::Counter;

use super::Snapshot;
use crate::app::App;
use crate::error::Result;

pub fn measure(app: &App, snapshot: &Snapshot) -> Result<()> {
    let build = snapshot.gauges("gpuward_build_info", "This server's version.", &["version"])?;
    build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);

    if let Ok(spent) = ClockId::CLOCK_PROCESS_CPUTIME_ID.now() {
        let cpu = Counter::new("process_cpu_seconds_total", "CPU time used.")?;
        cpu.inc_by(std::time::Duration::from(spent).as_secs_f64());
        snapshot.0.register(Box::new(cpu))?;
    }
    let started = app.meters.started.duration_since(UNIX_EPOCH).ok().map(|since| since.as_secs() as f64);
    snapshot.gauge("process_start_time_seconds", "When it started, as Unix time.", started)?;
    snapshot.gauge("process_resident_memory_bytes", "Resident memory.", resident_bytes())?;
    let open = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
    snapshot.gauge("process_open_fds", "Open files and sockets.", open)?;
    let most = getrlimit(Resource::RLIMIT_NOFILE).ok().map(|(soft, _)| soft as f64);
    snapshot.gauge("process_max_fds", "The most files and sockets that it may open.", most)?;

    let (all, idle) = (f64::from(app.pool.size()), app.pool.num_idle() as f64);
    let help = "Connections in the pool for reports and changes.";
    let pool = snapshot.gauges("gpuward_database_connections", help, &["state"])?;
    pool.with_label_values(&["idle"]).set(idle);
    pool.with_label_values(&["busy"]).set((all - idle).max(0.0));
    let limit = app.pool.options().get_max_connections();
    snapshot.gauge("gpuward_database_connections_max", "The size of that pool.", Some(limit.into()))?;
    let queues =
        snapshot.gauges("gpuward_ingest_queued_reports", "Reports that wait to be written.", &["lane"])?;
    for (lane, queued) in app.turnstile.queued().into_iter().chain([("routine", app.batcher.queued())]) {
        queues.with_label_values(&[lane]).set(queued as f64);
    }
    Ok(())
}

fn resident_bytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok().map(|kibibytes: f64| kibibytes * 1024.0)
}
