//! The history by element: all runs of a pipeline, and a trigger's elements by its latest runs.

use std::collections::BTreeMap;

use axum::Json;
use heddle_model::{Element, Grid, GridCell, GridColumn, GridRow, Kind, Page, PipelineRun, Run, Threads};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Paging, Path, Query};
use super::{ApiError, Result, Shared, State};
use crate::store::RunFilter;

const GRID_RUNS: u64 = 25;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_pipeline_runs)).routes(routes!(get_grid))
}

/// Its part in each run, by itself, in a trigger or in a job. Newest first.
#[utoipa::path(get, path = "/pipelines/{name}/runs", tag = "runs", params(("name" = String, Path), Paging),
    responses((status = 200, body = Page<PipelineRun>)))]
async fn list_pipeline_runs(api: State, Path(name): Path<String>, paging: Paging) -> Result<Json<Page<PipelineRun>>> {
    api.runtime.catalog().config.pipelines.get(&name).ok_or_else(|| ApiError::no_such(Kind::Pipelines, &name))?;
    let Page { items, next, total } = api.store.pipeline_runs(&name, paging.offset, paging.limit).await?;
    Ok(Json(Page { items: items.into_iter().map(pipeline_run).collect(), next, total }))
}

fn pipeline_run((run, element): (Run, Element)) -> PipelineRun {
    PipelineRun {
        run: run.id,
        trigger: run.trigger,
        job: run.job.map(|job| job.name),
        cause: run.cause,
        status: element.status.into(),
        started_at: element.attempts.first().map_or(run.created_at, |attempt| attempt.started_at),
        seconds: element.seconds(),
        threads: if element.auto { Some(Threads::Auto) } else { Threads::new(element.row_threads).or(run.threads) },
        rows_written: element.all_rows_written(),
        rows_failed: element.rows_failed,
        error: element.error,
    }
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct GridFilter {
    /// Part of an element's name.
    search: String,
    /// Only the elements that have a trouble.
    troubled: bool,
}

/// A page of its elements, those in trouble first, with their results in its last 25 runs.
#[utoipa::path(get, path = "/triggers/{name}/grid", tag = "runs", params(("name" = String, Path), GridFilter, Paging),
    responses((status = 200, body = Grid)))]
async fn get_grid(
    api: State,
    Path(name): Path<String>,
    Query(filter): Query<GridFilter>,
    paging: Paging,
) -> Result<Json<Grid>> {
    let (config, board) = (api.runtime.catalog().config.clone(), api.troubles.board());
    config.triggers.get(&name).ok_or_else(|| ApiError::no_such(Kind::Triggers, &name))?;
    let search = filter.search.trim().to_lowercase();
    let found = config.elements(&name).map(|(name, _)| name).filter(|name| name.to_lowercase().contains(&search));
    let (mut names, others): (Vec<_>, Vec<_>) = found.partition(|name| board.has_trouble(Kind::Pipelines, name));
    names.extend(others.into_iter().filter(|_| !filter.troubled));
    let Page { items: names, next, total } = paging.of(names, String::clone);

    let runs = api.store.runs(&RunFilter { trigger: Some(name), ..RunFilter::default() }, 0, GRID_RUNS).await?.items;
    let ids = Vec::from_iter(runs.iter().rev().map(|run| run.id));
    let elements = api.store.elements_in(&ids, &names).await?;
    let cells = BTreeMap::from_iter(elements.iter().map(|(run, element)| ((&element.name, *run), cell(element))));
    let row = |name: &String| GridRow {
        name: name.clone(),
        cells: ids.iter().map(|id| cells.get(&(name, *id)).copied()).collect(),
    };
    let column = |run: &Run| GridColumn {
        run: run.id,
        status: run.status.into(),
        created_at: run.created_at,
        seconds: run.seconds,
    };
    let elements = Page { items: names.iter().map(row).collect(), next, total };
    Ok(Json(Grid { runs: runs.iter().rev().map(column).collect(), elements }))
}

fn cell(element: &Element) -> GridCell {
    let (status, attempts) = (element.status.into(), element.attempts.len() as u32);
    GridCell { status, attempts, seconds: element.seconds(), rows_written: element.all_rows_written() }
}
