//! Tokens for programs: making them, and revoking them.

use heddle_model::{IssuedToken, Scope, Token};
use leptos::prelude::*;
use serde_json::json;

use crate::api;
use crate::components::*;
use crate::form::{Checkbox, SmallForm, Text, focus_soon};
use crate::live::Live;
use crate::navigation::{Query, server_url};

fn purpose(scope: Scope) -> &'static str {
    match scope {
        Scope::Read => "See the configuration, runs and data.",
        Scope::Metrics => "Scrape `/metrics`.",
        Scope::Run => "Start and stop runs, jobs and gateways. To follow a run it needs `read` too.",
        Scope::Edit => "Edit what an operator may, also with `heddle apply`.",
        Scope::Events => "Post events to any HTTP gateway.",
        Scope::Topology => "Send bulks to the topology.",
        Scope::Collect => "Connect as any collector, and so get the secrets of their pipelines.",
        Scope::Admin => "Everything.",
    }
}

#[component]
pub fn TokensPage() -> impl IntoView {
    let (live, tokens, task, prompts) = (Live::get(), fetch(api::tokens), Task::new(), Prompts::get());
    let token = move |name: &str| tokens.with(|all| all.iter().find(|token| token.name == name).cloned()).flatten();
    let revoke = move |name: &str| {
        let (name, label) = (StoredValue::new(name.to_owned()), format!("Revoke {name}"));
        let on_yes =
            Callback::new(move |()| task.attempt(api::delete_token(name.get_value()), move |()| tokens.refresh()));
        let ask = move |_| {
            let title = format!("Revoke the token {}?", name.get_value());
            prompts.ask(Question {
                title,
                consequence: "Whatever uses it is locked out at once.",
                yes: "Revoke",
                no: "Keep it",
                on_yes,
            });
        };
        view! { <button type="button" aria-label=label on:click=ask>"Revoke"</button> }.into_any()
    };
    let list = move || {
        let scopes = |token: Token| Vec::from_iter(token.scopes.into_iter().map(Scope::name)).join(", ");
        let expiry = move |name: &str| match token(name).and_then(|token| token.expires_at) {
            Some(time) if time <= live.now() => pill("warn", "■", "Expired"),
            Some(time) => ago(time, live.now()),
            None => soft("Never"),
        };
        let columns = vec![
            Column::text("Name", str::to_owned).class("named"),
            Column::text("Scopes", move |name| token(name).map(scopes).unwrap_or_default()),
            Column::text("Made by", move |name| token(name).map(|token| token.created_by).unwrap_or_default()),
            Column::new("Expires", expiry),
            Column::fixed("Revoke", revoke),
        ];
        let rows = move || tokens.with(|all| all.iter().map(|token| token.name.clone()).collect()).unwrap_or_default();
        let none = "There is no token yet. A token lets a script or the command line do some things, and no others.";
        view! { <List label="Tokens" rows columns query=Query::url() none/> }.into_any()
    };
    view! {
        <div class="page">
            <Header title="Tokens"/>
            <div class="columns wide-first"><Card>{tokens.once_loaded(list)}</Card><div data-for="administrator"><NewToken tokens/></div></div>
        </div>
    }
}

#[component]
fn NewToken(tokens: Remote<Vec<Token>>) -> impl IntoView {
    let (form, issued) = (SmallForm::new(json!({})), RwSignal::new(None::<String>));
    let draft = form.draft;
    let make = move || {
        let scopes =
            Vec::from_iter(Scope::ALL.into_iter().filter(|scope| draft.inside("scopes").get(scope.name()) == true));
        let typed = json!({"name": draft.text("name"), "scopes": scopes, "expires_after": draft.get("expires_after")});
        form.send(api::add_token(typed), move |IssuedToken { token }| {
            issued.set(Some(format!("export HEDDLE_URL={} HEDDLE_TOKEN={token}", shell_word(&server_url()))));
            draft.value.set(json!({}));
            tokens.refresh();
            focus_soon(".command button".to_owned());
        });
    };
    let checkbox = move |scope: Scope| view! { <Checkbox at=draft.inside("scopes").at(scope.name(), scope.name()) hint=purpose(scope)/> };
    let lacks_scopes = move || draft.refused.read().iter().any(|problem| problem.key == "scopes");
    let fields = view! {
        <Text at=draft.at("name", "Name") hint="What will use it, such as `prometheus`."/>
        <fieldset class="field">
            <legend>"Scopes"</legend>
            {Scope::ALL.map(checkbox)}
            <Show when=lacks_scopes><p class="error" role="alert">"Choose at least one."</p></Show>
        </fieldset>
        <Text at=draft.at("expires_after", "Expires After") placeholder="Never" hint="Such as `90d`."/>
    };
    view! {
        <Card title="New token">
            {move || issued.get().map(|text| view! { <Command text purpose="For the command line, or as a bearer token."/> })}
            {form.view("Make token", make, fields.into_any())}
        </Card>
    }
}
