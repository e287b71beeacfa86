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
mod openapi;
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
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
use tokio_util::sync::CancellationToken;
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
type Routes = fn() -> OpenApiRouter<Shared>;

const GUARDED: &[Routes] = &[
    config::routes,
    batch::routes,
    runs::routes,
    backfills::routes,
    failed_rows::routes,
    cursors::routes,
    trials::routes,
    tuning::routes,
    warehouse::routes,
    collectors::routes,
    jobs::routes,
    gateways::routes,
    topology::routes,
    topology_bulks::routes,
    live::routes,
    notifiers::routes,
    troubles::routes,
    history::routes,
    people::routes,
    audit::routes,
    session::routes,
];
/// These look at the caller themselves, or let anyone in.
const OPEN: &[Routes] = &[session::own_routes, sso::routes, collectors::own_routes, gateways::own_routes];

pub fn router(api: Shared) -> Router {
    let (guard, base) = (middleware::from_fn_with_state(api.clone(), auth::guard), &api.base_path);
    let (mut guarded, mut known) = (Router::new(), query_keys::Known::default());
    for routes in GUARDED {
        let (router, document) = routes().split_for_parts();
        known.add(&document, base);
        guarded = guarded.merge(router);
    }
    let known_keys = middleware::from_fn_with_state(Arc::new(known), query_keys::refuse_others);
    let open = OPEN.iter().fold(Router::new(), |open, routes| open.merge(routes()));

    let v1 = guarded
        .layer(known_keys)
        .route("/openapi.json", get(openapi::document))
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
