//! The frame around the pages: signing in, the menu and the routes.

use heddle_model::Role;
use leptos::html::Main;
use leptos::prelude::*;
use leptos_router::components::{FlatRoutes, Route, Router};
use leptos_router::hooks::use_params_map;
use leptos_router::path;
use wasm_bindgen::JsCast;
use web_sys::HtmlDialogElement;

use crate::api;
use crate::components::{Failure, Loading, Logo, Missing, Prompts, TROUBLES, Task, fetch, keyed};
use crate::format::count;
use crate::live::{Connection, Live};
use crate::navigation::{LeaveGuard, MENU, Navigator, base_path, is_offered};
use crate::pages::{
    admin, auth, collectors, gateways, jobs, notifiers, overview, pipelines, runs, settings, sources, topology,
    triggers, troubles, warehouse,
};
use crate::palette::Palette;
use crate::session::{self, Access};

#[component]
pub fn App() -> impl IntoView {
    LeaveGuard::provide();
    let base = base_path().trim_end_matches('/').to_owned();
    view! { <Router base><Entrance/></Router> }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entry {
    Setup,
    Welcome,
    Usual,
}

#[component]
fn Entrance() -> impl IntoView {
    let navigator = Navigator::provide();
    let entry = move || match navigator.path().as_str() {
        "setup" => Entry::Setup,
        "welcome" => Entry::Welcome,
        _ => Entry::Usual,
    };
    keyed(entry, |entry| match entry {
        Entry::Setup => view! { <auth::SetupPage/> }.into_any(),
        Entry::Welcome => view! { <auth::WelcomePage/> }.into_any(),
        Entry::Usual => view! { <Guarded/> }.into_any(),
    })
}

#[component]
fn Guarded() -> impl IntoView {
    let asked = fetch(|| async { api::session().await.map(session::opened) });
    view! {
        <Show when=|| session::access() == Access::Unknown>
            <main class="auth">{asked.view(|()| ())}</main>
        </Show>
        <Show when=|| matches!(session::access(), Access::SignedOut | Access::Expired)><auth::LoginPage/></Show>
        <Show when=|| !matches!(session::access(), Access::Unknown | Access::SignedOut)><Shell/></Show>
    }
}

#[component]
fn Shell() -> impl IntoView {
    let (live, prompts, navigator) = (Live::provide(), Prompts::provide(), Navigator::get());
    let main = NodeRef::<Main>::new();
    let focus_main = move || drop(main.get_untracked().map(|main| main.focus()));
    // A new page is announced by moving the focus to it, unless it has taken the focus itself.
    let focus_page = move || {
        if !main.get_untracked().is_some_and(|main| main.contains(document().active_element().as_deref())) {
            focus_main();
        }
    };
    let turn_page = move || {
        // The browser's Back button works past a question, which belongs to the page that it leaves.
        prompts.withdraw_question();
        focus_page();
    };
    Effect::watch(move || navigator.path(), move |_, _, _| turn_page(), false);
    // A modal dialog, even a hidden one, would keep the login form from taking input.
    Effect::new(|| {
        if session::current().is_none()
            && let Ok(Some(dialog)) = document().query_selector("dialog[open]")
        {
            dialog.unchecked_into::<HtmlDialogElement>().close();
        }
    });
    let retry = Callback::new(move |()| live.fetch_config());
    let not_ready = move || match live.config_loaded.get() {
        Some(Err(problem)) => view! { <Failure problem retry/> }.into_any(),
        _ => view! { <Loading/> }.into_any(),
    };
    view! {
        <div class="shell" data-role=|| session::current()?.role.map(Role::name) hidden=|| session::current().is_none()>
            <Menu skip=Callback::new(move |()| focus_main())/>
            <main node_ref=main tabindex="-1">
                <Show when=move || live.connection.get() == Connection::Lost>
                    <p class="note warn offline" role="alert">
                        <strong>"Connection lost."</strong>" What you see may be out of date. Reconnecting…"
                    </p>
                </Show>
                <Show when=move || live.config_loaded.get() == Some(Ok(())) fallback=not_ready><Pages/></Show>
                {prompts.view()}
            </main>
        </div>
    }
}

/// A page that starts afresh whenever the name in its address changes.
fn named<V: IntoView + 'static>(page: fn(String) -> V) -> impl IntoView {
    let parameters = use_params_map();
    keyed(move || parameters.read().get("name").unwrap_or_default(), move |name| page(name).into_any())
}

#[component]
fn Pages() -> impl IntoView {
    view! {
        <FlatRoutes fallback=|| view! { <Missing what="page" back="./"/> }>
            <Route path=path!("/") view=overview::OverviewPage/>
            <Route path=path!("/troubles") view=troubles::TroublesPage/>
            <Route path=path!("/runs") view=runs::RunsPage/>
            <Route path=path!("/runs/:name") view=|| named(runs::run_page)/>
            <Route path=path!("/triggers") view=triggers::TriggersPage/>
            <Route path=path!("/triggers/:name") view=|| named(triggers::trigger_page)/>
            <Route path=path!("/sources") view=sources::SourcesPage/>
            <Route path=path!("/sources/:name") view=|| named(sources::source_page)/>
            <Route path=path!("/pipelines") view=pipelines::PipelinesPage/>
            <Route path=path!("/pipelines/:name") view=|| named(pipelines::pipeline_page)/>
            <Route path=path!("/warehouse") view=warehouse::WarehousePage/>
            <Route path=path!("/warehouse/:name") view=|| named(warehouse::table_page)/>
            <Route path=path!("/gateways") view=gateways::GatewaysPage/>
            <Route path=path!("/gateways/:name") view=|| named(gateways::gateway_page)/>
            <Route path=path!("/jobs") view=jobs::JobsPage/>
            <Route path=path!("/jobs/:name") view=|| named(jobs::job_page)/>
            <Route path=path!("/collectors/:name?") view=collectors::CollectorsPage/>
            <Route path=path!("/explorer") view=topology::ExplorerPage/>
            <Route path=path!("/explorer/:name") view=|| named(topology::ci_page)/>
            <Route path=path!("/ci_types") view=topology::CiTypesPage/>
            <Route path=path!("/ci_types/:name") view=|| named(topology::ci_type_page)/>
            <Route path=path!("/reconciliation") view=topology::LogPage/>
            <Route path=path!("/reconciliation/:name") view=|| named(topology::bulk_page)/>
            <Route path=path!("/settings") view=settings::SettingsPage/>
            <Route path=path!("/notifiers") view=notifiers::NotifiersPage/>
            <Route path=path!("/notifiers/:name") view=|| named(notifiers::notifier_page)/>
            <Route path=path!("/users") view=admin::UsersPage/>
            <Route path=path!("/tokens") view=admin::TokensPage/>
            <Route path=path!("/audit") view=admin::AuditPage/>
            <Route path=path!("/account") view=admin::AccountPage/>
        </FlatRoutes>
    }
}

#[component]
fn Menu(skip: Callback<()>) -> impl IntoView {
    let (navigator, guard, task) = (Navigator::get(), expect_context::<LeaveGuard>(), Task::new());
    let unfolded = RwSignal::new(false);
    Effect::watch(move || navigator.path(), move |_, _, _| unfolded.set(false), false);
    let board = Live::get().board;
    let unseen = move || {
        let unseen = board.troubles.read().values().filter(|trouble| trouble.acknowledged.is_none()).count();
        (unseen > 0).then(|| view! { " "<span class="flag">{count(unseen as u64)}</span> })
    };
    let entry = move |section: &'static str, label: &'static str| {
        let current = move || (navigator.path().split('/').next() == Some(section)).then_some("page");
        let href = if section.is_empty() { "./" } else { section };
        view! { <a href=href hidden=move || !is_offered(section) aria-current=current on:click=move |_| unfolded.set(false)>{label}{(section == TROUBLES).then_some(unseen)}</a> }
    };
    let group = move |(title, entries): &(&'static str, &'static [(&'static str, &'static str)])| {
        let title = (!title.is_empty()).then(|| view! { <p class="menu-group">{*title}</p> });
        view! { {title}{entries.iter().map(|(section, label)| entry(section, label)).collect_view()} }
    };
    let user = || session::current().map(|session| session.user);
    let sign_out = move |_| {
        if guard.release() {
            // Loading the app anew leaves nothing of this login in memory.
            task.attempt(api::sign_out(), |()| drop(location().set_href(&base_path())));
        }
    };
    view! {
        <nav class="menu" class:unfolded=unfolded aria-label="Main">
            <button class="skip" on:click=move |_| skip.run(())>"Skip to content"</button>
            <div class="menu-top">
                <Logo/>
                <button
                    class="fold"
                    aria-expanded=move || unfolded.get().to_string()
                    on:click=move |_| unfolded.set(!unfolded.get())
                >"Menu"{unseen}</button>
            </div>
            <Palette/>
            <div class="menu-entries">
                {MENU.iter().map(group).collect_view()}
                <div class="menu-user">
                    <a href="account" title="Your account">{user}</a>
                    <button class="quiet" on:click=sign_out>"Sign out"</button>
                </div>
            </div>
        </nav>
    }
}
