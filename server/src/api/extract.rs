//! Extractors whose refusals are problem documents.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use heddle_model::{Page, check};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::auth::text;
use super::{ApiError, Result};

const DEFAULT_LIMIT: u64 = 100;

/// A JSON body, or `None` for an empty one.
pub struct Body(pub Option<Value>);

impl Body {
    /// An empty body counts as an object without keys.
    pub fn object(self) -> Value {
        self.0.unwrap_or_else(|| serde_json::Map::new().into())
    }

    pub fn read<T: DeserializeOwned>(self) -> Result<T> {
        let mut problems = Vec::new();
        let read = check::decode("", &self.object(), &mut problems);
        read.filter(|_| problems.is_empty()).ok_or_else(|| problems.into())
    }
}

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|no| ApiError::new(no.status(), no.body_text()))?;
        let json = (!bytes.is_empty()).then(|| serde_json::from_slice(&bytes)).transpose();
        json.map(Self).map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("The body is not JSON: {error}")))
    }
}

/// Checks `If-Match` and `If-None-Match` against the tag of an object, which is `None` if it does not exist.
pub fn check_tags(headers: &HeaderMap, own: Option<&str>, noun: &str, name: &str) -> Result<()> {
    // A proxy that compresses replies makes their tags weak.
    let matches = |tags: &str| {
        let mut tags = tags.split(',').map(|tag| tag.trim().trim_start_matches("W/"));
        own.is_some_and(|own| tags.any(|tag| tag == "*" || tag == own))
    };
    let detail = match (text(headers, "if-match"), text(headers, "if-none-match")) {
        (Some(tags), _) if !matches(tags) => "Someone else has changed or deleted it meanwhile".to_owned(),
        (_, Some(tags)) if matches(tags) => format!("There already is a {noun} `{name}`"),
        _ => return Ok(()),
    };
    Err(ApiError::new(StatusCode::PRECONDITION_FAILED, detail))
}

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|no| ApiError::not_found(no.body_text()))
    }
}

pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|no| ApiError::new(no.status(), no.body_text()))
    }
}

#[derive(Clone, Copy, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub struct Paging {
    /// From 1 to 1,000. Blank: 100.
    pub limit: u64,
    /// The `next` of the page before.
    pub offset: u64,
}

impl Default for Paging {
    fn default() -> Self {
        Self { limit: DEFAULT_LIMIT, offset: 0 }
    }
}

impl Paging {
    /// The page of a list that is in memory.
    pub fn of<I, T>(self, all: impl IntoIterator<Item = I>, item: impl FnMut(I) -> T) -> Page<T> {
        let all = Vec::from_iter(all);
        let total = all.len() as u64;
        let items = all.into_iter().skip(self.offset.min(total) as usize).take(self.limit as usize).map(item);
        Page::new(items.collect(), self.offset, total)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Paging {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(paging) = Query::<Self>::from_request_parts(parts, state).await?;
        let most = Page::<()>::MAX_LIMIT;
        let refusal = || ApiError::new(StatusCode::BAD_REQUEST, format!("`limit` must be from 1 to {most}"));
        (1..=most).contains(&paging.limit).then_some(paging).ok_or_else(refusal)
    }
}
