//! Rows of collected data.

use heddle_model::{Column, ColumnType, FailedRow, TextRow};
use leptos::prelude::*;

use super::{Scroll, sentence, sort_heading};
use crate::format::count;
use crate::navigation::Query;

/// A longer value is cut short; a download has all of it.
const MAX_CELL_CHARS: usize = 500;

/// With a query, the headings sort the rows.
pub fn grid(label: &str, columns: &[Column], rows: &[TextRow], query: Option<Query>) -> AnyView {
    let class = |column: &Column| match column.kind {
        ColumnType::Integer | ColumnType::Decimal | ColumnType::Float => "datum number",
        _ => "datum",
    };
    let heading = |column: &Column| {
        let (name, kind) = (column.name.clone(), format!("{:?}", column.kind).to_lowercase());
        match query {
            Some(query) => sort_heading(query, name, class(column), Some(kind)),
            None => view! { <th class=class(column)>{name}<small class="type">{kind}</small></th> }.into_any(),
        }
    };
    let cell = |(column, value): (&Column, &Option<String>)| datum(class(column), value.as_deref());
    let headings = columns.iter().map(heading).collect_view();
    let rows =
        rows.iter().map(|row| view! { <tr>{columns.iter().zip(row).map(cell).collect_view()}</tr> }).collect_view();
    view! { <Scroll label=label.to_owned()><thead><tr>{headings}</tr></thead><tbody>{rows}</tbody></Scroll> }.into_any()
}

/// The cell of one collected value.
pub fn datum(class: &str, value: Option<&str>) -> AnyView {
    let text = heddle_model::clipped(value.unwrap_or("NULL"), MAX_CELL_CHARS);
    let tooltip = (text.len() > 40).then(|| text.clone());
    let class = format!("{class}{}", if value.is_none() { " null" } else { "" });
    view! { <td class=class title=tooltip>{text}</td> }.into_any()
}

/// Rows of several elements, or of JSON, need not have the same columns.
pub fn failed_grid(label: &'static str, rows: &[FailedRow], names_elements: bool) -> AnyView {
    let mut columns: Vec<&String> = Vec::new();
    for column in rows.iter().flat_map(|row| &row.columns) {
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    let line = |row: &FailedRow| {
        let cell = |column: &&String| match row.columns.iter().zip(&row.values).find(|(own, _)| own == column) {
            Some((_, value)) if row.column.as_ref() == Some(column) => datum("datum error", value.as_deref()),
            Some((_, value)) => datum("datum", value.as_deref()),
            None => view! { <td></td> }.into_any(),
        };
        // The number has a column of its own.
        let place = format!("row {}", row.number);
        let error =
            row.error.strip_prefix(&place).and_then(|rest| rest.strip_prefix([':', ',', ' '])).unwrap_or(&row.error);
        let column = row.column.clone().filter(|column| !error.contains(&format!("`{column}`")));
        let column = column.map(|column| view! { <strong><code>{column}</code></strong>": " });
        view! {
            <tr>
                {names_elements.then(|| view! { <td class="named">{row.element.clone()}</td> })}
                <td class="number">{count(row.number)}</td>
                <td class="prose">{column}{sentence(error)}</td>
                {columns.iter().map(cell).collect_view()}
            </tr>
        }
    };
    let lines = rows.iter().map(line).collect_view();
    let headings = columns.iter().map(|column| view! { <th class="datum">{column.to_string()}</th> }).collect_view();
    view! {
        <div class="failed-rows"><Scroll label>
            <thead>
                <tr>
                    {names_elements.then(|| view! { <th>"Element"</th> })}
                    <th class="number">"Row"</th><th class="prose">"Error"</th>{headings}
                </tr>
            </thead>
            <tbody>{lines}</tbody>
        </Scroll></div>
    }
    .into_any()
}
