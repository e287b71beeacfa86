//! Reading and downloading the rows that failed.

use axum::Json;
use axum::response::IntoResponse;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use heddle_model::{FailedRow, Page, RunId};
use heddle_warehouse::TextTable;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::download::{Download, attachment};
use super::extract::{Paging, Path, Query};
use super::runs::OfElement;
use super::{ApiError, Result, Shared, State};
use crate::store::Store;

/// Before the row's own columns, and named so that they are unlikely to meet one of those.
const LEADING_COLUMNS: [&str; 3] = ["failed_row", "failed_column", "failed_because"];

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_failed_rows)).routes(routes!(download_failed_rows))
}

#[utoipa::path(get, path = "/runs/{id}/failed_rows", tag = "runs", params(("id" = i64, Path), OfElement, Paging),
    responses((status = 200, body = Page<FailedRow>)))]
async fn list_failed_rows(
    api: State,
    Path(id): Path<RunId>,
    Query(filter): Query<OfElement>,
    paging: Paging,
) -> Result<Json<Page<FailedRow>>> {
    api.run(id).await?;
    Ok(Json(api.store.failed_rows(id, filter.element, paging.offset, paging.limit).await?))
}

/// As one file, with the columns of all the elements in it.
#[utoipa::path(get, path = "/runs/{id}/failed_rows/download", tag = "runs", params(("id" = i64, Path), OfElement, Download),
    responses((status = 200, body = String, content_type = "text/csv")))]
async fn download_failed_rows(
    api: State,
    Path(id): Path<RunId>,
    Query(filter): Query<OfElement>,
    Query(download): Query<Download>,
) -> Result<impl IntoResponse> {
    let mut elements = api.store.elements_with_failed_rows(id).await?;
    elements.retain(|element| filter.element.as_ref().is_none_or(|wanted| wanted == element));
    if elements.is_empty() {
        return Err(ApiError::not_found(format!("Run {id} has no such failed rows")));
    }
    // JSON objects need not all have the same keys, so the header takes a pass of its own.
    let add_columns = async |mut columns: Vec<String>, rows: Vec<FailedRow>| {
        let mut known: std::collections::HashSet<String> = columns.iter().cloned().collect();
        columns.extend(rows.into_iter().flat_map(|row| row.columns).filter(|column| known.insert(column.clone())));
        Ok(columns)
    };
    let columns = batches(api.store.clone(), id, elements.clone()).try_fold(Vec::new(), add_columns).await?;

    let several = (elements.len() > 1).then_some("failed_element");
    let names = several.into_iter().chain(LEADING_COLUMNS).chain(columns.iter().map(String::as_str));
    let table = TextTable::new(download.format(), names);
    let header = stream::once(std::future::ready(Ok(table.header())));
    let lines = batches(api.store.clone(), id, elements).map_ok(move |rows| {
        let cells = |row: FailedRow| {
            let mut values: std::collections::HashMap<_, _> = row.columns.into_iter().zip(row.values).collect();
            let leading = several.map(|_| Some(row.element)).into_iter().chain([
                Some(row.number.to_string()),
                row.column,
                Some(row.error),
            ]);
            leading.chain(columns.iter().map(|column| values.remove(column).flatten())).collect()
        };
        table.rows(rows.into_iter().map(cells))
    });
    Ok(attachment(&format!("run-{id}-failed-rows"), &download, header.chain(lines)))
}

fn batches(
    store: Store,
    run: RunId,
    elements: Vec<String>,
) -> impl Stream<Item = anyhow::Result<Vec<FailedRow>>> + Send {
    stream::iter(elements).flat_map(move |element| {
        stream::try_unfold((store.clone(), element, 0), move |(store, element, after)| async move {
            let rows: Vec<FailedRow> =
                store.kept_rows(run, &element, after).await?.into_iter().map(|kept| kept.shown).collect();
            Ok(rows.last().map(|last| last.number).map(|last| (rows, (store, element, last))))
        })
    })
}
