//! One job: its keys, beside what it is doing.

use heddle_model::Kind;
use leptos::prelude::*;
use serde_json::json;

use super::instances::{InstanceList, Matching};
use super::offsets::Offsets;
use super::orders::Orders;
use super::status::{job_pill, warning};
use crate::components::{Card, Missing, link};
use crate::form::{
    Checkbox, Editor, EditorFrame, Entry, Insertable, NameField, Select, Syntax, Text, named_choices, set_key,
};
use crate::format;
use crate::live::Live;
use crate::navigation::Query;
use crate::pages::collectors::known_labels;
use crate::pages::runs::RecentRuns;

pub fn job_page(name: String) -> impl IntoView {
    let mut fresh = json!({});
    set_key(&mut fresh, "pipeline", Entry::Text.read(&Query::url().get("pipeline")));
    let Some(editor) = Editor::open(Kind::Jobs, name, fresh, |_, _| ()) else {
        return view! { <div class="page"><Missing what="job" back="jobs"/></div> }.into_any();
    };
    let (live, Editor { draft, name, is_new, .. }) = (Live::get(), editor);
    let status = Memo::new(move |_| if is_new { Default::default() } else { live.job(&name.read()) });
    let queued = move || {
        let since = status.read().queued_since?;
        Some(view! { <span class="soft">"queued for "{format::rough_length(live.now() - since)}</span> })
    };
    let headline =
        move || (!is_new).then(|| view! { <span role="status">{move || job_pill(&status.read())}</span>{queued} });
    let activity = move || {
        view! { <Offsets name status/><RecentRuns of="job" name=name.get_untracked()/> }
    };
    view! {
        <EditorFrame editor status=headline actions=move || (!is_new).then(|| view! { <Orders editor/> })>
            {move || warning(&status.read())}
            <div class="columns narrow-first">
                <Keys editor/>
                <div class="stack">
                    {(!is_new).then(|| view! { <InstanceList status/> })}
                    <Matching draft/>
                    {(!is_new).then(activity)}
                </div>
            </div>
        </EditorFrame>
    }
    .into_any()
}

#[component]
fn Keys(editor: Editor) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let pipelines = move || {
        let stored = live.stored.read();
        named_choices(stored.config.pipelines.iter().filter(|(_, one)| !one.is_fed()).map(|(name, _)| name.clone()))
    };
    let pipeline = move || {
        let pipeline = Some(draft.text("pipeline")).filter(|name| !name.is_empty())?;
        Some(view! { <p class="aside">"Open "{link(Kind::Pipelines, &pipeline)}</p> })
    };
    view! {
        <Card>
            <NameField editor/>
            <Select
                at=draft.at("pipeline", "Pipeline") blank="Choose…"
                choices=pipelines
            />
            {pipeline}
            <Insertable columns=known_labels(live) syntax=Syntax::List>
                <Text
                    at=draft.at("labels", "Labels") entry=Entry::Words code=true placeholder="Any collector"
                    hint="A collector must have all of them."
                />
            </Insertable>
            <Text
                at=draft.at("instances", "Instances") entry=Entry::NumberOrWord placeholder="1"
                hint="Each goes to another collector. `all` means every one that matches."
            />
            <Checkbox
                at=draft.at("failover", "Failover")
                hint="An instance moves when its collector goes offline, and Balance may move it. \
                      Cut off from the server, it pauses, so that two never run at once."
            />
            <p class="remarks">"While the job is active, saved changes take effect with Synchronize."</p>
        </Card>
    }
}
