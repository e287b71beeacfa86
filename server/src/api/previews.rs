//! Trying a pipeline before it is saved, where it would run.

use axum::http::StatusCode;
use axum::{Extension, Json};
use heddle_model::schedule::requested_time;
use heddle_model::{Config, GatewayKind, Kind, Pipeline, Preview, Problem, Scope, Session};
use heddle_runner::{Event, PreviewFailure, RunSpec};
use serde::Deserialize;
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::access::require;
use super::extract::{Body, Path, Query};
use super::trials::with_draft;
use super::{Api, ApiError, Result, Shared, State};
use crate::runtime::AdHoc;

const PREVIEW_ROWS: usize = 50;
const MAX_SAMPLE_EVENTS: usize = 1_000;
const SAMPLE_EVENTS: &str = "sample_events";

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(preview_pipeline))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Choices {
    /// The collector that is to read the rows. Blank: one that the pipeline's labels or its job would choose.
    collector: Option<String>,
    /// The scheduled time, as a run takes it. Blank: now.
    at: Option<String>,
}

/// The first rows of the pipeline in the body, or else of the stored one. Nothing is written. For a pipeline that takes
/// events, the body may also have `sample_events`: JSON text with an object, or an array of them.
#[utoipa::path(post, path = "/pipelines/{name}/preview", tag = "pipelines", params(("name" = String, Path), Choices),
    request_body = Option<Pipeline>, responses((status = 200, body = Preview)))]
async fn preview_pipeline(
    api: State,
    Extension(caller): Extension<Session>,
    Path(name): Path<String>,
    Query(Choices { collector, at }): Query<Choices>,
    mut body: Body,
) -> Result<Json<Preview>> {
    let events = take_events(&mut body)?;
    let config = with_draft(&api, &caller, Kind::Pipelines, &name, body)?;
    let mut pipeline = config.pipelines.get(&name).cloned().ok_or_else(|| ApiError::no_such(Kind::Pipelines, &name))?;
    if pipeline.has_tables() {
        return Err(ApiError::conflict("A pipeline with `tables` has a plan in the place of a preview"));
    }
    let at = requested_time(at.as_deref(), pipeline.trigger.as_ref(), &config).map_err(|problem| vec![problem])?;
    let collector = match collector {
        _ if events.is_some() || pipeline.is_fed() => None,
        // On which machines a command runs is for administrators to say.
        Some(chosen) if config.runs_command(Kind::Pipelines, &name) => {
            require(&caller, &[Scope::Admin]).map(|()| Some(chosen))?
        }
        Some(chosen) => Some(chosen),
        None => usual_collector(&api, &config, &name, &pipeline)?,
    };
    if pipeline.is_fed() {
        pipeline = as_fed(&config, &name, pipeline, events.is_some())?;
    }
    let is_read = |source: &&String| events.is_none() || **source != pipeline.from.source;
    let sources = pipeline.read_sources().filter(is_read).cloned().collect();
    let spec = RunSpec { scheduled_time: at.unwrap_or_else(crate::now), ..RunSpec::new(&name, pipeline, config) };
    let (label, shared) = (format!("a preview of {name}"), api.0.clone());
    let preview = api.runtime.run_ad_hoc(sources, AdHoc::Other(label), |host, stop| async move {
        match collector {
            Some(collector) => {
                let asked = stop.run_until_cancelled(shared.hub.preview(&collector, spec, PREVIEW_ROWS, host));
                asked.await.unwrap_or_else(|| Err(PreviewFailure::new("The preview was stopped")))
            }
            None => shared.runtime.runner.preview(spec, events, PREVIEW_ROWS, host, stop).await,
        }
    });
    preview.await?.map(Json).map_err(|PreviewFailure { message, field }| {
        let blamed = field.map(|key| Problem::error(format!("{}.{key}", Kind::Pipelines.key(&name)), "may mend it"));
        ApiError::new(StatusCode::BAD_GATEWAY, message).with_errors(Vec::from_iter(blamed))
    })
}

fn wrong_sample(message: impl Into<String>) -> ApiError {
    vec![Problem::error(SAMPLE_EVENTS, message)].into()
}

/// They come as text, so that the keys keep their order and the numbers their digits.
fn take_events(body: &mut Body) -> Result<Option<Vec<Event>>> {
    let Some(sample) = body.0.as_mut().and_then(|keys| keys.as_object_mut()?.remove(SAMPLE_EVENTS)) else {
        return Ok(None);
    };
    body.0.take_if(|rest| rest.as_object().is_some_and(|keys| keys.is_empty()));
    let text = if let Value::String(text) = sample { text } else { sample.to_string() };
    let events = Event::of_request(text.as_bytes(), MAX_SAMPLE_EVENTS);
    events
        .map(Some)
        .map_err(|_| wrong_sample(format!("must be a JSON object, or an array of up to {MAX_SAMPLE_EVENTS}")))
}

/// As its gateway runs it. Without a sample, only a directory's files can be read without taking them away.
fn as_fed(config: &Config, name: &str, pipeline: Pipeline, has_sample: bool) -> Result<Pipeline> {
    let mut gateways = config.gateways.values().filter(|gateway| gateway.pipeline == name);
    match gateways.find(|gateway| has_sample || gateway.kind == GatewayKind::Directory) {
        Some(gateway) if has_sample => Ok(gateway.feeding(pipeline)),
        Some(gateway) => {
            let (fed, mut from) = (gateway.feeding(pipeline), gateway.from.clone());
            from.set_keys(&fed.from.hints());
            Ok(Pipeline { from, ..fed })
        }
        None if has_sample => Ok(pipeline),
        None => Err(wrong_sample("is required, since the pipeline's rows are the events of a gateway")),
    }
}

/// One on which the pipeline would run, at best one that runs it now. The server stands in only for a source that is
/// the same from everywhere.
fn usual_collector(api: &Api, config: &Config, name: &str, pipeline: &Pipeline) -> Result<Option<String>> {
    let jobs = Vec::from_iter(config.jobs.iter().filter(|(_, job)| job.pipeline == name));
    let own_labels = Some(&pipeline.labels).filter(|labels| !labels.is_empty());
    let label_sets = Vec::from_iter(own_labels.into_iter().chain(jobs.iter().map(|(_, job)| &job.labels)));
    let live = api.runtime.live_state.borrow();
    let running =
        jobs.iter().filter_map(|(job, _)| live.job(job)).flat_map(|job| &job.instances).map(|one| &one.collector);
    let fits = |collector: &&String| {
        let status = live.collector(collector).filter(|status| status.online);
        status.is_some_and(|status| label_sets.iter().any(|set| set.iter().all(|label| status.labels.contains(label))))
    };
    let found = running.chain(config.collectors.keys()).find(fits).cloned();
    let has_own_files = config.sources.get(&pipeline.from.source).is_some_and(|source| !source.kind.is_remote());
    if found.is_none() && !label_sets.is_empty() && has_own_files {
        return Err(ApiError::conflict("The pipeline reads on a collector, and none that could run it is online"));
    }
    Ok(found)
}
