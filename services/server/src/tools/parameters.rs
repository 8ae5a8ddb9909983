//! The query string of a `/v1` route. An unknown parameter is refused, since ignoring one such as
//! `delay` would do something other than what was asked.

use axum::extract::Query;
use axum::http::Uri;
use errand_connector::nearest;
use errand_connector::text::excerpt;
use serde::de::DeserializeOwned;

use crate::error::Error;

const RUN_OPTIONS: [&str; 4] = ["run_at", "delay", "priority", "idempotency_key"];

/// `known` are the names of the fields of `T`.
pub(crate) fn read<T: DeserializeOwned>(uri: &Uri, known: &[&str]) -> Result<T, Error> {
    only(uri, known)?;
    Ok(Query::try_from_uri(uri)?.0)
}

pub(crate) fn only(uri: &Uri, known: &[&str]) -> Result<(), Error> {
    let given = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let Some(name) = given.map(|(name, _)| name).find(|name| !known.contains(&&**name)) else {
        return Ok(());
    };
    let advice = if RUN_OPTIONS.contains(&&*name) {
        format!("To queue a run with it, send `skill`, `inputs` and `{name}` to POST /v1/_runs")
    } else if known.is_empty() {
        "It takes none".to_owned()
    } else {
        nearest(&name, known.iter().copied())
    };
    let name = excerpt(&name, 60);
    Err(Error::bad_request(format!("`{name}` is not a query parameter of this route. {advice}")))
}
