//! The parts of a request that every route reads alike.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{HeaderMap, StatusCode};
use errand_store::Address;

use crate::error::Error;

/// GitHub's own cap, the largest among common senders.
const MAX_BYTES: usize = 25 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) type SkillPath = Result<Path<(String, String)>, PathRejection>;

pub(crate) fn address(path: SkillPath) -> Result<Address, Error> {
    let Path((connector, skill)) = path?;
    format!("{connector}/{skill}")
        .parse()
        .map_err(|problem: String| Error::new(StatusCode::NOT_FOUND, problem))
}

pub(crate) fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
}

pub(crate) async fn read(headers: &HeaderMap, body: Body) -> Result<Bytes, Error> {
    let too_large = || {
        Error::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is larger than the limit of 25 MiB, or was cut short",
        )
    };
    if header(headers, "content-length").and_then(|length| length.parse::<u64>().ok())
        > Some(MAX_BYTES as u64)
    {
        return Err(too_large());
    }
    let read = tokio::time::timeout(TIMEOUT, axum::body::to_bytes(body, MAX_BYTES)).await;
    read.map_err(|_| {
        Error::new(StatusCode::REQUEST_TIMEOUT, "the body took more than 30 s to arrive")
    })?
    .map_err(|_| too_large())
}
