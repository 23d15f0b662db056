//! What a rule's incident says.

use std::collections::BTreeMap;

use gpuward_protocol::agent::Process;
use gpuward_protocol::api::{NewRule, Trigger};
use gpuward_protocol::{Class, FindingKind, PciAddress};

use crate::desktop::is_desktop;
use crate::health::{HostView, Verdict, victims};
use crate::text::{capitalised, list};

/// A slot on which the rule fires, and its reading.
type Firing = (PciAddress, f64);

/// It lists no slots and recommends nothing, since a rule says nothing of whether a GPU is sound.
///
/// Its code is the rule's `id`, so that a silence or a storm tells one rule from another.
pub fn verdict(host: &HostView, id: i64, rule: &NewRule, firing: &[Firing]) -> Verdict {
    let affected = users(host, firing);
    let (kind, class, (headline, account), advice) = match rule.trigger {
        Trigger::Idle => (
            FindingKind::IdleHolder,
            Class::Application,
            of_idleness(host, firing),
            "Ask the owner whether the GPUs are still needed. gpuward stops nothing unasked.",
        ),
        trigger => (
            FindingKind::Threshold,
            Class::Unknown,
            of_threshold(host, trigger, firing),
            "Look at the GPU's history. If such readings are normal here, change the rule in Settings.",
        ),
    };
    Verdict {
        kind,
        code: id.try_into().ok(),
        class,
        severity: rule.severity,
        slots: Vec::new(),
        title: format!("{}: {headline}", rule.name),
        summary: format!("{account} The rule “{}” is: {rule}.", rule.name),
        not_checked: "The cause was not looked for, since a rule only compares readings.".to_owned(),
        advice: advice.to_owned(),
        affected,
        recommended: None,
        trusted: true,
    }
}

fn of_threshold(host: &HostView, trigger: Trigger, firing: &[Firing]) -> (String, String) {
    let readings = firing.iter().map(|&(_, reading)| reading);
    let (verb, furthest) = match trigger {
        _ if firing.len() == 1 => ("reads", firing[0].1),
        Trigger::Below { .. } => ("read as little as", readings.fold(f64::MAX, f64::min)),
        _ => ("read up to", readings.fold(f64::MIN, f64::max)),
    };
    let each =
        |&(pci, reading): &Firing| format!("{} reads {}", host.name(&[pci]), trigger.quantity(reading));
    let mut account = capitalised(&list(&firing.iter().map(each).collect::<Vec<_>>())) + ".";
    if let Some(names) = victims::names(&users(host, firing)) {
        account += &format!(" In use by {names}.");
    }
    (format!("{} {verb} {}", name(host, firing), trigger.quantity(furthest)), account)
}

fn of_idleness(host: &HostView, firing: &[Firing]) -> (String, String) {
    let holder = |gpus: &[Firing]| {
        victims::names(&users(host, gpus)).unwrap_or_else(|| "a process that the agent cannot see".to_owned())
    };
    let lost = |gpus: &[Firing]| gpus.iter().map(|&(_, minutes)| minutes).sum::<f64>() / 60.0;
    let mut by_holder = BTreeMap::<_, Vec<_>>::new();
    for &gpu in firing {
        by_holder.entry(holder(&[gpu])).or_default().push(gpu);
    }
    let sentence = |(holder, gpus): (&String, &Vec<Firing>)| {
        let span = Trigger::Idle.quantity(gpus.iter().map(|&(_, minutes)| minutes).fold(f64::MAX, f64::min));
        let (name, lost) = (capitalised(&name(host, gpus)), lost(gpus));
        format!("{name}: held by {holder} and unused for {span}, with {lost:.1} GPU-hours lost so far.")
    };
    let (name, holder, lost) = (name(host, firing), holder(firing), lost(firing));
    let headline = format!("{name} held by {holder}, {lost:.1} GPU-hours lost");
    (headline, by_holder.iter().map(sentence).collect::<Vec<_>>().join(" "))
}

fn name(host: &HostView, gpus: &[Firing]) -> String {
    host.name(&gpus.iter().map(|&(pci, _)| pci).collect::<Vec<_>>())
}

fn users(host: &HostView, gpus: &[Firing]) -> Vec<Process> {
    let processes = gpus.iter().flat_map(|&(pci, _)| host.processes(pci));
    let mut users = Vec::new();
    victims::add(&mut users, processes.filter(|process| !is_desktop(process.name.as_deref())).cloned());
    users
}
