//! Slurm, through its own commands.

mod commands;
mod names;
mod node;

use anyhow::{Context, anyhow};
use gpuward_protocol::api::SchedulerKind;
use tokio::sync::OnceCell;

pub use commands::SlurmOptions;

use super::{Errand, Reading, Scheduler, Sighting, Wish};
use commands::Program;
use names::NodeName;
use node::{JOB_FORMAT, NODE_FORMAT, Node};

/// Every state in which a job has nodes. A suspended job keeps its GPUs, though its node shows as idle.
const ON_NODES: &str =
    "--states=RUNNING,SUSPENDED,COMPLETING,CONFIGURING,STOPPED,SIGNALING,STAGE_OUT,RESIZING";

pub struct Slurm {
    scontrol: Program,
    sinfo: Program,
    squeue: Program,
    reboots: bool,
    cluster: OnceCell<String>,
}

impl Slurm {
    /// The controller is not contacted yet, so it need not be up.
    pub fn configured(options: &SlurmOptions) -> anyhow::Result<Option<Self>> {
        if !options.slurm {
            anyhow::ensure!(!options.slurm_reboot, "--slurm-reboot needs --slurm");
            return Ok(None);
        }
        Ok(Some(Self {
            scontrol: Program::find("scontrol", options)?,
            sinfo: Program::find("sinfo", options)?,
            squeue: Program::find("squeue", options)?,
            reboots: options.slurm_reboot,
            cluster: OnceCell::new(),
        }))
    }

    /// Slurm cannot change a node on a condition, so the next best thing is to look just before.
    async fn look_at<'a>(&self, name: &'a str) -> anyhow::Result<(NodeName<'a>, Node)> {
        let checked = NodeName::new(name)?;
        let only = format!("--nodes={checked}");
        let printed = self.sinfo.run(&["--noheader", "--all", "--Node", NODE_FORMAT, &only]).await?;
        let node =
            node::parse_nodes(&printed)?.remove(name).with_context(|| format!("Slurm has no node {name}"))?;
        Ok((checked, node))
    }

    async fn reboot(&self, errand: &mut Errand<'_>) -> anyhow::Result<()> {
        let name = errand.intent.node.clone();
        let (name, node) = self.look_at(&name).await?;
        if !node.is_closed() || !errand.still_stands().await? {
            return Ok(());
        }
        errand.set_reboot(errand.intent.wished_at, !node.is_rebooting()).await?;
        if errand.intent.reboot_is_ours {
            // With no next state, cancelling the reboot would lift the drain. With a reason, it would replace it.
            let asked = self.scontrol.run(&["reboot", "nextstate=DOWN", &name.to_string()]).await;
            asked.context("Slurm did not take the reboot, and is not asked twice")?;
            errand.audit("node.reboot_requested", &format!("Asked Slurm to reboot {name}")).await?;
        }
        Ok(())
    }

    async fn cancel_reboot(&self, errand: &mut Errand<'_>) -> anyhow::Result<()> {
        if errand.intent.reboot_is_ours {
            let (name, node) = self.look_at(&errand.intent.node).await?;
            if node.is("reboot_requested") && !node.is("reboot_issued") {
                self.scontrol.run(&["cancel_reboot", &name.to_string()]).await?;
                errand
                    .audit("node.reboot_cancelled", &format!("Cancelled the reboot of {name} in Slurm"))
                    .await?;
            }
        }
        Ok(errand.set_reboot(None, false).await?)
    }
}

impl Scheduler for Slurm {
    const KIND: SchedulerKind = SchedulerKind::Slurm;

    type Node = Node;

    fn reboots(&self) -> bool {
        self.reboots
    }

    async fn cluster(&self) -> anyhow::Result<String> {
        let ask = || async {
            let config = self.scontrol.run(&["show", "config"]).await?;
            let mut settings = config.lines().filter_map(|line| line.split_once('='));
            let (_, name) = settings
                .find(|(key, _)| key.trim() == "ClusterName")
                .context("`scontrol show config` printed no ClusterName")?;
            anyhow::Ok(name.trim().to_owned())
        };
        self.cluster.get_or_try_init(ask).await.cloned()
    }

    /// The controller sends every node however few are asked for.
    async fn read(&self, _wanted: Option<&[&str]>) -> anyhow::Result<Reading<Node>> {
        // In this order, a job that started before its node was seen to be closed cannot be missed.
        let mut nodes =
            node::parse_nodes(&self.sinfo.run(&["--noheader", "--all", "--Node", NODE_FORMAT]).await?)?;
        node::add_jobs(&mut nodes, &self.squeue.run(&["--noheader", "--all", ON_NODES, JOB_FORMAT]).await?)?;
        Ok(Reading { nodes, is_whole: true })
    }

    fn sighting(&self, node: &Node, mark: Option<&str>) -> Sighting {
        node.sighting(mark)
    }

    fn can_close(node: &Node, mark: Option<&str>) -> bool {
        node.can_drain(mark)
    }

    async fn close(&self, name: &str, mark: &str) -> anyhow::Result<Option<String>> {
        let (name, node) = self.look_at(name).await?;
        if !node.can_drain(Some(mark)) {
            return Ok(None);
        }
        self.scontrol
            .run(&["update", &format!("NodeName={name}"), "State=DRAIN", &format!("Reason={mark}")])
            .await?;
        Ok(Some(format!("Drained {name} in Slurm")))
    }

    async fn open(&self, name: &str, mark: &str) -> anyhow::Result<Option<String>> {
        let (name, node) = self.look_at(name).await?;
        if !node.bears(Some(mark)) || node.is_rebooting() {
            return Ok(None);
        }
        let state = if node.is("down") { "State=RESUME" } else { "State=UNDRAIN" };
        self.scontrol.run(&["update", &format!("NodeName={name}"), state]).await?;
        Ok(Some(format!("Resumed {name} in Slurm")))
    }

    async fn pursue(&self, node: &mut Node, errand: &mut Errand<'_>) -> anyhow::Result<()> {
        let intent = &errand.intent;
        let wanted = intent.wished_at.filter(|_| intent.wish == Wish::Reboot && intent.hold.is_some());
        match (intent.reboot_for, wanted) {
            (None, Some(_)) if self.reboots => self.reboot(errand).await,
            (None, _) => Ok(()),
            // A refusal stays on show for as long as the repair waits for that reboot.
            (asked, _) if asked == wanted => intent
                .error
                .clone()
                .filter(|_| !node.is_rebooting())
                .map_or(Ok(()), |error| Err(anyhow!(error))),
            _ => self.cancel_reboot(errand).await,
        }
    }
}
