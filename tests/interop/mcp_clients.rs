//! The official MCP clients against `/mcp` and `errand mcp`.

use errand_connector::Object;

use super::*;

/// The others need capabilities that Errand does not offer, or tools with names that no skill can have.
const APPLICABLE: [&str; 8] = [
    "server-initialize",
    "server-stateless",
    "ping",
    "tools-list",
    "prompts-list",
    "caching",
    "http-header-validation",
    "dns-rebinding-protection",
];

fn home() -> (Errand, String) {
    let errand = Errand::new();
    errand.write("SKILL.md", "Echo sparingly.");
    errand.skill(
        "echo",
        "runner: store\ndescription: Says it back.\ninputs: [{ name: count, type: integer }]",
    );
    let token = errand.agent("visitor", "connectors: [demo]");
    (errand, token)
}

/// Gives `check` the Inspector's way to send a request as `agent`, over HTTP and then over stdio.
fn with_inspector(
    errand: &Errand,
    server: &Daemon,
    (agent, token): (&str, &str),
    check: impl Fn(&dyn Fn(&[&str]) -> Value),
) {
    let (url, header) = (server.url("/mcp"), format!("Authorization: {token}"));
    let stdio = errand.command("mcp");
    let variables: Object = stdio
        .get_envs()
        .filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value?.to_str()?.into())))
        .collect();
    let (command, args) = (env!("CARGO_BIN_EXE_errand"), ["mcp", "--agent", agent]);
    let servers = json!({ "errand": { "command": command, "args": args, "env": variables } });
    let config = json!({ "mcpServers": servers }).to_string();
    std::fs::write(errand.root.path().join("mcp.json"), config).unwrap();
    for way in [
        &[&*url, "--transport", "http", "--header", &header][..],
        &["--config", "mcp.json", "--server", "errand"],
    ] {
        check(&|request| {
            let mut inspector = program(tool("node_modules/.bin/mcp-inspector"), errand);
            inspector.arg("--cli").args(way).arg("--method").args(request);
            serde_json::from_str(&output_of(&mut inspector)).unwrap()
        });
    }
}

#[test]
fn the_inspector_answers_a_question_across_two_connectors() {
    let errand = Errand::new();
    let server = crate::tools::readers::shops(&errand);
    let token = errand.agent("analyst", "data: [demo, crm-app/customers]");
    with_inspector(&errand, &server, ("analyst", &token), |inspect| {
        let call = |name: &str, argument: &str| {
            let result = inspect(&["tools/call", "--tool-name", name, "--tool-arg", argument]);
            result["content"][0]["text"].as_str().unwrap().to_owned()
        };
        let tables = inspect(&["tools/call", "--tool-name", "list_data"]).to_string();
        for table in ["demo.orders", "demo_work.orders", "crm_app.customers"] {
            assert_has(&tables, table);
        }
        // Who has spent the most, in both shops together?
        let question = "sql=SELECT name, sum(total) FROM crm_app.customers c \
            JOIN (SELECT customer, total FROM demo.orders \
            UNION ALL SELECT customer, total FROM demo_work.orders) o \
            ON o.customer = c.id GROUP BY name ORDER BY 2 DESC LIMIT 1";
        assert_has(call("query", question), "[\"Bo\",12.5]\n1 row.");
        assert_has(call("changes", "dataset=crm-app/customers"), r#""name":"Bo""#);
    });
}

#[test]
fn the_inspector_lists_calls_and_reads_prompts_over_http_and_stdio() {
    let (errand, token) = home();
    with_inspector(&errand, &errand.start("serve"), ("visitor", &token), |inspect| {
        let inspect = |request: &str| inspect(&request.split(' ').collect::<Vec<_>>());
        assert_eq!(inspect("tools/list")["tools"][0]["name"], "demo__echo");
        assert_eq!(
            inspect("tools/call --tool-name demo__echo --tool-arg count=3")["structuredContent"],
            json!({ "count": 3 })
        );
        assert_eq!(
            inspect("prompts/get --prompt-name demo")["messages"][0]["content"]["text"],
            "Echo sparingly."
        );
    });
}

#[test]
fn the_applicable_conformance_scenarios_pass() {
    let (errand, token) = home();
    let (server, port) = (errand.start("serve"), free_port());
    let mut front = program(tool("node/bin/node"), &errand);
    front.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/interop/bearer.cjs")).args([
        port.to_string(),
        server.url("/mcp"),
        token,
    ]);
    let _front = Daemon::spawn(&mut front, errand.root.path().join("front.log"));
    await_port(port);
    for scenario in APPLICABLE {
        let mut conformance = program(tool("node_modules/.bin/conformance"), &errand);
        let url = format!("http://127.0.0.1:{port}/mcp");
        conformance
            .args(["server", "--url", &url, "--scenario", scenario, "--output-dir", scenario])
            .output()
            .unwrap();
        let report =
            std::fs::read_dir(errand.root.path().join(scenario)).unwrap().next().unwrap().unwrap();
        let checks: Vec<Value> =
            serde_json::from_slice(&std::fs::read(report.path().join("checks.json")).unwrap())
                .unwrap();
        let does_apply = |check: &&Value| {
            !["Not testable: server does not list the diagnostic tool", "resources/"].iter().any(
                |start| check["errorMessage"].as_str().is_some_and(|why| why.starts_with(start)),
            )
        };
        let failed: Vec<&Value> =
            checks.iter().filter(|check| check["status"] == "FAILURE").filter(does_apply).collect();
        assert!(
            failed.is_empty()
                && checks.iter().filter(|check| check["status"] == "SUCCESS").count() > 1,
            "{scenario}: {failed:#?}"
        );
    }
}
