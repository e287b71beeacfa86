//! How a preview has read a file, and the means to correct that.

use heddle_model::keys::{KeyType, Type};
use heddle_model::{Column, ColumnType, FileLayout};
use leptos::prelude::*;

use crate::components::options;
use crate::form::{Editor, named_choices};

pub fn layout(editor: Editor, layout: &FileLayout, columns: &[Column], preview: Callback<()>) -> AnyView {
    let lead = move |key: &'static str, text: String| {
        view! { <li><button type="button" class="link" on:click=move |_| editor.lead_to(key)>{text}</button></li> }
    };
    let header = match layout.header_row {
        0 => "No header".to_owned(),
        line => format!("Header on line {line}"),
    };
    let delimiter = layout.delimiter.map(|mark| match mark {
        '\t' => "Separated by tabs".to_owned(),
        ',' => "Separated by commas".to_owned(),
        ';' => "Separated by semicolons".to_owned(),
        other => format!("Separated by {other}"),
    });
    let chooser = move |column: &Column| {
        let (name, draft) = (column.name.clone(), editor.draft);
        // A column's name may have a dot, which a draft's keys cannot.
        let choose = move |event| {
            let mut types = draft.get("from.types").as_object().cloned().unwrap_or_default();
            types.insert(name.clone(), event_target_value(&event).into());
            draft.set("from.types", types.into());
            preview.run(());
        };
        let names = if let Type::Choice(all) = ColumnType::kind() { all } else { Vec::new() };
        let (types, own) =
            (named_choices(names.iter().map(|(name, _)| name.to_string())), serde_json::json!(column.kind));
        view! {
            <label>
                <code>{column.name.clone()}</code>" "
                <select aria-label=format!("Type of {}", column.name) disabled=draft.locked on:change=choose>
                    {options(types, own.as_str().unwrap_or_default())}
                </select>
            </label>
        }
    };
    view! {
        <ul class="layout" aria-label="How it was read">
            {layout.sheet.as_ref().map(|sheet| lead("from.sheet", format!("Sheet {sheet}")))}
            {lead("from.header_row", header)}
            {delimiter.map(|text| lead("from.delimiter", text))}
        </ul>
        <details class="types" data-for="operator">
            <summary>"Change a column's type"</summary>
            <div>{columns.iter().map(chooser).collect_view()}</div>
        </details>
    }
    .into_any()
}
