//! Reading the topology graph, and mending single CIs.

use axum::http::StatusCode;
use axum::{Extension, Json};
use heddle_model::{
    Bulk, BulkReport, BulkStatus, ChangeAction, Ci, CiChange, CiMerge, Neighbor, Page, Problem, Relationship, Session,
    TopologyCounts,
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::audit::Made;
use super::extract::{Body, Paging, Path, Query};
use super::topology_bulks::{LONGEST_WAIT, entry};
use super::{ApiError, Result, Shared, State};
use crate::store::topology::{CiFilter, CiNumber, RelationshipFilter, ci_number};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_cis))
        .routes(routes!(get_ci, delete_ci))
        .routes(routes!(merge_ci))
        .routes(routes!(list_neighbors))
        .routes(routes!(list_relationships))
        .routes(routes!(count_by_type))
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct OfType {
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl OfType {
    fn named(self) -> Option<String> {
        self.kind.filter(|kind| !kind.is_empty())
    }
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct CiQuery {
    /// An ID, or text that an attribute's value contains, in any letter case.
    search: Option<String>,
    /// The ID of the last CI that was read. Unlike `offset`, it skips and repeats nothing while the graph changes.
    after: Option<String>,
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct RelationshipQuery {
    from: Option<String>,
    to: Option<String>,
    /// The last relationship that was read, as `FROM,TYPE,TO`.
    after: Option<String>,
}

fn number(key: &str, id: &str) -> Result<CiNumber> {
    ci_number(id).ok_or_else(|| ApiError::new(StatusCode::BAD_REQUEST, format!("`{key}` must name a CI by its ID")))
}

async fn stored(api: &State, id: &str) -> Result<(CiNumber, Ci)> {
    let no_such = || ApiError::not_found(format!("There is no CI `{id}`"));
    let number = ci_number(id).ok_or_else(no_such)?;
    Ok((number, api.topology.graph().ci(number).await?.ok_or_else(no_such)?))
}

/// In the order of their IDs.
#[utoipa::path(get, path = "/topology/cis", tag = "topology", params(OfType, CiQuery, Paging),
    responses((status = 200, body = Page<Ci>)))]
async fn list_cis(
    api: State,
    Query(of): Query<OfType>,
    Query(query): Query<CiQuery>,
    paging: Paging,
) -> Result<Json<Page<Ci>>> {
    let after = query.after.map(|after| number("after", &after)).transpose()?;
    let (graph, filter) = (api.topology.graph(), CiFilter { kind: of.named(), search: query.search, after });
    let (items, total) = tokio::try_join!(graph.cis(&filter, paging.offset, paging.limit), graph.count_cis(&filter))?;
    Ok(Json(Page::new(items, paging.offset, total)))
}

#[utoipa::path(get, path = "/topology/cis/{id}", tag = "topology", params(("id" = String, Path)),
    responses((status = 200, body = Ci)))]
async fn get_ci(api: State, Path(id): Path<String>) -> Result<Json<Ci>> {
    Ok(Json(stored(&api, &id).await?.1))
}

/// Sends an edit through DataIn, and waits for it. It is 202 if the queue takes too long.
async fn edit(api: &State, user: String, bulk: Bulk, merge: Option<CiMerge>) -> Result<(StatusCode, BulkReport)> {
    let config = api.runtime.catalog().config.clone();
    let queued = api.topology.submit_edit(user, &bulk, merge, &config.ci_types).await?;
    let id = queued.map_err(|full| ApiError::new(StatusCode::TOO_MANY_REQUESTS, full))?.id;
    api.closing.run_until_cancelled(timeout(LONGEST_WAIT, api.topology.ended(id))).await;
    let report = entry(api, id).await?;
    match report.errors.first() {
        Some(error) => Err(ApiError::conflict(error.message.clone())),
        None if report.status == BulkStatus::Applied => Ok((StatusCode::OK, report)),
        None => Ok((StatusCode::ACCEPTED, report)),
    }
}

/// Deletes it with its relationships, by a bulk of its own.
#[utoipa::path(delete, path = "/topology/cis/{id}", tag = "topology", params(("id" = String, Path)),
    responses((status = 200, body = BulkReport), (status = 202, body = BulkReport)))]
async fn delete_ci(
    api: State,
    Extension(caller): Extension<Session>,
    Path(id): Path<String>,
) -> Result<(StatusCode, Json<BulkReport>)> {
    let id = Some(stored(&api, &id).await?.1.id);
    let cis = vec![CiChange { action: ChangeAction::Delete, id, ..CiChange::default() }];
    let (status, report) = edit(&api, caller.user, Bulk { cis, ..Bulk::default() }, None).await?;
    Ok((status, Json(report)))
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct MergeRequest {
    /// The ID of the CI that goes.
    from: String,
}

/// Gives it the relationships of another CI of its type and the attributes that it lacks, and deletes that one.
#[utoipa::path(post, path = "/topology/cis/{id}/merge", tag = "topology", params(("id" = String, Path)),
    request_body = MergeRequest, responses((status = 200, body = BulkReport), (status = 202, body = BulkReport)))]
async fn merge_ci(
    api: State,
    Extension(caller): Extension<Session>,
    Path(id): Path<String>,
    body: Body,
) -> Result<(StatusCode, Extension<Made>, Json<BulkReport>)> {
    let MergeRequest { from } = body.read()?;
    let ((number, staying), (_, going)) = (stored(&api, &id).await?, stored(&api, &from).await?);
    if going.id == staying.id || going.kind != staying.kind {
        return Err(vec![Problem::error("from", format!("must be another CI of the type `{}`", staying.kind))].into());
    }
    let (status, report) = edit(&api, caller.user, Bulk::default(), Some(CiMerge { from, into: id })).await?;
    let mut state = json!(api.topology.graph().ci(number).await?.unwrap_or(staying));
    state["merged"] = json!(going);
    Ok((status, Extension(Made { name: None, state }), Json(report)))
}

/// Each of its relationships with the CI at the other end: first those that lead from it. `type` is the relationship's.
#[utoipa::path(get, path = "/topology/cis/{id}/neighbors", tag = "topology", params(("id" = String, Path), OfType, Paging),
    responses((status = 200, body = Page<Neighbor>)))]
async fn list_neighbors(
    api: State,
    Path(id): Path<String>,
    Query(of): Query<OfType>,
    paging: Paging,
) -> Result<Json<Page<Neighbor>>> {
    let (number, _) = stored(&api, &id).await?;
    Ok(Json(api.topology.graph().neighbors(number, of.named(), paging.offset, paging.limit).await?))
}

#[utoipa::path(get, path = "/topology/relationships", tag = "topology", params(OfType, RelationshipQuery, Paging),
    responses((status = 200, body = Page<Relationship>)))]
async fn list_relationships(
    api: State,
    Query(of): Query<OfType>,
    Query(query): Query<RelationshipQuery>,
    paging: Paging,
) -> Result<Json<Page<Relationship>>> {
    let after = |after: String| {
        let (from, rest) = after.split_once(',').unwrap_or_default();
        let (kind, to) = rest.rsplit_once(',').unwrap_or_default();
        Result::Ok((number("after", from)?, kind.to_owned(), number("after", to)?))
    };
    let filter = RelationshipFilter {
        kind: of.named(),
        from: query.from.map(|id| number("from", &id)).transpose()?,
        to: query.to.map(|id| number("to", &id)).transpose()?,
        after: query.after.map(after).transpose()?,
    };
    let graph = api.topology.graph();
    let (items, total) = tokio::try_join!(
        graph.relationships(&filter, paging.offset, paging.limit),
        graph.count_relationships(&filter)
    )?;
    Ok(Json(Page::new(items, paging.offset, total)))
}

#[utoipa::path(get, path = "/topology/counts", tag = "topology", responses((status = 200, body = TopologyCounts)))]
async fn count_by_type(api: State) -> Result<Json<TopologyCounts>> {
    Ok(Json(api.topology.graph().counts().await?))
}
