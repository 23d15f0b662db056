//! Writing one rule, and seeing what it matches before it is saved.

use gpuward_protocol::api::{HostSelector, NewRule, Rule, RuleMatch, RulePreview, Trigger};
use gpuward_protocol::{Metric, Severity, Unit};

use crate::data::{Operation, url};
use crate::prelude::*;
use crate::text::{Words, format, gpu_name, lists};
use crate::ui::button::Button;
use crate::ui::flow::show_if;
use crate::ui::form::{Field, Form, Options, SelectField, options};
use crate::ui::{links, suggestions};

/// With no `old` rule it adds one.
pub fn form(old: Option<Rule>, is_open: RwSignal<bool>) -> AnyView {
    let (id, old) = (old.as_ref().map(|rule| rule.id), old.map_or_else(blank, |rule| rule.settings()));
    let (kind, threshold) = match old.trigger {
        Trigger::Above { threshold, .. } => ("above", threshold.to_string()),
        Trigger::Below { threshold, .. } => ("below", threshold.to_string()),
        Trigger::Idle => ("idle", String::new()),
    };
    let [name, kind, metric, threshold, minutes, severity, labels, names] = [
        old.name,
        kind.to_owned(),
        old.trigger.metric().unwrap_or(Metric::Temperature).to_string(),
        if id.is_some() { threshold } else { String::new() },
        old.minutes.to_string(),
        old.severity.to_string(),
        lists::show_labels(&old.hosts.labels),
        old.hosts.names.join(", "),
    ]
    .map(RwSignal::new);
    let enabled = old.enabled;
    let rule = move || -> Result<NewRule, String> {
        let metric = metric.read().parse().unwrap_or(Metric::Temperature);
        let typed = threshold.read().trim().parse().ok().filter(|number: &f64| number.is_finite());
        let threshold = typed.ok_or("Give the threshold as a number, such as 85 or 0.5, with no unit.");
        Ok(NewRule {
            name: name.read().trim().to_owned(),
            trigger: match kind.read().as_str() {
                "above" => Trigger::Above { metric, threshold: threshold? },
                "below" => Trigger::Below { metric, threshold: threshold? },
                _ => Trigger::Idle,
            },
            minutes: minutes.read().trim().parse().map_err(|_| "Give a whole number of minutes.")?,
            severity: severity.read().parse().unwrap_or(Severity::Warning),
            hosts: HostSelector {
                names: lists::words_in(&names.read()).map(str::to_owned).collect(),
                labels: lists::parse_labels(&labels.read())?,
            },
            enabled,
        })
    };

    let (operation, close) = (Operation::new(), move |()| is_open.set(false));
    let submit = move || match (untrack(rule), id) {
        (Ok(rule), Some(id)) => operation.run_then(|client| client.put(format!("/rules/{id}"), rule), close),
        (Ok(rule), None) => operation.run_then(|client| client.submit("/rules".to_owned(), rule), close),
        (Err(mistake), _) => operation.refuse(mistake),
    };
    // It reads the whole fleet, so it is asked for by a click and not at each key.
    let previewed = RwSignal::new(None::<(NewRule, RulePreview)>);
    let count = move || match untrack(rule) {
        Ok(rule) => {
            let asked = rule.clone();
            let show = move |preview: RulePreview| previewed.set(Some((asked, preview)));
            operation.run_then(|client| client.post("/rules/preview".to_owned(), rule), show);
        }
        Err(mistake) => operation.refuse(mistake),
    };
    let preview = move || {
        let (asked, preview) = previewed.get()?;
        let rule = rule().ok()?;
        let is_current =
            (rule.trigger, rule.minutes, &rule.hosts) == (asked.trigger, asked.minutes, &asked.hosts);
        is_current.then(|| matches(rule.trigger, &preview))
    };

    let kinds = options([
        ("above", "A metric is above a threshold"),
        ("below", "A metric is below a threshold"),
        ("idle", "A GPU is claimed but idle"),
    ]);
    let severities = options(Severity::ALL.iter().map(|it| (it.as_str(), it.words())));
    let limit = move || {
        view! {
            <SelectField label="Metric" options=metrics() value=metric testid="rule-metric" />
            <Field label="Threshold, in the metric’s unit" value=threshold example="85" testid="rule-threshold" />
        }
    };
    view! {
        <Form operation submit="Save" testid="save-rule" on_submit=submit>
            <Field label="Name" value=name example="Running hot" testid="rule-name" />
            <SelectField label="When" options=kinds value=kind testid="rule-kind" />
            {show_if(move || *kind.read() != "idle", limit)}
            <Field label="For this many minutes" value=minutes kind="number" testid="rule-minutes" />
            <SelectField label="Severity" options=severities value=severity />
            <Field label="Only hosts with all of these labels, such as pool=new" value=labels example="Every host" suggestions=suggestions::LABELS optional=true />
            {suggestions::labels()}
            <Field label="And these hosts, by name" value=names example="gpu-01, gpu-02" optional=true />
            <div class="controls">{Button::new("See what matches now").testid("preview-rule").on_click(count)}</div>
            {preview}
        </Form>
    }
}

fn blank() -> NewRule {
    NewRule {
        name: String::new(),
        trigger: Trigger::Above { metric: Metric::Temperature, threshold: 0.0 },
        minutes: 10,
        severity: Severity::Warning,
        hosts: HostSelector::default(),
        enabled: true,
    }
}

fn metrics() -> Options {
    let label = |metric: &Metric| match metric.unit() {
        Unit::Count | Unit::Code => metric.label().to_owned(),
        unit => format!("{} ({unit})", metric.label()),
    };
    Metric::ALL.iter().map(|metric| (metric.to_string(), label(metric))).collect()
}

fn matches(trigger: Trigger, preview: &RulePreview) -> AnyView {
    let (matching, gpus) = (format::number(preview.matching), format::count(preview.gpus, "GPU"));
    let mut words = format!("Matching now: {matching} of {gpus}");
    if preview.matching > 0 {
        words += &format!(", on {}", format::count(preview.matching_hosts, "host"));
    }
    if preview.unread > 0 {
        words += &format!(". No fresh reading: {}", format::count(preview.unread, "GPU"));
    }
    let example = |found: &RuleMatch| {
        let gpu = links::link(url::gpu(&found.gpu), gpu_name(found.index, found.pci));
        view! { <div>{links::host(&found.host, found.simulated)}" "{gpu}": "{trigger.quantity(found.reading)}</div> }
    };
    view! {
        <div role="status" data-testid="rule-preview">
            <p><b>{words}"."</b></p>
            {preview.examples.iter().map(example).collect_view()}
        </div>
    }
}
