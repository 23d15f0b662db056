//! One channel's delivery log.

use gpuward_protocol::api::{Change, ChannelKind, Delivery, DeliveryState, Retried};

use crate::data::{List, Operation};
use crate::pages::FEW_ROWS;
use crate::prelude::*;
use crate::text::{Words, format};
use crate::ui::button::Button;
use crate::ui::flow::{rows, show_if};
use crate::ui::form::checkbox;
use crate::ui::layout::text;
use crate::ui::states::{listed, outcome};
use crate::ui::table::Columns;
use crate::ui::{links, tags, time};

const COLUMNS: Columns<7> =
    Columns(["Time (UTC)", "Notice", "State", "Attempts", "Next attempt", "Last error", ""]);

pub fn log(channel: i64, kind: ChannelKind) -> AnyView {
    let (operation, only_abandoned, retried) = (Operation::new(), RwSignal::new(false), RwSignal::new(None));
    let list = List::<Delivery>::get(&[Change::Incidents], FEW_ROWS, move || {
        format!(
            "/channels/{channel}/deliveries{}",
            if only_abandoned.get() { "?state=abandoned" } else { "" }
        )
    });
    let is_stuck = move |delivery: &Delivery| {
        kind != ChannelKind::PowerCycle
            && matches!(delivery.state, DeliveryState::Pending | DeliveryState::Abandoned)
            && delivery.last_error.is_some()
    };
    let row = move |delivery: &Delivery| {
        let path = format!("/deliveries/{}/retry", delivery.id);
        let retry = move || operation.run(|client| client.command(path.clone()));
        let subject = delivery.incident_id.map(links::incident).or_else(|| delivery.host.as_ref().map(text));
        COLUMNS.row([
            time::moment(delivery.created_at),
            (subject, " ", delivery.kind.words()).into_any(),
            tags::delivery_state(delivery.state),
            text(delivery.attempts),
            delivery.next_attempt_at.map(time::moment).into_any(),
            delivery.last_error.clone().into_any(),
            is_stuck(delivery).then(|| Button::new("Retry").testid("retry").on_click(retry)).into_any(),
        ])
    };
    let retry_all = move || {
        Button::new("Retry all").running(operation).on_click(move || {
            let show = move |Retried { deliveries }| retried.set(Some(deliveries));
            operation.run_then(|client| client.post(format!("/channels/{channel}/retry"), ()), show);
        })
    };
    let table = move || COLUMNS.table(rows(list, |delivery| delivery.id.to_string(), row));
    view! {
        <p class="controls">
            {checkbox("Only those given up", only_abandoned)}
            {show_if(move || list.items().iter().any(is_stuck), retry_all)}
            <small role="status">
                {move || retried.get().map(|count| format!("Retried {}.", format::count(count, "notice")))}
            </small>
        </p>
        {outcome(operation)}
        {listed(list, "There is none from the last 30 days.", table)}
    }
}
