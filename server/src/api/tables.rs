//! The tables of a source, and what a pipeline would do with them.

use axum::http::StatusCode;
use axum::{Extension, Json};
use heddle_model::{Kind, Page, Pipeline, Session, SourceKind, SourceTable, TablesPlan};
use heddle_runner::RunSpec;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Body, Path};
use super::trials::with_draft;
use super::{ApiError, Result, Shared, State};
use crate::runtime::AdHoc;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_source_tables)).routes(routes!(plan_tables))
}

fn failed(error: heddle_runner::Error) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, error.message)
}

/// All tables of a database, with their sizes and keys, as one page.
#[utoipa::path(get, path = "/sources/{name}/tables", tag = "sources", params(("name" = String, Path)),
    responses((status = 200, body = Page<SourceTable>)))]
async fn list_source_tables(api: State, Path(name): Path<String>) -> Result<Json<Page<SourceTable>>> {
    let (config, runner) = (api.runtime.catalog().config.clone(), api.runtime.runner.clone());
    let kind = config.source_kind(&name).ok_or_else(|| ApiError::no_such(Kind::Sources, &name))?;
    if !SourceKind::is_sql(kind) {
        return Err(ApiError::conflict(format!("`{name}` is no database, so it has no tables")));
    }
    let purpose = AdHoc::Other(format!("a list of the tables of {name}"));
    let listed = api.runtime.run_ad_hoc(vec![name.clone()], purpose, |host, stop| async move {
        runner.source_tables(config, &name, host, stop).await
    });
    let tables = listed.await?.map_err(failed)?;
    let total = tables.len() as u64;
    Ok(Json(Page::new(tables, 0, total)))
}

/// What a run of the pipeline in the body, or else of the stored one, would do with each of its `tables`. Nothing is
/// written.
#[utoipa::path(post, path = "/pipelines/{name}/plan", tag = "pipelines", params(("name" = String, Path)),
    request_body = Option<Pipeline>, responses((status = 200, body = TablesPlan)))]
async fn plan_tables(
    api: State,
    Extension(caller): Extension<Session>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<TablesPlan>> {
    let config = with_draft(&api, &caller, Kind::Pipelines, &name, body)?;
    let pipeline = config.pipelines.get(&name).cloned().ok_or_else(|| ApiError::no_such(Kind::Pipelines, &name))?;
    if !pipeline.has_tables() {
        return Err(ApiError::conflict("The pipeline's origin has no `tables`"));
    }
    let sources = [pipeline.from.source.as_str(), pipeline.to.source()].map(str::to_owned).into();
    let (purpose, runner) = (AdHoc::Other(format!("the plan of {name}")), api.runtime.runner.clone());
    let spec = RunSpec::new(&name, pipeline, config);
    let planned = api.runtime.run_ad_hoc(sources, purpose, |host, stop| async move {
        runner.list_tables(spec, false, Some(host), stop).await
    });
    planned.await?.map(Json).map_err(failed)
}
