//! The pages that need no login: signing in, setting up the administrator, and the demo's link.

use heddle_model::{Login, Problem, ProblemDocument, Session, Setup};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use serde_json::json;

use crate::api::{self, Reply};
use crate::components::{Failure, Header, Loading, Logo, Task};
use crate::form::{Draft, Entry, Text, focus_soon};
use crate::navigation::Navigator;
use crate::session::{self, Access};

/// A link's token follows a `#`, which keeps it out of the logs of proxies.
fn link_token() -> String {
    location().hash().unwrap_or_default().trim_start_matches('#').to_owned()
}

fn required(draft: Draft, key: &str) -> Option<Problem> {
    draft.text(key).is_empty().then(|| Problem::error(key, "is required"))
}

#[component]
fn Door(title: &'static str, children: Children) -> impl IntoView {
    view! { <main class="door"><Logo/><div class="card"><Header title/>{children()}</div></main> }
}

#[component]
pub fn LoginPage() -> impl IntoView {
    let (draft, task) = (Draft::new(json!({})), Task::new());
    let failure = RwSignal::new(None::<ProblemDocument>);
    let check =
        move || draft.found.set(["user", "password"].into_iter().filter_map(|key| required(draft, key)).collect());
    Effect::new(check);
    let sign_in = move |event: SubmitEvent| {
        event.prevent_default();
        check();
        if draft.submit() {
            failure.set(None);
            let login = Login { user: draft.text("user"), password: draft.text("password") };
            task.run(api::sign_in(login), move |reply| {
                reply.map_or_else(|problem| failure.set(Some(problem)), session::opened)
            });
        }
    };
    let has_expired = untrack(session::access) == Access::Expired;
    focus_soon("#field-user:not(form:focus-within *)".to_owned());
    view! {
        <Door title="Sign in">
            <Show when=move || has_expired>
                <p class="note info">"Your login has ended. Sign in to go on where you were."</p>
            </Show>
            {move || failure.get().map(|problem| view! { <Failure problem/> })}
            <form novalidate on:submit=sign_in>
                <Text at=draft.at("user", "User name") autocomplete="username"/>
                <Text at=draft.at("password", "Password") entry=Entry::Verbatim autocomplete="current-password"/>
                <button class="primary" aria-disabled=move || task.aria_busy()>"Sign in"</button>
            </form>
            <p class="soft">
                "No account yet? A fresh server prints a setup link when it starts. "
                <code>"heddle serve --reset-admin"</code>" prints a new one."
            </p>
        </Door>
    }
}

fn enter(navigator: Navigator, session: Session) {
    session::opened(session);
    navigator.replace("");
}

#[component]
pub fn SetupPage() -> impl IntoView {
    let (draft, task, navigator) = (Draft::new(json!({ "user": "admin" })), Task::new(), Navigator::get());
    let failure = RwSignal::new(None::<ProblemDocument>);
    let check = move || {
        let is_short = draft.text("password").chars().count() < Setup::MIN_PASSWORD_CHARS;
        let problems = [
            required(draft, "user"),
            is_short.then(|| {
                Problem::error("password", format!("needs at least {} characters", Setup::MIN_PASSWORD_CHARS))
            }),
            (draft.text("password") != draft.text("again")).then(|| Problem::error("again", "is not the same yet")),
        ];
        draft.found.set(problems.into_iter().flatten().collect());
    };
    Effect::new(check);
    let answered = move |reply: Reply<Session>| match reply {
        Ok(session) => enter(navigator, session),
        Err(problem) => {
            draft.refused.set(problem.errors.clone());
            failure.set(Some(problem));
        }
    };
    let set_up = move |event: SubmitEvent| {
        event.prevent_default();
        check();
        if draft.submit() {
            let setup = Setup { token: link_token(), user: draft.text("user"), password: draft.text("password") };
            task.run(api::set_up(setup), answered);
        }
    };
    view! {
        <Door title="Set up the administrator">
            {move || failure.get().map(|problem| view! { <Failure problem/> })}
            <form novalidate on:submit=set_up>
                <Text at=draft.at("user", "User name") autocomplete="username"/>
                <Text
                    at=draft.at("password", "Password") entry=Entry::Verbatim autocomplete="new-password"
                    hint=format!("{} characters or more.", Setup::MIN_PASSWORD_CHARS)
                />
                <Text at=draft.at("again", "Password again") entry=Entry::Verbatim autocomplete="new-password"/>
                <button class="primary" aria-disabled=move || task.aria_busy()>"Create the administrator"</button>
            </form>
            <p class="soft">"This link works once. Done that already? "<a href="./">"Sign in"</a></p>
        </Door>
    }
}

#[component]
pub fn WelcomePage() -> impl IntoView {
    let (navigator, failure) = (Navigator::get(), RwSignal::new(None::<ProblemDocument>));
    Task::new().run(
        api::sign_in(Login { user: "demo".to_owned(), password: link_token() }),
        move |reply| match reply {
            Ok(session) => enter(navigator, session),
            Err(problem) => failure.set(Some(problem)),
        },
    );
    let outcome = move || match failure.get() {
        None => view! { <Loading/> }.into_any(),
        Some(problem) => view! {
            <Failure problem/>
            <p class="soft">
                "Open the link that "<code>"heddle demo"</code>" printed last, or "<a href="./">"sign in"</a>"."
            </p>
        }
        .into_any(),
    };
    view! { <Door title="Welcome to the demo">{outcome}</Door> }
}
