//! The first rows of a draft, read without writing anything.

use heddle_model::Preview;
use leptos::prelude::*;
use serde_json::Value;

use crate::api::{self, Reply};
use crate::components::{Failure, Task, empty, grid, sentence};
use crate::form::Editor;
use crate::format::counted;

/// Outlives the card, so that the rows are still there after a visit to another tab.
#[derive(Clone, Copy)]
pub struct Previewer {
    editor: Editor,
    task: Task,
    /// With the draft that it was made of.
    latest: RwSignal<Option<(Value, Reply<Preview>)>>,
}

impl Previewer {
    pub fn new(editor: Editor) -> Self {
        Self { editor, task: Task::new(), latest: RwSignal::new(None) }
    }

    fn ask(self) {
        let Some((name, pipeline)) = self.editor.submit() else { return };
        self.task.run(api::preview_pipeline(name, pipeline.clone()), move |reply| match reply {
            Err(problem) if !problem.errors.is_empty() => self.editor.refused(&problem),
            reply => self.latest.set(Some((pipeline, reply))),
        });
    }

    fn status(self) -> String {
        let has_changed =
            |previewed: &Value| ["from", "params"].iter().any(|key| previewed[key] != self.editor.object.read()[key]);
        match &*self.latest.read() {
            _ if self.task.is_busy() => "Reading…".to_owned(),
            Some((previewed, _)) if has_changed(previewed) => "The origin has changed since".to_owned(),
            Some((_, Ok(preview))) if preview.more => {
                format!("The first {}", counted(preview.rows.len() as u64, "row"))
            }
            Some((_, Ok(preview))) => format!("{} in all", counted(preview.rows.len() as u64, "row")),
            _ => String::new(),
        }
    }
}

#[component]
pub fn PreviewCard(previewer: Previewer) -> impl IntoView {
    let content = move || match &*previewer.latest.read() {
        None => empty("See the first rows as they would be collected. Nothing is saved or written."),
        Some((_, Err(problem))) => view! { <Failure problem=problem.clone()/> }.into_any(),
        Some((_, Ok(preview))) => {
            let warnings =
                preview.warnings.iter().map(|warning| view! { <p class="note warn">{sentence(warning)}</p> });
            let rows =
                (!preview.columns.is_empty()).then(|| grid("Previewed rows", &preview.columns, &preview.rows, None));
            view! { {warnings.collect_view()}{rows} }.into_any()
        }
    };
    view! {
        <section class="card preview" aria-label="First rows">
            <div class="toolbar">
                <button
                    type="button" aria-disabled=move || previewer.task.aria_busy() on:click=move |_| previewer.ask()
                >
                    "Preview"
                </button>
                <span class="soft" role="status">{move || previewer.status()}</span>
            </div>
            {content}
        </section>
    }
}
