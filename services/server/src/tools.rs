//! `POST /v1/{connector}/{skill}`: the body is the inputs, and the reply is the result.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use errand_connector::Object;
use errand_store::{Origin, Run, RunId, Signal, State as RunState};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::body::{self, SkillPath, header};
use crate::error::Error;
use crate::{App, State};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_secs(1);

pub(crate) async fn call(
    app: State,
    path: SkillPath,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Error> {
    let target = app.store.target(&body::address(path)?).await?;
    let inputs = match body::read(&headers, body).await?.trim_ascii() {
        [] => Object::new(),
        json => serde_json::from_slice(json).map_err(|error| {
            Error::bad_request(format!("the body must be a JSON object of inputs: {error}"))
        })?,
    };
    let run = target
        .prepare(&inputs, Origin::Api { actor: "api:operator" })?
        .once_for(header(&headers, "idempotency-key"));
    let id = app.door.submit(run).await?.id().expect("only a schedule's run can be skipped");
    let run = await_run(&app, id, patience(&headers)).await?;
    Ok(match run.state {
        RunState::Succeeded => (StatusCode::OK, Json(result_of(run))),
        RunState::Queued | RunState::Running | RunState::AwaitingApproval => {
            (StatusCode::ACCEPTED, Json(json!({ "id": id, "state": run.state })))
        }
        RunState::Failed | RunState::Cancelled | RunState::Uncertain => {
            let error = run.error.unwrap_or_else(|| format!("the run was {}", run.state.name()));
            (StatusCode::BAD_GATEWAY, Json(json!({ "error": error, "id": id, "state": run.state })))
        }
    })
}

/// `Prefer: wait=N` or `Prefer: respond-async` (RFC 7240).
fn patience(headers: &HeaderMap) -> Duration {
    let preferences = header(headers, "prefer").unwrap_or_default();
    let wait = preferences
        .split(',')
        .find_map(|preference| preference.trim().strip_prefix("wait=")?.parse().ok());
    let default = if preferences.contains("respond-async") { Duration::ZERO } else { DEFAULT_WAIT };
    wait.map_or(default, Duration::from_secs).min(LONGEST_WAIT)
}

async fn await_run(app: &App, id: RunId, patience: Duration) -> Result<Run, Error> {
    let (deadline, mut finished) =
        (Instant::now() + patience, app.store.subscribe(Signal::Finished));
    loop {
        let run = app.store.run(id).await?;
        if !run.state.is_under_way()
            || Instant::now() >= deadline
            || app.options.stop.is_cancelled()
        {
            return Ok(run);
        }
        timeout_at(deadline.min(Instant::now() + POLL), finished.changed()).await.ok();
    }
}

/// A skill that stores what it finds answers with what it stored.
fn result_of(run: Run) -> Value {
    match run.result {
        Some(result) if !result.0.is_null() || run.files.is_empty() => result.0,
        _ => {
            json!({ "added": run.added, "updated": run.updated, "removed": run.removed, "files": run.files })
        }
    }
}
