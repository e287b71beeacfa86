//! Rows of collected data.

use heddle_model::{Column, ColumnType, TextRow};
use leptos::prelude::*;

use super::{Scroll, sort_heading};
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
    let text = match value {
        Some(text) if text.chars().nth(MAX_CELL_CHARS).is_some() => {
            text.chars().take(MAX_CELL_CHARS).chain(['…']).collect()
        }
        Some(text) => text.to_owned(),
        None => "NULL".to_owned(),
    };
    let tooltip = (text.len() > 40).then(|| text.clone());
    let class = format!("{class}{}", if value.is_none() { " null" } else { "" });
    view! { <td class=class title=tooltip>{text}</td> }.into_any()
}
