//! Refuses a query's keys that its route does not document, since a misspelt filter would pass for none.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use heddle_model::check::did_you_mean;
use serde_json::{Value, json};
use utoipa::openapi::OpenApi;

use super::{ApiError, Result};

/// By method and path, such as `get /api/v1/runs`.
#[derive(Default)]
pub(super) struct Known(HashMap<String, Vec<String>>);

impl Known {
    pub fn add(&mut self, document: &OpenApi, base: &str) {
        let keys = |operation: &Value| {
            let in_query = operation["parameters"].as_array().into_iter().flatten().filter(|one| one["in"] == "query");
            in_query.filter_map(|one| one["name"].as_str().map(str::to_owned)).collect()
        };
        for (route, path) in &document.paths.paths {
            for (method, operation) in json!(path).as_object().into_iter().flatten() {
                self.0.insert(format!("{method} {base}/api/v1{route}"), keys(operation));
            }
        }
    }
}

pub(super) async fn refuse_others(State(known): State<Arc<Known>>, request: Request, next: Next) -> Result<Response> {
    if let Some((query, route)) = request.uri().query().zip(request.extensions().get::<MatchedPath>())
        && let Some(keys) = known.0.get(&format!("{} {}", request.method().as_str().to_lowercase(), route.as_str()))
        && let Some((key, _)) =
            url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| !keys.iter().any(|own| own == key))
    {
        let hint = did_you_mean(&key, &Vec::from_iter(keys.iter().map(String::as_str)));
        return Err(ApiError::new(StatusCode::BAD_REQUEST, format!("This route takes no `{key:.100}`{hint}")));
    }
    Ok(next.run(request).await)
}
