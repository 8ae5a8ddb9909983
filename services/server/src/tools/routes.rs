//! `/v1`: the body is the inputs, and the reply is the result.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Json, Router};
use errand_connector::{Object, text};
use errand_store::{Address, RunId, State as RunState};
use serde::Deserialize;
use serde_json::{Value, json};

use super::built_in::{self, BuiltIn};
use super::identity::Identity;
use super::listing::instance_argument;
use super::{Principal, View, data_routes, paging, parameters, runs, transports};
use crate::body::{self, Named, Received, SkillPath, header, parse};
use crate::error::Error;
use crate::{App, State};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
pub(super) const MAX_WAIT: Duration = Duration::from_secs(300);
const INPUTS: &str = "a JSON object of inputs";

type Authenticated = Extension<Principal>;

#[derive(Deserialize)]
struct Export {
    format: Option<String>,
}

/// Either asks for one page of the result.
#[derive(Deserialize)]
struct Options {
    path: Option<String>,
    offset: Option<usize>,
}

impl Options {
    fn read(uri: &Uri) -> Result<Self, Error> {
        parameters::read(uri, &["path", "offset"])
    }
}

/// Built-in routes start with `_`, which no connector's name can.
pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/{connector}/{skill}", post(call))
        .route("/v1/_tools", get(list))
        .route("/v1/_tools/{name}", post(call_by_name))
        .route("/v1/_runs", get(runs::list).post(runs::enqueue))
        .route("/v1/_runs/{id}", get(result))
        .route("/v1/_runs/{id}/cancel", post(runs::cancel))
        .route("/v1/_changes/{connector}/{dataset}", get(data_routes::changes))
        .route("/v1/_query", post(data_routes::query))
        .route("/mcp", any(transports::serve))
}

async fn list(app: State, caller: Authenticated, uri: Uri) -> Result<Json<Value>, Error> {
    let Export { format } = parameters::read(&uri, &["format", "listing", "data"])?;
    let format = format.as_deref().unwrap_or("mcp").parse().map_err(Error::bad_request)?;
    let offers = app.tools.offers(&caller, View::of(&uri)?).await?;
    Ok(Json(offers.iter().map(|offer| offer.export(format)).collect()))
}

async fn call(
    app: State,
    caller: Authenticated,
    path: SkillPath,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let (mut address, mut body) = (body::address(path)?, body::read(&headers, body).await?);
    let mut inputs: Object = body.json(INPUTS).await?;
    // As with MCP, the instance can be an argument.
    if address.instance.name.is_empty()
        && (inputs.contains_key("instance") || inputs.contains_key("_instance"))
    {
        let name = errand_connector::skill::tool_name(&address.instance.connector, &address.skill);
        if let Ok(tool) = app.tools.find(&caller, &name).await
            && inputs
                .get(instance_argument(&tool.definition.skill))
                .is_some_and(|given| !text::plain(given).is_empty())
        {
            address = tool.address(&mut inputs)?;
        }
    }
    start(&app, &caller, &address, (inputs, body), &headers, &Options::read(&uri)?).await
}

async fn call_by_name(
    app: State,
    caller: Authenticated,
    name: Named,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let mut body = body::read(&headers, body).await?;
    let (name, arguments) = (name?.0, body.json::<Object>(INPUTS).await?);
    if let Some(tool) = BuiltIn::named(&name, &caller) {
        parameters::only(&uri, &[])?;
        let identity = Identity::of_request(&caller, &headers);
        let answer = app.tools.call_built_in(&caller, &identity, tool, &arguments).await?;
        return Ok(Json(answer.into_json()).into_response());
    }
    let (name, mut inputs) = built_in::skill_call(&name, arguments)?;
    let address = app.tools.find(&caller, &name).await?.address(&mut inputs)?;
    start(&app, &caller, &address, (inputs, body), &headers, &Options::read(&uri)?).await
}

async fn result(
    app: State,
    caller: Authenticated,
    id: Named,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Error> {
    answer(&app, &caller, parse(&id?)?, &headers, &Options::read(&uri)?).await
}

async fn start(
    app: &App,
    caller: &Principal,
    address: &Address,
    (inputs, body): (Object, Received),
    headers: &HeaderMap,
    options: &Options,
) -> Result<Response, Error> {
    let id = app.tools.call(caller, address, &inputs, header(headers, "idempotency-key")).await?;
    // A caller may wait for minutes.
    drop((inputs, body));
    answer(app, caller, id, headers, options).await
}

async fn answer(
    app: &App,
    caller: &Principal,
    id: RunId,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Response, Error> {
    let run = app.tools.outcome(caller, id, timeout(headers)).await?;
    let (status, body) = match run.state {
        RunState::Succeeded if options.path.is_none() && options.offset.is_none() => {
            (StatusCode::OK, app.store.answer(run).await?)
        }
        RunState::Succeeded => {
            let page = paging::page(
                &app.store.answer(run).await?,
                options.path.as_deref().unwrap_or_default(),
                options.offset.unwrap_or(0),
            );
            (StatusCode::OK, json!(page.map_err(Error::bad_request)?))
        }
        RunState::Queued | RunState::Running | RunState::AwaitingApproval => {
            let mut body = json!({ "id": id, "state": run.state });
            if let Some(due_at) = run.due_at {
                body["run_at"] = json!(due_at);
            }
            if run.held_by.is_some() || run.awaits_approval_of.is_some() {
                body["waiting_for"] = run.waiting_for.into();
            }
            (StatusCode::ACCEPTED, body)
        }
        RunState::Failed | RunState::Cancelled | RunState::Uncertain => (
            StatusCode::BAD_GATEWAY,
            json!({ "error": run.failure(), "id": id, "state": run.state }),
        ),
    };
    Ok((status, [("errand-run", id.to_string())], Json(body)).into_response())
}

/// `Prefer: wait=N` or `Prefer: respond-async` (RFC 7240).
fn timeout(headers: &HeaderMap) -> Duration {
    let preferences = header(headers, "prefer").unwrap_or_default();
    let wait = preferences
        .split(',')
        .find_map(|preference| preference.trim().strip_prefix("wait=")?.parse().ok());
    let default = if preferences.contains("respond-async") { Duration::ZERO } else { DEFAULT_WAIT };
    wait.map_or(default, Duration::from_secs).min(MAX_WAIT)
}
