//! How far a pipeline has read: seeing, setting and resetting its cursor.

use heddle_model::{Pipeline, PipelineState, Problem};
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::api::{self, Reply};
use crate::components::{Card, Prompts, Question, Task, ago, fetch};
use crate::form::{Draft, Text, on_enter};
use crate::live::Live;
use crate::timing::{follow, throttled};

#[component]
pub fn CursorCard(name: Memo<String>, #[prop(into)] column: Signal<String>) -> impl IntoView {
    let (live, prompts, task, draft) = (Live::get(), Prompts::get(), Task::new(), Draft::new(json!({})));
    let at = draft.at("cursor", "New Value");
    // A trigger's run moves it without changing its own status.
    let moved = throttled(1_000, move || live.runs.track());
    let state = fetch(move || {
        moved.track();
        follow(column);
        api::pipeline_state(name.get())
    });
    let settle = move |done: &'static str| {
        move |reply: Reply<()>| match reply {
            Ok(()) => {
                at.set(Value::Null);
                draft.submitted.set(false);
                prompts.tell(done.to_owned());
                state.refresh();
            }
            Err(problem) => prompts.complain(&problem),
        }
    };
    let set = Callback::new(move |()| {
        task.run(api::set_cursor(name.get(), draft.text("cursor")), settle("The cursor is set."));
    });
    let reset = Callback::new(move |()| task.run(api::reset_cursor(name.get()), settle("The cursor is reset.")));
    let ask_to_set = move || {
        if at.get().is_null() {
            draft.refused.set(vec![Problem::error(at.key, "is required")]);
            draft.submitted.set(true);
            return;
        }
        prompts.ask(Question {
            title: format!("Set the cursor to {}?", draft.text("cursor")),
            consequence: "The next run reads the rows from that value on. \
                          An earlier value copies rows again, and a later one skips rows.",
            yes: "Set the cursor",
            no: "Keep it",
            on_yes: set,
        });
    };
    let ask_to_reset = move |_| {
        prompts.ask(Question {
            title: format!("Reset the cursor of {}?", name.get()),
            consequence: "The next run reads all rows again. Where that would double the rows of a table or a file, it asks first.",
            yes: "Reset the cursor",
            no: "Keep it",
            on_yes: reset,
        });
    };
    let has_tables =
        move || live.config(|config| config.pipelines.get(&*name.read()).is_some_and(Pipeline::has_tables));
    let saved = state.view(move |PipelineState { cursor, saved_at }| match cursor.clone() {
        _ if has_tables() => "Each table has its own.".into_any(),
        Some(cursor) => {
            let when = saved_at.map(|time| move || view! { "saved "{ago(time, live.now())} });
            view! { <strong><code>{cursor}</code></strong>" "<span class="soft">{when}</span> }.into_any()
        }
        None => "None is saved, so the next run reads all rows.".into_any(),
    });
    // The place in a tailed file or a directory can only be reset.
    let has_column = move || !column.read().is_empty() && !has_tables();
    let is_saved = move || has_tables() || state.with(|state| state.cursor.is_some()) == Some(true);
    view! {
        <Card title="Cursor" aside=column>
            <div class="saved-cursor">{saved}</div>
            <div data-for="operator" on:keydown=on_enter(ask_to_set)>
                <Show when=has_column>
                    <Text at code=true hint="As the column has it, such as `1042` or `2026-01-31 02:00:00`."/>
                </Show>
                <div class="buttons">
                    <Show when=has_column><button type="button" data-for="operator" on:click=move |_| ask_to_set()>"Set"</button></Show>
                    <Show when=is_saved><button type="button" data-for="operator" on:click=ask_to_reset>"Reset"</button></Show>
                </div>
            </div>
        </Card>
    }
}
