//! What a repair may ask of a host's scheduler.

use gpuward_protocol::HostId;
use gpuward_protocol::api::SchedulerNode;
use sqlx::PgConnection;

use crate::error::Result;
use crate::signals::Signal;
use crate::work::Work;

/// It is acted on only while the host is held and its node is closed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "kebab-case")]
pub enum Wish {
    #[default]
    Nothing,
    EvictGpuPods,
    EvictAllPods,
    /// Slurm is asked once. Withdrawing the wish cancels a reboot that has not begun.
    Reboot,
}

/// Repeating the wish that already stands changes nothing.
pub async fn wish(work: &mut Work, host: HostId, wish: Wish) -> Result<()> {
    let changed = sqlx::query(
        "UPDATE bindings SET wish = $2, wished_at = $3 WHERE host_id = $1 AND node IS NOT NULL AND wish <> $2",
    );
    if changed.bind(host).bind(wish).bind(work.now).execute(work.db()).await?.rows_affected() > 0 {
        nudge(work);
    }
    Ok(())
}

/// Whether this host's reboots go through its scheduler instead of its agent.
pub async fn reboots(db: &mut PgConnection, host: HostId) -> Result<bool> {
    let reboots = sqlx::query_scalar("SELECT reboots FROM bound_nodes WHERE host_id = $1").bind(host);
    Ok(reboots.fetch_optional(db).await?.unwrap_or(false))
}

/// Whether Slurm has a reboot for this node that it has not begun.
pub fn has_queued_reboot(node: &SchedulerNode) -> bool {
    let is = |flag| node.state.split('+').any(|word| word == flag);
    !node.stale && is("reboot_requested") && !is("reboot_issued")
}

/// Wakes the workers once `work` commits.
pub fn nudge(work: &mut Work) {
    work.signal(Signal::Schedulers);
}
