//! What a standby answers: that it is one, and where the active server is.

use axum::Router;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect};
use tokio::sync::watch;

use super::ApiError;
use crate::dial::ACTIVE_HEADER;

/// `active` is that server's URL.
pub fn router(base_path: String, active: watch::Receiver<String>) -> Router {
    Router::new().fallback(async move |method: Method, uri: Uri| {
        let active = active.borrow().clone();
        let is_page = |page: &&str| {
            method.is_safe() && !["/api/", "/healthz", "/metrics"].iter().any(|own| page.starts_with(own))
        };
        let page = uri.path_and_query().and_then(|path| path.as_str().strip_prefix(&base_path));
        match page.filter(|page| page.starts_with('/')).filter(is_page) {
            Some(page) => Redirect::temporary(&format!("{active}{page}")).into_response(),
            None => {
                let problem = ApiError::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("This is a standby; the active server is {active}"),
                );
                ([(ACTIVE_HEADER, active.as_str()), (header::RETRY_AFTER.as_str(), "1")], problem).into_response()
            }
        }
    })
}
