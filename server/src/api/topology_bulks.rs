//! The Topology Update Service and the Reconciliation Log.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use heddle_model::{Bulk, BulkId, BulkQueue, BulkReport, BulkStatus, ChangeTotals, ItemError, Page, RunId};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Paging, Path, Query};
use super::runs::OfElement;
use super::{ApiError, Result, Shared, State};
use crate::store::topology::BulkFilter;
use crate::topology::{MAX_BULK_BYTES, Refused};

const MAX_KEY_BYTES: usize = 255;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_bulks, submit_bulk))
        .routes(routes!(get_bulk))
        .routes(routes!(list_errors_of_bulk))
        .routes(routes!(get_queue))
        .routes(routes!(get_changes_of_run))
        .routes(routes!(list_errors_of_run))
}

fn bad_request(detail: impl ToString) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, detail)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let refusal = || bad_request(format!("`Idempotency-Key` must be 1 to {MAX_KEY_BYTES} ASCII characters"));
    let key = headers
        .get("idempotency-key")
        .map(|key| key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len())));
    key.map(|key| key.ok_or_else(refusal)).transpose()
}

async fn whole(body: Body) -> Result<String> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|_| bad_request("The body broke off"))?);
        if bytes.len() > MAX_BULK_BYTES {
            let detail = format!(
                "A bulk may have at most {} MB. Split it, keeping connected items together",
                MAX_BULK_BYTES >> 20
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
    }
    String::from_utf8(bytes).map_err(|_| bad_request("The body is not UTF-8"))
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct Strictness {
    /// The same as `strict` in the body.
    strict: bool,
}

/// Queues one bulk of up to 20,000 changes. More gets 413, and a full queue 429. A bulk that repeats an
/// `Idempotency-Key` is not queued, and gets the first one's entry.
#[utoipa::path(post, path = "/topology/bulks", tag = "topology", request_body = Bulk,
    params(Strictness, ("Idempotency-Key" = Option<String>, Header)), responses((status = 202, body = BulkReport)))]
async fn submit_bulk(api: State, Query(query): Query<Strictness>, headers: HeaderMap, body: Body) -> Result<Response> {
    let (key, _permit) = (idempotency_key(&headers)?, api.topology.upload_permit().await?);
    let too_slow = || format!("The body did not arrive within {} s", UPLOAD_TIMEOUT.as_secs());
    let body = timeout(UPLOAD_TIMEOUT, whole(body))
        .await
        .map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, too_slow()))??;
    let config = api.runtime.catalog().config.clone();
    Ok(match api.topology.submit(body, query.strict, key, &config.ci_types).await? {
        Ok(report) => (StatusCode::ACCEPTED, Json(api.topology.with_present_status(report))).into_response(),
        Err(refused @ Refused::Malformed(_)) => bad_request(refused).into_response(),
        Err(refused @ Refused::TooLarge(_)) => ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, refused).into_response(),
        Err(refused @ Refused::Full) => {
            ([(header::RETRY_AFTER, "1")], ApiError::new(StatusCode::TOO_MANY_REQUESTS, refused)).into_response()
        }
    })
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct BulkQuery {
    #[param(value_type = Option<i64>)]
    run: Option<RunId>,
    element: Option<String>,
    /// `queued` and `applying` both give all that have not ended.
    #[param(inline)]
    status: Option<BulkStatus>,
    with_errors: bool,
}

/// The Reconciliation Log, the latest first.
#[utoipa::path(get, path = "/topology/bulks", tag = "topology", params(BulkQuery, Paging),
    responses((status = 200, body = Page<BulkReport>)))]
async fn list_bulks(api: State, Query(query): Query<BulkQuery>, paging: Paging) -> Result<Json<Page<BulkReport>>> {
    let BulkQuery { run, element, status, with_errors } = query;
    let filter = BulkFilter { run, element, status, with_errors };
    let mut page = api.topology.log().entries(filter, paging.offset, paging.limit).await?;
    page.items = page.items.into_iter().map(|report| api.topology.with_present_status(report)).collect();
    Ok(Json(page))
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct Showing {
    /// Answers when the bulk has ended, or after 30 s.
    wait: bool,
    /// Leaves out `ids`, and all but the first few `errors`.
    brief: bool,
}

pub(super) async fn entry(api: &State, id: BulkId) -> Result<BulkReport> {
    api.topology.log().entry(id).await?.ok_or_else(|| ApiError::not_found(format!("The log has no bulk {id}")))
}

#[utoipa::path(get, path = "/topology/bulks/{id}", tag = "topology", params(("id" = i64, Path), Showing),
    responses((status = 200, body = BulkReport)))]
async fn get_bulk(api: State, Path(id): Path<BulkId>, Query(showing): Query<Showing>) -> Result<Json<BulkReport>> {
    if showing.wait && id <= api.topology.queue().borrow().last_received {
        api.closing.run_until_cancelled(timeout(LONGEST_WAIT, api.topology.ended(id))).await;
    }
    let report = api.topology.with_present_status(entry(&api, id).await?);
    Ok(Json(if showing.brief { report } else { api.topology.log().with_details(report).await? }))
}

#[utoipa::path(get, path = "/topology/bulks/{id}/errors", tag = "topology", params(("id" = i64, Path), Paging),
    responses((status = 200, body = Page<ItemError>)))]
async fn list_errors_of_bulk(api: State, Path(id): Path<BulkId>, paging: Paging) -> Result<Json<Page<ItemError>>> {
    entry(&api, id).await?;
    Ok(Json(api.topology.log().errors_of_bulk(id, paging.offset, paging.limit).await?))
}

#[utoipa::path(get, path = "/topology/queue", tag = "topology", responses((status = 200, body = BulkQueue)))]
async fn get_queue(api: State) -> Json<BulkQueue> {
    Json(api.topology.queue().borrow().clone())
}

/// What each element has sent to DataIn, and how much of that is applied.
#[utoipa::path(get, path = "/runs/{id}/changes", tag = "runs", params(("id" = i64, Path)),
    responses((status = 200, body = BTreeMap<String, ChangeTotals>)))]
async fn get_changes_of_run(api: State, Path(id): Path<RunId>) -> Result<Json<BTreeMap<String, ChangeTotals>>> {
    api.run(id).await?;
    Ok(Json(api.topology.log().totals(id).await?))
}

/// The errors of all its bulks.
#[utoipa::path(get, path = "/runs/{id}/changes/errors", tag = "runs", params(("id" = i64, Path), OfElement, Paging),
    responses((status = 200, body = Page<ItemError>)))]
async fn list_errors_of_run(
    api: State,
    Path(id): Path<RunId>,
    Query(filter): Query<OfElement>,
    paging: Paging,
) -> Result<Json<Page<ItemError>>> {
    api.run(id).await?;
    Ok(Json(api.topology.log().errors_of_run(id, filter.element, paging.offset, paging.limit).await?))
}
