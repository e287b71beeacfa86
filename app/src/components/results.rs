//! How pipelines and triggers have fared: the columns of their lists, and the marks of their histories.

use heddle_model::{Kind, LastResult, Status};
use leptos::prelude::*;

use super::{Column, ago, log_href, soft, status_look, status_pill};
use crate::format::count;
use crate::live::Live;

/// A square with the sign of a status.
pub fn status_mark(status: Status) -> AnyView {
    let (tone, sign, _) = status_look(status);
    view! { <i class=format!("status-mark {tone}") aria-hidden="true">{sign}</i> }.into_any()
}

/// The last result, when it last succeeded, its rows, and a small history.
pub fn result_columns(kind: Kind) -> [Column; 4] {
    let board = Live::get().board;
    let (live, result) = (Live::get(), move |name: &str| board.result(kind, name));
    let last = move |name: &str| match result(name) {
        Some(LastResult { run, status, ended_at, .. }) => {
            let href = log_href(run, (kind == Kind::Pipelines).then_some(&name.to_owned()));
            view! { <a class="bare" href=href>{status_pill(status)}<small>{ago(ended_at, live.now())}</small></a> }
                .into_any()
        }
        None => soft("Never run"),
    };
    let succeeded_at = move |name: &str| result(name)?.succeeded_at;
    let success = move |name: &str| succeeded_at(name).map_or_else(|| soft("Never"), |time| ago(time, live.now()));
    let rows = move |name: &str| result(name).map(|last| last.rows_written);
    let history = move |name: &str| {
        let recent = result(name)?.recent;
        let label =
            format!("Oldest first: {}", Vec::from_iter(recent.iter().map(|status| status_look(*status).2)).join(", "));
        let marks = recent.into_iter().map(status_mark).collect_view();
        Some(view! { <span class="recent" role="img" aria-label=label.clone() title=label>{marks}</span> })
    };
    [
        Column::new("Last result", last)
            .by_number(move |name| result(name).map_or(i64::MAX, |last| last.status as i64))
            .class("two-lines"),
        Column::new("Last success", success).by_number(move |name| succeeded_at(name).map_or(0, |time| time.0)),
        Column::new("Rows", move |name| rows(name).map(count).into_any())
            .by_number(move |name| rows(name).map_or(-1, |rows| rows as i64))
            .class("number"),
        Column::new("History", move |name| history(name).into_any()),
    ]
}
