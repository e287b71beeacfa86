//! What the next run on request is given, which is not saved: its Thread Count, its time and its parameters.

use heddle_model::{Config, Kind, Pipeline, Problem, RunRequest, Threads, check};
use leptos::prelude::*;
use serde_json::json;

use crate::api;
use crate::components::{Card, Tabs, Task, sentence};
use crate::form::{Draft, Editor, Entry, Pairs, Text, on_enter};
use crate::format::{self, counted};
use crate::navigation::Navigator;
use crate::pages::tuning::{Decisions, Speeds};

/// Not `threads`, since the pipeline's own field of that name is on the same page.
const THREAD_COUNT: &str = "thread_count";

#[derive(Clone, Copy)]
pub struct NextRun {
    editor: Editor,
    draft: Draft,
    task: Task,
    tabs: Tabs,
    navigator: Navigator,
}

impl NextRun {
    pub fn new(editor: Editor, tabs: Tabs) -> Self {
        let next = Self { editor, draft: Draft::new(json!({})), task: Task::new(), tabs, navigator: Navigator::get() };
        Effect::new(move || next.draft.found.set(next.read().1));
        next
    }

    /// Reads the pipeline as saving would leave it.
    fn with_pipeline<T: Default>(self, read: impl FnOnce(&Config, &Pipeline) -> T) -> T {
        let config = self.editor.outcome.read();
        config.pipelines.get(&*self.editor.name.read()).map(|pipeline| read(&config, pipeline)).unwrap_or_default()
    }

    fn threads(self, asked: Option<Threads>) -> Threads {
        self.with_pipeline(|config, pipeline| Some(config.row_threads(pipeline, asked))).unwrap_or(Threads::ONE)
    }

    /// The speeds of the Thread Counts that have been tried, and the decisions of `auto`.
    pub fn tuning(self) -> AnyView {
        let (name, chosen) = (self.editor.name, Memo::new(move |_| self.threads(self.read().0.threads)));
        let choose = Callback::new(move |threads: Threads| self.draft.set(THREAD_COUNT, json!(threads)));
        view! {
            <Decisions kind=Kind::Pipelines name is_auto=move || chosen.get() == Threads::Auto/>
            <Speeds name chosen choose/>
        }
        .into_any()
    }

    fn read(self) -> (RunRequest, Vec<Problem>) {
        let mut problems = Vec::new();
        let typed = json!({ "threads": self.draft.get(THREAD_COUNT) });
        let threads = check::decode::<RunRequest>("", &typed, &mut problems).and_then(|request| request.threads);
        problems.iter_mut().for_each(|problem| THREAD_COUNT.clone_into(&mut problem.key));
        if threads.is_some() {
            problems.extend(self.with_pipeline(|config, pipeline| {
                check::thread_count(config, &self.editor.name.read(), pipeline, threads, THREAD_COUNT)
            }));
        }
        let params = serde_json::from_value(self.draft.get("params")).unwrap_or_default();
        problems.extend(check::params("params", &params));
        let at = self.draft.get("at").as_str().map(str::to_owned);
        (RunRequest { threads, params, at, ..RunRequest::default() }, problems)
    }

    fn start(self) {
        let show = move || {
            if !self.tabs.is("run") {
                self.navigator.go(&self.tabs.href("run"));
            }
        };
        let (request, problems) = self.read();
        self.draft.found.set(problems);
        if !self.draft.submit() {
            return show();
        }
        self.editor.save_and(move || {
            self.task.attempt(api::start_run(Kind::Pipelines, self.editor.name.get(), request), move |_| show());
        });
    }

    pub fn button<Label: IntoView + 'static>(self, label: Label, is_primary: bool) -> AnyView {
        view! {
            <button
                type="button" data-for="operator" class:primary=is_primary aria-disabled=move || self.task.aria_busy()
                on:click=move |_| self.start()
            >{label}</button>
        }
        .into_any()
    }
}

/// Where the number comes from that a blank Thread Count stands for.
fn usual_threads(config: &Config, pipeline: &Pipeline) -> String {
    let origin = match (pipeline.ordered, pipeline.threads, config.settings.row_threads) {
        (true, ..) => "since the pipeline is ordered",
        (_, Some(_), _) => "the pipeline's Row Threads",
        (_, _, Some(_)) => "the Row Threads of the settings",
        _ => "the default",
    };
    format!("For this run only. Blank means {}, {origin}.", format::threads(config.row_threads(pipeline, None)))
}

#[component]
pub fn NextRunCard(next_run: NextRun) -> impl IntoView {
    let NextRun { editor, draft, .. } = next_run;
    let is_task = super::is_task(editor);
    let label = move || {
        let (request, problems) = next_run.read();
        let verb = if editor.unsaved.get() { "Save and run" } else { "Run" };
        match problems.iter().any(Problem::is_error) {
            _ if is_task => format!("{verb} the task"),
            true => format!("{verb} with this Thread Count"),
            false => match next_run.threads(request.threads).fixed() {
                Some(threads) => format!("{verb} with {}", counted(threads, "thread")),
                None => format!("{verb} with auto threads"),
            },
        }
    };
    view! {
        <Card title="Next run">
            <div on:keydown=on_enter(move || next_run.start())>
                <Show when=move || !is_task>
                    <Text
                        at=draft.at(THREAD_COUNT, "Thread Count") entry=Entry::NumberOrWord
                        placeholder=Signal::derive(move || format::threads(next_run.threads(None)))
                        hint=Signal::derive(move || next_run.with_pipeline(usual_threads))
                    />
                    <p class="note info advice">{move || sentence(&next_run.with_pipeline(check::thread_advice))}</p>
                </Show>
                <Show when=move || super::is_dated(editor)>
                    <Text
                        at=draft.at("at", "Scheduled Time") placeholder="Now"
                        hint="A day such as `2026-01-31`, or a time, in the trigger's time zone."
                    />
                </Show>
                <Show when=move || !editor.draft.get("params").is_null() || !draft.get("params").is_null()>
                    <Pairs
                        at=draft.at("params", "Override Parameters") noun="override" entry=Entry::Scalar
                        hint="These are not saved."
                    />
                </Show>
                {next_run.button(label, true)}
            </div>
        </Card>
    }
}
