//! The three ways to speak MCP to Errand: Streamable HTTP, WebSocket and stdio.

use std::future::ready;
use std::io;

use axum::Extension;
use axum::body::Body;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use errand_connector::json::{self, MAX_MESSAGE_WEIGHT};
use futures::{SinkExt, StreamExt};
use rmcp::ServiceExt;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::identity::Identity;
use super::mcp::Server;
use super::{Principal, Tools, View};
use crate::State;
use crate::body::{self, MAX_BYTES, header};
use crate::error::Error;

/// It keeps no sessions, so any server of a cluster can take any request.
pub(super) async fn serve(
    app: State,
    Extension(principal): Extension<Principal>,
    request: Request,
) -> Response {
    let (mut parts, body) = request.into_parts();
    if is_from_foreign_page(&parts.headers) {
        return Error::new(
            StatusCode::FORBIDDEN,
            "a web page of another site may not call this server",
        )
        .into_response();
    }
    let is_for_peer =
        header(&parts.headers, "user-agent").is_some_and(|agent| agent.starts_with("errand/"));
    let view = match View::of(&parts.uri) {
        Ok(view) => view,
        Err(error) => return error.into_response(),
    };
    let identity = Identity::of_request(&principal, &parts.headers);
    let server = Server { tools: app.tools.clone(), identity, caller: None, view, is_for_peer };
    if let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut parts, &()).await {
        return upgrade
            .protocols(["mcp"])
            .max_message_size(MAX_BYTES)
            .on_upgrade(|socket| over_socket(server, socket));
    }
    // No host check: the token already defeats DNS rebinding, and a proxy may use any name.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BYTES);
    let server = Server { caller: Some(principal), ..server };
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        NeverSessionManager::default().into(),
        config,
    );
    let mut body = match read(&parts.headers, body).await {
        Ok(body) => body,
        Err(error) => return error.into_response(),
    };
    let request = Request::from_parts(parts, Body::from(std::mem::take(&mut body.bytes)));
    service.handle(request).await.into_response()
}

async fn read(headers: &HeaderMap, body: Body) -> Result<body::Received, Error> {
    let mut body = body::read(headers, body).await?;
    if json::is_heavier(&body.bytes, MAX_MESSAGE_WEIGHT) {
        return Err(body::too_heavy());
    }
    body.reserve_for_json().await?;
    Ok(body)
}

fn is_from_foreign_page(headers: &HeaderMap) -> bool {
    let is_local = |origin: Uri| matches!(origin.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    header(headers, "origin").is_some_and(|origin| !origin.parse().is_ok_and(is_local))
}

async fn over_socket(server: Server, socket: WebSocket) {
    let (sink, frames) = socket.split();
    let encode = |message: ServerJsonRpcMessage| {
        ready(serde_json::to_string(&message).map(Message::text).map_err(io::Error::from))
    };
    let decode = |frame: Result<Message, _>| {
        let data = frame.ok()?.into_data();
        Some(json::from_slice::<ClientJsonRpcMessage>(&data, MAX_MESSAGE_WEIGHT))
    };
    let frames = frames
        .map(decode)
        .take_while(|frame| ready(!matches!(frame, None | Some(Err(json::Error::TooHeavy(_))))))
        .filter_map(|frame| ready(frame.and_then(Result::ok)));
    let stop = server.tools.stop.child_token();
    if let Ok(running) =
        server.serve_with_ct((sink.sink_map_err(io::Error::other).with(encode), frames), stop).await
    {
        running.waiting().await.ok();
    }
}

impl Tools {
    /// Serves this process's standard streams until its input ends.
    pub async fn serve_stdio(self, principal: Principal, view: View) {
        let identity = match principal {
            Principal::Agent(agent) => Identity::Agent(agent.id),
            operator => Identity::Known(operator),
        };
        let stop = self.stop.child_token();
        let server = Server { tools: self, identity, caller: None, view, is_for_peer: false };
        match server.serve_with_ct(rmcp::transport::stdio(), stop).await {
            Ok(running) => drop(running.waiting().await),
            Err(error) => tracing::warn!("no MCP client began a session: {error}"),
        }
    }
}
