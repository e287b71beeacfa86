//! Browses the files of a source, and uploads one.

use heddle_model::{Kind, MAX_UPLOAD_BYTES, Page, SourceFile};
use leptos::html::Input;
use leptos::prelude::*;

use crate::api;
use crate::components::*;
use crate::format;
use crate::navigation::{NEW, Query, object_href, with_query};

const PAGE_ROWS: u64 = 20;

/// Asking a server is a login and a request, so that waits for a click.
#[component]
pub fn Files(#[prop(into)] source: Signal<String>, is_remote: bool) -> impl IntoView {
    let is_open = RwSignal::new(!is_remote);
    let closed =
        move || view! { <button type="button" on:click=move |_| is_open.set(true)>"Browse its files"</button> };
    view! {
        <Card title="Files" aside="as the server sees them">
            <Show when=move || is_open.get() fallback=closed><Browser source/></Show>
        </Card>
    }
}

#[component]
fn Browser(source: Signal<String>) -> impl IntoView {
    let query = Query::url();
    let folder = Memo::new(move |_| query.get("folder"));
    let files = fetch(move || {
        api::source_files(source.get(), [vec![("folder", folder.get())], query.paging(PAGE_ROWS)].concat())
    });
    let go_to = move |label: String, to: String| {
        view! { <button type="button" on:click=move |_| query.filter("folder", &to)>{label}</button> }.into_any()
    };
    let row = move |file: &SourceFile| {
        let own = file.name.strip_prefix(&folder.get_untracked()).unwrap_or(&file.name).to_owned();
        let href = with_query(
            &object_href(Kind::Pipelines, NEW),
            &[("source", source.get_untracked()), ("file", file.name.clone())],
        );
        let (name, size, action) = match file.is_folder() {
            true => (go_to(own, file.name.clone()), None, None),
            false => (
                view! { <code>{own}</code> }.into_any(),
                Some(format::bytes(file.bytes)),
                Some(view! { <a href=href>"Load it"</a> }),
            ),
        };
        view! { <tr><td>{name}</td><td>{size}</td><td>{file.modified.map(format::instant)}</td><td>{action}</td></tr> }
    };
    let table = move |page: &Page<SourceFile>| match page.items.as_slice() {
        [] => empty("This folder is empty."),
        items => {
            let rows = items.iter().map(row).collect_view();
            view! { <Scroll label="Files">{headings(&["Name", "Size", "Changed", "Pipeline"])}<tbody>{rows}</tbody></Scroll> }.into_any()
        }
    };
    let above = move || {
        let folder = Some(folder.get()).filter(|folder| !folder.is_empty())?;
        let parent = folder.trim_end_matches('/').rsplit_once('/').map(|(parent, _)| format!("{parent}/"));
        Some(view! { {go_to("Up".to_owned(), parent.unwrap_or_default())}<code>{folder}</code> })
    };
    view! {
        <div class="toolbar">{above}<Upload source folder on_done=Callback::new(move |()| files.refresh())/></div>
        {files.view(table)}
        <Pager query total=files.total() page_rows=PAGE_ROWS/>
    }
}

#[component]
fn Upload(source: Signal<String>, folder: Memo<String>, on_done: Callback<()>) -> impl IntoView {
    let (input, task, prompts) = (NodeRef::<Input>::new(), Task::new(), Prompts::get());
    let chosen = StoredValue::new_local(None::<web_sys::File>);
    let send = move |replaces: bool, if_there: Option<Callback<()>>| {
        let Some(file) = chosen.get_value() else { return };
        let name = folder.get_untracked() + &file.name();
        let request = api::upload_file(source.get_untracked(), name.clone(), file, replaces);
        task.run(request, move |reply| match (reply, if_there) {
            (Ok(()), _) => {
                prompts.tell(format!("{name} has been uploaded."));
                on_done.run(());
            }
            (Err(problem), Some(on_yes)) if problem.status == 412 => prompts.ask(Question {
                title: format!("Replace {name}?"),
                consequence: "The file that is there will be gone.",
                yes: "Replace",
                no: "Keep it",
                on_yes,
            }),
            (Err(problem), _) => prompts.complain(&problem),
        });
    };
    let replace = Callback::new(move |()| send(true, None));
    let on_change = move |event: web_sys::Event| {
        // It is no edit of the source.
        event.stop_propagation();
        let Some(input) = input.get_untracked() else { return };
        let file = input.files().and_then(|files| files.get(0));
        // Or the same file could not be chosen again.
        input.set_value("");
        if file.as_ref().is_some_and(|file| file.size() > MAX_UPLOAD_BYTES as f64) {
            return prompts.point_out(format!("An upload can have {} at most.", format::bytes(MAX_UPLOAD_BYTES)));
        }
        chosen.set_value(file);
        send(false, Some(replace));
    };
    view! {
        <input type="file" hidden node_ref=input on:change=on_change/>
        <button
            type="button"
            aria-disabled=move || task.aria_busy()
            on:click=move |_| input.get_untracked().iter().for_each(|input| input.click())
        >{move || if task.is_busy() { "Uploading…" } else { "Upload a file" }}</button>
    }
}
