//! The routes of `/v1` that read stored data.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use errand_connector::text;
use serde::Deserialize;

use super::changes::FeedRequest;
use super::identity::Identity;
use super::routes::MAX_WAIT;
use super::{Principal, parameters};
use crate::api::query::Rows;
use crate::error::Error;
use crate::{State, body};

const DEFAULT_LIMIT: usize = 1000;

/// All as text, so that an empty value is the same as none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FeedOptions {
    after: String,
    limit: String,
    wait: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sql {
    sql: String,
}

pub(super) async fn query(
    app: State,
    caller: Extension<Principal>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Rows>, Error> {
    parameters::only(&uri, &[])?;
    let mut body = body::read(&headers, body).await?;
    let Sql { sql } = body.json(r#"{"sql": "SELECT …"}"#).await?;
    app.tools.query(&caller, &sql).await.map(Json)
}

pub(super) async fn changes(
    app: State,
    caller: Extension<Principal>,
    path: body::Named<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let Path((connector, dataset)) = path?;
    let FeedOptions { after, limit, wait } = parameters::read(&uri, &["after", "limit", "wait"])?;
    let limit = if limit.is_empty() { Ok(DEFAULT_LIMIT) } else { limit.parse() };
    let wait = match wait.as_str() {
        "" | "0" | "0s" => Ok(Duration::ZERO),
        wait => text::duration(wait),
    };
    let request = FeedRequest {
        feed: body::parse(&format!("{connector}/{dataset}"))?,
        after,
        limit: limit.map_err(|_| Error::bad_request("`limit` must be a whole number"))?,
        wait: wait
            .map_err(|_| Error::bad_request("`wait` must be seconds, such as 30"))?
            .min(MAX_WAIT),
    };
    let identity = Identity::of_request(&caller, &headers);
    let page = app.tools.changes(&caller, &identity, &request).await?;
    app.tools.note_changes(&caller, &request.feed, &page.changes).await?;
    // The records go out as they are stored, unparsed.
    let payloads: Vec<String> =
        page.changes.into_iter().map(|change| change.payload(&request.feed.dataset)).collect();
    let (changes, next, has_more) = (payloads.join(","), page.next, page.has_more);
    let json = format!(r#"{{"changes":[{changes}],"next":"{next}","has_more":{has_more}}}"#);
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}
