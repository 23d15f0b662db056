//! Writing one policy, which is read back in words as it changes.

use gpuward_protocol::api::{Policy, PolicyMode};
use gpuward_protocol::{FindingKind, RepairKind};

use super::{Draft, wording};
use crate::data::Operation;
use crate::prelude::*;
use crate::text::lists;
use crate::ui::flow::show_if;
use crate::ui::form::{Field, Form, SelectField, checkbox, options};
use crate::ui::suggestions;

/// `old_name` is that of the policy to change. Any other name starts a new one.
pub fn form(draft: Draft, old_name: String, is_open: RwSignal<bool>) -> AnyView {
    let old = draft.policies().into_iter().find(|policy| policy.name == old_name).unwrap_or_else(blank);
    let [name, codes, labels, mode, up_to] = [
        old.name.clone(),
        wording::codes(&old).join(", "),
        lists::show_labels(&old.labels),
        old.mode.to_string(),
        old.up_to.unwrap_or(RepairKind::ReloadUvm).to_string(),
    ]
    .map(RwSignal::new);
    let evict_pods = RwSignal::new(old.evict_pods);
    // No policy sees a rule's incidents.
    let faults =
        FindingKind::ALL.iter().filter(|it| !matches!(it, FindingKind::Threshold | FindingKind::IdleHolder));
    let kinds: Vec<_> = faults.map(|kind| (*kind, RwSignal::new(old.kinds.contains(kind)))).collect();
    let ticks =
        kinds.iter().map(|&(kind, is_ticked)| checkbox(wording::kind(kind), is_ticked)).collect_view();

    let is_automatic = move || *mode.read() == PolicyMode::Automatic.as_str();
    let policy = Memo::new(move |_| -> Result<Policy, String> {
        let number =
            |code: &str| code.parse().map_err(|_| format!("“{code}” is not an error’s number, such as 79."));
        Ok(Policy {
            name: name.read().trim().to_owned(),
            kinds: kinds.iter().filter(|(_, is_ticked)| is_ticked.get()).map(|&(kind, _)| kind).collect(),
            codes: lists::words_in(&codes.read()).map(number).collect::<Result<_, _>>()?,
            labels: lists::parse_labels(&labels.read())?,
            mode: mode.read().parse().unwrap_or_default(),
            up_to: up_to.read().parse().ok().filter(|_| is_automatic()),
            evict_pods: is_automatic() && evict_pods.get(),
        })
    });
    let operation = Operation::new();
    let is_taken =
        |draft: Draft, name: &str| untrack(|| draft.policies()).iter().any(|other| other.name == name);
    let submit = move || match &*policy.read_untracked() {
        Ok(new) if new.name != old_name && is_taken(draft, &new.name) => {
            operation.refuse(format!("There is already a policy called {}.", new.name));
        }
        Ok(new) => {
            draft.edit_policies(&|all| match all.iter_mut().find(|policy| policy.name == old_name) {
                Some(old) => *old = new.clone(),
                None => all.push(new.clone()),
            });
            is_open.set(false);
        }
        Err(mistake) => operation.refuse(mistake.clone()),
    };

    let modes = options(PolicyMode::ALL.iter().map(|&mode| (mode.as_str(), wording::mode(mode))));
    let reach = move || {
        let rungs = options(wording::LADDER.map(|(repair, words)| (repair.as_str(), words)));
        view! {
            <SelectField label="Up to" options=rungs value=up_to testid="policy-up-to" />
            {checkbox("Evict Kubernetes pods, within their disruption budgets", evict_pods)}
        }
    };
    let read_back = move || policy.read().as_ref().map_or_else(String::clone, wording::sentence);
    view! {
        <Form operation submit="See what it would have done" testid="rehearse-policy" on_submit=submit>
            <Field label="Name" value=name example="lost-gpus" testid="policy-name" />
            <details class="kinds" open=!old.kinds.is_empty()>
                <summary>"Only some kinds of fault"</summary>
                <div>{ticks}</div>
            </details>
            <Field label="Only these Xid, SXid or CUDA error numbers" value=codes example="Any" optional=true testid="policy-codes" />
            <Field label="Only hosts with all of these labels, such as pool=new" value=labels example="Any" suggestions=suggestions::LABELS optional=true />
            {suggestions::labels()}
            <SelectField label="Then" options=modes value=mode testid="policy-mode" />
            {show_if(is_automatic, reach)}
            <p class="notice active" data-testid="read-back">{read_back}</p>
        </Form>
    }
}

fn blank() -> Policy {
    Policy {
        name: String::new(),
        kinds: Vec::new(),
        codes: Vec::new(),
        labels: [].into(),
        mode: PolicyMode::Ask,
        up_to: None,
        evict_pods: false,
    }
}
