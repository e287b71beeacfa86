//! A source's windows: a week's grid that shows them and adds one by dragging, and their fields.

use heddle_model::keys::Keys;
use heddle_model::{DAY_SECONDS, LimitSchedule, Period, WEEKDAYS, Week, Window};
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::components::Card;
use crate::form::{Draft, Fields, Scene, Text, focus_soon};
use crate::format::{self, capitalised, counted};
use crate::live::Live;

const KEY: &str = "windows";

/// A day from 0 for Monday, and an hour.
type Cell = (usize, u32);

fn items(draft: Draft) -> Vec<Value> {
    draft.get(KEY).as_array().cloned().unwrap_or_default()
}

fn add(draft: Draft, window: Value) {
    focus_soon(format!("#{}", draft.in_item(KEY, untrack(|| items(draft).len())).at("max_threads", "").id()));
    draft.rearrange(KEY, |windows| windows.push(window));
}

#[component]
pub fn Windows(draft: Draft, scene: Scene) -> impl IntoView {
    let count = Memo::new(move |_| items(draft).len());
    let window = move |index: usize| {
        let remove = move |_| {
            draft.rearrange(KEY, |windows| drop(windows.drain(index..windows.len().min(index + 1))));
            focus_soon("#add-window".to_owned());
        };
        view! {
            <div class="window" role="group" aria-label=format!("Window {}", index + 1)>
                <Fields draft=draft.in_item(KEY, index) scene keys=Window::declared()/>
                <button type="button" class="quiet edits" aria-label=format!("Remove window {}", index + 1) on:click=remove>"✕"</button>
            </div>
        }
    };
    let problems = move || {
        let own = draft.problems().into_iter().filter(|problem| problem.key == KEY);
        own.map(|problem| view! { <p class="note bad" role="alert">"The windows "{problem.message}"."</p> })
            .collect_view()
    };
    view! {
        <Card title="Windows" aside="other limits for parts of the week">
            <WeekGrid draft/>
            <For each=move || 0..count.get() key=|index| *index children=window/>
            {problems}
            <div class="fields-in-line short">
                <Text at=draft.at("timezone", "Time Zone") placeholder="UTC" suggestions=format::time_zones()/>
                <button
                    type="button" id="add-window" class="edits" data-key=KEY
                    on:click=move |_| add(draft, json!({"days": "mon-fri", "from": "08:00", "to": "18:00", "max_threads": 1}))
                >
                    "Add window"
                </button>
            </div>
        </Card>
    }
}

/// The window that spans two cells.
fn window_between(one: Cell, other: Cell) -> Value {
    let day = |day: usize| &WEEKDAYS[day][..3];
    let days = match (one.0.min(other.0), one.0.max(other.0)) {
        (first, last) if first == last => day(first).to_owned(),
        (first, last) => format!("{}-{}", day(first), day(last)),
    };
    let (from, to) = (one.1.min(other.1), one.1.max(other.1) + 1);
    json!({"days": days, "from": format!("{from:02}:00"), "to": format!("{to:02}:00"), "max_threads": 1})
}

fn across(seconds: u32) -> String {
    format!("{:.3}%", 100.0 * f64::from(seconds) / f64::from(DAY_SECONDS))
}

fn in_words(period: &Period) -> String {
    let threads =
        period.max_threads.map(|threads| if threads == 0 { "closed".to_owned() } else { counted(threads, "thread") });
    Vec::from_iter(threads.into_iter().chain(period.rates.iter().map(ToString::to_string))).join(", ")
}

/// The parts of one day in which a window holds.
fn stretches(week: &Week, day: u32) -> Vec<AnyView> {
    let (midnight, mut start, mut all) = (day * DAY_SECONDS, 0, Vec::new());
    while start < DAY_SECONDS {
        let (period, end) = week.at(midnight + start);
        let (end, words) = ((end - midnight).min(DAY_SECONDS), in_words(period));
        if !words.is_empty() {
            let (left, width, is_closed) = (across(start), across(end - start), period.max_threads == Some(0));
            let words = (end - start >= 3 * 3_600).then_some(words);
            all.push(view! { <b class:closed=is_closed style:left=left style:width=width>{words}</b> }.into_any());
        }
        start = end;
    }
    all
}

/// For the pointer alone. The fields under it say and do the same.
#[component]
fn WeekGrid(draft: Draft) -> impl IntoView {
    let (live, dragged) = (Live::get(), RwSignal::new(None::<(Cell, Cell)>));
    let week = Memo::new(move |_| {
        Week::of(&Vec::from_iter(items(draft).into_iter().filter_map(|item| serde_json::from_value(item).ok())))
    });
    let minute = Memo::new(move |_| {
        let (name, now) = (draft.text("timezone"), live.now());
        // The server tells the offsets of the zones that have been saved.
        let zone =
            if name.is_empty() { Default::default() } else { live.config(|config| config.zones.get(&name).cloned())? };
        Some((LimitSchedule { week: Week::of(&[]), zone }.time_of_week(now) / 60_000) as u32)
    });
    let cell = move |day: usize, hour: u32| {
        let is_chosen = move || {
            let within = |one: u32, other: u32, own: u32| (one.min(other)..=one.max(other)).contains(&own);
            dragged.get().is_some_and(|(one, other)| {
                within(one.0 as u32, other.0 as u32, day as u32) && within(one.1, other.1, hour)
            })
        };
        let press = move |event: leptos::ev::MouseEvent| {
            event.prevent_default();
            dragged.set((event.button() == 0).then_some(((day, hour), (day, hour))));
        };
        let enter = move |_| dragged.update(|dragged| dragged.iter_mut().for_each(|(_, end)| *end = (day, hour)));
        view! { <i class:chosen=is_chosen data-hour=hour on:mousedown=press on:mouseenter=enter></i> }
    };
    let row = move |day: usize| {
        let now = move || {
            let second = minute.get().map(|minute| minute * 60).filter(|second| second / DAY_SECONDS == day as u32)?;
            Some(view! { <u style:left=across(second % DAY_SECONDS)></u> })
        };
        view! {
            <span>{capitalised(&WEEKDAYS[day][..3])}</span>
            <div data-day=&WEEKDAYS[day][..3]>
                {(0..24).map(|hour| cell(day, hour)).collect_view()}{move || stretches(&week.read(), day as u32)}{now}
            </div>
        }
    };
    let release = move |_| {
        if let Some((one, other)) = dragged.get_untracked() {
            dragged.set(None);
            add(draft, window_between(one, other));
        }
    };
    view! {
        <div class="week" aria-hidden="true" on:mouseup=release on:mouseleave=move |_| dragged.set(None)>
            <span></span>
            <p>{(0..24).step_by(3).map(|hour| view! { <span>{format!("{hour:02}")}</span> }).collect_view()}</p>
            {(0..7).map(row).collect_view()}
        </div>
        <p class="week-hint soft edits">"Drag across the week to add a window. Where windows overlap, the lower limit holds."</p>
    }
}
