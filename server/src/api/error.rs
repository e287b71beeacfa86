//! Every error reply is an RFC 9457 problem document.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use heddle_engine::Declined;
use heddle_model::{Kind, Problem, ProblemDocument};

use crate::runtime::{InUse, NoThread, ShuttingDown, StoreUnwell, TooSlow};

pub const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Debug)]
pub struct ApiError {
    pub(super) status: StatusCode,
    detail: String,
    errors: Vec<Problem>,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), errors: Vec::new() }
    }

    pub fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn no_such(kind: Kind, name: &str) -> Self {
        Self::not_found(format!("There is no {} `{name}`", kind.noun()))
    }

    /// Names the keys of a request by which its sender can answer.
    pub fn with_errors(self, errors: Vec<Problem>) -> Self {
        Self { errors, ..self }
    }

    pub fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }
}

impl From<Vec<Problem>> for ApiError {
    fn from(errors: Vec<Problem>) -> Self {
        let mut found = errors.iter().filter(|problem| problem.is_error());
        let first = found.next().map(ToString::to_string).unwrap_or_default();
        let detail = match found.count() {
            0 => first,
            more => format!("{first} (and {more} more)"),
        };
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, detail, errors }
    }
}

impl From<Declined> for ApiError {
    fn from(declined: Declined) -> Self {
        let status = match declined {
            Declined::Unknown(_) => StatusCode::NOT_FOUND,
            Declined::Busy(..) | Declined::Backfilling(..) => StatusCode::CONFLICT,
            Declined::TooManyRuns(_) => StatusCode::TOO_MANY_REQUESTS,
        };
        Self::new(status, declined)
    }
}

impl From<heddle_runner::Error> for ApiError {
    fn from(error: heddle_runner::Error) -> Self {
        let status = match &error {
            error if error.is_not_found() => StatusCode::NOT_FOUND,
            error if error.is_invalid() => StatusCode::BAD_REQUEST,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, error)
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<ShuttingDown>() || error.is::<StoreUnwell>() {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
        } else if error.is::<NoThread>() || error.is::<InUse>() {
            Self::conflict(error)
        } else if error.is::<TooSlow>() {
            Self::new(StatusCode::GATEWAY_TIMEOUT, error)
        } else if error.is::<sqlx::Error>() {
            tracing::error!("A request failed at the store: {error:#}");
            Self::new(StatusCode::SERVICE_UNAVAILABLE, "The store could not do that; the server's log says why")
        } else {
            tracing::error!("A request failed: {error:#}");
            Self::new(StatusCode::INTERNAL_SERVER_ERROR, "The server could not do that; its log says why")
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let title = self.status.canonical_reason().unwrap_or_default().to_owned();
        let document =
            ProblemDocument { title, status: self.status.as_u16(), detail: self.detail, errors: self.errors };
        let mut response = (self.status, [(header::CONTENT_TYPE, PROBLEM_JSON)], Json(document)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
