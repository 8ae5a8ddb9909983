//! Runs, as the operator reads them.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use errand_control::approvals::{self, Reviewed};
use errand_store::{Progress, RunFilter, RunId, RunKind, RunLine, TimelineEntry};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Id, Query, optional, page_size};
use crate::State;
use crate::error::Error;

const MAX_CHILDREN: i64 = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// `connector` with all of its instances, `connector@instance`, or `connector@` for the default
    /// instance alone.
    connector: Option<String>,
    skill: Option<String>,
    #[param(value_type = Option<errand_store::State>)]
    state: Option<String>,
    /// Such as `schedule`, `webhook`, `cli`, `api` or `agent`.
    trigger: Option<String>,
    /// Only the failed runs that nobody has dealt with.
    open: Option<bool>,
    /// The last id of the page before.
    #[param(pattern = "^[0-9]+$")]
    before: Option<String>,
    /// 50 by default, and at most 1,000.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct RunDetail {
    kind: RunKind,
    timeline: Vec<TimelineEntry>,
    /// How far it has got, unless it has succeeded.
    progress: Option<Progress>,
    /// What a webhook delivered, or the result of the run that it follows.
    payload: Option<Value>,
    /// The run that called this one, or that it follows.
    parent: Option<RunId>,
    children: Vec<RunLine>,
    has_screenshot: bool,
}

/// Runs, newest first
#[utoipa::path(get, path = "/runs", params(Filter), responses((status = OK, body = [RunLine])))]
pub(super) async fn list(
    app: State,
    Query(asked): Query<Filter>,
) -> Result<Json<Vec<RunLine>>, Error> {
    let filter = RunFilter {
        instances: optional(asked.connector)?,
        skill: asked.skill.filter(|skill| !skill.is_empty()),
        state: optional(asked.state)?,
        trigger: asked.trigger.filter(|trigger| !trigger.is_empty()),
        is_open: asked.open.unwrap_or_default(),
        before: optional(asked.before)?,
        limit: page_size(asked.limit).into(),
    };
    Ok(Json(app.store.run_lines(&filter).await?))
}

/// One run, with why it waits or what there is to approve
#[utoipa::path(get, path = "/runs/{id}", params(Id), responses((status = OK, body = Reviewed)))]
pub(super) async fn show(app: State, Id(id): Id) -> Result<Json<Reviewed>, Error> {
    let run = app.store.explain_wait(app.store.run(id).await?).await?;
    let cause = approvals::cause(&app.store, &run).await?;
    Ok(Json(Reviewed { cause, ..approvals::review(&app.store, run, app.options.preview).await? }))
}

/// A run's attempts, requests, tool calls, tokens, writes and logs
#[utoipa::path(
    get, path = "/runs/{id}/story", params(Id), responses((status = OK, body = RunDetail))
)]
pub(super) async fn detail(app: State, Id(id): Id) -> Result<Json<RunDetail>, Error> {
    let store = &app.store;
    let run = store.run(id).await?;
    let (kind, progress) = (run.kind, store.progress_of(&run).await?);
    let (parent, payload) = store.provenance(id).await?;
    let (timeline, children) = (store.timeline(id).await?, store.children(id, MAX_CHILDREN).await?);
    let has_screenshot = store.has_screenshot(id).await?;
    Ok(Json(RunDetail { kind, timeline, progress, payload, parent, children, has_screenshot }))
}

/// The page on which a browser's step failed
#[utoipa::path(
    get, path = "/runs/{id}/screenshot", params(Id),
    responses((status = OK, content_type = "image/png"))
)]
pub(super) async fn screenshot(app: State, Id(id): Id) -> Result<impl IntoResponse, Error> {
    let png = app.store.screenshot(id).await?;
    let png = png.ok_or_else(|| Error::not_found(format!("run {id} has no screenshot")))?;
    Ok(([(CONTENT_TYPE, "image/png")], png))
}

/// The runs that await approval, with what they would send
#[utoipa::path(get, path = "/approvals", responses((status = OK, body = [Reviewed])))]
pub(super) async fn waiting(app: State) -> Result<Json<Vec<Reviewed>>, Error> {
    Ok(Json(approvals::waiting(&app.store, app.options.preview).await?))
}
