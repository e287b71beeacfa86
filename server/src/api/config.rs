//! Reading and changing the configuration.

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::{Extension, Json};
use heddle_model::secrets::Hiding;
use heddle_model::{
    AffectedCursor, Applied, Apply, CiType, Collector, Config, Gateway, Job, Kind, Named, Notifier, Page, Pipeline,
    Problem, Scope, Session, Settings, Source, Span, Time, Trigger, VersionedConfig,
};
use serde_json::Value;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use super::access::{require_for_change, without_claims};
use super::extract::{Body, Paging, Path, check_tags};
use super::naming::{self, NewName};
use super::{Api, ApiError, Result, Shared, State};
use crate::catalog::{Catalog, Reach, effect_on_cursor};

const MAX_APPLY_BYTES: usize = 32 << 20;
const USERS_NAMED: usize = 10;

type Caller = Extension<Session>;
type Tagged = ([(HeaderName, String); 1], Json<Value>);

/// The same routes for each kind, spelt out so that the OpenAPI document has each kind's schema.
macro_rules! routes_of_kind {
    ($table:ident, $kind:ident, $object:ident, $all:literal, $one:literal, [$list:ident, $get:ident, $put:ident, $delete:ident],
        [$rename:ident $rename_path:literal, $duplicate:ident $duplicate_path:literal]) => {{
        #[utoipa::path(get, path = $all, tag = stringify!($table), params(Paging), responses((status = 200, body = Page<Named>)))]
        async fn $list(api: State, caller: Caller, paging: Paging) -> Json<Page<Named>> {
            Json(list(&api.runtime.catalog().config, &caller, Kind::$kind, paging))
        }

        #[utoipa::path(get, path = $one, tag = stringify!($table), params(("name" = String, Path)),
            responses((status = 200, body = $object)))]
        async fn $get(api: State, caller: Caller, Path(name): Path<String>) -> Result<Tagged> {
            tagged(&api.runtime.catalog(), &caller, Kind::$kind, &name)
        }

        /// Creates or replaces it. A stale `If-Match`, or `If-None-Match: *` where it exists, gets 412.
        #[utoipa::path(put, path = $one, tag = stringify!($table), params(("name" = String, Path)), request_body = $object,
            responses((status = 200, body = $object), (status = 201, body = $object)))]
        async fn $put(api: State, caller: Caller, Path(name): Path<String>, headers: HeaderMap, body: Body) -> Result<(StatusCode, Tagged)> {
            put(&api, &caller, Kind::$kind, &name, &headers, body).await
        }

        /// Deletes it, and leaves its data. What is in use gets 409.
        #[utoipa::path(delete, path = $one, tag = stringify!($table), params(("name" = String, Path)), responses((status = 204)))]
        async fn $delete(api: State, caller: Caller, Path(name): Path<String>, headers: HeaderMap) -> Result<StatusCode> {
            delete(&api, &caller, Kind::$kind, &name, &headers).await
        }

        /// Gives it another name, and mends what refers to it. A stale `If-Match` gets 412; a name that is taken, or
        /// work under way that uses the object, 409.
        #[utoipa::path(post, path = $rename_path, tag = stringify!($table), params(("name" = String, Path)), request_body = NewName,
            responses((status = 200, body = Applied)))]
        async fn $rename(api: State, caller: Caller, Path(name): Path<String>, headers: HeaderMap, body: Body) -> Result<Json<Applied>> {
            naming::rename(&api, &caller, Kind::$kind, name, &headers, body).await
        }

        /// Makes a copy with the same secrets and no history. The warnings say in which keys it differs.
        #[utoipa::path(post, path = $duplicate_path, tag = stringify!($table), params(("name" = String, Path)), request_body = NewName,
            responses((status = 201, body = Applied)))]
        async fn $duplicate(api: State, caller: Caller, Path(name): Path<String>, headers: HeaderMap, body: Body) -> Result<naming::Duplicated> {
            naming::duplicate(&api, &caller, Kind::$kind, name, &headers, body).await
        }

        let edits = OpenApiRouter::new().routes(routes!($list)).routes(routes!($get, $put, $delete));
        edits.routes(routes!($rename)).routes(routes!($duplicate))
    }};
}

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .merge(routes_of_kind!(
            sources,
            Sources,
            Source,
            "/sources",
            "/sources/{name}",
            [list_sources, get_source, put_source, delete_source],
            [rename_source "/sources/{name}/rename", duplicate_source "/sources/{name}/duplicate"]
        ))
        .merge(routes_of_kind!(
            triggers,
            Triggers,
            Trigger,
            "/triggers",
            "/triggers/{name}",
            [list_triggers, get_trigger, put_trigger, delete_trigger],
            [rename_trigger "/triggers/{name}/rename", duplicate_trigger "/triggers/{name}/duplicate"]
        ))
        .merge(routes_of_kind!(
            pipelines,
            Pipelines,
            Pipeline,
            "/pipelines",
            "/pipelines/{name}",
            [list_pipelines, get_pipeline, put_pipeline, delete_pipeline],
            [rename_pipeline "/pipelines/{name}/rename", duplicate_pipeline "/pipelines/{name}/duplicate"]
        ))
        .merge(routes_of_kind!(
            collectors,
            Collectors,
            Collector,
            "/collectors",
            "/collectors/{name}",
            [list_collectors, get_collector, put_collector, delete_collector],
            [rename_collector "/collectors/{name}/rename", duplicate_collector "/collectors/{name}/duplicate"]
        ))
        .merge(routes_of_kind!(
            jobs,
            Jobs,
            Job,
            "/jobs",
            "/jobs/{name}",
            [list_jobs, get_job, put_job, delete_job],
            [rename_job "/jobs/{name}/rename", duplicate_job "/jobs/{name}/duplicate"]
        ))
        .merge(routes_of_kind!(
            gateways,
            Gateways,
            Gateway,
            "/gateways",
            "/gateways/{name}",
            [list_gateways, get_gateway, put_gateway, delete_gateway],
            [rename_gateway "/gateways/{name}/rename", duplicate_gateway "/gateways/{name}/duplicate"]
        ))
        .merge(routes_of_kind!(
            ci_types,
            CiTypes,
            CiType,
            "/ci_types",
            "/ci_types/{name}",
            [list_ci_types, get_ci_type, put_ci_type, delete_ci_type],
            [rename_ci_type "/ci_types/{name}/rename", duplicate_ci_type "/ci_types/{name}/duplicate"]
        ))
        .merge(routes_of_kind!(
            notifiers,
            Notifiers,
            Notifier,
            "/notifiers",
            "/notifiers/{name}",
            [list_notifiers, get_notifier, put_notifier, delete_notifier],
            [rename_notifier "/notifiers/{name}/rename", duplicate_notifier "/notifiers/{name}/duplicate"]
        ))
        .routes(routes!(get_settings, put_settings))
        .routes(routes!(get_config))
        .routes(routes!(apply_config).layer(DefaultBodyLimit::max(MAX_APPLY_BYTES)))
}

#[utoipa::path(get, path = "/settings", tag = "settings", responses((status = 200, body = Settings)))]
async fn get_settings(api: State, caller: Caller) -> Result<Tagged> {
    tagged(&api.runtime.catalog(), &caller, Kind::Settings, "")
}

#[utoipa::path(put, path = "/settings", tag = "settings", request_body = Settings, responses((status = 200, body = Settings)))]
async fn put_settings(api: State, caller: Caller, headers: HeaderMap, body: Body) -> Result<(StatusCode, Tagged)> {
    put(&api, &caller, Kind::Settings, "", &headers, body).await
}

/// The whole configuration.
#[utoipa::path(get, path = "/config", tag = "config", responses((status = 200, body = VersionedConfig)))]
async fn get_config(api: State, caller: Caller) -> Json<VersionedConfig> {
    let catalog = api.runtime.catalog();
    let (config, versions) = (catalog.config.redacted(|kind| hiding(&caller, kind)), catalog.versions.clone());
    let named = catalog.config.sources.values().filter_map(|source| source.timezone.clone());
    let from = Time(crate::now().0 - Span::DAY.0 as i64);
    let zones = named.map(|name| (name.clone(), catalog.config.zone(Some(&name), from))).collect();
    Json(VersionedConfig { version: catalog.version, config, versions, allow_commands: api.allow_commands, zones })
}

/// Applies the keys that changed in a file since it was last applied, all or nothing.
#[utoipa::path(post, path = "/config/apply", tag = "config", request_body = Apply, responses((status = 200, body = Applied)))]
async fn apply_config(api: State, caller: Caller, body: Body) -> Result<Json<Applied>> {
    let Apply { config, dry_run, prune, exact } = body.read()?;
    // Read first, since a pipeline's cursor goes with it.
    let (before, cursors) = (api.runtime.catalog().config.clone(), api.store.own_cursors().await?);
    let apply = |catalog: &Catalog| {
        let (mut next, mut applied) = catalog.apply(&config, Reach { prune, exact }, api.allow_commands)?;
        let affected = |(pipeline, cursor): (String, String)| {
            before.pipelines.get(&pipeline)?.from.cursor()?;
            Some(AffectedCursor { message: effect_on_cursor(&pipeline, &before, &next.config)?, pipeline, cursor })
        };
        applied.cursors = cursors.into_iter().filter_map(affected).collect();
        if !caller.may(Scope::Admin) {
            next.applied = without_claims(&catalog.applied, &next.applied).into();
        }
        require_for_change(&caller, &catalog.config, &next.config).map(|()| (next, applied))
    };
    let applied = match dry_run {
        true => tokio::task::block_in_place(|| apply(&api.runtime.catalog()))?.1,
        false => api.runtime.edit(&api.vault, &caller.user, apply).await?.1,
    };
    api.gateways.follow_catalog().await?;
    Ok(Json(applied))
}

/// What may be a secret reads back only for those who could set it.
fn hiding(caller: &Session, kind: Kind) -> Hiding {
    let scope = if kind.is_for_administrators() { Scope::Admin } else { Scope::Edit };
    if caller.may(scope) { Hiding::Sure } else { Hiding::Possible }
}

fn list(config: &Config, caller: &Session, kind: Kind, paging: Paging) -> Page<Named> {
    paging.of(config.names(kind), |name| Named {
        name: name.to_owned(),
        object: config.shown_with(hiding(caller, kind), kind, name).unwrap_or_default(),
    })
}

fn etag(catalog: &Catalog, kind: Kind, name: &str) -> String {
    format!("\"{}\"", catalog.version_of(kind, name))
}

fn tagged(catalog: &Catalog, caller: &Session, kind: Kind, name: &str) -> Result<Tagged> {
    let object =
        catalog.config.shown_with(hiding(caller, kind), kind, name).ok_or_else(|| ApiError::no_such(kind, name))?;
    Ok(([(header::ETAG, etag(catalog, kind, name))], Json(object)))
}

/// Checks `If-Match` and `If-None-Match`, and says whether the object exists.
pub(super) fn check_preconditions(catalog: &Catalog, kind: Kind, name: &str, headers: &HeaderMap) -> Result<bool> {
    let own = catalog.config.object(kind, name).map(|_| etag(catalog, kind, name));
    check_tags(headers, own.as_deref(), kind.noun(), name).map(|()| own.is_some())
}

async fn put(
    api: &Api,
    caller: &Session,
    kind: Kind,
    name: &str,
    headers: &HeaderMap,
    body: Body,
) -> Result<(StatusCode, Tagged)> {
    let mut object = body.0.ok_or_else(|| vec![Problem::error(kind.key(name), "needs a body: the object as JSON")])?;
    // So that an entry of a list can be saved as it came.
    if let Some(keys) = object.as_object_mut().filter(|keys| keys.get("name").is_some_and(|own| own == name)) {
        keys.remove("name");
    }
    let edit = |catalog: &Catalog| {
        let existed = check_preconditions(catalog, kind, name, headers)?;
        let config = catalog.draft(kind, name, &object, api.allow_commands)?;
        require_for_change(caller, &catalog.config, &config).map(|()| (catalog.with(config), existed))
    };
    let (catalog, existed) = api.runtime.edit(&api.vault, &caller.user, edit).await?;
    Ok((if existed { StatusCode::OK } else { StatusCode::CREATED }, tagged(&catalog, caller, kind, name)?))
}

async fn delete(api: &Api, caller: &Session, kind: Kind, name: &str, headers: &HeaderMap) -> Result<StatusCode> {
    let edit = |catalog: &Catalog| {
        if !check_preconditions(catalog, kind, name, headers)? {
            return Err(ApiError::no_such(kind, name));
        }
        let users = catalog.config.users(kind, name);
        if !users.is_empty() {
            let named: Vec<String> = users.iter().take(USERS_NAMED).map(|(kind, user)| kind.key(user)).collect();
            let more = if users.len() > USERS_NAMED {
                format!(" and {} more", users.len() - USERS_NAMED)
            } else {
                String::new()
            };
            return Err(ApiError::conflict(format!(
                "The {} `{name}` is in use by {}{more}",
                kind.noun(),
                named.join(", ")
            )));
        }
        let mut config = Config::clone(&catalog.config);
        config.remove(kind, name);
        require_for_change(caller, &catalog.config, &config).map(|()| (catalog.with(config), ()))
    };
    api.runtime.edit(&api.vault, &caller.user, edit).await?;
    api.gateways.follow_catalog().await?;
    Ok(StatusCode::NO_CONTENT)
}
