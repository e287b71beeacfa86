//! When a trigger fires, and how its runs behave.

use heddle_model::{Problem, ScheduleDraft};
use leptos::prelude::*;

use super::prediction::Prediction;
use super::threads::Threads;
use crate::api;
use crate::components::{Card, Tabs, fetch};
use crate::form::{Checkbox, Draft, Editor, Entry, NameField, Select, Text, choices};
use crate::format;
use crate::timing::settled;

const FIRINGS_SHOWN: usize = 3;

#[component]
pub fn Settings(editor: Editor, tabs: Tabs) -> impl IntoView {
    let draft = editor.draft;
    view! {
        <div class="columns narrow-first">
            <div class="stack">
                <Card>
                    <NameField editor/>
                    <Text
                        at=draft.at("schedule", "Schedule") placeholder="Such as 0 2 * * *"
                        hint=schedule_in_words(draft)
                    />
                    <Text at=draft.at("timezone", "Time Zone") placeholder="UTC" suggestions=format::time_zones()/>
                    <Text
                        at=draft.at("every", "Interval") placeholder="Such as 15m"
                        hint="Instead of a schedule. With neither, it runs on request."
                    />
                    <Text
                        at=draft.at("max_concurrent_threads", "Max Concurrent Threads") entry=Entry::Number
                        placeholder="Unlimited" hint="Leave blank for unlimited."
                    />
                    <Checkbox
                        at=draft.at("enabled", "Enabled") default=true
                        hint="A trigger that is not enabled runs on request only."
                    />
                </Card>
                <Card>
                    <Text
                        at=draft.at("abort_after", "Abort After") placeholder="Never"
                        hint="Such as `2h`. Running elements still end."
                    />
                    <Select
                        at=draft.at("catch_up", "After Downtime") blank="Run once for the missed firings"
                        default="latest"
                        choices=|| choices(&[("none", "Wait for the next firing")])
                    />
                    <Checkbox
                        at=draft.at("abort_on_error", "Abort on error")
                        hint="Start nothing new once an element has failed."
                    />
                    <Checkbox
                        at=draft.at("overlap_stages", "Overlap stages")
                        hint="Datasets, calendars, metrics and reports keep their order, but no thread idles between \
                              them."
                    />
                </Card>
            </div>
            <div class="stack">
                <Threads editor tabs/>
                {(!editor.is_new).then(|| view! { <Prediction editor/> })}
            </div>
        </div>
    }
}

/// Asks the server, since cron and the time zones are too large for the browser. Its objections go to their fields.
fn schedule_in_words(draft: Draft) -> Signal<String> {
    let typed = settled(250, move || (draft.text("schedule"), draft.text("timezone")));
    let answer = fetch(move || {
        let (schedule, zone) = typed.get();
        async move {
            if schedule.is_empty() {
                return Ok(None);
            }
            let timezone = Some(zone.clone()).filter(|zone| !zone.is_empty());
            let reply = api::preview_schedule(ScheduleDraft { schedule: schedule.clone(), timezone }).await;
            Ok(Some((schedule, zone, reply)))
        }
    });
    let current = Memo::new(move |_| {
        let (schedule, zone, reply) = answer.with(Clone::clone)??;
        (schedule == draft.text("schedule") && zone == draft.text("timezone")).then_some((zone, reply))
    });
    Effect::new(move || {
        let Some((_, reply)) = current.get() else { return };
        let is_other = |problem: &Problem| !["schedule", "timezone"].contains(&problem.key.as_str());
        draft.refused.update(|refused| {
            refused.retain(is_other);
            refused.extend(reply.err().into_iter().flat_map(|problem| problem.errors));
        });
    });
    Signal::derive(move || match current.get() {
        Some((zone, Ok(preview))) => {
            let zone = if zone.is_empty() { "UTC" } else { &zone };
            let next: Vec<String> =
                preview.next.iter().take(FIRINGS_SHOWN).map(|time| format::in_zone(*time, zone)).collect();
            format!("{}. Next: {}", preview.in_words.trim_end_matches('.'), next.join(", "))
        }
        _ => "Cron: minute, hour, day, month and weekday.".to_owned(),
    })
}
