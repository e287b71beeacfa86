//! A piece of advice, and the button that follows it.

use heddle_engine::CLOSE_ENOUGH;
use heddle_model::{Advice, Change, Kind, Span, TriggerEffect};
use leptos::prelude::*;

use crate::api;
use crate::components::{Prompts, Task, link, sentence};
use crate::form::Editor;
use crate::format;
use crate::live::Live;

/// Where other triggers are concerned, Apply first shows what it would do to each. What the `editor` holds is saved
/// with it, since the advice rests on that.
#[component]
pub fn AdviceNote(
    advice: Advice,
    trigger: Option<String>,
    #[prop(optional)] editor: Option<Editor>,
    #[prop(optional)] label: Option<&'static str>,
    #[prop(optional)] children: Option<Children>,
) -> impl IntoView {
    let (live, prompts, task) = (Live::get(), Prompts::get(), Task::new());
    let class = if advice.limit.is_some() || advice.suggestion.is_some() { "note warn" } else { "note plain" };
    let changes = advice.suggestion.iter().flat_map(|suggestion| &suggestion.changes);
    let role = if changes.map(|change| change.edit("").0).any(Kind::is_for_administrators) {
        "administrator"
    } else {
        "operator"
    };
    let offer = StoredValue::new(trigger.zip(advice.suggestion));
    let effects = RwSignal::new(Vec::<TriggerEffect>::new());
    let request =
        move |dry_run| offer.get_value().map(|(trigger, offer)| api::apply_limits(trigger, offer.changes, dry_run));
    let apply = move || {
        let Some((request, (_, suggestion))) = request(false).zip(offer.get_value()) else { return };
        effects.set(Vec::new());
        // Not a task of this view, which a save may replace.
        let send = move || {
            leptos::task::spawn_local(async move {
                match request.await {
                    Ok(_) => prompts.tell(format!("Applied {}.", suggestion.in_words())),
                    Err(problem) => prompts.complain(&problem),
                }
                live.fetch_config();
            });
        };
        match editor {
            Some(editor) => editor.save_and(send),
            None => send(),
        }
    };
    let press = move |_| {
        let Some(request) = request(true) else { return };
        task.attempt(request, move |all| if all.len() > 1 { effects.set(all) } else { apply() });
    };
    let is_open = move || {
        let is_made = |trigger: &str, change: &Change| {
            let (kind, name, key, value) = change.edit(trigger);
            live.object(kind, name).is_none_or(|stored| stored.object[key] == value)
        };
        let is_open = |(trigger, offer): &(String, heddle_model::Suggestion)| {
            !offer.changes.iter().all(|change| is_made(trigger, change))
        };
        offer.read_value().as_ref().is_some_and(|offer| editor.is_some() || is_open(offer))
    };
    view! {
        <div class=class role="note" aria-label=label>
            {sentence(&advice.message)}" "{children.map(|children| children())}
            <Show when=move || is_open() && effects.read().is_empty()>
                " "<button type="button" class="link" data-for=role aria-disabled=move || task.aria_busy() on:click=press>"Apply"</button>
            </Show>
            <Show when=move || !effects.read().is_empty()>
                <ul class="effects" aria-label="Effect on each trigger">{move || effects.read().iter().map(effect).collect_view()}</ul>
                <div class="toolbar">
                    <button type="button" on:click=move |_| apply()>"Apply to all of them"</button>
                    <button type="button" on:click=move |_| effects.set(Vec::new())>"Leave it"</button>
                </div>
            </Show>
        </div>
    }
}

fn effect(TriggerEffect { trigger, seconds_before, seconds_after }: &TriggerEffect) -> AnyView {
    let length = |seconds| format::length(Span::from_seconds(seconds));
    let words = match seconds_before.zip(*seconds_after) {
        None => "has not run yet, so nothing can be predicted".into_any(),
        Some((before, after)) if after > before * CLOSE_ENOUGH => {
            view! { <strong>"slower: "{length(after)}" instead of "{length(before)}</strong> }.into_any()
        }
        Some((before, after)) => format!("{} instead of {}", length(after), length(before)).into_any(),
    };
    view! { <li>{link(Kind::Triggers, trigger)}" "{words}</li> }.into_any()
}
