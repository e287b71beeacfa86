//! The pages that need no login: signing in, setting up the administrator, and the demo's link.

use heddle_model::{Login, Problem, ProblemDocument, Session, Setup};
use leptos::prelude::*;
use serde_json::json;

use super::admin::PasswordField;
use crate::api;
use crate::components::{Failure, Header, Loading, Logo, Task, fetch};
use crate::form::{Draft, Entry, SmallForm, Text, focus_soon};
use crate::navigation::{Navigator, Query, with_query};
use crate::session::{self, Access};

/// A link's token follows a `#`, which keeps it out of the logs of proxies.
fn link_token() -> String {
    location().hash().unwrap_or_default().trim_start_matches('#').to_owned()
}

fn required(draft: Draft, key: &str) -> Option<Problem> {
    draft.text(key).is_empty().then(|| Problem::error(key, "is required"))
}

#[component]
fn AuthPage(title: &'static str, children: Children) -> impl IntoView {
    view! { <main class="auth"><Logo/><div class="card"><Header title/>{children()}</div></main> }
}

#[component]
pub fn LoginPage() -> impl IntoView {
    let form = SmallForm::new(json!({}));
    let draft = form.draft;
    let check =
        move || draft.found.set(["user", "password"].into_iter().filter_map(|key| required(draft, key)).collect());
    Effect::new(check);
    let sign_in = move || {
        check();
        form.send(api::sign_in(Login { user: draft.text("user"), password: draft.text("password") }), session::opened);
    };
    let fields = view! {
        <Text at=draft.at("user", "User name") autocomplete="username"/>
        <Text at=draft.at("password", "Password") entry=Entry::Verbatim autocomplete="current-password"/>
    };
    let has_expired = untrack(session::access) == Access::Expired;
    focus_soon("#field-user:not(form:focus-within *)".to_owned());
    view! {
        <AuthPage title="Sign in">
            <Show when=move || has_expired>
                <p class="note info">"Your login has ended. Sign in to go on where you were."</p>
            </Show>
            <SingleSignOn/>
            {form.view("Sign in", sign_in, fields.into_any())}
            <p class="soft">
                "No account yet? Ask an administrator. A fresh server prints a setup link when it starts, and "
                <code>"heddle serve --reset-admin"</code>" prints a new one."
            </p>
        </AuthPage>
    }
}

#[component]
fn SingleSignOn() -> impl IntoView {
    let (options, navigator, query) = (fetch(api::sign_in_options), Navigator::get(), Query::url());
    let failure = move || match query.get("sso").as_str() {
        "" => None,
        "no_role" => Some("You are in no group that may use Heddle. Ask an administrator."),
        "groups" => Some("The provider does not say which groups you are in, perhaps too many. Ask an administrator."),
        "name" => Some("Another user here has your name, or it cannot be used. Ask an administrator."),
        _ => Some("The single sign-on has failed; the server's log says why."),
    };
    let href = move || api::url(&with_query("sso/start", &[("page", navigator.path())]));
    view! {
        <Show when=move || options.with(|options| options.single_sign_on) == Some(true)>
            {move || failure().map(|why| view! { <p class="note bad" role="alert">{why}</p> })}
            <a class="button wide" rel="external" href=href>"Use single sign-on"</a>
        </Show>
    }
}

fn enter(navigator: Navigator, session: Session) {
    session::opened(session);
    navigator.replace("");
}

#[component]
pub fn SetupPage() -> impl IntoView {
    let (form, navigator) = (SmallForm::new(json!({ "user": "admin" })), Navigator::get());
    let draft = form.draft;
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
    let set_up = move || {
        check();
        let setup = Setup { token: link_token(), user: draft.text("user"), password: draft.text("password") };
        form.send(api::set_up(setup), move |session| enter(navigator, session));
    };
    let fields = view! {
        <Text at=draft.at("user", "User name") autocomplete="username"/>
        <PasswordField draft label="Password"/>
        <Text at=draft.at("again", "Password again") entry=Entry::Verbatim autocomplete="new-password"/>
    };
    view! {
        <AuthPage title="Set up the administrator">
            {form.view("Create the administrator", set_up, fields.into_any())}
            <p class="soft">"This link works once. Done that already? "<a href="./">"Sign in"</a></p>
        </AuthPage>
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
    view! { <AuthPage title="Welcome to the demo">{outcome}</AuthPage> }
}
