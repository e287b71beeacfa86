//! Notifiers, and the alerts that they tell of.

use heddle_model::{Alert, AlertKind, Config, Kind, NotifierKind, NotifierStatus};
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::api;
use crate::components::*;
use crate::form::{Editor, EditorFrame, Entry, NameField, Names, Pairs, Select, Test, Text, choices, set_key};
use crate::format::counted;
use crate::live::Live;
use crate::navigation::Query;
use crate::timing::throttled;

const FORMATS: [(&str, &str); 5] = [
    ("generic", "Generic"),
    ("slack", "Slack"),
    ("teams", "Microsoft Teams"),
    ("discord", "Discord"),
    ("google_chat", "Google Chat"),
];

/// Alerts and deliveries are not in the live feed, and follow their causes by some seconds.
fn now_and_then() -> Trigger {
    let live = Live::get();
    throttled(3_000, move || _ = live.now())
}

#[component]
pub fn NotifiersPage() -> impl IntoView {
    let (live, tick) = (Live::get(), now_and_then());
    let notifier = move |name: &str| live.config(|config| config.notifiers.get(name).cloned());
    let is_email = move |name: &str| notifier(name).is_some_and(|one| one.kind == NotifierKind::Email);
    let events = move |name: &str| {
        let on = Vec::from_iter(notifier(name).into_iter().flat_map(|one| one.on).map(AlertKind::name));
        if on.is_empty() { "Everything".to_owned() } else { on.join(", ") }
    };
    let columns = vec![
        Column::new("Name", |name| link(Kind::Notifiers, name)).by_name(),
        Column::text("Kind", move |name| if is_email(name) { "Email" } else { "Webhook" }.to_owned()),
        Column::text("Tells of", events),
        Column::fixed("Delivery", |name| view! { <Delivery name=name.to_owned()/> }.into_any()),
    ];
    let alerts = fetch(move || {
        tick.track();
        api::alerts()
    });
    let line = move |alert: &Alert| {
        let (since, told) =
            (alert.since, if alert.told.is_empty() { "no notifier".to_owned() } else { alert.told.join(", ") });
        view! {
            <li>
                <a href=alert.page.clone()>{alert.name.clone()}</a><code>{alert.event.name()}</code>
                <span class="end">{soft(format!("for {told}, began"))}{move || ago(since, live.now())}</span>
                <p class="detail soft">{sentence(&alert.message)}</p>
            </li>
        }
    };
    let open = alerts.view(move |page| match page.items.is_empty() {
        true => empty("Nothing is wrong."),
        false => view! { <ul class="lines">{page.items.iter().map(line).collect_view()}</ul> }.into_any(),
    });
    view! {
        <div class="page">
            <Header title="Notifiers"><div class="actions">{new_link(Kind::Notifiers, "New notifier")}</div></Header>
            <Card>
                <List
                    label="Notifiers" rows=move || live.names(Kind::Notifiers) columns query=Query::url()
                    none="There is no notifier yet. One sends an email or calls a webhook when something goes wrong, and when it is over."
                />
            </Card>
            <Card title="Open alerts">{open}</Card>
        </div>
    }
}

#[component]
fn Delivery(name: String, #[prop(optional)] with_cause: bool) -> impl IntoView {
    let (live, tick) = (Live::get(), now_and_then());
    let status = fetch(move || {
        tick.track();
        api::notifier_status(name.clone())
    });
    move || {
        status.with(|NotifierStatus { queued, delivered_at, error }| match (error, delivered_at) {
            (Some(error), _) => {
                let words = format!(
                    " {} waiting{}",
                    counted(*queued, "notice"),
                    if with_cause { format!(": {error}") } else { String::new() }
                );
                view! { {pill("bad", "✕", "Failing")}{soft(words)} }.into_any()
            }
            (None, Some(time)) => view! { {pill("ok", "✓", "Delivered")}" "{ago(*time, live.now())} }.into_any(),
            (None, None) => soft("Nothing sent since the server started"),
        })
    }
}

fn tidy(_: &Config, notifier: &mut Value) {
    let others: &[&str] = if notifier["kind"] == "email" { &["headers", "format"] } else { &["from", "to"] };
    others.iter().for_each(|key| set_key(notifier, key, Value::Null));
}

pub fn notifier_page(name: String) -> impl IntoView {
    let Some(editor) = Editor::open(Kind::Notifiers, name, json!({"kind": "email"}), tidy) else {
        return view! { <div class="page"><Missing what="notifier" back="notifiers"/></div> }.into_any();
    };
    let (draft, is_email) = (editor.draft, move || editor.draft.text("kind") == "email");
    let webhook = move || {
        view! {
            <Text
                at=draft.at("url", "URL") code=true placeholder="https://chat.example.com/hooks/…"
                hint="It gets a POST of JSON. Its path is stored encrypted and never shown again."
            />
            <Select
                at=draft.at("format", "Format") blank="By the URL's host" choices=|| choices(&FORMATS)
                hint="Slack, Teams, Discord and Google Chat are known by their hosts. Any other gets the generic body."
            />
            <Pairs at=draft.at("headers", "Headers") noun="header" hint="Values are stored encrypted and never shown again."/>
        }
    };
    let status = move || {
        (!editor.is_new).then(|| view! { <span><Delivery name=editor.name.get_untracked() with_cause=true/></span> })
    };
    view! {
        <EditorFrame editor status>
            <div class="columns halves">
                <Card title="Where to">
                    <NameField editor/>
                    <Select at=draft.at("kind", "Kind") choices=|| choices(&[("email", "Email"), ("webhook", "Webhook")])/>
                    <Show when=is_email fallback=webhook>
                        <Text
                            at=draft.at("url", "Mail Server") code=true placeholder="smtp://user:password@mail.example.com:587"
                            hint="`smtp://` uses STARTTLS where it is offered, and `smtps://` uses TLS from the start."
                        />
                        <Text at=draft.at("from", "From") placeholder="heddle@example.com"/>
                        <Text at=draft.at("to", "To") entry=Entry::Words placeholder="ops@example.com" hint="Several with commas."/>
                    </Show>
                    <Test editor label="Send a test" success="Sent"/>
                </Card>
                <Card title="What it tells of">
                    <Names
                        at=draft.at("on", "Events") among=|| AlertKind::ALL.map(|kind| kind.name().to_owned()).to_vec()
                        hint="Blank means all. Each is told once when it begins, and once when it is over."
                    />
                    <Text
                        at=draft.at("only", "Only For") entry=Entry::Words placeholder="Everything"
                        hint="Names of triggers, pipelines, collectors, jobs and gateways, with commas."
                    />
                </Card>
            </div>
        </EditorFrame>
    }
    .into_any()
}
