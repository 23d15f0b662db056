use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::GpuState;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Fleet {
    /// The server's time, against which ages should be worked out.
    pub at: DateTime<Utc>,
    pub gpus: GpuCounts,
    pub hosts: HostCounts,
    pub incidents: IncidentCounts,
    /// Claims on a name, a credential or a card that wait for an administrator.
    pub claims: i64,
}

/// Every expected GPU is in exactly one part.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GpuCounts {
    pub total: i64,
    pub working: i64,
    pub free: i64,
    pub idle: i64,
    pub degraded: i64,
    pub out_of_service: i64,
    pub unknown: i64,
}

impl GpuCounts {
    pub const fn of(&self, state: GpuState) -> i64 {
        match state {
            GpuState::Working => self.working,
            GpuState::Free => self.free,
            GpuState::Idle => self.idle,
            GpuState::Degraded => self.degraded,
            GpuState::OutOfService => self.out_of_service,
            GpuState::Unknown => self.unknown,
        }
    }
}

impl FromIterator<(GpuState, i64)> for GpuCounts {
    fn from_iter<I: IntoIterator<Item = (GpuState, i64)>>(parts: I) -> Self {
        let mut counts = Self::default();
        for (state, count) in parts {
            counts.total += count;
            *match state {
                GpuState::Working => &mut counts.working,
                GpuState::Free => &mut counts.free,
                GpuState::Idle => &mut counts.idle,
                GpuState::Degraded => &mut counts.degraded,
                GpuState::OutOfService => &mut counts.out_of_service,
                GpuState::Unknown => &mut counts.unknown,
            } += count;
        }
        counts
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HostCounts {
    pub total: i64,
    pub reporting: i64,
    pub simulated: i64,
}

/// Incidents that are not yet resolved.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "sqlx", derive(sqlx::FromRow))]
pub struct IncidentCounts {
    pub critical: i64,
    pub warning: i64,
    pub info: i64,
}
