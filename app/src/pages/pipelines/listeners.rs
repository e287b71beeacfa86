//! The keys of origins whose rows are events, which a job's pipeline and a gateway share.

use heddle_model::SourceKind;
use leptos::prelude::*;

use crate::form::{Draft, Select, Text, choices};

/// They say how values are read, and so apply to any event.
pub const VALUE_KEYS: [&str; 3] = ["decimal", "date_order", "types"];

#[component]
pub fn EventFormat(from: Draft) -> impl IntoView {
    view! { <Select at=from.at("format", "Format") blank="JSON" default="json" choices=|| choices(&[("lines", "Plain text")])/> }
}

/// Shows nothing for a source that is no broker.
#[component]
pub fn Broker(from: Draft, kind: Memo<Option<SourceKind>>) -> impl IntoView {
    let is = move |wanted| move || kind.get() == Some(wanted);
    view! {
        <Show when=is(SourceKind::Mqtt)>
            <Text
                at=from.at("topic", "Topic") code=true placeholder="plant/+/alarms"
                hint="`+` stands for one level, and a last `#` for the rest."
            />
        </Show>
        <Show when=is(SourceKind::Nats)>
            <div class="fields">
                <Text at=from.at("stream", "Stream") code=true placeholder="ORDERS"/>
                <Text at=from.at("subject", "Subject") code=true placeholder="All" hint="Such as `orders.>`."/>
            </div>
        </Show>
        <Show when=move || is(SourceKind::Mqtt)() || is(SourceKind::Nats)()>
            <Text
                at=from.at("consumer", "Consumer") code=true placeholder="Automatic"
                hint="The name under which the broker remembers what it has delivered."
            />
            <EventFormat from/>
        </Show>
    }
}

/// For a pipeline without a data source.
#[component]
pub fn Port(from: Draft) -> impl IntoView {
    let is_http = move || from.text("listen").starts_with("http://");
    view! {
        <Text
            at=from.at("listen", "Listen On") code=true placeholder="Nowhere: a gateway feeds it"
            hint="For a job: `0.0.0.0:5140` takes TCP lines on the collector, and `http://0.0.0.0:8080` takes POSTs."
        />
        <Show when=is_http>
            <Text
                at=from.at("token", "Token") code=true placeholder="${SENDER_TOKEN}"
                hint="The environment variable that holds the senders' bearer token."
            />
        </Show>
        <Show when=move || !from.get("listen").is_null() && !is_http()><EventFormat from/></Show>
    }
}
