//! The fields of the keys that `heddle_model::connectors` declares.

use heddle_model::Config;
use heddle_model::connectors::Connector;
use heddle_model::keys::{Context, Control, Form, Key, Syntax, Type, Usage, Widget};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::{Checkbox, Draft, Insertable, Pairs, Select, Text, json};
use crate::live::Live;

/// What the fields of a table depend on, besides its values.
#[derive(Clone, Copy)]
pub struct Scene {
    pub connector: Memo<Option<&'static Connector>>,
    pub usage: Signal<Usage>,
    /// That of the object.
    pub name: Signal<String>,
    pub columns: Signal<Vec<String>>,
    live: Live,
}

impl Scene {
    pub fn new(connector: Memo<Option<&'static Connector>>, usage: impl Into<Signal<Usage>>) -> Self {
        Self { connector, usage: usage.into(), name: Signal::default(), columns: Signal::default(), live: Live::get() }
    }

    pub fn named(self, name: Memo<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn with_columns(self, columns: Memo<Vec<String>>) -> Self {
        Self { columns: columns.into(), ..self }
    }

    fn with<T>(self, draft: Draft, read: impl FnOnce(&Context<'_>) -> T) -> T {
        let (connector, usage, name, columns) =
            (self.connector.get(), self.usage.get(), self.name.get(), self.columns.get());
        self.live.config(|config| {
            draft.with_table(|table, draft| {
                read(&Context {
                    name: &name,
                    draft,
                    columns: &columns,
                    ..Context::new(config, connector, usage, table)
                })
            })
        })
    }
}

/// Takes out of one of an object's tables the keys that mean nothing there.
pub fn tidy_table(config: &Config, object: &mut Value, key: &str, connector: Option<&'static Connector>, usage: Usage) {
    if let Some(table) = json::get(object, key).as_object() {
        json::set(object, key, Context::new(config, connector, usage, table).tidied().into());
    }
}

/// The fields of whichever connector the table has.
#[component]
pub fn ConnectorFields(draft: Draft, scene: Scene) -> impl IntoView {
    let part = scene.usage.get_untracked().part();
    view! {
        <For each=move || scene.connector.get() key=|connector| connector.name let:connector>
            <Fields draft scene keys=connector.keys(part)/>
        </For>
    }
}

#[component]
pub fn Fields(draft: Draft, scene: Scene, keys: &'static [Key]) -> AnyView {
    let (selector, chosen) = alternatives(draft, scene, keys);
    let row = move |row: &'static [Key]| {
        let fields = row
            .iter()
            .filter(|key| !key.form.control.label.is_empty())
            .map(|key| field(draft, scene, key, keys, move || key.alternative.is_none() || chosen.get() == key.name));
        match row {
            [_] => fields.collect_view().into_any(),
            _ => view! { <div class="fields">{fields.collect_view()}</div> }.into_any(),
        }
    };
    view! { {selector}{keys.chunk_by(|_, next| next.is_beside).map(row).collect_view()} }.into_any()
}

/// The choice among keys of which one is set, such as `file`, `tail` and `directory`, and the name of the chosen one.
fn alternatives(draft: Draft, scene: Scene, keys: &'static [Key]) -> (Option<impl IntoView>, Signal<&'static str>) {
    let applying = keys.iter().filter(|key| untrack(|| scene.with(draft, |at| at.applies(key, keys))));
    let ways = Vec::from_iter(applying.filter_map(|key| Some((key.name, key.alternative?))));
    let &[(first, blank), _, ..] = ways.as_slice() else {
        return (None, Signal::stored(ways.first().map_or("", |(only, _)| only)));
    };
    let ways = StoredValue::new(ways);
    let names = move || ways.get_value().into_iter().map(|(name, _)| name);
    let in_draft = move || names().find(|name| !draft.get(name).is_null());
    let mut choice = Draft::new(json!({ "way": untrack(in_draft) }));
    choice.locked = draft.locked;
    let chosen = Memo::new(move |_| names().find(|name| choice.get("way") == *name).unwrap_or(first));
    // Empty text is kept as "", so that the draft still says which key is meant.
    let move_text = move |name: &'static str| {
        let text = in_draft().map(|old| draft.text(old)).unwrap_or_default();
        names().for_each(|old| draft.set(old, Value::Null));
        if name != first || !text.is_empty() {
            draft.set(name, text.into());
        }
    };
    Effect::watch(move || chosen.get(), move |name, _, _| untrack(|| move_text(name)), false);
    let stored = Memo::new(move |_| in_draft());
    Effect::new(move || match stored.get() {
        Some(stored) => choice.set("way", stored.into()),
        None if chosen.get_untracked() != first => untrack(|| move_text(chosen.get())),
        None => {}
    });
    let choices = move || super::choices(&ways.read_value()[1..]);
    let label = if scene.usage.get_untracked() == Usage::Task { "Action" } else { "Read" };
    (Some(view! { <Select at=choice.at("way", label) blank default=first choices/> }), chosen.into())
}

fn field(
    draft: Draft,
    scene: Scene,
    key: &'static Key,
    among: &'static [Key],
    is_chosen: impl Fn() -> bool + Send + Sync + 'static,
) -> AnyView {
    let state = Memo::new(move |before: Option<&(bool, bool)>| {
        let is_chosen = is_chosen();
        scene.with(draft, |at| {
            // A field that is shown only because it was set does not vanish while it is being cleared.
            let is_kept = at.table.contains_key(key.name) || before == Some(&(false, true));
            let is_relevant = key.is_relevant(at);
            (is_relevant, is_chosen && at.applies(key, among) && (is_relevant || is_kept))
        })
    });
    let form = Memo::new(move |_| scene.with(draft, |at| key.form_at(at)));
    let shown = move || state.get().1.then(|| form.read().control);
    view! { <For each=shown key=|control| *control children=move |control| widget(draft, scene, key, control, form)/> }
        .into_any()
}

fn widget(draft: Draft, scene: Scene, key: &'static Key, control: Control, form: Memo<Form>) -> AnyView {
    let Control { label, entry, lines, is_code: code, blank, default, syntax, .. } = control;
    let (at, hint) = (draft.at(key.name, label), Signal::derive(move || form.read().hint.clone()));
    let widget = move || match control.widget {
        Widget::Text => {
            let placeholder = Signal::derive(move || form.read().placeholder.clone());
            let suggestions = Signal::derive(move || form.read().suggestions.clone());
            view! { <Text at entry nostrip:lines=lines code hint placeholder suggestions/> }.into_any()
        }
        Widget::Select => {
            let choices = move || form.read().choices.clone();
            view! { <Select at choices nostrip:blank=blank default hint/> }.into_any()
        }
        Widget::Checkbox => view! { <Checkbox at hint/> }.into_any(),
        Widget::Pairs(noun) => {
            let values = match &key.kind {
                Type::Map(value) if let Type::Choice(values) = &**value => values.as_slice(),
                _ => &[],
            };
            view! { <Pairs at noun values expressions=syntax == Some(Syntax::Expression) hint/> }.into_any()
        }
        Widget::Table => view! { <Fields draft=draft.inside(key.name) scene keys=key.kind.keys()/> }.into_any(),
    };
    let Some(syntax) = syntax else { return widget() };
    let columns = Signal::derive(move || form.read().names.clone().unwrap_or_else(|| scene.columns.get()));
    view! { <Insertable columns syntax>{widget()}</Insertable> }.into_any()
}
