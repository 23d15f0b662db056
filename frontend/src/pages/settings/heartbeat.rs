//! The URL that is called for as long as alerts can be sent.

use gpuward_protocol::api::{Heartbeat, NewHeartbeat, Role};

use crate::data::{Operation, Query};
use crate::prelude::*;
use crate::ui::button::Destructive;
use crate::ui::flow::draw;
use crate::ui::form::{Field, Form, SelectField, options};
use crate::ui::layout::{Card, dim, facts, note, text};
use crate::ui::states::{loaded, notice, outcome};
use crate::ui::tags::Tone;
use crate::ui::time;

const PATH: &str = "/heartbeat";
const PERIODS: [(&str, &str); 3] =
    [("60", "Every minute"), ("300", "Every 5 minutes"), ("900", "Every 15 minutes")];

pub fn card() -> AnyView {
    let removal = Operation::new();
    let state = move |heartbeat: Memo<Heartbeat>| draw(heartbeat, move |heartbeat| state(heartbeat, removal));
    view! {
        <Card title="Heartbeat">
            {note("A dead server sends no alert. Give it a URL of a service that alerts when the calls stop. It is called \
                   only while the database and the alert workers are working.")}
            <div class="stack" data-testid="heartbeat">{loaded(Query::get(&[], || PATH.to_owned()), state)}</div>
            {outcome(removal)}
            {form()}
        </Card>
    }
}

fn state(heartbeat: &Heartbeat, operation: Operation) -> AnyView {
    let (Some(destination), Some(seconds)) = (&heartbeat.destination, heartbeat.every_seconds) else {
        return notice(Tone::Plain, "None is set, so nobody is told if this server dies.");
    };
    let question = "Stop the heartbeat? Its receiver will take this server to be dead.".to_owned();
    let stop = Destructive { label: "Stop it", role: Role::Administrator, question, operation };
    let known = vec![
        ("Calls", text(format!("{destination}, every {seconds} s"))),
        ("Last arrived", heartbeat.last_success_at.map_or_else(|| dim("Not yet"), time::ago)),
    ];
    view! {
        {heartbeat.last_error.as_ref().map(|error| notice(Tone::Bad, error))}
        {facts(known)}
        <p class="controls">{stop.deleting(PATH.to_owned())}</p>
    }
}

fn form() -> AnyView {
    let (operation, [url, seconds]) =
        (Operation::new(), ["", PERIODS[0].0].map(|text| RwSignal::new(text.to_owned())));
    let submit = move || {
        let body =
            NewHeartbeat { url: url.get_untracked(), every_seconds: seconds.get_untracked().parse().ok() };
        operation.run_then(|client| client.put(PATH.to_owned(), body), move |()| url.set(String::new()));
    };
    view! {
        <Form operation submit="Set the heartbeat" on_submit=submit testid="set-heartbeat">
            <Field label="Heartbeat’s URL" value=url kind="url" testid="heartbeat-url" />
            <SelectField label="How often" options=options(PERIODS) value=seconds />
        </Form>
    }
}
