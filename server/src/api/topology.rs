//! Reading the topology graph.

use axum::Json;
use axum::http::StatusCode;
use heddle_model::{Ci, Neighbor, Page, Relationship, TopologyCounts};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Paging, Path, Query};
use super::{ApiError, Result, Shared, State};
use crate::store::topology::{CiFilter, CiNumber, RelationshipFilter, ci_number};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_cis))
        .routes(routes!(get_ci))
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
