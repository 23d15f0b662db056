//! A stored repair, and how it moves from step to step.

use gpuward_diagnosis::health::Case;
use gpuward_protocol::agent::{ActionOutcome, ActionResult};
use gpuward_protocol::api::{Change, NewRepair, Origin, SchedulerNode, StepKind, StepState};
use gpuward_protocol::{
    BootId, Class, FindingKind, HostId, IncidentId, PciAddress, RepairId, RepairKind, Severity, Timestamp,
};
use sqlx::types::Json;

use super::ending::Setback;
use super::plan::{Plan, evicts};
use super::power::NO_WEBHOOK;
use super::progress::{self, Facts, Progress};
use super::stage::{Sent, Stage};
use super::{actions, holds};
use crate::error::Result;
use crate::hosts::HostRecord;
use crate::schedulers::{self, Wish};
use crate::work::{About, Work};
use crate::{alerts, automation, history, incidents};

#[derive(Debug, sqlx::FromRow)]
pub struct Run {
    pub id: RepairId,
    pub incident_id: Option<IncidentId>,
    pub host_id: HostId,
    pub repair: RepairKind,
    #[sqlx(json)]
    pub arguments: NewRepair,
    pub slots: Vec<PciAddress>,
    pub(super) origin: Origin,
    pub started_by: String,
    pub(super) started_at: Timestamp,
    pub(super) boot: BootId,
    #[sqlx(json)]
    pub(super) steps: Vec<Stage>,
}

pub enum Advance {
    /// When to look again.
    Waiting(Timestamp),
    Ended,
    /// It has ended too, and what follows depends on a fresh diagnosis.
    Failed(Box<Setback>),
}

impl Run {
    pub async fn running_on(work: &mut Work, host: HostId) -> Result<Option<Self>> {
        let query = sqlx::query_as("SELECT * FROM repairs WHERE host_id = $1 AND state = 'running'");
        Ok(query.bind(host).fetch_optional(work.db()).await?)
    }

    /// Stores a new repair. The host's next review runs its first step.
    pub(super) async fn create(
        work: &mut Work,
        host: &HostRecord,
        incident: Option<IncidentId>,
        plan: Plan,
        origin: Origin,
    ) -> Result<RepairId> {
        let id = sqlx::query_scalar(
            "INSERT INTO repairs (incident_id, host_id, repair, arguments, boot, slots, state, steps, origin,
                                  started_by, started_at)
             VALUES ($1, $2, $3, $4, $5, $6, 'running', $7, $8, $9, $10) RETURNING id",
        )
        .bind(incident)
        .bind(host.id)
        .bind(plan.repair)
        .bind(Json(&plan.arguments))
        .bind(host.boot())
        .bind(&plan.slots)
        .bind(Json(&plan.stages))
        .bind(origin)
        .bind(work.actor.clone())
        .bind(work.now)
        .fetch_one(work.db())
        .await?;
        let summary = format!("Started a repair of {}: {}", host.name, plan.repair);
        work.audit(About::of(host.id, incident), "repair.started", &summary).await?;
        work.changed(Change::Incidents);
        work.changed(Change::Repairs);
        Ok(id)
    }

    /// Runs every step that can run now.
    pub async fn advance(mut self, work: &mut Work, host: &HostRecord) -> Result<Advance> {
        let stored = self.steps.clone();
        let mut cases = self.cases(work).await?;
        // Nobody waits for MPS once its clients have gone, and the next two users would queue again.
        cases.retain(|case| case.resolution.is_none() || self.repair != RepairKind::ConfigureMps);
        if cases.iter().any(|case| case.resolution.is_some()) {
            self.stop(work, "The fault went away, so the repair was cancelled").await?;
            return Ok(Advance::Ended);
        }
        if self.has_lost_its_policy(work).await? {
            self.disown(work, host).await?;
            return Ok(Advance::Ended);
        }
        let now = work.now;
        let node = schedulers::node_of(work.db(), host.id, now).await?;
        let node = node.as_ref();
        if node.is_some_and(schedulers::has_queued_reboot) && host.boot() == self.boot {
            self.withdraw_vetoed_reboot(work, host).await?;
        }
        while let Some(index) = self.steps.iter().position(|stage| stage.step.state != StepState::Done) {
            if self.steps[index].step.state == StepState::Pending {
                self.begin(work, host, node, index).await?;
            }
            let stage = &self.steps[index];
            let result = match self.steps[..=index].iter().rev().find_map(|stage| stage.sent) {
                Some(Sent { action: Some(action), .. }) => actions::result_of(work, action).await?,
                _ => None,
            };
            let own_result = result.as_ref().filter(|_| stage.sent.is_some());
            let is_about_to_act = stage.changes_host() && stage.sent.is_none();
            let would_evict = (is_about_to_act || stage.step.kind == StepKind::WaitForJobs)
                && self.has(StepKind::WaitForJobs)
                && evicts(&self.arguments, node);
            let veto =
                if is_about_to_act || would_evict { self.veto(work, host, stage).await? } else { None };
            let shortfall = match own_result.filter(|_| stage.step.kind == StepKind::Verify) {
                Some(result) => history::shortfall(work.db(), host, &result.probes).await?,
                None => None,
            };
            let facts = Facts {
                run: &self,
                host,
                node,
                cases: &cases,
                result: result.as_ref(),
                veto: veto.as_deref(),
                shortfall: shortfall.as_deref(),
                started_at: stage.step.started_at.unwrap_or(now),
                now,
            };
            match progress::judge(stage, &facts) {
                Progress::Send => self.send(work, host, index).await?,
                Progress::Waiting { detail, until } => {
                    if node.is_some() {
                        schedulers::wish(work, host.id, self.wish(host, would_evict && veto.is_none()))
                            .await?;
                    }
                    self.steps[index].step.detail = Some(detail);
                    if self.steps != stored {
                        self.save_steps(work).await?;
                    }
                    return Ok(Advance::Waiting(until));
                }
                Progress::Done(detail) => {
                    self.finish_step(work, index, StepState::Done, &detail, own_result).await?
                }
                Progress::Failed(failure, detail) => {
                    self.finish_step(work, index, StepState::Failed, &detail, own_result).await?;
                    return Ok(Advance::Failed(Box::new(self.fail(work, failure, detail).await?)));
                }
            }
        }
        self.succeed(work, &cases).await?;
        Ok(Advance::Ended)
    }

    /// The incidents that it must cure, and that its success resolves.
    async fn cases(&self, work: &mut Work) -> Result<Vec<Case>> {
        let bars_return = |Case { verdict, .. }: &Case| {
            verdict.severity > Severity::Info
                && verdict.class != Class::Application
                && verdict.kind != FindingKind::HostSilent
                && verdict.slots.iter().any(|pci| self.slots.contains(pci))
        };
        Ok(match self.incident_id {
            _ if self.repair == RepairKind::ReturnToService => incidents::open_cases(work.db(), self.host_id)
                .await?
                .into_iter()
                .filter(bars_return)
                .collect(),
            Some(incident) if self.repair.changes_host() => vec![incidents::case(work.db(), incident).await?],
            _ => Vec::new(),
        })
    }

    /// It may wait hours for jobs, and must not then act on a leave that has been taken back.
    async fn has_lost_its_policy(&self, work: &mut Work) -> Result<bool> {
        let is_yet_to_act = self.origin == Origin::Policy && self.repair.changes_host() && !self.has_acted();
        match self.incident_id.filter(|_| is_yet_to_act) {
            Some(incident) => Ok(!automation::allows(work, incident, &self.arguments).await?),
            None => Ok(false),
        }
    }

    async fn veto(&self, work: &mut Work, host: &HostRecord, stage: &Stage) -> Result<Option<String>> {
        if stage.step.kind == StepKind::PowerCycle && !alerts::can_power_cycle(work.db()).await? {
            return Ok(Some(NO_WEBHOOK.to_owned()));
        }
        automation::reason_to_wait(work, host, self.id).await
    }

    /// Slurm has not begun it, so the repair goes back to before it asked, and asks again when it may.
    async fn withdraw_vetoed_reboot(&mut self, work: &mut Work, host: &HostRecord) -> Result<()> {
        let is_asked_for = |stage: &Stage| stage.reboots_through_scheduler() && stage.sent.is_some();
        if let Some(index) = self.steps.iter().position(is_asked_for)
            && self.veto(work, host, &self.steps[index]).await?.is_some()
        {
            for Stage { step, sent, .. } in &mut self.steps[index..] {
                (step.state, step.detail, *sent) = (StepState::Pending, None, None);
                (step.started_at, step.ended_at) = (None, None);
            }
        }
        Ok(())
    }

    pub(super) fn has(&self, kind: StepKind) -> bool {
        self.steps.iter().any(|stage| stage.step.kind == kind)
    }

    fn acts(&self) -> impl Iterator<Item = &Stage> {
        self.steps.iter().filter(|stage| stage.changes_host() && stage.sent.is_some())
    }

    /// Whether the host may have been told to change something.
    pub fn has_acted(&self) -> bool {
        self.acts().next().is_some()
    }

    /// When it last finished acting or, if it does not act, when it began.
    pub(super) fn acted_at(&self) -> Timestamp {
        self.acts().filter_map(|stage| stage.step.ended_at).max().unwrap_or(self.started_at)
    }

    pub(super) fn was_interrupted(&self) -> bool {
        self.acts().any(|stage| stage.outcome == Some(ActionOutcome::Interrupted))
    }

    fn wish(&self, host: &HostRecord, evict: bool) -> Wish {
        match (evict, self.repair) {
            (true, RepairKind::Reboot) => Wish::EvictAllPods,
            (true, _) => Wish::EvictGpuPods,
            _ if host.boot() == self.boot && self.acts().any(Stage::reboots_through_scheduler) => {
                Wish::Reboot
            }
            _ => Wish::Nothing,
        }
    }

    async fn begin(
        &mut self,
        work: &mut Work,
        host: &HostRecord,
        node: Option<&SchedulerNode>,
        index: usize,
    ) -> Result<()> {
        let mut detail = None;
        match self.steps[index].step.kind {
            StepKind::Hold => holds::place_for(work, host, self).await?,
            StepKind::Release => detail = Some(holds::release_verified(work, host, node, self).await?),
            _ => {}
        }
        let step = &mut self.steps[index].step;
        (step.state, step.started_at, step.detail) = (StepState::Running, Some(work.now), detail);
        Ok(())
    }

    /// A reboot through the scheduler is sent as a wish, which stands for as long as the repair waits for it.
    async fn send(&mut self, work: &mut Work, host: &HostRecord, index: usize) -> Result<()> {
        let (stage, boot) = (&mut self.steps[index], host.boot());
        let action = match stage.command.clone() {
            Some(command) => Some(actions::send(work, host, Some(self.id), boot, command).await?),
            None => None,
        };
        if stage.step.kind == StepKind::PowerCycle {
            alerts::power_cycle(work, host, self.id).await?;
        }
        stage.sent = Some(Sent { at: stage.sent.map_or(work.now, |first| first.at), boot, action });
        Ok(())
    }

    async fn finish_step(
        &mut self,
        work: &mut Work,
        index: usize,
        state: StepState,
        detail: &str,
        result: Option<&ActionResult>,
    ) -> Result<()> {
        let about = self.about();
        let Stage { step, outcome, .. } = &mut self.steps[index];
        work.audit(about, &format!("repair.step_{state}"), &format!("{}: {detail}", step.title)).await?;
        (step.state, step.ended_at, step.detail) = (state, Some(work.now), Some(detail.to_owned()));
        step.output = result.map(|result| result.output.clone()).filter(|output| !output.is_empty());
        *outcome = result.map(|result| result.outcome);
        Ok(())
    }

    pub(super) async fn save_steps(&self, work: &mut Work) -> Result<()> {
        let update = sqlx::query("UPDATE repairs SET steps = $2 WHERE id = $1");
        update.bind(self.id).bind(Json(&self.steps)).execute(work.db()).await?;
        work.changed(Change::Repairs);
        Ok(())
    }

    pub(super) fn about(&self) -> About {
        About::of(self.host_id, self.incident_id)
    }
}
