//! The HTTP API, the live feed and the app's files.

mod access;
mod assets;
mod audit;
mod auth;
mod backfills;
mod batch;
mod collectors;
mod config;
mod cursors;
mod download;
mod error;
mod extract;
mod failed_rows;
mod files;
mod gateways;
mod history;
mod jobs;
mod live;
mod monitoring;
mod naming;
mod notifiers;
mod passwords;
mod people;
mod previews;
mod query_keys;
mod runs;
mod session;
mod sso;
pub mod standby;
mod tables;
mod throttle;
mod topology;
mod topology_bulks;
mod trials;
mod troubles;
mod tuning;
mod warehouse;

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router, middleware};
use tokio_util::sync::CancellationToken;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder, Server};
use utoipa_axum::router::OpenApiRouter;

pub use auth::Auth;

pub use self::assets::Asset;
use self::error::ApiError;
pub use self::session::has_administrator;
use crate::collector::Hub;
use crate::runtime::Runtime;
use crate::store::Store;
use crate::topology::Topology;
use crate::vault::Vault;

const MAX_BODY_BYTES: usize = 1 << 20;
const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
    style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'self'; form-action 'self'; object-src 'none'; frame-ancestors 'none'";

pub struct Api {
    pub runtime: Runtime,
    pub store: Store,
    pub topology: Topology,
    pub vault: Vault,
    pub auth: Auth,
    pub hub: Hub,
    pub gateways: Arc<crate::gateway::Gateways>,
    pub post: crate::alerts::Post,
    pub troubles: crate::trouble::Troubles,
    /// Held from reading a backfill to starting it, so that it is not started twice from one state.
    pub backfilling: tokio::sync::Mutex<()>,
    /// Where people reach the app, with the base path.
    pub public_url: String,
    /// If not, the URL by which a collector knows the server is a better guess.
    pub is_public_url_given: bool,
    /// For files that live no longer than a request.
    pub spool_folder: PathBuf,
    /// Empty, or a path such as `/ops`.
    pub base_path: String,
    pub allow_commands: bool,
    /// Closes the live connections, which a graceful shutdown does not wait for.
    pub closing: CancellationToken,
}

type Shared = Arc<Api>;
type State = axum::extract::State<Shared>;
type Result<T> = std::result::Result<T, ApiError>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Heddle", description = "Collects and moves data without overloading anything it touches."),
    components(schemas(heddle_model::ProblemDocument, heddle_model::RunStatus)),
    security(("token" = []))
)]
struct Document;

pub fn router(api: Shared) -> Router {
    let guard = middleware::from_fn_with_state(api.clone(), auth::guard);
    let (guarded, mut document) = OpenApiRouter::with_openapi(<Document as utoipa::OpenApi>::openapi())
        .merge(config::routes())
        .merge(batch::routes())
        .merge(runs::routes())
        .merge(backfills::routes())
        .merge(failed_rows::routes())
        .merge(cursors::routes())
        .merge(trials::routes())
        .merge(tuning::routes())
        .merge(warehouse::routes())
        .merge(collectors::routes())
        .merge(jobs::routes())
        .merge(gateways::routes())
        .merge(topology::routes())
        .merge(topology_bulks::routes())
        .merge(live::routes())
        .merge(notifiers::routes())
        .merge(troubles::routes())
        .merge(history::routes())
        .merge(people::routes())
        .merge(audit::routes())
        .merge(session::routes())
        .split_for_parts();
    let (open, sessions) = session::own_routes()
        .merge(sso::routes())
        .merge(collectors::own_routes())
        .merge(gateways::own_routes())
        .split_for_parts();
    let base = &api.base_path;
    let known_keys = middleware::from_fn_with_state(query_keys::Known::of(&document, base), query_keys::refuse_others);
    document.merge(sessions);
    let document = Arc::new(completed(document, base));

    let v1 = guarded
        .layer(known_keys)
        .route("/openapi.json", get(async move || Json(document)))
        .fallback(async || ApiError::not_found("There is no such route"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "This route takes other methods")
        })
        .layer(guard.clone())
        .merge(open)
        .layer(middleware::from_fn(auth::same_origin));
    let mut router = Router::new()
        .nest(&format!("{base}/api/v1"), v1)
        .route(&format!("{base}/assets/{{name}}"), get(assets::asset))
        .fallback(assets::page);
    for prefix in std::collections::BTreeSet::from(["", base]) {
        router = (router.route(&format!("{prefix}/healthz"), get(monitoring::health)))
            .route(&format!("{prefix}/metrics"), get(monitoring::metrics).layer(guard.clone()));
    }
    router
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::map_response(with_safe_headers))
        .with_state(api)
}

/// Adds what holds for every route.
fn completed(mut document: utoipa::openapi::OpenApi, base: &str) -> utoipa::openapi::OpenApi {
    document.servers = Some(vec![Server::new(format!("{base}/api/v1"))]);
    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = Content::new(Some(Ref::from_schema_name("ProblemDocument")));
    let problem = ResponseBuilder::new().description("What went wrong").content(error::PROBLEM_JSON, problem).build();
    for (route, path) in &mut document.paths.paths {
        let operations = [
            (Method::GET, &mut path.get),
            (Method::PUT, &mut path.put),
            (Method::POST, &mut path.post),
            (Method::DELETE, &mut path.delete),
        ];
        for (method, operation) in operations {
            let Some(operation) = operation else { continue };
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
            let scopes = access::scopes_for(&method, route)
                .iter()
                .map(|scope| SecurityRequirement::new("token", [scope.name()]));
            // An open route has said so itself.
            operation.security =
                operation.security.take().or(Some(scopes.collect()).filter(|any: &Vec<_>| !any.is_empty()));
        }
    }
    document
}

async fn with_safe_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
