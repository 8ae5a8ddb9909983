//! Errors as callers see them: a status, and JSON with an `error` string.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

#[derive(Debug)]
pub(crate) struct Error {
    pub status: StatusCode,
    pub message: String,
    retry_after: Option<u64>,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), retry_after: None }
    }

    pub fn too_soon(why: &str, wait: std::time::Duration) -> Self {
        let seconds = wait.as_secs() + 1;
        let error =
            Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{why}; try again in {seconds} s"));
        Self { retry_after: Some(seconds), ..error }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<errand_connector::Invalid> for Error {
    fn from(invalid: errand_connector::Invalid) -> Self {
        Self::bad_request(invalid.0)
    }
}

impl From<errand_store::Error> for Error {
    fn from(error: errand_store::Error) -> Self {
        match error {
            errand_store::Error::NotFound(message) => Self::new(StatusCode::NOT_FOUND, message),
            errand_store::Error::Invalid(message) => Self::bad_request(message),
            errand_store::Error::CursorExpired(message) => Self::new(StatusCode::GONE, message),
            error if error.is_bad_value() => Self::bad_request(
                "a value in the request cannot be stored; take any NUL character out",
            ),
            // The cause is logged, and hidden from the caller.
            error => {
                tracing::error!(%error, "cannot serve a request");
                Self::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "Errand cannot use its database just now; try again",
                )
            }
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(format!("cannot use a temporary file: {error}"))
    }
}

impl From<axum::extract::rejection::PathRejection> for Error {
    fn from(rejection: axum::extract::rejection::PathRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<axum::extract::rejection::QueryRejection> for Error {
    fn from(rejection: axum::extract::rejection::QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let rest = self.retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
        (self.status, rest, Json(serde_json::json!({ "error": self.message }))).into_response()
    }
}
