//! Users: adding them, and changing their roles and passwords.

use heddle_model::{Problem, ProblemDocument, Role, User};
use leptos::prelude::*;
use serde_json::json;

use super::account::{PasswordField, what_it_may};
use crate::api;
use crate::components::*;
use crate::form::{Draft, Select, SmallForm, Text, focus_soon};
use crate::format::capitalised;
use crate::live::Live;
use crate::navigation::Query;

type Users = Remote<Vec<User>>;

#[component]
pub fn UsersPage() -> impl IntoView {
    let (live, users, chosen) = (Live::get(), fetch(api::users), RwSignal::new(None::<String>));
    let user = move |name: &str| users.with(|all| all.iter().find(|user| user.name == name).cloned()).flatten();
    let seen = move |name: &str| user(name).and_then(|user| user.signed_in_at);
    let edit = move |name: &str| {
        let (name, label) = (name.to_owned(), format!("Edit {name}"));
        let open = move |_| {
            chosen.set(Some(name.clone()));
            focus_soon(".chosen :is(select, button)".to_owned());
        };
        view! { <button type="button" aria-label=label on:click=open>"Edit"</button> }.into_any()
    };
    let list = move || {
        let way = move |name: &str| {
            if user(name).is_some_and(|user| user.single_sign_on) { "Single sign-on" } else { "Password" }
        };
        let columns = vec![
            Column::text("Name", str::to_owned).class("named"),
            Column::text("Role", move |name| user(name).map(|user| capitalised(user.role.name())).unwrap_or_default()),
            Column::text("Signs in with", move |name| way(name).to_owned()),
            Column::new("Last sign-in", move |name| {
                seen(name).map_or_else(|| soft("Never"), |time| ago(time, live.now()))
            })
            .by_number(move |name| seen(name).map_or(0, |time| time.0)),
            Column::fixed("Edit", edit),
        ];
        let rows = move || users.with(|all| all.iter().map(|user| user.name.clone()).collect()).unwrap_or_default();
        view! { <List label="Users" rows columns query=Query::url() none="There is no user yet."/> }.into_any()
    };
    let side = move |name: Option<String>| match name.and_then(|name| user(&name)) {
        Some(user) => view! { <div class="chosen"><EditUser user users chosen/></div> }.into_any(),
        None => view! { <div data-for="administrator"><NewUser users/></div> }.into_any(),
    };
    view! {
        <div class="page">
            <Header title="Users"/>
            <div class="columns wide-first"><Card>{users.once_loaded(list)}</Card>{keyed(move || chosen.get(), side)}</div>
        </div>
    }
}

#[component]
fn RoleField(draft: Draft) -> impl IntoView {
    let role = move || Role::ALL.into_iter().find(|role| role.name() == draft.text("role"));
    let roles = || Role::ALL.map(|role| (role.name().to_owned(), capitalised(role.name()))).to_vec();
    let hint = Signal::derive(move || role().map(what_it_may).unwrap_or_default().to_owned());
    view! { <Select at=draft.at("role", "Role") choices=roles hint/> }
}

#[component]
fn NewUser(users: Users) -> impl IntoView {
    let fresh = || json!({"role": Role::Viewer});
    let (form, prompts) = (SmallForm::new(fresh()), Prompts::get());
    let draft = form.draft;
    let check = move || {
        draft.found.set(Vec::from_iter(draft.text("name").is_empty().then(|| Problem::error("name", "is required"))))
    };
    Effect::new(check);
    let add = move || {
        check();
        let typed = json!({"role": draft.get("role"), "password": draft.get("password")});
        form.send(api::save_user(draft.text("name"), typed, None), move |user| {
            prompts.tell(format!("Added {}.", user.name));
            draft.value.set(fresh());
            users.refresh();
        });
    };
    let fields = view! {
        <Text at=draft.at("name", "Name")/>
        <RoleField draft/>
        <PasswordField draft label="Password" more="The user can change it."/>
    };
    view! { <Card title="New user">{form.view("Add user", add, fields.into_any())}</Card> }
}

#[component]
fn EditUser(user: User, users: Users, chosen: RwSignal<Option<String>>) -> impl IntoView {
    let (form, prompts, task) = (SmallForm::new(json!({"role": user.role})), Prompts::get(), Task::new());
    let (draft, name) = (form.draft, StoredValue::new(user.name.clone()));
    let done = move |what: &str| {
        prompts.tell(format!("{what} {}.", name.get_value()));
        users.refresh();
        chosen.set(None);
    };
    // The user as the form found them. After a conflict it catches up, and keeps what has been typed.
    let (base, is_stale) = (StoredValue::new(user.clone()), RwSignal::new(false));
    Effect::new(move || {
        let User { name, role, version, .. } = base.get_value();
        let is_newer = |user: &&User| user.name == name && user.version != version;
        if let Some(newer) = users.with(|all| all.iter().find(is_newer).cloned()).flatten().filter(|_| is_stale.get()) {
            draft.value.update(|typed| {
                if typed["role"] == role.name() {
                    typed["role"] = json!(newer.role);
                }
            });
            base.set_value(newer);
            is_stale.set(false);
        }
    });
    let save = move || {
        let request = api::save_user(name.get_value(), draft.value.get(), Some(base.get_value().version));
        let catch_up = move |problem: &ProblemDocument| {
            if problem.status == 412 && is_stale.try_set(true).is_none() {
                users.refresh();
            }
        };
        form.send(async move { request.await.inspect_err(catch_up) }, move |_| done("Saved"));
    };
    let end_logins = move |_| task.attempt(api::end_sessions(name.get_value()), move |()| done("Ended the logins of"));
    let on_yes = Callback::new(move |()| task.attempt(api::delete_user(name.get_value()), move |()| done("Deleted")));
    let consequence = match user.single_sign_on {
        true => "Their logins end. They can come back for as long as the provider gives them a role.",
        false => "Their logins end. The tokens that they have made stay.",
    };
    let ask = move |_| {
        let title = format!("Delete the user {}?", name.get_value());
        prompts.ask(Question { title, consequence, yes: "Delete", no: "Keep them", on_yes });
    };
    let fields =
        view! { <RoleField draft/><PasswordField draft label="New Password" more="Blank keeps the one they have."/> };
    let keys = match user.single_sign_on {
        true => empty("The provider of single sign-on sets this user's role at each sign-in."),
        false => form.view("Save", save, fields.into_any()),
    };
    view! {
        <Card title="User" aside=user.name>
            {keys}
            <div class="actions beneath">
                <button type="button" class="quiet" on:click=move |_| chosen.set(None)>"Close"</button>
                <button type="button" on:click=end_logins>"End their logins"</button>
                <button type="button" on:click=ask>"Delete"</button>
            </div>
        </Card>
    }
}
