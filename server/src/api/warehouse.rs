//! Browsing what has been collected. Each reading takes a thread of the warehouse, like any other work.

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use heddle_model::{Chart, Page, RowFilter, Rows, Table, WAREHOUSE};
use heddle_pipeline::DownloadFormat;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Paging, Path, Query};
use super::{Api, Result, Shared, State};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_tables))
        .routes(routes!(list_rows))
        .routes(routes!(get_chart))
        .routes(routes!(download))
}

async fn thread(api: &Api) -> Result<impl Send + use<>> {
    Ok(api.runtime.thread_of(WAREHOUSE, "someone browsing the warehouse".to_owned()).await?)
}

#[utoipa::path(get, path = "/warehouse/tables", tag = "warehouse", params(Paging), responses((status = 200, body = Page<Table>)))]
async fn list_tables(api: State, paging: Paging) -> Result<Json<Page<Table>>> {
    let _thread = thread(&api).await?;
    let tables = api.runtime.runner.tables(&api.runtime.catalog().config).await?;
    Ok(Json(paging.of(tables, |table| table)))
}

/// A page of rows, with each value as text so that no digit is lost.
#[utoipa::path(get, path = "/warehouse/tables/{name}/rows", tag = "warehouse", params(("name" = String, Path), RowFilter, Paging),
    responses((status = 200, body = Rows)))]
async fn list_rows(
    api: State,
    Path(name): Path<String>,
    Query(filter): Query<RowFilter>,
    paging: Paging,
) -> Result<Json<Rows>> {
    let _thread = thread(&api).await?;
    let config = &api.runtime.catalog().config;
    Ok(Json(api.runtime.runner.rows(config, &name, &filter, paging.offset, paging.limit).await?))
}

/// A metric's series.
#[utoipa::path(get, path = "/warehouse/tables/{name}/chart", tag = "warehouse", params(("name" = String, Path)),
    responses((status = 200, body = Chart)))]
async fn get_chart(api: State, Path(name): Path<String>) -> Result<Json<Chart>> {
    let _thread = thread(&api).await?;
    Ok(Json(api.runtime.runner.chart(&api.runtime.catalog().config, &name).await?))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Download {
    #[serde(default)]
    #[param(inline)]
    format: FileFormat,
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
enum FileFormat {
    /// For spreadsheets: text that would be a formula is neutralised.
    #[default]
    Csv,
    Jsonl,
}

/// All of a table's rows that pass the filter, as a file.
#[utoipa::path(get, path = "/warehouse/tables/{name}/download", tag = "warehouse", params(("name" = String, Path), Download, RowFilter),
    responses((status = 200, body = String, content_type = "text/csv")))]
async fn download(
    api: State,
    Path(name): Path<String>,
    Query(download): Query<Download>,
    Query(filter): Query<RowFilter>,
) -> Result<impl IntoResponse> {
    let (format, media_type, extension) = match download.format {
        FileFormat::Csv => (DownloadFormat::Csv, "text/csv; charset=utf-8", "csv"),
        FileFormat::Jsonl => (DownloadFormat::Jsonl, "application/jsonl", "jsonl"),
    };
    let thread = thread(&api).await?;
    let chunks = api.runtime.runner.download(&api.runtime.catalog().config, &name, &filter, format).await?;
    let holding_the_thread = chunks.inspect(move |_| _ = &thread);
    let disposition =
        format!("attachment; filename*=UTF-8''{}.{extension}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
    let headers = [(header::CONTENT_TYPE, media_type.to_owned()), (header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, Body::from_stream(holding_the_thread)))
}
