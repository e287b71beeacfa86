//! The first rows of a draft at each stage of their way, read without writing anything.

use heddle_model::{FailedRow, Kind, Preview, Problem, ProblemDocument, TOPOLOGY};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::steps::steps_of;
use crate::api::{self, Reply};
use crate::components::{Failure, empty, failed_grid, grid, sentence};
use crate::form::{Draft, Editor, Entry, Select, Text, Trial, named_choices, set_key};
use crate::format::counted;
use crate::live::Live;
use crate::navigation::field_href;

/// The keys that decide which rows reach the destination.
const FLOW_KEYS: [&str; 4] = ["from", "params", "steps", "task"];
const SAMPLE_EVENTS: &str = "sample_events";
/// Not `at`, since the next run has a field of that name.
const AT: &str = "preview_at";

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
            Self::Destination => preview.written.as_deref().or(preview.steps.last()).or(Some(preview)),
        }
    }

    /// The stages whose bad rows show here: the destination has those of the whole way.
    fn with_bad_rows(self, preview: &Preview) -> Vec<&Preview> {
        match self {
            Self::Destination => {
                [preview].into_iter().chain(&preview.steps).chain(preview.written.as_deref()).collect()
            }
            _ => Vec::from_iter(self.rows(preview)),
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
    reading: Trial,
    /// The collector to read on, the scheduled time, and sample events. None is saved.
    input: Draft,
    /// With the draft that it was made of.
    latest: RwSignal<Option<(Value, Reply<Preview>)>>,
    /// These outlast a preview that fails.
    origin_columns: RwSignal<Vec<String>>,
}

impl Previewer {
    pub fn new(editor: Editor) -> Self {
        Self {
            editor,
            reading: Trial::new(),
            input: Draft::new(json!({})),
            latest: RwSignal::new(None),
            origin_columns: RwSignal::default(),
        }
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
        let mut sent = pipeline.clone();
        set_key(
            &mut sent,
            SAMPLE_EVENTS,
            if self.takes_events() { self.input.get(SAMPLE_EVENTS) } else { Value::Null },
        );
        let at = if super::is_dated(self.editor) { self.input.text(AT) } else { String::new() };
        let request = |signal| api::preview_pipeline(name, sent, [self.input.text("collector"), at], signal);
        self.reading.run(request, move |reply| match reply {
            Err(problem) if problem.errors.iter().any(|error| error.key == SAMPLE_EVENTS) => {
                self.refuse(SAMPLE_EVENTS, problem.errors);
                self.editor.lead_to(SAMPLE_EVENTS);
            }
            Err(problem) if problem.errors.iter().any(|error| error.key == "at") => self.refuse(AT, problem.errors),
            Err(problem) if problem.status == 422 => self.editor.refused(&problem),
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

    /// Shows errors at one of the preview's own fields.
    fn refuse(self, key: &str, mut errors: Vec<Problem>) {
        errors.iter_mut().for_each(|error| key.clone_into(&mut error.key));
        self.input.refused.set(errors);
        self.input.submitted.set(true);
    }

    /// Its rows are those of a gateway or a listener.
    fn takes_events(self) -> bool {
        !super::is_task(self.editor) && self.editor.object.read()["from"]["source"].is_null()
    }

    /// Leads to a key of the pipeline, or to one of its source such as `to.source.url`.
    fn way_to(self, key: &str) -> AnyView {
        let (key, label) = (key.to_owned(), "Go to the field");
        match key.split_once(".source.") {
            Some((table, own)) => {
                let source = untrack(|| self.editor.draft.text(&format!("{table}.source")));
                view! { <a href=field_href(Kind::Sources, &source, own)>{label}</a> }.into_any()
            }
            None => view! { <button type="button" class="link" on:click=move |_| self.editor.lead_to(&key)>{label}</button> }.into_any(),
        }
    }

    fn failure(self, problem: &ProblemDocument) -> AnyView {
        let object = Kind::Pipelines.key(&self.editor.name.read_untracked()) + ".";
        let way = problem.errors.first().and_then(|error| error.key.strip_prefix(&object)).map(|key| self.way_to(key));
        view! { <Failure problem=problem.clone()>" "{way}</Failure> }.into_any()
    }

    fn bad_rows(self, stages: &[&Preview]) -> Option<AnyView> {
        let rows: Vec<FailedRow> = stages.iter().flat_map(|stage| stage.failed.clone()).collect();
        let way = stages.iter().find_map(|stage| stage.field.as_deref()).map(|key| self.way_to(key));
        let numbers = std::collections::BTreeSet::from_iter(rows.iter().map(|row| row.number));
        (!rows.is_empty()).then(|| {
            view! {
                <p class="note bad"><strong>{counted(numbers.len() as u64, "row")}" would fail."</strong>" "{way}</p>
                {failed_grid("Bad rows", &rows, false)}
            }
            .into_any()
        })
    }

    /// What a preview needs to know besides the pipeline.
    fn inputs(self) -> impl IntoView {
        let live = Live::get();
        let online =
            move || named_choices(live.names(Kind::Collectors).into_iter().filter(|name| live.collector(name).online));
        view! {
            <Show when=move || self.takes_events()>
                <Text
                    at=self.input.at(SAMPLE_EVENTS, "Sample Events") entry=Entry::Verbatim lines=3 code=true
                    placeholder=r#"{"id": 1}"#
                    hint="A JSON object, or an array of them. Blank reads the files of a directory watcher."
                />
            </Show>
            <Show when=move || super::is_dated(self.editor)>
                <Text at=self.input.at(AT, "Preview For") placeholder="Now" hint="A day such as `2026-01-31`, or a time."/>
            </Show>
            <Show when=move || !self.takes_events() && !online().is_empty()>
                <Select at=self.input.at("collector", "Preview On") blank="Where it would run" choices=online/>
            </Show>
        }
    }

    fn is_outdated(self, stage: Stage) -> bool {
        let now = self.editor.object.read();
        self.latest.read().as_ref().is_some_and(|(then, reply)| {
            let shows_requests = stage == Stage::Destination
                && reply.as_ref().is_ok_and(|one| one.requests.is_some() || one.written.is_some());
            ["from", "params", "task"].iter().any(|key| then[key] != now[key])
                || shows_requests && then["to"] != now["to"]
                || stage.steps(then) != stage.steps(&now)
        })
    }

    fn status(self, stage: Stage) -> String {
        let latest = self.latest.read();
        let preview = latest.as_ref().and_then(|(_, reply)| reply.as_ref().ok());
        let shown = preview.and_then(|origin| Some((origin, stage.rows(origin)?)));
        let rows = |preview: &Preview| counted(preview.rows.len() as u64, "row");
        let place = preview.and_then(|one| one.collector.as_ref()).map(|collector| format!(", read on {collector}"));
        let is_enrichment = stage == Stage::Destination && self.editor.object.read()["to"]["source"] == TOPOLOGY;
        let words = match shown {
            _ if self.reading.task.is_busy() => "Reading…".to_owned(),
            Some(_) if self.is_outdated(Stage::Origin) => "The origin has changed since".to_owned(),
            Some(_) if self.is_outdated(stage) && stage == Stage::Destination => {
                "The pipeline has changed since".to_owned()
            }
            Some(_) if self.is_outdated(stage) => "The steps have changed since".to_owned(),
            Some((origin, here)) if is_enrichment && origin.written.is_some() => {
                counted(here.rows.len() as u64, "change")
            }
            Some((origin, here)) if here.rows.len() > origin.rows.len() => rows(here),
            Some((origin, here)) if here.rows.len() != origin.rows.len() => {
                format!("{} of {}{}", here.rows.len(), if origin.more { "the first " } else { "" }, rows(origin))
            }
            Some((origin, _)) if origin.more => format!("The first {}", rows(origin)),
            Some((origin, _)) => format!("{} in all", rows(origin)),
            None => String::new(),
        };
        words + &place.unwrap_or_default()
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
pub fn outputs(step: &Value) -> impl Iterator<Item = &str> {
    let set = step["set"].as_object().into_iter().flatten().map(|(column, _)| column.as_str());
    set.chain(["lookup", "write", "each"].iter().filter_map(|kind| step[kind]["into"].as_str()))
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
    let invitation = move || match stage {
        Stage::AfterStep(_) => empty("See the first rows as this step leaves them."),
        _ => empty("See the first rows. Nothing is saved or written."),
    };
    let again = Callback::new(move |()| previewer.ask());
    let content = move || match &*previewer.latest.read() {
        None => invitation(),
        Some((_, Err(problem))) => previewer.failure(problem),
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
            // A step's bad rows are among its warnings too.
            let warnings = here.warnings.iter().filter(|warning| here.failed.iter().all(|row| row.error != **warning));
            let bad_rows = previewer.bad_rows(&stage.with_bad_rows(preview));
            let layout = preview.layout.as_ref().filter(|_| stage == Stage::Origin);
            let layout = layout.map(|own| super::layout::layout(previewer.editor, own, &here.columns, again));
            let reply = preview.reply.as_ref().filter(|_| stage == Stage::Origin);
            let reply = reply.map(|own| super::reply::reply(previewer.editor, own, again));
            view! { {layout}{warnings.map(warning).collect_view()}{bad_rows}{requests}{reply}{rows} }.into_any()
        }),
    };
    let title = if super::is_task(previewer.editor) { "What it finds now".to_owned() } else { stage.title() };
    view! {
        <section class="card preview" aria-label=title.clone()>
            <div class="toolbar">
                <h2>{title.clone()}</h2>
                <span class=move || if is_outdated.get() { "warning" } else { "soft" } role="status">
                    {move || previewer.status(stage)}
                </span>
                <div class="actions">
                    {previewer.reading.cancel_button()}
                    <button
                        type="button" data-for="operator" aria-disabled=move || previewer.reading.task.aria_busy()
                        on:click=move |_| previewer.ask()
                    >
                        "Preview"
                    </button>
                </div>
            </div>
            {(stage == Stage::Origin).then(|| view! { <div class="inputs" data-for="operator">{previewer.inputs()}</div> })}
            {content}
        </section>
    }
}
