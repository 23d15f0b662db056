//! What gpuward may do unasked. Changes gather in a draft, which is rehearsed before it is turned on.

mod decisions;
mod editor;
pub mod holding;
mod limits;
mod policies;
mod rehearsal;
mod wording;

use gpuward_protocol::api::{Automation, Limits, Policy, Proposal, Role};

use crate::data::{Autonomy, Client};
use crate::prelude::*;
use crate::ui::states::{loaded, notice};
use crate::ui::tags::Tone;

#[derive(Clone, Copy)]
struct Draft {
    stored: Memo<Automation>,
    /// Only the settings that have been edited.
    edits: RwSignal<Proposal>,
    /// Those settings as they were stored at their first edit.
    bases: RwSignal<Proposal>,
}

impl Draft {
    fn policies(self) -> Vec<Policy> {
        self.edits.read().policies.clone().unwrap_or_else(|| self.stored.read().policies.clone())
    }

    fn limits(self) -> Limits {
        self.edits.read().limits.unwrap_or_else(|| self.stored.read().limits)
    }

    fn holding(self) -> Option<bool> {
        self.edits.read().holding.or_else(|| self.stored.read().holding)
    }

    fn edit_policies(self, edit: &dyn Fn(&mut Vec<Policy>)) {
        let (mut policies, stored) = (untrack(|| self.policies()), self.stored.read_untracked());
        edit(&mut policies);
        if self.edits.read_untracked().policies.is_none() {
            self.bases.write().policies = Some(stored.policies.clone());
        }
        self.edits.write().policies = (policies != stored.policies).then_some(policies);
    }

    fn set_limits(self, limits: Limits) {
        let stored = self.stored.read_untracked().limits;
        if self.edits.read_untracked().limits.is_none() {
            self.bases.write().limits = Some(stored);
        }
        self.edits.write().limits = (limits != stored).then_some(limits);
    }

    fn set_holding(self, is_on: bool) {
        self.edits.write().holding = (Some(is_on) != self.stored.read_untracked().holding).then_some(is_on);
    }

    fn is_edited(self) -> bool {
        *self.edits.read() != Proposal::default()
    }

    /// Whether turning it on would undo what someone else has stored meanwhile.
    fn is_overtaken(self) -> bool {
        let (edits, bases, stored) = (self.edits.read(), self.bases.read(), self.stored.read());
        (edits.policies.is_some() && bases.policies.as_ref() != Some(&stored.policies))
            || (edits.limits.is_some() && bases.limits != Some(stored.limits))
    }

    fn discard(self) {
        self.edits.set(Proposal::default());
        self.bases.set(Proposal::default());
    }
}

fn may_edit() -> bool {
    Client::current().has_role(Role::Administrator)
}

pub fn tab() -> AnyView {
    let content = |stored| {
        let draft = Draft { stored, edits: RwSignal::default(), bases: RwSignal::default() };
        view! {
            <div class="columns">
                <div class="stack">{policies::card(draft)}{holding::card(draft)}</div>
                {limits::card(draft)}
            </div>
            {rehearsal::card(draft)}
        }
    };
    let why_not = "You can read these settings. They decide what is done to every host unasked, \
                   so changing them needs the administrator role.";
    view! {
        {(!may_edit()).then(|| view! { <div data-testid="read-only">{notice(Tone::Plain, why_not)}</div> })}
        {loaded(Autonomy::current(), content)}
        {decisions::card()}
    }
}
