//! Answers the probe with which a provider tests a webhook's address. Few providers sign one, so
//! it is not verified, and its content is not kept.

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use axum::response::{IntoResponse, Response};
use errand_connector::expr::{Scope, Variable};
use errand_connector::skill::Handshake;
use errand_connector::{Object, text};
use errand_store::Target;
use serde_json::Value;

use super::{Delivery, payload, scope_of, secret};
use crate::App;
use crate::error::Error;

/// A larger body is never a probe, so a caller who is not verified has little parsed.
const MAX_BODY_BYTES: usize = 64 << 10;

/// `None` if the request is not a probe.
pub(super) async fn answer(
    app: &App,
    target: &Target,
    handshake: &Handshake,
    method: Method,
    request: &Delivery<'_>,
) -> Result<Option<Response>, Error> {
    if request.body.len() > MAX_BODY_BYTES {
        return Ok(None);
    }
    let pairs = form_urlencoded::parse(request.query.as_bytes()).into_owned();
    let query: Object = pairs.map(|(name, value)| (name, value.into())).collect();
    let payload = payload::parse(request.headers, request.body).unwrap_or_default();
    let scope = scope_of(target, request.headers, payload).with(Variable::Query, query);
    let is_probe = match &handshake.condition {
        None => method != Method::POST,
        Some(condition) => {
            let mut visible = scope.clone();
            if !handshake.wanted.is_empty() {
                let found =
                    app.store.credentials(&target.address.instance, &handshake.wanted).await?;
                // A variable that is not set would equal a parameter that is not sent.
                if !handshake.wanted.iter().all(|wanted| found.contains_key(&wanted.name)) {
                    return Ok(None);
                }
                visible = visible.with_credentials(&found);
            }
            // A condition written for the probe must not break on a delivery of another shape.
            condition.holds(scope.get(Variable::Payload), &visible).unwrap_or(false)
        }
    };
    let answer = is_probe.then(|| render(handshake, &scope)).transpose();
    // The error may quote the secret, and only one that is loaded is taken out of the refusals.
    if let (Err(_), None) = (&answer, target.hook_secret.get())
        && let Some(webhook) = &target.definition.skill.triggers.webhook
    {
        target.hook_secret.set(secret(app, target, webhook).await?).ok();
    }
    answer
}

fn render(handshake: &Handshake, scope: &Scope) -> Result<Response, Error> {
    let payload = scope.get(Variable::Payload);
    let body = handshake.body.as_ref().map(|body| body.render(payload, scope)).transpose()?;
    let body = body.flatten().unwrap_or_default();
    let content_type = match body {
        Value::Object(_) | Value::Array(_) => "application/json",
        _ => "text/plain; charset=utf-8",
    };
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    for (name, template) in &handshake.headers {
        let Some(value) = template.header(payload, scope)? else { continue };
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) =
            header.ok_or_else(|| template.invalid("this cannot be sent as a header"))?;
        headers.insert(name, value);
    }
    // It echoes anyone's text on the dashboard's origin, where a browser must not run it.
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let policy = HeaderValue::from_static("sandbox; default-src 'none'");
    headers.insert(CONTENT_SECURITY_POLICY, policy);
    Ok((headers, text::plain(&body).into_owned()).into_response())
}
