//! `gpuward-agent doctor`: finds the first layer at which CUDA fails for the person who asks.
//!
//! This only gathers; [`gpuward_diagnosis::doctor`] judges. No driver is called in this process, and each of
//! the three steps that wait on one (NVML, starting CUDA, the GPUs) has a third of the time.

mod caller;
pub(crate) mod libraries;
mod log;
mod probing;
mod render;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gpuward_diagnosis::doctor::{self, Diagnosis, Examination, Scene};
use gpuward_diagnosis::health::Sighting;
use gpuward_protocol::{Class, Finding, FindingKind};

use crate::clock::Clock;
use crate::linux::{Roots, SystemClock};
use crate::probe::child::Children;
use crate::{glance, runtime};

#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(after_help = "Exit status: 0 if nothing is wrong, 1 if anything is, and 2 for a wrong argument.")]
pub struct Options {
    /// Print {"findings": [...], "layers": [...], "first_failure": ...}
    #[arg(long, env = "GPUWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,

    /// The longest to wait in all. A call that hangs is given up after a third of it
    #[arg(long, env = "GPUWARD_DOCTOR_TIMEOUT", default_value = "45s", value_parser = parse_timeout)]
    timeout: Duration,

    #[command(flatten)]
    roots: Roots,
}

/// The command's `main`. Call it outside any tokio runtime.
pub fn run(options: Options) -> ExitCode {
    match report(&options) {
        Ok(diagnosis) if diagnosis.is_healthy() => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn report(options: &Options) -> anyhow::Result<Diagnosis> {
    let clock = Arc::new(SystemClock::new(&options.roots.proc_root)?);
    let examining = examine(&options.roots, clock, options.timeout / 3);
    let diagnosis = runtime::block_on(examining).context("cannot start the runtime")?;
    let text =
        if options.json { serde_json::to_string_pretty(&diagnosis)? } else { render::text(&diagnosis) };
    // A reader that has gone, such as `head`, still leaves the exit status to tell.
    let _ = writeln!(io::stdout(), "{text}");
    Ok(diagnosis)
}

async fn examine(roots: &Roots, clock: Arc<dyn Clock>, step: Duration) -> Diagnosis {
    let mut caller = caller::read(roots);
    let (glance, loaded, lines) = tokio::join!(
        glance::within(roots, step),
        libraries::find(step),
        log::read(roots, clock.clone(), step)
    );
    (caller.libcuda, caller.nvml) = (loaded.cuda, loaded.nvml);
    let mut scene = Scene {
        caller,
        inventory: glance.inventory,
        status: glance.status,
        memory_used_mib: glance.memory_used_mib,
    };
    scene.status.kernel_log_error = lines.as_ref().err().cloned();

    let children = Children::default();
    let probes = probing::carry_out(doctor::plan(&scene), step, &children).await;

    let lines = lines.unwrap_or_default();
    let log: Vec<_> =
        lines.iter().map(|(at, observation)| Sighting { at: at.wall, boot: at.boot, observation }).collect();
    let (now, time_asleep) = (clock.now(), clock.time_asleep());
    let exam =
        Examination { scene: &scene, probes: &probes, log: &log, time_asleep, boot: now.boot, now: now.wall };
    let mut diagnosis = doctor::diagnose(&exam);
    for pid in glance.left_behind.into_iter().chain(children.stuck()) {
        note_left_behind(&mut diagnosis.findings, pid);
    }
    diagnosis
}

fn note_left_behind(findings: &mut Vec<Finding>, pid: u32) {
    let note = format!("The doctor's own process {pid} is stuck in the driver, and has been left behind.");
    match findings.iter_mut().find(|finding| finding.kind == FindingKind::DriverHang) {
        Some(hang) => hang.evidence.push(note),
        None => findings.push(Finding {
            kind: FindingKind::DriverHang,
            code: None,
            pci: None,
            class: Class::Driver,
            summary: note,
            evidence: Vec::new(),
            not_checked: "Whether it is only slow to let go of the GPUs.".to_owned(),
            advice: "If that process is still there in a minute, reboot the host.".to_owned(),
        }),
    }
}

/// With less time a healthy driver would seem to hang.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(3)..=Duration::from_secs(3600);
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    allowed.contains(&timeout).then_some(timeout).ok_or_else(|| "expected between 3s and 1h".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No test can make a process that SIGKILL does not end.
    #[test]
    fn children_that_cannot_be_ended_are_named_in_one_finding() {
        let mut findings = Vec::new();
        note_left_behind(&mut findings, 77);
        note_left_behind(&mut findings, 78);
        let [hang] = &findings[..] else { panic!("{findings:?}") };
        assert!(hang.summary.contains("process 77") && hang.evidence[0].contains("process 78"));
    }
}
