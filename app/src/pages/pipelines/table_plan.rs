//! What a run would do with each of a pipeline's `tables`, and the keys of single ones.

use heddle_model::{Problem, Scope, TableCopy, TablesPlan};
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::api::{self, Reply};
use crate::components::{Column, Details, Failure, List, empty, sentence};
use crate::form::{Checkbox, Draft, Editor, Entry, Select, Text, Trial, choices};
use crate::format::counted;
use crate::session::may;
use crate::timing::Delay;

#[component]
pub fn PlanCard(editor: Editor) -> impl IntoView {
    let (trial, typing) = (Trial::new(), Delay::new());
    // With the draft that it was made of.
    let latest = RwSignal::new(None::<(Value, Reply<TablesPlan>)>);
    let send = move |(name, pipeline): (String, Value)| {
        let sent = pipeline.clone();
        trial.run(|signal| api::plan_tables(name, sent, signal), move |reply| latest.set(Some((pipeline, reply))));
    };
    let is_outdated = Memo::new(move |_| latest.read().as_ref().is_none_or(|(then, _)| *then != *editor.object.read()));
    let is_sound = move || !editor.draft.problems().iter().any(Problem::is_error);
    // It reads only the catalogs, so it follows the form.
    Effect::new(move || {
        editor.object.track();
        if is_outdated.get() && !trial.task.is_busy() && is_sound() && may(Scope::Edit) {
            typing.start(500, move || {
                untrack(|| is_sound().then(|| send((editor.name.get(), editor.object.get())))).unwrap_or_default()
            });
        }
    });
    let plan = Memo::new(move |_| latest.read().as_ref().and_then(|(_, reply)| reply.clone().ok()));
    let status = move || match &*plan.read() {
        _ if trial.task.is_busy() => "Reading…".to_owned(),
        Some(_) if is_outdated.get() => "The pipeline has changed since".to_owned(),
        Some(plan) => match plan.tables.iter().filter(|copy| copy.problem.is_some()).count() {
            0 => counted(plan.tables.len() as u64, "table"),
            failing => format!("{}, of which {failing} would fail", counted(plan.tables.len() as u64, "table")),
        },
        None => String::new(),
    };
    let notes = move || {
        let note = |tone, names: &[String], words| {
            let text = format!("{words}: `{}`.", names.join("`, `"));
            (!names.is_empty()).then(|| view! { <p class=format!("note {tone}")>{sentence(&text)}</p> })
        };
        match &*latest.read() {
            None if !may(Scope::Edit) => empty("An operator can see what will happen to each table."),
            None => empty("See what will happen to each table. Nothing is saved or written."),
            Some((_, Err(problem))) => view! { <Failure problem=problem.clone()/> }.into_any(),
            Some((_, Ok(plan))) => view! {
                {note("warn", &plan.vanished, "The origin no longer has these, and their copies stay")}
                {note("info", &plan.views, "A view is copied only if Tables has its name")}
            }
            .into_any(),
        }
    };
    view! {
        <section class="card preview" aria-label="Plan">
            <div class="toolbar">
                <h2>"Plan"</h2>
                <span class="soft" role="status">{status}</span>
                <div class="actions">
                    <button
                        type="button" data-for="operator" aria-disabled=move || trial.task.aria_busy()
                        on:click=move |_| editor.submit().map(send).unwrap_or_default()
                    >"Plan"</button>
                </div>
            </div>
            {notes}
            <Show when=move || plan.read().is_some()><Copies editor plan/></Show>
        </section>
    }
}

#[component]
fn Copies(editor: Editor, plan: Memo<Option<TablesPlan>>) -> impl IntoView {
    let copy = move |name: &str| {
        plan.read().iter().flat_map(|plan| &plan.tables).find(|copy| copy.table == name).cloned().unwrap_or_default()
    };
    let rows = move || {
        let plan = plan.read();
        let mut copies = Vec::from_iter(plan.iter().flat_map(|plan| &plan.tables));
        copies.sort_by_key(|copy| copy.problem.is_none());
        copies.into_iter().map(|copy| copy.table.clone()).collect()
    };
    let named = move |name: &str| {
        let TableCopy { target, is_new, .. } = copy(name);
        let target = (!target.is_empty()).then(|| format!("→ {target}{}", if is_new { ", new" } else { "" }));
        view! { {name.to_owned()}<small>{target}</small> }.into_any()
    };
    let what = move |name: &str| match copy(name) {
        TableCopy { problem: Some(problem), .. } => {
            view! { <p class="error">{sentence(&crate::format::capitalised(&problem))}</p> }.into_any()
        }
        TableCopy { why, omitted, .. } => {
            let text = format!("Not carried over: {}.", omitted.join("; "));
            let omitted = (!omitted.is_empty()).then(|| view! { <p class="soft">{sentence(&text)}</p> });
            view! { <p>{sentence(&why)}</p>{omitted} }.into_any()
        }
    };
    let open = RwSignal::new(String::new());
    let unfold = move |name: &str| {
        let (name, label) = (StoredValue::new(name.to_owned()), format!("Options of {name}"));
        let is_open = move || *open.read() == *name.read_value();
        view! {
            <button
                type="button" class="quiet" aria-label=label aria-expanded=move || is_open().to_string()
                on:click=move |_| open.set(if is_open() { String::new() } else { name.get_value() })
            >"Options"</button>
        }
        .into_any()
    };
    let columns = vec![
        Column::new("Table", named).by_name().class("named"),
        Column::new("What will happen", what).class("prose"),
        Column::fixed("Options", unfold),
    ];
    let view = Callback::new(move |table: String| options(editor.draft, &table));
    view! { <List label="Planned tables" rows columns details=Details { of: Memo::new(move |_| open.get()), view } page_rows=25/> }
}

/// A table's name has dots, which a draft's keys cannot have, so its fields edit a draft of their own.
fn options(whole: Draft, table: &str) -> AnyView {
    let short = table.split_once('.').map(|(_, short)| short).filter(|short| !whole.get("tables")[short].is_null());
    let name = StoredValue::new(short.unwrap_or(table).to_owned());
    let stored =
        Memo::new(move |_| json!(whole.get("tables")[&*name.read_value()].as_object().cloned().unwrap_or_default()));
    let mut draft = Draft::new(stored.get_untracked());
    draft.locked = whole.locked;
    let store = move |own: &Value| {
        let mut all = whole.get("tables").as_object().cloned().unwrap_or_default();
        all.insert(name.get_value(), own.clone());
        all.retain(|_, options| *options != json!({}));
        whole.set("tables", all.into());
    };
    Effect::watch(move || draft.value.get(), move |own, _, _| untrack(|| store(own)), false);
    Effect::new(move || {
        if *stored.read() != *draft.value.read_untracked() {
            draft.value.set(stored.get());
        }
    });
    Effect::new(move || {
        let start = format!("tables.{}.", name.read_value());
        let own = |problem: Problem| Some(Problem { key: problem.key.strip_prefix(&start)?.to_owned(), ..problem });
        draft.found.set(whole.problems().into_iter().filter_map(own).collect());
    });
    let modes = || choices(&[("replace", "Replace"), ("upsert", "Upsert"), ("append", "Append")]);
    let deletes = || choices(&[("delete", "Delete them"), ("mark", "Mark them in _deleted_at"), ("keep", "Keep them")]);
    view! {
        <div class="fields">
            <Text at=draft.at("table", "Name of the Copy") code=true placeholder="The same"/>
            <Text at=draft.at("cursor", "Its Cursor") code=true placeholder="The origin's"/>
            <Text at=draft.at("key", "Its Key") entry=Entry::Words code=true placeholder="Its primary key"/>
        </div>
        <div class="fields">
            <Select at=draft.at("mode", "Its Mode") blank="Automatic" choices=modes/>
            <Select at=draft.at("deletes", "Its Deleted Rows") blank="Automatic" choices=deletes/>
        </div>
        <Text at=draft.at("where", "Where") code=true placeholder="All rows" hint="A condition in the origin's SQL."/>
        <Text at=draft.at("exclude", "Exclude") entry=Entry::Words code=true hint="Columns that are not read."/>
        <Checkbox at=draft.at("allow_empty", "May Be Emptied") hint="If it loses all of its rows, so does its copy."/>
    }
    .into_any()
}
