//! Browsing what has been collected. Each reading takes a thread of the warehouse, like any other work.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use heddle_model::{Chart, Config, Page, RowFilter, Rows, Table, WAREHOUSE};
use heddle_warehouse::Warehouse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::download::{Download, attachment};
use super::extract::{Paging, Path, Query};
use super::{Api, Result, Shared, State};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_tables))
        .routes(routes!(list_rows))
        .routes(routes!(get_chart))
        .routes(routes!(download))
        .routes(routes!(drop_table))
}

async fn thread(api: &Api) -> Result<impl Send + use<>> {
    Ok(api
        .runtime
        .threads_of(
            vec![WAREHOUSE.to_owned()],
            crate::runtime::AdHoc::Other("someone browsing the warehouse".to_owned()),
        )
        .await?)
}

#[utoipa::path(get, path = "/warehouse/tables", tag = "warehouse", params(Paging), responses((status = 200, body = Page<Table>)))]
async fn list_tables(api: State, paging: Paging) -> Result<Json<Page<Table>>> {
    let _thread = thread(&api).await?;
    let tables = warehouse(&api, &api.runtime.catalog().config).tables().await?;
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
    Ok(Json(warehouse(&api, config).rows(&name, &filter, paging.offset, paging.limit).await?))
}

/// A metric's series.
#[utoipa::path(get, path = "/warehouse/tables/{name}/chart", tag = "warehouse", params(("name" = String, Path)),
    responses((status = 200, body = Chart)))]
async fn get_chart(api: State, Path(name): Path<String>) -> Result<Json<Chart>> {
    let _thread = thread(&api).await?;
    Ok(Json(warehouse(&api, &api.runtime.catalog().config).chart(&name).await?))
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
    let thread = thread(&api).await?;
    let chunks = warehouse(&api, &api.runtime.catalog().config).download(&name, &filter, download.format()).await?;
    let holding_the_thread = chunks.inspect(move |_| _ = &thread);
    Ok(attachment(&name, &download, holding_the_thread))
}

/// Drops a table with its rows. The next run creates it afresh with all rows, in whatever shape they then have.
#[utoipa::path(delete, path = "/warehouse/tables/{name}", tag = "warehouse", params(("name" = String, Path)), responses((status = 204)))]
async fn drop_table(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    let _thread = thread(&api).await?;
    let config = &api.runtime.catalog().config;
    warehouse(&api, config).drop_table(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn warehouse<'a>(api: &'a Api, config: &'a Config) -> Warehouse<'a> {
    Warehouse { connectors: api.runtime.runner.connectors(), config }
}
