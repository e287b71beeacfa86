//! How Heddle proves itself to an HTTP source.

use heddle_model::AuthKind;
use leptos::prelude::*;
use serde_json::Value;

use crate::form::{Draft, Entry, Select, Text, choices, set_key};

const KINDS: &[(&str, &str)] =
    &[("basic", "User and password"), ("bearer", "Bearer token"), ("oauth", "OAuth 2 client credentials")];
const SECRET: &str = "Stored encrypted and never shown again. `${NAME}` reads the server's environment instead.";

fn keys_of(kind: Value) -> &'static [&'static str] {
    serde_json::from_value(kind).map(AuthKind::keys).unwrap_or_default()
}

pub fn tidy(source: &mut Value) {
    let own = keys_of(source["auth"]["kind"].clone());
    for key in AuthKind::ALL.iter().flat_map(|kind| kind.keys()).filter(|key| !own.contains(key)) {
        set_key(source, &format!("auth.{key}"), Value::Null);
    }
}

#[component]
pub fn Login(draft: Draft) -> impl IntoView {
    let takes = move |key: &'static str| move || keys_of(draft.get("kind")).contains(&key);
    view! {
        <Select at=draft.at("kind", "Login") blank="None" choices=|| choices(KINDS)/>
        <Show when=takes("user")>
            <Text at=draft.at("user", "User") code=true/>
            <Text at=draft.at("password", "Password") entry=Entry::Verbatim code=true hint=SECRET/>
        </Show>
        <Show when=takes("token")><Text at=draft.at("token", "Token") code=true hint=SECRET/></Show>
        <Show when=takes("token_url")>
            <Text at=draft.at("token_url", "Token URL") code=true placeholder="https://example.com/oauth/token"/>
            <div class="fields">
                <Text at=draft.at("client_id", "Client ID") code=true/>
                <Text at=draft.at("scope", "Scope") code=true placeholder="Optional"/>
            </div>
            <Text at=draft.at("client_secret", "Client Secret") code=true hint=SECRET/>
        </Show>
    }
}
