//! Queueing for later and in bulk, over `/v1/_runs` and from the command line.

use super::failures::OPERATOR;
use crate::harness::*;

const NOTE: &str = "runner: store\ninputs: [{ name: n, type: integer }]";

fn get(server: &Daemon, path: &str, token: &str) -> (u16, Value) {
    let (status, reply) = http("GET", &server.url(path), &[("authorization", token)], "");
    (status, serde_json::from_str(&reply).unwrap())
}

#[test]
fn a_request_is_queued_whole_or_not_at_all() {
    let errand = Errand::new();
    errand.skill("note", NOTE);
    errand.skill("other", &format!("{NOTE}\nqueue: {{ key: all, debounce: 1h }}"));
    let app = errand.agent("app", "skills: [demo/note]");
    let slow = errand.agent("slow", "skills: [demo/note]\nbudget: { rate: 5/h }");
    let server = errand.start("server");
    let post = |token: &str, body: Value| {
        server.post("/v1/_runs", &[("authorization", token)], body.to_string())
    };
    let note = |fields: Value| {
        let mut run = json!({ "skill": "demo/note" });
        run.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        run
    };
    let notes =
        |count: usize| Value::from_iter((0..count).map(|n| note(json!({ "inputs": { "n": n } }))));
    let keyed = |n: u32| note(json!({ "inputs": { "n": n }, "idempotency_key": "k" }));

    for (run, status, problem) in [
        (json!(1), 400, "must be an object"),
        (json!({}), 400, "`skill` is missing"),
        (json!({ "skill": "note" }), 400, "`skill`: write it as CONNECTOR/SKILL"),
        (json!({ "skill": "demo/other" }), 403, "not among this agent's skills"),
        (note(json!({ "dealy": "1m" })), 400, "Did you mean `delay`?"),
        (note(json!({ "inputs": [] })), 400, "`inputs` must be an object"),
        (note(json!({ "inputs": { "n": "x" } })), 400, "`inputs`: the input `n`"),
        (note(json!({ "delay": "soon" })), 400, "`delay`: `soon` is not a duration"),
        (note(json!({ "delay": -1 })), 400, "`delay`"),
        (note(json!({ "run_at": "2027-01-01T09:00" })), 400, "`run_at`"),
        (note(json!({ "run_at": "2999-01-01T09:00Z" })), 400, "366 days"),
        (note(json!({ "run_at": "2020-01-01T09:00Z", "delay": 1 })), 400, "not both"),
        (note(json!({ "priority": 1.5 })), 400, "`priority`"),
        (note(json!({ "priority": 1001 })), 400, "from -1000 to 1000"),
        (keyed(2), 422, "an earlier element"),
    ] {
        let (got, reply) = post(&app, json!([keyed(1), run]));
        assert_eq!(got, status, "{reply}");
        assert_has(&reply["error"], "element [1]");
        assert_has(&reply["error"], problem);
    }
    assert_eq!(post(&app, notes(10_001)).0, 413);
    for (path, advice) in [
        ("/v1/demo/note?delay=10m", "POST /v1/_runs"),
        ("/v1/_tools/demo__note?ofset=1", "Did you mean `offset`?"),
        ("/v1/_runs?x", "It takes none"),
        ("/v1/_runs/1/cancel?x", "It takes none"),
    ] {
        let (status, reply) = server.post(path, &OPERATOR, "");
        assert_eq!(status, 400, "{path}");
        assert_has(&reply["error"], advice);
    }
    for path in ["/v1/_tools?path=/", "/v1/_runs/1?format=mcp", "/v1/_runs?limit=0"] {
        assert_eq!(get(&server, path, &app).0, 400, "{path}");
    }
    assert_eq!(errand.count("runs"), 0);

    let (status, first) = post(&app, keyed(1));
    assert_eq!(status, 202);
    assert_eq!(post(&app, json!([keyed(1), keyed(1)])), (202, json!([first, first])));
    assert_eq!([keyed(2), json!([keyed(2)])].map(|run| post(&app, run).0), [422, 422]);
    assert_eq!([6, 3, 3, 2, 1].map(|count| post(&slow, notes(count)).0), [429, 202, 429, 202, 429]);
    let (status, ids) = post(&app, notes(10_000));
    assert_eq!((status, errand.count("runs")), (202, 10_006));
    let last = ids[9999]["id"].as_str().unwrap();
    assert_eq!(
        errand.sql(&format!("SELECT inputs FROM runs WHERE id = {last}")),
        [r#"{"n":9999}"#]
    );

    // Each caller pages through its own runs, and cancels no other's.
    let page = |query: &str, token: &str| get(&server, &format!("/v1/_runs?{query}"), token).1;
    let newest = page("limit=3", &slow);
    let rest = page(&format!("limit=3&before={}", newest["next"].as_str().unwrap()), &slow);
    let lengths = [&newest, &rest].map(|page| page["runs"].as_array().unwrap().len());
    assert_eq!((lengths, &rest["next"]), ([3, 2], &Value::Null));
    assert_eq!(page("", OPERATOR[0].1), json!({ "runs": [], "next": null }));
    let cancel = format!("/v1/_runs/{}/cancel", first["id"].as_str().unwrap());
    let statuses =
        [&slow, &app, &app].map(|token| server.post(&cancel, &[("authorization", token)], "").0);
    assert_eq!(statuses, [404, 200, 200]);
    let cancelled = page("state=cancelled&skill=demo/note", &app);
    assert_eq!(column(cancelled["runs"].as_array().unwrap(), "id"), json!([first["id"]]));

    // The last event wins, but not one that repeats a key, whatever inputs the run has by then.
    let event = |(n, key): (u32, &str)| {
        note(json!({ "skill": "demo/other", "inputs": { "n": n }, "idempotency_key": key }))
    };
    let events = [(1, "a"), (2, ""), (3, "b"), (1, "a")].map(event);
    let (status, ids) = post(OPERATOR[0].1, json!(events));
    assert_eq!((status, &ids[0]), (202, &ids[3]));
    assert_eq!(post(OPERATOR[0].1, event((1, "a"))), (202, ids[0].clone()));
    assert_eq!(errand.sql("SELECT inputs FROM runs WHERE key = 'all'"), [r#"{"n":3}"#]);
}

#[test]
fn a_run_waits_for_its_time_and_a_higher_priority_goes_first() {
    let provider = Provider::new(|_| json!([]));
    let errand = Errand::new().calling(&provider);
    let call = |url: &str| {
        let rest = "inputs: [{ name: n }]\nbudget: { concurrency: 1 }";
        errand.skill("call", &format!("runner: api\n{rest}\nhttp: {{ url: '/{url}/${{n}}' }}"));
    };
    call("old");
    errand.skill("write", "runner: store\nop: act");
    errand.skill(
        "sync",
        "runner: api\noutputs: [all.jsonl]\nhttp: { url: /all, response: { each: '$[*]' } }",
    );
    for flags in ["--delay 1h --at 2020-01-01", "--delay 1h --dry-run", "--priority 1001"] {
        errand.cli(&format!("run demo/call {flags}")).exits(2);
    }
    let queued = errand.cli("run demo/call -i n=later --delay 30d").exits(0);
    assert_has(queued.stderr, "Run 1 is due at");
    errand.queue("call -i n=low --priority -1");
    errand.run("call -i n=past --at 2020-01-01T09:00");
    errand.queue("call -i n=high --priority 7");
    assert_has(errand.cli("runs").stdout, "due at");
    assert_has(errand.cli("runs show 1").stdout, "due at");
    call("new");
    errand.json("skills");

    let server = errand.start("serve");
    errand.await_count("runs WHERE state = 'succeeded'", 3);
    let paths = || Vec::from_iter(provider.requests().iter().map(|it| it.path().to_owned()));
    assert_eq!(paths(), ["/new/high", "/new/past", "/new/low"]);
    let patient = [OPERATOR[0], ("prefer", "wait=300")];
    let (status, reply) = http("GET", &server.url("/v1/_runs/1"), &patient, "");
    assert_eq!(status, 202);
    assert_has(reply, "run_at");
    assert_eq!(
        server.post("/v1/demo/sync", &patient, ""),
        (200, json!({ "added": 0, "updated": 0, "removed": 0, "files": [] }))
    );

    // An approval neither starts it early, nor lapses while it waits.
    let write = r#"{"skill": "demo/write", "delay": "30d"}"#;
    let id = server.post("/v1/_runs", &OPERATOR, write).1["id"].as_str().unwrap().to_owned();
    let expires_at = errand.json("approvals")[0]["approval"]["expires_at"].to_string();
    let is_late = format!("SELECT ('{expires_at}' > now() + interval '29 days')::text");
    assert_eq!(errand.sql(&is_late.replace('"', "")), ["true"]);
    errand.json(&format!("runs approve {id}"));
    let waiting = format!(
        "runs WHERE id = {id} AND state = 'queued' AND run_at > now() + interval '29 days'
        AND approved_until > now() + interval '32 days'"
    );
    assert_eq!(errand.count(&waiting), 1);
    assert_has(super::failures::get(&server, "/metrics"), "errand_queue_oldest_wait_seconds 0\n");

    errand.make_due();
    errand.await_state(&id, "succeeded");
    errand.await_state("1", "succeeded");
    assert_eq!(paths().last().unwrap(), "/new/later");
    assert_eq!(server.post(&format!("/v1/_runs/{id}/cancel"), &OPERATOR, "").0, 409);
}
