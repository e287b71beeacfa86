//! The first rows of a draft at each stage of their way, read without writing anything.

use heddle_model::{Preview, Problem};
use leptos::prelude::*;
use serde_json::Value;

use super::is_fed;
use super::steps::steps_of;
use crate::api::{self, Reply};
use crate::components::{Failure, Task, empty, grid, sentence};
use crate::form::Editor;
use crate::format::counted;

/// The keys that decide which rows reach the destination.
const FLOW_KEYS: [&str; 3] = ["from", "params", "steps"];

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Origin,
    AfterStep(usize),
    Destination,
}

impl Stage {
    /// The steps that rows have been through by then.
    fn steps(self, pipeline: &Value) -> &[Value] {
        let steps = steps_of(pipeline);
        match self {
            Self::Origin => &[],
            Self::AfterStep(index) => steps.get(..=index).unwrap_or(steps),
            Self::Destination => steps,
        }
    }

    fn rows(self, preview: &Preview) -> Option<&Preview> {
        match self {
            Self::Origin => Some(preview),
            Self::AfterStep(index) => preview.steps.get(index),
            Self::Destination => preview.steps.last().or(Some(preview)),
        }
    }

    fn title(self) -> String {
        match self {
            Self::Origin => "From the origin".to_owned(),
            Self::AfterStep(index) => format!("After step {}", index + 1),
            Self::Destination => "To the destination".to_owned(),
        }
    }
}

/// Outlives the cards, so that the rows are still there after a visit to another tab.
#[derive(Clone, Copy)]
pub struct Previewer {
    editor: Editor,
    task: Task,
    /// With the draft that it was made of.
    latest: RwSignal<Option<(Value, Reply<Preview>)>>,
    /// These outlast a preview that fails.
    origin_columns: RwSignal<Vec<String>>,
}

impl Previewer {
    pub fn new(editor: Editor) -> Self {
        Self { editor, task: Task::new(), latest: RwSignal::new(None), origin_columns: RwSignal::default() }
    }

    /// The columns of the rows that reach a step: the origin's, and those that the steps before it add.
    pub fn columns_before(self, step: usize) -> Memo<Vec<String>> {
        Memo::new(move |_| self.columns_after(steps_of(&self.editor.draft.value.read()).iter().take(step)))
    }

    /// Empty until the origin's columns are known.
    pub fn columns_after<'a>(self, steps: impl Iterator<Item = &'a Value>) -> Vec<String> {
        let mut columns = self.origin_columns.get();
        if columns.is_empty() {
            return columns;
        }
        for step in steps {
            for column in outputs(step) {
                if !column.is_empty() && !columns.iter().any(|known| known.eq_ignore_ascii_case(column)) {
                    columns.push(column.to_owned());
                }
            }
        }
        columns
    }

    /// The draft to try. An unfinished destination is left out, since the preview is there to help finish it.
    fn trial(self) -> Option<(String, Value)> {
        let Editor { draft, name, object, .. } = self.editor;
        let errors: Vec<Problem> = draft.problems().into_iter().filter(Problem::is_error).collect();
        let is_in_the_way = |error: &Problem| FLOW_KEYS.iter().chain(&["name"]).any(|key| error.is_within(key));
        if errors.is_empty() || errors.iter().any(is_in_the_way) {
            return self.editor.submit();
        }
        let mut pipeline = object.get();
        pipeline.as_object_mut()?.retain(|key, _| FLOW_KEYS.contains(&key.as_str()));
        Some((name.get(), pipeline))
    }

    pub fn ask(self) {
        let Some((name, pipeline)) = self.trial() else { return };
        self.task.run(api::preview_pipeline(name, pipeline.clone()), move |reply| match reply {
            Err(problem) if !problem.errors.is_empty() => self.editor.refused(&problem),
            reply => {
                if let Ok(preview) = &reply {
                    self.origin_columns.set(preview.columns.iter().map(|column| column.name.clone()).collect());
                }
                // Fields that are added from here on have not been sent yet.
                self.editor.draft.submitted.set(false);
                self.latest.set(Some((pipeline, reply)));
            }
        });
    }

    fn is_outdated(self, stage: Stage) -> bool {
        let now = self.editor.object.read();
        self.latest.read().as_ref().is_some_and(|(then, reply)| {
            let shows_requests = stage == Stage::Destination && reply.as_ref().is_ok_and(|one| one.requests.is_some());
            ["from", "params"].iter().any(|key| then[key] != now[key])
                || shows_requests && then["to"] != now["to"]
                || stage.steps(then) != stage.steps(&now)
        })
    }

    fn status(self, stage: Stage) -> String {
        let latest = self.latest.read();
        let preview = latest.as_ref().and_then(|(_, reply)| reply.as_ref().ok());
        let shown = preview.and_then(|origin| Some((origin, stage.rows(origin)?)));
        let rows = |preview: &Preview| counted(preview.rows.len() as u64, "row");
        match shown {
            _ if self.task.is_busy() => "Reading…".to_owned(),
            Some(_) if self.is_outdated(Stage::Origin) => "The origin has changed since".to_owned(),
            Some(_) if self.is_outdated(stage) && stage == Stage::Destination => {
                "The pipeline has changed since".to_owned()
            }
            Some(_) if self.is_outdated(stage) => "The steps have changed since".to_owned(),
            Some((origin, here)) if here.rows.len() != origin.rows.len() => {
                format!("{} of {}{}", here.rows.len(), if origin.more { "the first " } else { "" }, rows(origin))
            }
            Some((origin, _)) if origin.more => format!("The first {}", rows(origin)),
            Some((origin, _)) => format!("{} in all", rows(origin)),
            None => String::new(),
        }
    }
}

/// Only the chosen columns, in their order. With none chosen, all.
fn narrowed(preview: &Preview, chosen: &[String]) -> Preview {
    let place = |name: &String| preview.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
    let places: Vec<usize> = chosen.iter().filter_map(place).collect();
    if chosen.is_empty() {
        return preview.clone();
    }
    Preview {
        columns: places.iter().map(|place| preview.columns[*place].clone()).collect(),
        rows: (preview.rows.iter())
            .map(|row| places.iter().map(|place| row.get(*place).cloned().flatten()).collect())
            .collect(),
        ..preview.clone()
    }
}

/// The columns that a step sets or fills.
fn outputs(step: &Value) -> impl Iterator<Item = &str> {
    let set = step["set"].as_object().into_iter().flatten().map(|(column, _)| column.as_str());
    set.chain(["lookup", "write"].iter().filter_map(|kind| step[kind]["into"].as_str()))
}

/// A step's own columns first, since at the end of a wide row they would be out of sight.
fn outputs_first(preview: &Preview, step: &Value) -> Vec<String> {
    let mut columns: Vec<String> = preview.columns.iter().map(|column| column.name.clone()).collect();
    columns.sort_by_key(|column| !outputs(step).any(|own| own.eq_ignore_ascii_case(column)));
    columns
}

#[component]
pub fn PreviewCard(previewer: Previewer, stage: Stage) -> impl IntoView {
    let chosen = Memo::new(move |_| match stage {
        Stage::Destination => {
            serde_json::from_value(previewer.editor.object.read()["to"]["columns"].clone()).unwrap_or_default()
        }
        _ => Vec::new(),
    });
    let is_outdated = Memo::new(move |_| previewer.is_outdated(stage));
    let is_fed = is_fed(previewer.editor);
    let invitation = move || match stage {
        _ if is_fed.get() => empty("Choose a data source to see its first rows. A gateway's events have no preview."),
        Stage::AfterStep(_) => empty("See the first rows as this step leaves them."),
        _ => empty("See the first rows. Nothing is saved or written."),
    };
    let content = move || match &*previewer.latest.read() {
        None => invitation(),
        Some((_, Err(problem))) => view! { <Failure problem=problem.clone()/> }.into_any(),
        Some((tried, Ok(preview))) => stage.rows(preview).map_or_else(invitation, |here| {
            let here = match stage {
                Stage::AfterStep(index) => narrowed(here, &outputs_first(here, &tried["steps"][index])),
                _ => narrowed(here, &chosen.read()),
            };
            let warning = |warning: &String| view! { <p class="note warn">{sentence(warning)}</p> };
            let label = if stage == Stage::Origin { "Previewed rows".to_owned() } else { stage.title() };
            let rows = (!here.columns.is_empty()).then(|| grid(&label, &here.columns, &here.rows, None));
            let requests = preview.requests.as_deref().filter(|_| stage == Stage::Destination).map(|sent| {
                let first =
                    (!sent.rows.is_empty()).then(|| grid("The first requests", &sent.columns, &sent.rows, None));
                view! { {sent.warnings.iter().map(warning).collect_view()}{first} }
            });
            view! { {here.warnings.iter().map(warning).collect_view()}{requests}{rows} }.into_any()
        }),
    };
    view! {
        <section class="card preview" aria-label=stage.title()>
            <div class="toolbar">
                <h2>{stage.title()}</h2>
                <span class=move || if is_outdated.get() { "warning" } else { "soft" } role="status">
                    {move || previewer.status(stage)}
                </span>
                <div class="actions" hidden=is_fed>
                    <button
                        type="button" data-for="operator" aria-disabled=move || previewer.task.aria_busy()
                        on:click=move |_| previewer.ask()
                    >
                        "Preview"
                    </button>
                </div>
            </div>
            {content}
        </section>
    }
}
