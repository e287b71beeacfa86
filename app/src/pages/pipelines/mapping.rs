//! Which columns are written, in what order and under what names: `to.columns`, and a last `set` step that renames.

use leptos::prelude::*;
use serde_json::{Map, Value, json};
use web_sys::HtmlInputElement;

use super::preview::{Previewer, outputs};
use super::steps::steps_of;
use crate::components::{Card, move_button};
use crate::form::{Draft, Editor, Entry, Text, expression_for, focus_soon};

#[derive(Clone, PartialEq)]
struct Written {
    column: String,
    name: String,
}

impl Written {
    fn as_it_is(column: &str) -> Self {
        Self { column: column.to_owned(), name: column.to_owned() }
    }
}

#[derive(Clone, PartialEq)]
struct Mapping {
    /// The columns that there are before any is renamed.
    available: Vec<String>,
    written: Vec<Written>,
    /// Whether the last step does nothing but rename, and so is this mapping's to change.
    owns_last_step: bool,
}

fn names(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap_or_default()
}

fn has_twins(names: &[&String]) -> bool {
    names.iter().enumerate().any(|(at, name)| names[..at].iter().any(|other| other.eq_ignore_ascii_case(name)))
}

impl Mapping {
    fn read(pipeline: &Value, previewer: Previewer) -> Self {
        let (steps, chosen) = (steps_of(pipeline), names(&pipeline["to"]["columns"]));
        Self::with_renames(steps, &chosen, previewer).unwrap_or_else(|| {
            let available = previewer.columns_after(steps.iter());
            let mut written = Vec::new();
            for column in if chosen.is_empty() { &available } else { &chosen } {
                let entry = Written::as_it_is(column);
                if !written.contains(&entry) {
                    written.push(entry);
                }
            }
            Self { available, written, owns_last_step: false }
        })
    }

    fn with_renames(steps: &[Value], chosen: &[String], previewer: Previewer) -> Option<Self> {
        let (last, earlier) = steps.split_last()?;
        let renames =
            last["set"].as_object().filter(|set| !set.is_empty() && set.keys().all(|name| chosen.contains(name)))?;
        let available = previewer.columns_after(earlier.iter());
        let entry = |name: &String| {
            let column = match renames.get(name) {
                Some(expression) => available.iter().find(|column| *expression == expression_for(column))?,
                None => name,
            };
            Some(Written { column: column.clone(), name: name.clone() })
        };
        let written: Vec<Written> = chosen.iter().map(entry).collect::<Option<_>>()?;
        let is_copying = has_twins(&written.iter().map(|entry| &entry.column).collect::<Vec<_>>());
        (!is_copying).then_some(Self { available, written, owns_last_step: true })
    }

    fn place(&self, column: &str) -> Option<usize> {
        self.written.iter().position(|entry| entry.column == column)
    }

    /// Those that are written, then the others.
    fn columns(&self) -> Vec<String> {
        let is_left_out =
            |column: &&String| !self.written.iter().any(|entry| entry.column.eq_ignore_ascii_case(column));
        self.written
            .iter()
            .map(|entry| &entry.column)
            .chain(self.available.iter().filter(is_left_out))
            .cloned()
            .collect()
    }

    fn store(&self, draft: Draft) {
        let renamed = self.written.iter().filter(|entry| entry.name != entry.column);
        let renames: Map<String, Value> =
            renamed.map(|entry| (entry.name.clone(), expression_for(&entry.column).into())).collect();
        let names: Vec<String> = self.written.iter().map(|entry| entry.name.clone()).collect();
        // Blank also takes the columns that the origin gains later.
        let is_all = renames.is_empty() && names == self.available;
        draft.set("to.columns", if is_all { Value::Null } else { names.into() });
        let mut steps = steps_of(&draft.value.read_untracked()).to_vec();
        steps.truncate(steps.len().saturating_sub(self.owns_last_step.into()));
        steps.extend((!renames.is_empty()).then(|| json!({ "set": renames })));
        draft.set("steps", steps.into());
    }
}

/// While the steps are edited, keeps a list of columns in line with them: a column that a step gains is written, and
/// one that it loses is not asked for any more.
pub fn write_new_columns(editor: Editor, previewer: Previewer) {
    let made = Memo::new(move |_| {
        let pipeline = editor.draft.value.read();
        let columns = steps_of(&pipeline).iter().flat_map(outputs).filter(|column| !column.is_empty());
        (Vec::from_iter(columns.map(str::to_owned)), names(&pipeline["to"]["columns"]))
    });
    // A name may pass through that of one of the origin's columns while it is typed. That column must then stay.
    let listed_at_first = made.get_untracked();
    let follow = move |(now, chosen): &(Vec<String>, Vec<String>), before: Option<&(Vec<String>, Vec<String>)>, _| {
        // Discard, and what others have saved, bring their own list.
        let is_edit = |(_, list): &&(_, Vec<String>)| list == chosen && editor.unsaved.get_untracked();
        let Some((before, _)) = before.filter(is_edit).filter(|_| !chosen.is_empty()) else { return };
        let origin = untrack(|| previewer.columns_after([].iter()));
        let has = |list: &[String], name: &str| list.iter().any(|one| one.eq_ignore_ascii_case(name));
        let is_of_origin =
            |name: &str| has(&origin, name) || has(&listed_at_first.1, name) && !has(&listed_at_first.0, name);
        let is_lost = |name: &String| has(before, name) && !has(now, name) && !is_of_origin(name);
        let is_new = |name: &&String| !has(before, name) && !has(chosen, name) && !is_of_origin(name);
        // One that only gets another name keeps its place.
        let mut gained = now.iter().filter(is_new);
        let mut written =
            Vec::from_iter(chosen.iter().filter_map(|name| if is_lost(name) { gained.next() } else { Some(name) }));
        written.extend(gained);
        // An empty list would mean all columns.
        if !written.is_empty() && !written.iter().copied().eq(chosen) {
            editor.draft.set("to.columns", json!(written));
        }
    };
    Effect::watch(move || made.get(), follow, false);
}

#[component]
pub fn MappingCard(draft: Draft, previewer: Previewer) -> impl IntoView {
    let mapping = Memo::new(move |_| Mapping::read(&draft.value.read(), previewer));
    let is_known = Memo::new(move |_| !mapping.read().available.is_empty());
    let refusal = RwSignal::new(None::<&'static str>);
    let hint = Signal::derive(move || {
        let help = if is_known.get() { "" } else { " Preview to choose, order and rename them in a list." };
        format!("In order, with commas between them.{help}")
    });
    view! {
        <Card title="Field mapping">
            <Text at=draft.at("to.columns", "Columns") entry=Entry::Words code=true placeholder="All" hint/>
            <Show when=move || is_known.get()>
                <ul class="mapping">
                    <li class="soft" aria-hidden="true"><small>"Column"</small><small>"Write as"</small></li>
                    <For
                        each=move || mapping.read().columns() key=String::clone
                        children=move |column| view! { <Line draft mapping column refusal/> }
                    />
                </ul>
                <div class="remarks">
                    <div aria-live="polite">{move || refusal.get().map(|why| view! { <p class="error">{why}</p> })}</div>
                    <p>"New names are given by a Set step, after all others."</p>
                </div>
            </Show>
        </Card>
    }
}

#[component]
fn Line(
    draft: Draft,
    mapping: Memo<Mapping>,
    column: String,
    /// Why the last change was not made.
    refusal: RwSignal<Option<&'static str>>,
) -> impl IntoView {
    let own = StoredValue::new(column.clone());
    let place = Memo::new(move |_| mapping.read().place(&own.read_value()));
    let name = Memo::new(move |_| {
        let name = place.get().and_then(|place| Some(mapping.read().written.get(place)?.name.clone()));
        name.filter(|name| *name != *own.read_value()).unwrap_or_default()
    });
    // Says whether the change was made. The line may move, which drops the focus, so `control` gets it back.
    let change = move |control: Option<&str>, edit: &dyn Fn(&mut Vec<Written>)| {
        let mut changed = mapping.get_untracked();
        edit(&mut changed.written);
        let names: Vec<&String> = changed.written.iter().map(|entry| &entry.name).collect();
        let why_not = match names.is_empty() {
            true => Some("At least one column must be written."),
            false => has_twins(&names).then_some("Two columns cannot be written under one name."),
        };
        refusal.set(why_not);
        if why_not.is_none() {
            changed.store(draft);
            let line = changed.columns().iter().position(|column| *column == *own.read_value());
            if let Some((line, control)) = line.zip(control) {
                focus_soon(format!(".mapping li:nth-child({}) {control}", line + 2));
            }
        }
        why_not.is_none()
    };
    let toggle = move |event| {
        let (checkbox, column) = (event_target::<HtmlInputElement>(&event), own.get_value());
        let is_wanted = checkbox.checked();
        let edit = |written: &mut Vec<Written>| {
            written.retain(|entry| entry.column != column);
            written.extend(is_wanted.then(|| Written::as_it_is(&column)));
        };
        if !change(Some("[type=checkbox]"), &edit) {
            checkbox.set_checked(!is_wanted);
        }
    };
    let rename = move |event| {
        let (input, column) = (event_target::<HtmlInputElement>(&event), own.get_value());
        let or_own = |name: &str| if name.is_empty() { column.clone() } else { name.to_owned() };
        let (old, new) = (or_own(&name.get_untracked()), or_own(input.value().trim()));
        let edit = |written: &mut Vec<Written>| {
            written.iter_mut().filter(|entry| entry.column == column).for_each(|entry| entry.name.clone_from(&new));
        };
        if change(None, &edit) {
            let key = names(&draft.get("to.key")).into_iter();
            draft.set("to.key", key.map(|part| if part == old { new.clone() } else { part }).collect());
        } else {
            input.set_value(&name.get_untracked());
        }
    };
    let mover = move |by: isize| {
        let places = move || {
            let from = place.get()?;
            Some((from, from.checked_add_signed(by).filter(|to| *to < mapping.read().written.len())?))
        };
        let swap = move || {
            if let Some((from, to)) = places() {
                change(Some(&format!("[data-move='{by}']")), &|written| written.swap(from, to));
            }
        };
        move_button(own.get_value(), by, move || places().is_some(), swap)
    };
    let is_written = move || place.get().is_some();
    view! {
        <li>
            <label><input type="checkbox" disabled=draft.locked prop:checked=is_written on:change=toggle/><code>{column}</code></label>
            <Show when=is_written>
                <input
                    class="code" aria-label=format!("Write {} as", own.read_value()) placeholder=own.get_value()
                    autocomplete="off" spellcheck="false" autocapitalize="off" readonly=draft.locked prop:value=name on:change=rename
                />
                {mover(-1)}{mover(1)}
            </Show>
        </li>
    }
}
