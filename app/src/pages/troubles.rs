//! All that is wrong, or all that is with one object.

use heddle_model::{Kind, Trouble};
use leptos::prelude::*;

use crate::api;
use crate::components::*;
use crate::format::counted;
use crate::live::Live;
use crate::navigation::Query;

#[component]
pub fn TroublesPage() -> impl IntoView {
    let (live, query) = (Live::get(), Query::url());
    let of = Memo::new(move |_| {
        let key = query.get("of");
        key.split_once('.').and_then(|(table, name)| Some((Kind::from_table(table)?, name.to_owned())))
    });
    let rows = move || match &*of.read() {
        Some((kind, name)) => live.board.troubles_of(*kind, name).iter().map(Trouble::id).collect(),
        None => live.board.ids(|_| true),
    };
    let cell =
        move |part: fn(&Trouble) -> AnyView| move |id: &str| live.board.troubles.read().get(id).map(part).into_any();
    let text = move |part: fn(&Trouble) -> String| {
        move |id: &str| live.board.troubles.read().get(id).map(part).unwrap_or_default()
    };
    let since = move |id: &str| live.board.troubles.read().get(id).map(|trouble| trouble.since);
    let columns = vec![
        Column::new("Trouble", cell(trouble_pill)).by_text(text(trouble_label)),
        Column::new("Of", cell(trouble_links)).by_text(text(|trouble| trouble.name.clone())).class("named"),
        Column::new("Since", move |id| since(id).map(|time| ago(time, live.now())).into_any())
            .by_number(move |id| since(id).map_or(0, |time| time.0)),
        Column::new("Cause", cell(trouble_words)).by_text(text(|trouble| trouble.cause.clone())).class("prose"),
        Column::fixed("Actions", trouble_actions),
    ];
    let with_chosen = Callback::new(|chosen: Chosen| {
        let (task, prompts) = (Task::new(), Prompts::get());
        let acknowledge = move |_| {
            task.attempt(api::acknowledge(Vec::from_iter(chosen.get()), false), move |done| {
                chosen.write().clear();
                prompts.tell(format!("Acknowledged {}.", counted(done.total, "trouble")));
            });
        };
        view! { <button type="button" on:click=acknowledge>"Acknowledge"</button> }.into_any()
    });
    let scope = move || {
        of.get().map(|(kind, name)| view! { <span class="soft">"of "{link(kind, &name)}". "<a href=TROUBLES>"Show all"</a></span> })
    };
    view! {
        <div class="page">
            <Header title="Trouble">{scope}</Header>
            <Card><List label="Troubles" rows columns query with_chosen none="Nothing is wrong."/></Card>
        </div>
    }
}
