//! The events that failed for good: reading, replaying and discarding them.

use heddle_model::{ChosenEvents, EventCount, FailedEvent, GatewayStatus};
use leptos::prelude::*;

use crate::api;
use crate::components::{Card, Pager, Prompts, Question, Scroll, Task, empty, fetch, sentence};
use crate::format::{self, capitalised, count, counted};
use crate::navigation::Query;
use crate::timing::{follow, throttled};

const PAGE_ROWS: u64 = 10;

#[component]
pub fn FailedEvents(name: Memo<String>, status: Memo<GatewayStatus>) -> impl IntoView {
    let (query, task, prompts) = (Query::default(), Task::new(), Prompts::get());
    let failed = Memo::new(move |_| status.read().failed);
    let changed = throttled(1_000, move || follow(failed));
    let page = fetch(move || {
        changed.track();
        api::failed_events(name.get(), query.paging(PAGE_ROWS))
    });
    // A replay that could overwrite newer events: which were chosen, and why the server asks.
    let doubt = RwSignal::new(None::<(ChosenEvents, String)>);
    // The last failed event takes this card with it, so the notice does not wait for a live view.
    let settle = move |verb: &'static str, done: &'static str, chosen: ChosenEvents| {
        doubt.set(None);
        let request = api::settle_events(name.get(), verb, chosen.clone());
        let told = async move {
            request.await.map(|EventCount { events }| prompts.tell(format!("{done} {}.", counted(events, "event"))))
        };
        task.run(told, move |reply| match reply {
            Ok(()) => page.refresh(),
            Err(problem) => match problem.errors.iter().find(|error| error.key == "force") {
                Some(why) => doubt.set(Some((chosen, why.message.clone()))),
                None => prompts.complain(&problem),
            },
        });
    };
    let one_or_all = |id: Option<u64>| ChosenEvents { ids: id.map(|id| vec![id]), ..ChosenEvents::default() };
    let replay = move |id| settle("replay", "Queued again:", one_or_all(id));
    let choices = move |(chosen, why): (ChosenEvents, String)| {
        let (is_one, chosen) = (chosen.ids.is_some(), StoredValue::new(chosen));
        let answer = move |force: bool| {
            settle("replay", "Queued again:", ChosenEvents { force, skip_overtaken: !force, ..chosen.get_value() })
        };
        view! {
            <div class="note warn" role="alert">
                <p>{why}" Nothing was replayed."</p>
                <div class="toolbar">
                    <button type="button" hidden=is_one on:click=move |_| answer(false)>"Replay only the others"</button>
                    <button type="button" class="danger" on:click=move |_| answer(true)>"Replay and overwrite"</button>
                    <button type="button" on:click=move |_| doubt.set(None)>"Cancel"</button>
                </div>
            </div>
        }
    };
    let chosen = StoredValue::new(None::<u64>);
    let on_yes = Callback::new(move |()| settle("discard", "Discarded", one_or_all(chosen.get_value())));
    let discard = move |id: Option<u64>| {
        chosen.set_value(id);
        let what = id.map_or_else(|| format!("all failed events of {}", name.get()), |id| format!("event {id}"));
        let consequence = "What is discarded never reaches the pipeline, and cannot be brought back.";
        prompts.ask(Question { title: format!("Discard {what}?"), consequence, yes: "Discard", no: "Keep", on_yes });
    };
    let line = move |event: &FailedEvent| {
        let id = event.id;
        let replay = event.replayable.then(|| {
            view! { <button type="button" data-for="operator" aria-label=format!("Replay event {id}") on:click=move |_| replay(Some(id))>"Replay"</button> }
        });
        let error = event.error.strip_prefix(&format!("row {id}: ")).unwrap_or(&event.error);
        let place = (!event.place.is_empty()).then(|| view! { <p class="soft">{event.place.clone()}</p> });
        view! {
            <tr>
                <td>{count(id)}</td>
                <td title=format!("Received {}", format::instant(event.received_at))>{format::instant(event.failed_at)}</td>
                <td class="prose">{sentence(&capitalised(error))}{place}</td>
                <td class="prose"><code>{event.body.clone()}</code></td>
                <td class="action">
                    {replay}" "
                    <button type="button" data-for="operator" aria-label=format!("Discard event {id}") on:click=move |_| discard(Some(id))>
                        "Discard"
                    </button>
                </td>
            </tr>
        }
    };
    let table = page.view(move |page| {
        if page.items.is_empty() {
            return empty("There are none on this page.");
        }
        let lines = page.items.iter().map(line).collect_view();
        view! {
            <Scroll label="Failed events">
                <thead>
                    <tr>
                        <th>"Event"</th><th>"Failed"</th><th>"Error"</th><th>"Body"</th>
                        <th><span class="unseen">"Actions"</span></th>
                    </tr>
                </thead>
                <tbody>{lines}</tbody>
            </Scroll>
        }
        .into_any()
    });
    let total = page.total();
    view! {
        <Card title="Failed events" aside=Signal::derive(move || count(failed.get()))>
            <div class="toolbar">
                <button type="button" data-for="operator" title="Takes them through the pipeline as it is now" on:click=move |_| replay(None)>
                    "Replay all"
                </button>
                <button type="button" data-for="operator" on:click=move |_| discard(None)>"Discard all"</button>
            </div>
            {move || doubt.get().map(choices)}
            {table}
            <Pager query total page_rows=PAGE_ROWS/>
        </Card>
    }
}
