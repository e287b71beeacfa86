//! When and how a pipeline runs, and its runs by itself.

use heddle_model::{Kind, Threads, check};
use leptos::prelude::*;

use super::cursor::CursorCard;
use super::next_run::{NextRun, NextRunCard};
use super::preview::Previewer;
use super::{has_tables, is_fed, is_streaming, is_task};
use crate::components::{Card, link};
use crate::form::{Checkbox, Editor, Entry, Insertable, Names, Select, Syntax, Text, choices, named_choices};
use crate::format;
use crate::live::Live;
use crate::navigation::{NEW, object_href, with_query};
use crate::pages::collectors::known_labels;
use crate::pages::gateways::gateway_pill;
use crate::pages::jobs::job_pill;
use crate::pages::runs::PipelineRuns;

#[component]
pub fn RunTab(editor: Editor, previewer: Previewer, next_run: NextRun) -> impl IntoView {
    let (live, Editor { name, .. }) = (Live::get(), editor);
    let settings = move || {
        let threads = (!is_task(editor)).then(|| view! { <RowThreads editor previewer/> });
        view! { {threads}<Failures editor/><Membership editor/><Placement editor/> }
    };
    let is_fed = is_fed(editor);
    if editor.is_new {
        return view! { <div class="columns halves">{settings()}</div> }.into_any();
    }
    let cursor = Memo::new(move |_| {
        live.config(|config| config.pipelines.get(&*name.read())?.from.cursor().map(str::to_owned)).unwrap_or_default()
    });
    let has_offset = move || {
        live.config(|config| config.pipelines.get(&*name.read()).is_some_and(|own| own.from.watched_files().is_some()))
    };
    view! {
        <Show when=move || !is_fed.get() fallback=move || view! { <div class="columns halves"><Feeders name/>{settings()}</div> }>
            <div class="columns run-tab">
                <div data-for="operator"><NextRunCard next_run/></div>
                <div class="stack runs"><PipelineRuns editor/>{(!is_task(editor)).then(|| next_run.tuning())}</div>
                <div class="stack">
                    <Show when=move || has_offset() || !cursor.read().is_empty()><CursorCard name column=cursor/></Show>
                    {settings()}
                </div>
            </div>
        </Show>
    }
    .into_any()
}

#[component]
fn RowThreads(editor: Editor, previewer: Previewer) -> impl IntoView {
    let (live, draft, has_tables) = (Live::get(), editor.draft, has_tables(editor));
    let usual = Signal::derive(move || {
        live.config(|config| format::threads(config.settings.row_threads.unwrap_or(Threads::ONE)))
    });
    let hint = Signal::derive(move || {
        // A saved pipeline has the advice beside its Thread Count.
        let config = editor.outcome.read();
        let pipeline = config.pipelines.get(&*editor.name.read()).filter(|_| editor.is_new);
        let advice = pipeline.map(|pipeline| check::thread_advice(&config, pipeline)).unwrap_or_default();
        format!(
            "For every run without a Thread Count. Blank follows the settings, and `auto` finds the number. {advice}"
        )
    });
    view! {
        <Card title="Threads and order">
            <Text at=draft.at("threads", "Row Threads") entry=Entry::NumberOrWord placeholder=usual hint/>
            <Show when=move || !has_tables.get()>
                <Checkbox at=draft.at("ordered", "Ordered") hint="Rows arrive as they were read, on one thread."/>
                <Insertable columns=previewer.columns_before(usize::MAX) syntax=Syntax::List>
                    <Text
                        at=draft.at("partition_by", "Partition By") entry=Entry::Words code=true
                        hint="Rows with the same values in these columns keep their order."
                    />
                </Insertable>
            </Show>
        </Card>
    }
}

#[component]
fn Failures(editor: Editor) -> impl IntoView {
    let (draft, is_streaming, has_tables) = (editor.draft, is_streaming(editor), has_tables(editor));
    let at = draft.at("on_error", "After a Failed Row");
    view! {
        <Card title="When it fails">
            <Show when=move || !is_streaming.get() && !is_task(editor) && !has_tables.get()>
                <Select
                    at blank="Halt" default="halt" choices=|| choices(&[("continue", "Continue with the others")])
                    hint="Either way the row is kept, and the run ends failed."
                />
            </Show>
            <Show when=move || is_streaming.get()>
                <Select
                    at blank="Continue with the others" default="continue" choices=|| choices(&[("halt", "Halt")])
                    hint="Either way the row is kept."
                />
            </Show>
            <div class="fields">
                <Show when=move || !is_task(editor)>
                    <Text
                        at=draft.at("row_retries", "Row Retries") entry=Entry::Number placeholder="5"
                        hint="Of one request."
                    />
                </Show>
                <Text at=draft.at("retries", "Retries") entry=Entry::Number placeholder="0" hint="Of all of it."/>
                <Text at=draft.at("retry_delay", "Retry Delay") placeholder="1s" hint=if is_task(editor) { "Doubles each time." } else { "200ms for a request. Doubles each time." }/>
                <Text at=draft.at("timeout", "Timeout") placeholder="Never" hint="Of one attempt: `10m`."/>
            </div>
            <Show when=move || !is_streaming.get() || !draft.get("fresh_within").is_null()>
                <Text
                    at=draft.at("fresh_within", "Fresh Within") placeholder="Any time"
                    hint="It is stale when its last success is older than this, such as `26h`."
                />
            </Show>
        </Card>
    }
}

#[component]
fn Membership(editor: Editor) -> impl IntoView {
    let (live, Editor { draft, name, .. }) = (Live::get(), editor);
    let siblings = move || {
        let (stored, trigger) = (live.stored.read(), draft.text("trigger"));
        stored
            .config
            .elements(&trigger)
            .map(|(sibling, _)| sibling.clone())
            .filter(|sibling| *sibling != *name.read())
            .collect()
    };
    let is_streaming = is_streaming(editor);
    let card = move || {
        view! {
            <Card title="As an element">
                <Select
                    at=draft.at("trigger", "Trigger") blank="None: on request only"
                    choices=move || named_choices(live.names(Kind::Triggers))
                />
                <Show when=move || !draft.get("trigger").is_null()>
                    <Names
                        at=draft.at("after", "After") among=siblings takes_patterns=true
                        hint="Elements of the same trigger that must have succeeded first."
                    />
                </Show>
            </Card>
        }
    };
    view! { <Show when=move || !is_streaming.get() || !draft.get("trigger").is_null()>{card()}</Show> }
}

#[component]
fn Placement(editor: Editor) -> impl IntoView {
    let (live, Editor { draft, name, .. }) = (Live::get(), editor);
    let jobs = move || {
        let stored = live.stored.read();
        let jobs = stored.config.jobs.iter().filter(|(_, job)| job.pipeline == *name.read());
        let line = |(job, _): (&String, _)| view! { <li>{link(Kind::Jobs, job)}{job_pill(&live.job(job))}</li> };
        jobs.map(line).collect_view()
    };
    let new_job = move || with_query(&object_href(Kind::Jobs, NEW), &[("pipeline", name.get())]);
    let (is_fed, has_tables) = (is_fed(editor), has_tables(editor));
    let card = move || {
        view! {
            <Card title="On collectors">
                <Insertable columns=known_labels(live) syntax=Syntax::List>
                    <Text
                        at=draft.at("labels", "Labels") entry=Entry::Words code=true placeholder="None: on the server"
                        hint="Its runs go to a collector that has all of them. A job has labels of its own."
                    />
                </Insertable>
                <Show when=move || !editor.is_new && !is_task(editor) && !has_tables.get()>
                    <ul class="lines">{jobs}<li><a href=new_job>"New job with this pipeline"</a></li></ul>
                </Show>
            </Card>
        }
    };
    view! { <Show when=move || !is_fed.get() || !draft.get("labels").is_null()>{card()}</Show> }
}

#[component]
fn Feeders(name: Memo<String>) -> impl IntoView {
    let live = Live::get();
    let gateways = Memo::new(move |_| {
        let stored = live.stored.read();
        let own = stored.config.gateways.iter().filter(|(_, gateway)| gateway.pipeline == *name.read());
        own.map(|(gateway, _)| gateway.clone()).collect::<Vec<_>>()
    });
    let line = move |gateway: String| {
        view! { <li>{link(Kind::Gateways, &gateway)}{move || gateway_pill(&live.gateway(&gateway))}</li> }
    };
    let new_gateway = move || with_query(&object_href(Kind::Gateways, NEW), &[("pipeline", name.get())]);
    view! {
        <Card title="Gateways" aside="whose events are its rows">
            <ul class="lines">
                {move || gateways.get().into_iter().map(line).collect_view()}
                <li><a href=new_gateway>"New gateway with this pipeline"</a></li>
            </ul>
        </Card>
    }
}
