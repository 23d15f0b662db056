//! Keeps one sampler running, and never two.

use std::convert::Infallible;
use std::time::Duration;

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::{DriverState, DriverStatus, Frame, Reach, limits};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, timeout};

use super::agent::Agent;
use super::backoff::Backoff;
use super::view::View;
use crate::launcher::RunningSampler;
use crate::sampler::{Reading, SamplerMessage};

const SILENCE: Duration = Duration::from_secs(15);
/// Without persistence mode, starting NVML initialises every card in turn.
const SILENCE_AT_START: Duration = Duration::from_secs(45);
/// How long a killed sampler may take to go before it counts as stuck in the kernel.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// A sampler that has lived this long was not failing at once.
const GOOD_LIFE: Duration = Duration::from_secs(60);

/// Why a sampler's life ended.
enum Ending {
    /// The agent wants the driver let go, or looked at afresh.
    Dismissed,
    Unavailable(DriverStatus),
    Silent(Duration),
    Crashed,
}

pub(super) async fn run(agent: &Agent, xids: &Sender<(PciAddress, u32)>) -> Infallible {
    let mut retry = RETRY;
    loop {
        if agent.holds.absence().is_some() {
            stand_aside(agent).await;
            retry.reset();
        }
        let began = Instant::now();
        live_once(agent, xids).await;
        if began.elapsed() >= GOOD_LIFE {
            retry.reset();
        }
        tokio::select! {
            () = sleep(retry.next_delay()) => {}
            () = agent.holds.sampler_must_leave() => {}
        }
    }
}

async fn stand_aside(agent: &Agent) {
    // The driver is let go for a reset or a reload, after which an old Xid would keep an alert firing.
    agent.update(View::forget_xids);
    while let Some(absence) = agent.holds.absence() {
        agent.update(|view| view.set_down(DriverState::Paused, Some(absence.reason().to_owned())));
        agent.holds.absence_ends(absence).await;
    }
    agent.scan_bus();
    agent.update(|view| view.set_down(DriverState::Starting, None));
    agent.schedule().check_host_now();
}

async fn live_once(agent: &Agent, xids: &Sender<(PciAddress, u32)>) {
    let mut sampler = match agent.launcher.start_sampler() {
        Ok(sampler) => sampler,
        Err(error) => return fail(agent, DriverState::Failed, format!("The sampler cannot start: {error}.")),
    };
    let _alive = agent.holds.sampler_started();
    let ending = tokio::select! {
        ending = follow(agent, sampler.as_mut(), xids) => ending,
        () = agent.holds.sampler_must_leave() => Ending::Dismissed,
    };
    match &ending {
        Ending::Unavailable(status) => fail(agent, status.state, status.detail.clone().unwrap_or_default()),
        Ending::Silent(silence) => {
            agent.keep_history();
            fail(agent, DriverState::Hung, format!("NVML has not answered for {} s.", silence.as_secs()));
        }
        Ending::Dismissed | Ending::Crashed => {}
    }
    match timeout(EXIT_PATIENCE, sampler.end()).await {
        Ok(how) if matches!(ending, Ending::Crashed) => {
            fail(agent, DriverState::Failed, format!("The sampler ended unexpectedly ({how})."));
        }
        Ok(_) => {}
        Err(_) => {
            fail(
                agent,
                DriverState::Hung,
                "The sampler is stuck in the driver, and cannot be ended.".to_owned(),
            );
            sampler.end().await;
        }
    }
}

async fn follow(agent: &Agent, sampler: &mut dyn RunningSampler, xids: &Sender<(PciAddress, u32)>) -> Ending {
    let bus = agent.view().bus().to_vec();
    let mut patience = SILENCE_AT_START;
    loop {
        match timeout(patience, sampler.next()).await {
            Err(_) => return Ending::Silent(patience),
            Ok(None) => return Ending::Crashed,
            Ok(Some(SamplerMessage::Unavailable(status))) => return Ending::Unavailable(status),
            Ok(Some(SamplerMessage::Inventory { versions, cards })) => {
                agent.update(|view| view.set_inventory(versions, cards));
            }
            Ok(Some(SamplerMessage::Round(readings))) => take_round(agent, readings),
            Ok(Some(SamplerMessage::Xid { pci, code })) => {
                // The receiver outlives this loop.
                let _ = xids.send((pci, code)).await;
            }
        }
        patience = SILENCE;
        // NVML lists only the cards that were there when it started.
        let is_new = |device| !bus.contains(device);
        if agent
            .view()
            .bus()
            .iter()
            .any(|device| is_new(device) && device.driver.as_deref() == Some("nvidia"))
        {
            return Ending::Dismissed;
        }
    }
}

fn take_round(agent: &Agent, mut readings: Vec<Reading>) {
    let at = agent.clock.now();
    agent.notice_resume();
    readings.truncate(limits::SLOTS_PER_HOST);
    for processes in readings.iter_mut().filter_map(|reading| reading.processes.as_mut()) {
        processes.retain(|process| !agent.launcher.owns(process.pid));
    }
    let answering = readings.iter().filter(|reading| reading.reach == Reach::Answering);
    let gpus: Vec<_> = answering.map(Reading::slot_sample).collect();
    if !gpus.is_empty() {
        agent.history().push(Frame { at, gpus });
    }
    let before = agent.view().driver().state;
    agent.update(|view| view.take_round(readings, at.boottime));
    let view = agent.view();
    match view.driver().state {
        state if state == before => {}
        DriverState::Ready => tracing::info!("NVML is answering, and lists {} GPU(s)", view.listed().count()),
        _ => tracing::warn!("{}", view.driver().detail.as_deref().unwrap_or_default()),
    }
}

fn fail(agent: &Agent, state: DriverState, detail: String) {
    let detail = Some(detail).filter(|detail| !detail.is_empty());
    if agent.view().driver().state != state {
        tracing::warn!("{}", detail.as_deref().unwrap_or(state.as_str()));
    }
    agent.update(|view| view.set_down(state, detail));
}
