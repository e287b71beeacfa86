//! Renaming an object, and duplicating it.

use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use heddle_model::{Applied, Config, Kind, Problem, Rename, Session};
use serde::Deserialize;
use serde_json::json;

use super::access::require_for_change;
use super::audit::Made;
use super::config::check_preconditions;
use super::extract::Body;
use super::{Api, ApiError, Result};
use crate::catalog::Catalog;

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewName {
    name: String,
}

pub(super) type Duplicated = (StatusCode, Extension<Made>, Json<Applied>);

/// The object must be there as the caller knows it, the caller may change it, and the new name is free.
fn check(catalog: &Catalog, caller: &Session, Rename { kind, from, to }: &Rename, headers: &HeaderMap) -> Result<()> {
    if !check_preconditions(catalog, *kind, from, headers)? {
        return Err(ApiError::no_such(*kind, from));
    }
    // Only the object itself counts: what refers to it does the same afterwards.
    let mut without = Config::clone(&catalog.config);
    without.remove(*kind, from);
    require_for_change(caller, &catalog.config, &without)?;
    match catalog.config.object(*kind, to) {
        Some(_) => Err(ApiError::conflict(format!("There already is a {} `{to}`", kind.noun()))),
        None => Ok(()),
    }
}

/// What is wrong with the new object as a whole is wrong with the request's `name`.
fn at_name(Rename { kind, to, .. }: &Rename, mut problems: Vec<Problem>) -> Vec<Problem> {
    for problem in problems.iter_mut().filter(|problem| problem.key == kind.key(to)) {
        "name".clone_into(&mut problem.key);
        problem.message = problem.message.replace("needs a name of", "must be made of");
    }
    problems
}

/// Why the name cannot change, for the kinds whose names are also kept outside the configuration and the history.
async fn obstacle(api: &Api, kind: Kind, name: &str) -> Result<Option<&'static str>> {
    Ok(match kind {
        Kind::Collectors => {
            let status = api.runtime.live_state.borrow().collector(name).cloned().unwrap_or_default();
            if api.store.has_offsets_of_collector(name).await? {
                Some("pipelines have offsets for its files under this name, and would read those again")
            } else {
                (status.online || status.running_pipelines > 0)
                    .then_some("its process runs under this name; stop that first")
            }
        }
        Kind::CiTypes => {
            let has_cis = api.topology.graph().counts().await?.cis.get(name).is_some_and(|count| *count > 0);
            has_cis.then_some("it has CIs, which are stored and sent under this name")
        }
        _ => None,
    })
}

pub(super) async fn rename(
    api: &Api,
    caller: &Session,
    kind: Kind,
    from: String,
    headers: &HeaderMap,
    body: Body,
) -> Result<Json<Applied>> {
    let rename = Rename { kind, from, to: body.read::<NewName>()?.name };
    let obstacle = obstacle(api, kind, &rename.from).await?;
    let edit = |catalog: &Catalog| {
        check(catalog, caller, &rename, headers)?;
        if let Some(why) = obstacle {
            return Err(ApiError::conflict(format!("The {} `{}` cannot be renamed: {why}", kind.noun(), rename.from)));
        }
        Ok(catalog.renamed_on_request(&rename).map_err(|problems| at_name(&rename, problems))?)
    };
    let (_, warning) = api.runtime.edit(&api.vault, &caller.user, edit).await?;
    api.gateways.follow_catalog().await?;
    let warnings = Vec::from_iter(warning);
    Ok(Json(Applied { renamed: vec![kind.key(&rename.to)], warnings, ..Applied::default() }))
}

pub(super) async fn duplicate(
    api: &Api,
    caller: &Session,
    kind: Kind,
    from: String,
    headers: &HeaderMap,
    body: Body,
) -> Result<Duplicated> {
    let names = Rename { kind, from, to: body.read::<NewName>()?.name };
    let edit = |catalog: &Catalog| -> Result<_> {
        check(catalog, caller, &names, headers)?;
        let copied = catalog.duplicated(kind, &names.from, &names.to, api.allow_commands);
        Ok(copied.map_err(|problems| at_name(&names, problems))?)
    };
    let (_, warnings) = api.runtime.edit(&api.vault, &caller.user, edit).await?;
    api.gateways.follow_catalog().await?;
    let applied = Applied { created: vec![kind.key(&names.to)], warnings, ..Applied::default() };
    Ok((StatusCode::CREATED, Extension(Made { name: None, state: json!({"copy": names.to}) }), Json(applied)))
}
