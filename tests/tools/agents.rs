//! Errand as a tool server, and the agents that call it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::harness::*;

const OPERATOR: &str = "Bearer operator";

/// `demo` has `echo`, `hidden`, guidance and a second instance; `other` has `echo`.
fn home() -> Errand {
    let errand = Errand::new();
    let echo = "runner: store\ndescription: Says it back.\ninputs: [{ name: word, required: true }, { name: tags, type: array }]";
    errand.manifest(json!({ "config": { "place": "home" } }));
    errand.write("SKILL.md", "# Demo\nEcho sparingly.");
    errand.skill("echo", echo);
    errand.skill("hidden", "runner: store\nrecords: { result: config.place }");
    errand.skill("local", "runner: store\ninputs: [{ name: folder, type: path, required: true }]");
    errand.write("skills/manners.md", "---\ndescription: How to ask.\n---\nSay please.");
    errand.write("../other/skills/echo.md", format!("---\n{echo}\n---\n"));
    errand.write("../other/SKILL.md", "Not for everyone.");
    errand.json("add demo@work place=work");
    errand
}

/// One request in either era of the protocol.
pub(super) fn mcp_in(
    era: &str,
    server: &Daemon,
    token: &str,
    method: &str,
    mut params: Value,
) -> Value {
    let name = params["name"].as_str().unwrap_or_default().to_owned();
    let mut headers = vec![
        ("authorization", token),
        ("accept", "application/json, text/event-stream"),
        ("content-type", "application/json"),
        ("mcp-protocol-version", era),
    ];
    if era == "2026-07-28" {
        headers.extend(
            [("mcp-method", method), ("mcp-name", &name)]
                .into_iter()
                .filter(|(_, value)| !value.is_empty()),
        );
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": era,
            "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
            "io.modelcontextprotocol/clientCapabilities": {},
        });
    }
    let reply = server
        .post(
            "/mcp",
            &headers,
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string(),
        )
        .1;
    reply.get("result").cloned().unwrap_or(reply)
}

pub(super) fn call(server: &Daemon, token: &str, name: &str, arguments: Value) -> Value {
    mcp_in(
        "2025-11-25",
        server,
        token,
        "tools/call",
        json!({ "name": name, "arguments": arguments }),
    )
}

pub(super) fn names(list: &Value) -> Value {
    column(list.as_array().unwrap(), "name")
}

#[test]
fn every_skill_is_a_tool_in_both_eras_with_its_guidance() {
    let errand = home();
    let server = errand.start("serve");
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
    for (era, greeting, params) in
        [("2025-06-18", "initialize", hello), ("2026-07-28", "server/discover", json!({}))]
    {
        let ask = |method, params| mcp_in(era, &server, OPERATOR, method, params);
        let instructions = &ask(greeting, params)["instructions"];
        ["Echo sparingly.", "Say please."].iter().for_each(|part| assert_has(instructions, part));
        let tools = ask("tools/list", json!({}))["tools"].take();
        assert_eq!(
            names(&tools),
            json!(["demo__echo", "demo__hidden", "other__echo", "read_result"])
        );
        assert_eq!(
            json!([
                tools[0]["inputSchema"]["required"],
                tools[0]["inputSchema"]["properties"]["instance"]["enum"]
            ]),
            json!([["word"], ["default", "work"]])
        );
        assert_eq!(
            ask(
                "tools/call",
                json!({ "name": "demo__hidden", "arguments": { "instance": "work" } })
            )["content"][0]["text"],
            "work"
        );
        assert_eq!(
            names(&ask("prompts/list", json!({}))["prompts"]),
            json!(["demo", "demo__manners", "other"])
        );
        assert_eq!(
            ask("prompts/get", json!({ "name": "demo__manners" }))["messages"][0]["content"]["text"],
            "Say please."
        );
    }
    let foreign = [("authorization", OPERATOR), ("origin", "https://elsewhere.example")];
    assert_eq!(
        [server.post("/mcp", &[], "{}").0, server.post("/mcp", &foreign, "{}").0],
        [401, 403]
    );
}

#[test]
fn schemas_are_exported_for_function_calling_and_called_by_that_name() {
    let errand = home();
    errand.skill(&"long".repeat(15), "runner: store");
    let (openai, anthropic) =
        (errand.json("tools --format openai"), errand.json("tools --format anthropic"));
    let schema = json!({ "type": "object", "properties": { "word": { "type": "string" }, "tags": { "type": "array", "items": {} } }, "required": ["word"], "additionalProperties": false });
    assert_eq!(
        openai[3],
        json!({ "type": "function", "function": { "name": "other__echo", "description": "Says it back.", "parameters": schema } })
    );
    assert_eq!(
        anthropic[3],
        json!({ "name": "other__echo", "description": "Says it back.", "input_schema": schema })
    );
    let (server, long, headers) = (
        errand.start("serve"),
        anthropic[2]["name"].as_str().unwrap(),
        [("authorization", OPERATOR)],
    );
    assert_eq!((long.len(), server.post(&format!("/v1/_tools/{long}"), &headers, "").0), (48, 200));
    assert_eq!(
        server.post("/v1/demo/hidden", &headers, r#"{"instance":"work"}"#),
        (200, json!("work"))
    );
    assert_eq!(
        http("GET", &server.url("/v1/_tools?format=openai"), &headers, "").1,
        openai.to_string()
    );
}

#[test]
fn an_agents_token_lists_and_calls_only_its_skills_until_it_is_revoked() {
    let errand = home();
    let token = errand.agent("scout", "skills:\n  - demo@work/echo\n");
    let (server, headers) =
        (errand.start("serve"), [("authorization", &*token), ("idempotency-key", "k")]);
    assert_eq!(
        names(&mcp_in("2025-11-25", &server, &token, "tools/list", json!({}))["tools"]),
        json!(["demo__echo", "read_result"])
    );
    assert_eq!(
        names(&mcp_in("2025-11-25", &server, &token, "prompts/list", json!({}))["prompts"]),
        json!(["demo", "demo__manners"])
    );
    assert_eq!(
        call(&server, &token, "demo__echo", json!({ "word": "hi" }))["structuredContent"],
        json!({ "word": "hi" })
    );
    assert_eq!(
        errand.count(
            "runs r JOIN lanes l ON l.id = lane WHERE actor = 'agent:scout' AND instance = 'work'"
        ),
        1
    );
    assert_has(&call(&server, &token, "demo__hidden", json!({}))["error"], "no such tool");
    assert_eq!(
        call(&server, &token, "demo__echo", json!({ "word": "hi", "instance": "default" }))["isError"],
        true
    );
    for path in ["/v1/demo/echo", "/v1/demo@work/hidden", "/v1/other/echo", "/v1/nothing/there"] {
        assert_eq!(server.post(path, &headers, r#"{"word":"hi"}"#).0, 403, "{path}");
    }

    let operators = errand.json("run demo@work/echo -i word=private --idempotency-key k");
    assert_eq!(
        server.post("/v1/demo@work/echo", &headers, r#"{"word":"own"}"#),
        (200, json!({ "word": "own" }))
    );
    assert_eq!(server.post("/v1/demo@work/echo", &headers, r#"{"word":"other"}"#).0, 422);
    assert_has(
        call(&server, &token, "read_result", json!({ "run": operators["id"] })),
        "has no run",
    );
    for path in ["/api/approvals", "/metrics"] {
        assert_eq!(http("GET", &server.url(path), &headers, "").0, 401);
    }
    assert_eq!(errand.count(&format!("agent_tokens t WHERE t::text LIKE '%{}%'", &token[20..])), 0);
    assert_eq!(errand.json("agents revoke scout")["revoked"], 1);
    assert_eq!(server.post("/v1/demo@work/echo", &headers, r#"{"word":"own"}"#).0, 401);
}

#[test]
fn an_agent_has_a_budget_of_its_own() {
    let errand = Errand::new().asking(&Model::saying([Say::text("Done.").using(1000, 500)]));
    errand.llm_skill("ask", "max_output: 500", "Ask.");
    let token =
        errand.agent("thrifty", "connectors: [demo]\nbudget: { rate: 2/h, daily_tokens: 2400 }\n");
    let server = errand.start("serve");
    let ask = |token: &str| server.post("/v1/demo/ask", &[("authorization", token)], "");
    assert_eq!(ask(&token), (200, json!("Done.")));
    assert_has(
        call(&server, &token, "demo__ask", json!({})),
        "agent:thrifty has used 1500 of its `daily_tokens`",
    );
    assert_eq!([ask(&token).0, ask(OPERATOR).0], [429, 200]);
}

#[test]
fn a_mistake_in_an_agents_file_is_named() {
    let errand = home();
    errand.agent("scout", "skills: [demo/ecko]");
    assert_has(&errand.json("agents")[0]["problem"], "Did you mean `demo/echo`?");
    errand.write("../../agents/scout/agent.yml", "skills: [demo]\nbudget:\n  rate: often");
    assert_has(errand.cli("agents").stderr, "agents/scout/agent.yml:3: budget.rate");
    assert_eq!(errand.json("tools --agent scout"), json!([]));
}

#[test]
fn a_providers_refusal_and_a_bad_argument_reach_the_agent_without_the_credential() {
    let provider = Provider::new(|request| {
        Reply::from(json!({ "message": "no such repo", "seen": request.target })).status(404)
    });
    let errand = Errand::new().calling(&provider).with("API_KEY", "a-long-secret");
    errand.skill("get", "runner: api\nauth: [API_KEY]\nhttp:\n  url: /repo?key=${env.API_KEY}");
    let server = errand.start("serve");
    let refused = call(&server, OPERATOR, "demo__get", json!({}));
    assert_eq!(refused["isError"], true);
    ["HTTP 404", "no such repo", "key=[redacted]"]
        .iter()
        .for_each(|part| assert_has(&refused, part));
    assert_has(call(&server, OPERATOR, "demo__get", json!({ "x": 1 })), "`x` is not an input");
}

/// Case 31.
#[test]
fn a_large_result_comes_in_bounded_valid_parts_with_its_total() {
    let records: Vec<Value> =
        (0..5000).map(|id| json!({ "id": id, "title": "x".repeat(40) })).collect();
    let provider = Provider::replaying([json!({ "count": 5000, "issues": records })]);
    let errand = Errand::new().calling(&provider);
    errand.skill("list", "runner: api\nhttp: { url: /issues }");
    let server = errand.start("serve");
    let read = |reply: Value| {
        let text = reply["content"][0]["text"].as_str().unwrap();
        assert!(text.len() < 21_000);
        serde_json::from_str::<Value>(text).unwrap()
    };
    let mut part = read(call(&server, OPERATOR, "demo__list", json!({})));
    assert_eq!(
        json!([part["total"], part["path"], part["result"]["count"]]),
        json!([5000, "/issues", 5000])
    );
    let mut all = part["result"]["issues"].as_array().unwrap().clone();
    while !part["next_offset"].is_null() {
        part = read(call(
            &server,
            OPERATOR,
            "read_result",
            json!({ "run": part["run"], "path": part["path"], "offset": part["next_offset"] }),
        ));
        all.extend_from_slice(part["result"].as_array().unwrap());
    }
    assert!(all == records && provider.count() == 1);
    let path = format!("/v1/_runs/{}?path=/issues&offset=4999", part["run"].as_str().unwrap());
    assert_has(
        http("GET", &server.url(&path), &[("authorization", OPERATOR)], "").1,
        r#"{"result":[{"id":4999,"#,
    );
}

#[test]
fn stdio_serves_one_agent_and_does_the_work_with_no_server_up() {
    let errand = Errand::new();
    errand.skill("keep", "runner: store\ninputs: [{ name: fee, type: number }]\noutputs: [kept.jsonl]\nrecords: { result: . }");
    errand.skill("hidden", "runner: store");
    errand.agent("scout", "skills: [demo/keep]");
    let mut child = errand
        .command("mcp --agent scout")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut replies) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut ask = |method: &str, params: &str| {
        writeln!(input, r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#)
            .unwrap();
        serde_json::from_str::<Value>(&replies.next().unwrap().unwrap()).unwrap()["result"].take()
    };
    ask(
        "initialize",
        r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}"#,
    );
    assert_eq!(names(&ask("tools/list", "{}")["tools"]), json!(["demo__keep", "read_result"]));
    let fee = r#"{"fee":12345678901234567.80}"#;
    assert_eq!(
        ask("tools/call", &format!(r#"{{"name":"demo__keep","arguments":{fee}}}"#))["content"][0]["text"],
        fee
    );
    drop(input);
    assert!(child.wait().unwrap().success());
    assert_eq!(errand.read("data/kept.jsonl").trim(), fee);
}

#[test]
fn two_errands_are_peers_over_tls_by_http_and_websocket_until_the_key_changes() {
    let records: Vec<Value> = (0..3000).map(|id| json!({ "id": id })).collect();
    let far = Errand::new().calling(&Provider::replaying([json!(records)]));
    far.skill("list", "runner: api\nhttp: { url: /items }");
    far.skill("wipe", "runner: api\nop: act\nhttp: { method: DELETE, url: /items }");
    let (token, server) = (far.agent("near", "connectors: [demo]"), far.start("serve --tls"));
    let (url, fingerprint) = (server.url("/mcp"), far.cli("peers fingerprint").exits(0).stdout);

    let near = Errand::new().with("ERRAND_ALLOW_HOSTS", "").with("FAR_TOKEN", &token);
    let peer =
        |url: &str| json!({ "url": url, "headers": { "Authorization": "${env.FAR_TOKEN}" } });
    near.manifest(
        json!({ "mcp_servers": { "http": peer(&url), "ws": peer(&url.replace("https", "wss")) } }),
    );
    for name in ["http", "ws"] {
        near.skill(name, &format!("runner: mcp\nserver: {name}\ntool: demo__list\noutputs: [{name}.jsonl]\nrecords: {{ each: '$[*]', key: $.id }}"));
        assert_has(near.fails(name), "errand peers add");
    }
    near.json(&format!("peers add far {url} --fingerprint {fingerprint}"));
    assert_eq!([near.run("http")["added"].clone(), near.run("ws")["added"].clone()], [3000, 3000]);
    near.skill("wipe", "runner: mcp\nop: act\nserver: ws\ntool: demo__wipe");
    assert_has(near.run_to("wipe --yes", "uncertain"), "awaits the operator's approval");

    drop(server);
    let impostor = far.elsewhere();
    let _server =
        impostor.spawn(&format!("serve --tls --listen {}", url.split('/').nth(2).unwrap())).ready();
    for name in ["http", "ws"] {
        assert_has(near.fails(name), fingerprint.trim());
    }
    assert_eq!(far.count("runs"), 3);
}

#[test]
fn what_runs_after_an_agents_call_is_under_its_budget_too() {
    let model = Model::saying([Say::text("Done.")]);
    let errand = Errand::new().asking(&model);
    errand.skill("first", "runner: store");
    errand.llm_skill("second", "after: first", "Think.");
    let token = errand.agent("thrifty", "skills: [demo/first]\nbudget: { daily_tokens: 1 }\n");
    let server = errand.start("serve");
    assert_eq!(server.post("/v1/demo/first", &[("authorization", &token)], "").0, 200);
    errand.await_count("runs WHERE error LIKE '%budget of agent:thrifty%'", 1);
    assert_eq!(model.count(), 0);
}
