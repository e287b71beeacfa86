//! The user's own role and password.

use heddle_model::{Role, Setup};
use leptos::prelude::*;
use serde_json::json;

use crate::components::{Card, Header, Prompts, empty};
use crate::form::{Draft, Entry, SmallForm, Text};
use crate::format::capitalised;
use crate::{api, session};

pub fn what_it_may(role: Role) -> &'static str {
    match role {
        Role::Viewer => "Sees the configuration, runs and data, and changes nothing.",
        Role::Operator => "Runs things, and edits pipelines, triggers, jobs and gateways, unless they run a command.",
        Role::Administrator => {
            "Does everything, and alone edits data sources, commands, notifiers, settings, users and tokens."
        }
    }
}

/// For the key `password`.
#[component]
pub fn PasswordField(draft: Draft, label: &'static str, #[prop(optional)] more: &'static str) -> impl IntoView {
    let hint = format!("{} characters or more. {more}", Setup::MIN_PASSWORD_CHARS);
    view! { <Text at=draft.at("password", label) entry=Entry::Verbatim autocomplete="new-password" hint/> }
}

#[component]
pub fn AccountPage() -> impl IntoView {
    let (form, prompts) = (SmallForm::new(json!({})), Prompts::get());
    let draft = form.draft;
    let change = move || {
        let typed = json!({"current": draft.text("current"), "password": draft.text("password")});
        form.send(api::change_password(typed), move |_| {
            draft.value.set(json!({}));
            prompts.tell("Your password is changed, and your other logins have ended.".to_owned());
        });
    };
    let fields = view! {
        <Text at=draft.at("current", "Current Password") entry=Entry::Verbatim autocomplete="current-password"/>
        <PasswordField draft label="New Password"/>
    };
    untrack(session::current).map(|own| {
        let role = own.role.unwrap_or(Role::Viewer);
        let password = match own.has_password {
            true => form.view("Change password", change, fields.into_any()),
            false => empty("You sign in without a password of Heddle's."),
        };
        view! {
            <div class="page">
                <Header title=own.user/>
                <div class="columns halves">
                    <Card title="Role"><strong>{capitalised(role.name())}</strong><p class="soft">{what_it_may(role)}</p></Card>
                    <Card title="Password">{password}</Card>
                </div>
            </div>
        }
    })
}
