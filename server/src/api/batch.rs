//! One change of several pipelines or triggers.

use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use heddle_model::{BatchAction, BatchEdit, Config, Kind, Problem, Session};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use super::access::require_for_change;
use super::extract::Body;
use super::{ApiError, Result, Shared, State};
use crate::catalog::Catalog;

/// Enough for 100,000 long names.
const MAX_BYTES: usize = 8 << 20;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(edit_batch).layer(DefaultBodyLimit::max(MAX_BYTES)))
}

/// Enables, disables, moves or deletes several objects, all or nothing. What others still use cannot be deleted.
#[utoipa::path(post, path = "/config/batch", tag = "config", request_body = BatchEdit, responses((status = 204)))]
async fn edit_batch(api: State, Extension(caller): Extension<Session>, body: Body) -> Result<StatusCode> {
    let batch: BatchEdit = body.read()?;
    let edit = |catalog: &Catalog| {
        let config =
            catalog.checked(edited(&catalog.config, &batch)?, api.allow_commands).map_err(|problems| {
                match (batch.action, problems.first()) {
                    (BatchAction::Delete, Some(first)) => {
                        ApiError::conflict(format!("Nothing was deleted, since then {first}"))
                    }
                    _ => problems.into(),
                }
            })?;
        require_for_change(&caller, &catalog.config, &config).map(|()| (catalog.with(config), ()))
    };
    api.runtime.edit(&api.vault, &caller.user, edit).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn edited(config: &Config, BatchEdit { kind, names, action, trigger }: &BatchEdit) -> Result<Config> {
    let (mut config, chosen) = (config.clone(), BTreeSet::from_iter(names));
    for name in &chosen {
        let missing = || ApiError::no_such(*kind, name);
        match (kind, action) {
            (Kind::Triggers, BatchAction::Enable | BatchAction::Disable) => {
                config.triggers.get_mut(*name).ok_or_else(missing)?.enabled = *action == BatchAction::Enable;
            }
            (Kind::Pipelines, BatchAction::Move) => {
                config.pipelines.get_mut(*name).ok_or_else(missing)?.trigger.clone_from(trigger);
            }
            (Kind::Triggers, BatchAction::Delete) => drop(config.triggers.remove(*name).ok_or_else(missing)?),
            (Kind::Pipelines, BatchAction::Delete) => drop(config.pipelines.remove(*name).ok_or_else(missing)?),
            _ => return Err(vec![Problem::error("action", format!("does not apply to {}", kind.table()))].into()),
        }
    }
    Ok(config)
}
