//! Reading stored data from outside: the feed, `data:`, and searching for tools.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::agents::{call, mcp_in, names};
use crate::harness::*;
use crate::syncing::imports::{PNG, with_file};

const OPERATOR: &str = "Bearer operator";
const JOIN: &str = "SELECT c.name, sum(o.total) AS spent FROM demo.orders o \
    JOIN crm_app.customers c ON c.id = o.customer GROUP BY 1 ORDER BY 1";

fn keeper(dataset: &str) -> String {
    format!(
        "---\nrunner: store\ninputs: [{{ name: items, type: array }}, {{ name: gone, type: array }}]
outputs: [{dataset}.jsonl]
records: {{ each: '$.items[*]', remove: '$.gone[*]', key: $.id, dataset: {dataset} }}\n---\n"
    )
}

fn put(server: &Daemon, skill: &str, inputs: Value) {
    let path = format!("/v1/{skill}");
    let (status, reply) = server.post(&path, &[("authorization", OPERATOR)], inputs.to_string());
    assert_eq!(status, 200, "{reply}");
}

/// `demo` and `demo@work` have `orders`, and `crm-app` has `customers` and `salaries`.
pub fn shops(errand: &Errand) -> Daemon {
    errand.write("skills/put.md", keeper("orders"));
    errand.write("skills/later.md", keeper("refunds"));
    errand.write("../crm-app/skills/put.md", keeper("customers"));
    errand.write("../crm-app/skills/pay.md", keeper("salaries"));
    errand.json("add demo@work");
    let server = errand.start("serve");
    let order = |id, customer, total| json!({ "id": id, "customer": customer, "total": total });
    let orders = [order("a", 1, 0.1), order("b", 1, 0.2), order("c", 2, 5.0)];
    put(&server, "demo/put", json!({ "items": orders }));
    put(&server, "demo@work/put", json!({ "items": [order("w", 2, 7.5)] }));
    let customers = json!([{ "id": 1, "name": "Ada" }, { "id": 2, "name": "Bo" }]);
    put(&server, "crm-app/put", json!({ "items": customers }));
    put(&server, "crm-app/pay", json!({ "items": [{ "id": 1, "wage": 987654 }] }));
    server
}

fn get(url: &str, token: &str) -> (u16, Value) {
    let (status, reply) = http("GET", url, &[("authorization", token)], "");
    (status, serde_json::from_str(&reply).unwrap())
}

/// Each change as its kind, its instance and its key.
fn brief(changes: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}/{}", it["change"], it["instance"], it["key"]);
    changes.as_array().unwrap().iter().map(|it| line(it).replace('"', "")).collect()
}

fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{result}"))
}

fn listed(server: &Daemon, token: &str) -> Value {
    names(&mcp_in("2025-11-25", server, token, "tools/list", json!({}))["tools"])
}

#[test]
fn the_feed_gives_every_record_and_then_each_change_to_whoever_may_read_it() {
    let errand = Errand::new();
    let server = shops(&errand);
    let worker = errand.agent("worker", "data: [demo@work/orders]");
    let feed = |token: &str, rest: &str| get(&server.url(&format!("/v1/_changes/{rest}")), token);
    let after = |page: &Value| format!("demo/orders?after={}", page["next"].as_str().unwrap());

    let first = feed(OPERATOR, "demo/orders?after=&limit=1&wait=").1;
    let payload = json!({
        "change": "added", "connector": "demo", "instance": "", "dataset": "orders", "key": "a",
        "record": { "id": "a", "customer": 1, "total": 0.1 },
    });
    assert_eq!((&first["changes"], &first["has_more"]), (&json!([payload]), &json!(true)));
    let rest = feed(OPERATOR, &after(&first)).1;
    assert_eq!(brief(&rest["changes"]), ["added /b", "added /c", "added work/w"]);
    let (own, now) =
        (feed(&worker, "demo/orders?limit=1").1, feed(OPERATOR, "demo/orders?after=now").1);
    assert_eq!(brief(&own["changes"]), ["added work/w"]);
    assert_eq!(now, json!({ "changes": [], "next": rest["next"], "has_more": false }));

    put(&server, "demo/put", json!({ "items": [{ "id": "a", "total": 9 }], "gone": ["b"] }));
    put(&server, "demo@work/put", json!({ "items": [{ "id": "x" }] }));
    let mut later = brief(&feed(OPERATOR, &after(&rest)).1["changes"]);
    later[..2].sort();
    assert_eq!(later, ["removed /b", "updated /a", "added work/x"]);
    assert_eq!(brief(&feed(&worker, &after(&own)).1["changes"]), ["added work/x"]);
    assert_eq!(brief(&feed(OPERATOR, "demo@/orders").1["changes"]), ["added /a", "added /c"]);
    assert_eq!(feed(OPERATOR, "demo/refunds").1["changes"], json!([]));

    let foreign = after(&rest).replace("demo/orders", "crm-app/customers");
    for (token, path, status, advice) in [
        (OPERATOR, "demo/order", 404, "Did you mean `orders`?"),
        (OPERATOR, "demo@wrok/orders", 404, "there is no dataset `demo@wrok/orders`"),
        (OPERATOR, "demo/orders?cursor=1", 400, "`cursor` is not a query parameter"),
        (OPERATOR, "demo/orders?after=12", 400, "not a cursor"),
        (OPERATOR, "demo/orders?limit=0", 400, "`limit`"),
        (OPERATOR, "demo/orders?wait=soon", 400, "`wait`"),
        (OPERATOR, &*foreign, 410, "start again with no cursor"),
        (&*worker, "demo@/orders", 403, "is not in this agent's `data`"),
        (&*worker, "crm-app/salaries", 403, "is not in this agent's `data`"),
        (&*worker, "nothing/here", 403, "is not in this agent's `data`"),
    ] {
        let (got, reply) = feed(token, path);
        assert_eq!(got, status, "{path}: {reply}");
        assert_has(&reply["error"], advice);
    }

    // A person can go on from any line.
    let lines = |line: &str| -> Value {
        let printed = errand.cli(line).exits(0);
        assert_has(&printed.stderr, "--after ");
        printed.stdout.lines().map(|line| line.parse::<Value>().unwrap()).collect()
    };
    let all = lines("changes demo/orders");
    assert_eq!(brief(&all), ["added /a", "added /c", "added work/w", "added work/x"]);
    let resume =
        |line: &Value| format!("changes demo/orders --after {}", line["cursor"].as_str().unwrap());
    assert_eq!(brief(&lines(&resume(&all[1]))), ["added work/w", "added work/x"]);
    assert_has(errand.cli("changes demo").exits(2).stderr, "CONNECTOR/DATASET");
    let mut follower = errand.spawn(&format!("{} --follow", resume(&all[2])));
    wait_until("the last record", || follower.log().contains(r#""key":"x""#));

    // A model gets pages that fit, and is told of a record that does not.
    let end = feed(OPERATOR, "demo/orders?after=now").1;
    let long = |id: &str, bytes| json!({ "id": id, "note": "n".repeat(bytes) });
    let items = [long("l1", 12_000), long("l2", 12_000), long("l3", 30_000)];
    put(&server, "demo@work/put", json!({ "items": items }));
    let page = |after: &Value| {
        let arguments = json!({ "dataset": "demo/orders", "after": after["next"] });
        call(&server, &worker, "changes", arguments)["structuredContent"].take()
    };
    let (one, two) = (page(&end), page(&page(&end)));
    assert_eq!(
        (brief(&one["changes"]), &one["has_more"]),
        (vec!["added work/l1".into()], &json!(true))
    );
    assert_eq!(brief(&two["changes"]), ["added work/l2", "added work/l3"]);
    assert!(two["changes"][1]["too_large"]["bytes"].as_u64() > Some(30_000));
    wait_until("the followed record", || follower.log().contains(r#""key":"l3""#));
    follower.signal(Signal::TERM);
    assert_eq!(follower.exit_code(), Some(0));
    assert_has(follower.log(), &format!("--after {}", two["next"].as_str().unwrap()));

    errand.sql("UPDATE feeds SET pruned_through = last_position");
    assert_eq!(feed(OPERATOR, &after(&rest)).0, 410);
    assert_has(errand.cli(&resume(&all[1])).exits(1).stderr, "too old");
}

#[test]
fn long_polls_outnumber_connections_and_end_with_a_change_a_revocation_or_the_server() {
    let errand = Errand::new();
    let mut server = shops(&errand);
    let counted = "data: [demo]\nbudget: { rate: 1000/h }";
    let (stays, goes) = (errand.agent("stays", counted), errand.agent("goes", counted));
    let poll = |token: &str, dataset: &str| {
        let base = server.url(&format!("/v1/_changes/demo/{dataset}"));
        let now = get(&format!("{base}?after=now"), OPERATOR).1;
        let url = format!("{base}?wait=300&after={}", now["next"].as_str().unwrap());
        let token = token.to_owned();
        std::thread::spawn(move || get(&url, &token))
    };
    let (revoked, unanswered) = (poll(&goes, "orders"), poll(&stays, "refunds"));
    let waiting: Vec<_> = (0..40).map(|_| poll(&stays, "orders")).collect();
    errand.await_count("rate_permits WHERE bucket ^@ 'agent:'", 42);
    errand.json("agents revoke goes");
    put(&server, "demo/put", json!({ "items": [{ "id": "new" }] }));
    for poll in waiting {
        assert_eq!(brief(&poll.join().unwrap().1["changes"]), ["added /new"]);
    }
    assert_eq!(revoked.join().unwrap().0, 401);
    let (status, quiet) = get(&server.url("/v1/_changes/demo/refunds?wait=50ms"), &stays);
    assert_eq!((status, &quiet["changes"]), (200, &json!([])));
    server.signal(Signal::TERM);
    assert_eq!(unanswered.join().unwrap(), (200, quiet));
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn agents_and_llm_skills_read_what_data_gives_them_and_learn_of_nothing_else() {
    let model = Model::saying([
        Say::calls([
            ("query", json!({ "sql": JOIN.replace("demo.", "") })),
            ("query", json!({ "sql": "SELECT * FROM crm_app.salaries" })),
            ("list_data", json!({})),
        ]),
        Say::text("Done."),
    ]);
    let errand = Errand::new().asking(&model);
    errand.llm_skill("report", "data: [crm-app/customers]", "Report.");
    errand.skill("take", "{ runner: import, outputs: ['files/<file>'] }");
    let server = shops(&errand);
    errand.run(&with_file(&errand, "take", "a.png", BASE64_STANDARD.decode(PNG).unwrap()));
    let analyst = errand.agent("analyst", "data: [demo@, crm-app/customers]");
    let plain = errand.agent("plain", "skills: [demo/put]");
    let query = |token: &str, body: Value| {
        server.post("/v1/_query", &[("authorization", token)], body.to_string())
    };

    let for_data = json!(["list_data", "read_file", "query", "changes", "read_result"]);
    assert_eq!(listed(&server, &analyst), for_data);
    assert_eq!(listed(&server, &plain), json!(["demo__put", "read_result"]));
    assert!(!listed(&server, OPERATOR).to_string().contains("list_data"));
    assert_has(errand.json("tools --data"), "list_data");
    assert_has(call(&server, &plain, "query", json!({ "sql": JOIN })), "there is no such tool");
    assert_eq!(query(&plain, json!({ "sql": "SELECT 1" })).0, 403);

    let rows =
        json!({ "columns": ["name", "spent"], "rows": [["Ada", 0.3], ["Bo", 5]], "total": 2 });
    assert_eq!(query(&analyst, json!({ "sql": JOIN })), (200, rows));
    assert_eq!(query(&analyst, json!({ "sql": JOIN, "limit": 1 })).0, 400);
    let wages = json!({ "sql": "SELECT wage FROM crm_app.salaries" });
    assert_eq!(query(OPERATOR, wages.clone()).1["rows"], json!([[987654]]));
    let ask = |tool: &str, arguments: Value| call(&server, &analyst, tool, arguments);
    assert_has(text(&ask("query", json!({ "sql": JOIN }))), "[\"Ada\",0.3]");
    assert_has(text(&ask("query", json!({ "query": JOIN }))), "`query` is no argument");
    let read = |path: &str| ask("read_file", json!({ "path": path }));
    assert_has(text(&read("crm-app/data/customers.jsonl")), "Ada");
    assert_eq!(read("demo/data/files/a.png")["content"][0]["data"], PNG);
    let exported =
        server.post("/v1/_tools/list_data", &[("authorization", analyst.as_str())], "").1;
    assert_has(&exported, "crm_app.customers: 2 rows");

    // What is not granted is answered as what does not exist is, and is never suggested.
    for (tool, argument, pattern, hidden) in [
        ("query", "sql", "SELECT * FROM crm_app.NAME", "salaries"),
        ("query", "sql", "SELECT * FROM demo_NAME.orders", "work"),
        ("read_file", "path", "crm-app/data/NAME.jsonl", "salaries"),
        ("read_file", "path", "demo/data/@NAME/orders.jsonl", "work"),
        ("read_file", "path", "demo/data/../../crm-app/data/NAME.jsonl", "salaries"),
        ("list_data", "prefix", "crm-app/NAME", "salaries"),
        ("changes", "dataset", "crm-app/NAME", "salaries"),
        ("changes", "dataset", "demo@NAME/orders", "work"),
    ] {
        let said = |name: &str| {
            let result = ask(tool, json!({ argument: pattern.replace("NAME", name) }));
            text(&result).replace(name, "NAME")
        };
        let missing = format!("{}z", &hidden[..hidden.len() - 1]);
        assert_eq!(said(hidden), said(&missing), "{pattern}");
    }
    let schema = ask("query", json!({ "sql": "SELECT * FROM sqlite_master" }));
    for shown in [exported.to_string(), schema.to_string()] {
        assert!(!["salaries", "wage", "work"].iter().any(|name| shown.contains(name)), "{shown}");
    }

    let noted = errand.sql(
        "SELECT DISTINCT concat(connector, ' ', detail) FROM audit
        WHERE event = 'data-read' AND actor = 'agent:analyst'",
    );
    let expected = [
        r#" {"tool":"list_data"}"#,
        r#"crm-app {"tool":"query","tables":["customers"]}"#,
        r#"crm-app {"tool":"read_file","file":"data/customers.jsonl"}"#,
        r#"demo {"tool":"query","tables":["orders"]}"#,
        r#"demo {"tool":"read_file","file":"data/files/a.png"}"#,
    ];
    let noted: std::collections::BTreeSet<&str> = noted.iter().map(String::as_str).collect();
    assert_eq!(noted, expected.into());

    let limited = errand.agent("limited", "data: [demo/order]\nbudget: { rate: 1/h }");
    assert_eq!([(); 2].map(|()| query(&limited, json!({ "sql": "SELECT 1" })).0), [200, 429]);
    assert_has(&errand.json("agents")[1]["problem"], "Did you mean `orders`?");

    errand.run("report");
    let results = model.turns().pop().unwrap().results;
    assert_has(&results[0], "[\"Ada\",0.3]");
    assert_has(&results[1], "there is no table");
    assert!(results[2].contains("crm_app.customers") && !results[2].contains("salaries"));
    let reach = errand.json(&format!("validate {}", errand.path("").display()))["reach"].take();
    assert_eq!(reach["data"], json!(["crm-app/customers"]));
}

#[test]
fn an_agent_can_search_for_its_tools_and_call_what_it_finds() {
    let errand = Errand::new();
    let about = |id: &str, description: &str| {
        let keys =
            format!("{{ runner: store, description: {description}, inputs: [{{ name: n }}] }}");
        errand.skill(id, &keys);
    };
    (0..60).for_each(|n| about(&format!("list-{n}"), "Lists the things of a team"));
    about("issues-create", "Files a bug in the tracker");
    about("issues-close", "Ends one in the tracker");
    errand.write("../other/skills/issues-create.md", "---\nrunner: store\n---\n");
    let seeker = errand.agent("seeker", "connectors: [demo]\nlisting: search");
    let lister = errand.agent("lister", "connectors: [demo]");
    let server = errand.start("serve");
    assert_eq!(listed(&server, &seeker), json!(["search_tools", "call_tool", "read_result"]));
    assert_eq!(listed(&server, &lister).as_array().unwrap().len(), 63);
    let exported = get(&server.url("/v1/_tools?listing=search"), &lister).1;
    assert_eq!(names(&exported), json!(["search_tools", "call_tool"]));

    let search =
        |arguments| call(&server, &seeker, "search_tools", arguments)["structuredContent"].take();
    for (query, best) in [
        ("creating an issue", "demo__issues-create"),
        ("file BUGS", "demo__issues-create"),
        ("close the team's issue", "demo__issues-close"),
    ] {
        let found = search(json!({ "query": query }));
        assert_eq!(found["tools"][0]["name"], best, "{query}");
        assert!(found["tools"][0]["inputSchema"]["properties"]["n"].is_object());
        assert!(!found.to_string().contains("other__"));
    }
    assert_eq!(search(json!({ "query": "zebra" }))["total"], 0);
    let page = search(json!({ "offset": 50, "limit": 10 }));
    assert_eq!(json!([page["total"], page["next_offset"]]), json!([62, 60]));

    let through = |name: &str, arguments: Value| {
        call(&server, &seeker, "call_tool", json!({ "name": name, "arguments": arguments }))
    };
    for arguments in [json!({ "n": "7" }), json!(r#"{"n":"7"}"#)] {
        assert_eq!(
            through("demo__issues-create", arguments)["structuredContent"],
            json!({ "n": "7" })
        );
    }
    let refused = through("other__issues-create", json!({}));
    assert_eq!(refused["isError"], true);
    assert_has(text(&refused), "there is no such tool");
    let body = json!({ "name": "demo__list-1", "arguments": { "n": "8" } }).to_string();
    let called = server.post("/v1/_tools/call_tool", &[("authorization", seeker.as_str())], body);
    assert_eq!(called, (200, json!({ "n": "8" })));
}
