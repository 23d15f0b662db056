//! What each service is sent, how often, and what its answers mean.

pub mod alertmanager;
pub mod discord;
pub mod pagerduty;
pub mod slack;
pub mod teams;
pub mod text;

use chrono::TimeDelta;
use gpuward_protocol::api::ChannelKind;

pub struct Rules {
    /// From one answer to the next request. With `None`, requests may overlap.
    pub gap: Option<TimeDelta>,
    /// At most so many requests in such a time.
    pub quota: Option<(usize, TimeDelta)>,
    /// The statuses after which this message will never be accepted.
    pub refusals: &'static [u16],
    /// The statuses after which no message will.
    pub endings: &'static [u16],
}

impl Rules {
    const WEBHOOK: Self = Self { gap: None, quota: None, refusals: &[], endings: &[410] };

    pub const fn of(kind: ChannelKind) -> Self {
        match kind {
            ChannelKind::Webhook | ChannelKind::PowerCycle => Self::WEBHOOK,
            ChannelKind::Slack => slack::RULES,
            ChannelKind::Discord => discord::RULES,
            ChannelKind::Teams => teams::RULES,
            ChannelKind::PagerDuty => pagerduty::RULES,
            ChannelKind::Alertmanager => alertmanager::RULES,
        }
    }
}
