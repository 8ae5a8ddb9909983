//! The routes of `/v1` that read stored data.

use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::{Extension, Json};
use serde::Deserialize;

use super::{Principal, parameters};
use crate::api::query::Rows;
use crate::error::Error;
use crate::{State, body};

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
