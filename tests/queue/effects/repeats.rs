//! A retry, a replay or a second start repeats no write unasked, and keeps a delivery's place.

use crate::harness::*;

const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer operator")];
const CONFIRMED: &str = r#"{"repeat_write":true}"#;
const PAY: &str = "{ runner: api, op: act, trigger: [webhook, 'cron(\"0 0 29 2 *\")'], \
    http: { url: '/${payload.how // \"fine\"}', body: {} } }";

fn bank() -> Provider {
    Provider::new(|request| match request.path() {
        "/lost" => Reply::Hangup,
        "/refused" => Reply::empty(400),
        _ => json!({}).into(),
    })
}

/// Gives the run's id.
fn deliver(errand: &Errand, server: &Daemon, skill: &str, body: Value) -> String {
    let hooks = errand.json("hooks");
    let path = format!("/hooks/demo/{skill}");
    let hook = hooks.as_array().unwrap().iter().find(|hook| hook.to_string().contains(&path));
    let token = [("x-errand-token", hook.unwrap()["token"].as_str().unwrap())];
    let id = server.post(&path, &token, body.to_string()).1["id"].as_str().unwrap().to_owned();
    settle(errand);
    id
}

fn settle(errand: &Errand) {
    errand.await_count("runs WHERE state IN ('queued', 'running')", 0);
}

fn ask(server: &Daemon, id: &str, action: &str, body: &str) -> (u16, Value) {
    server.post(&format!("/api/runs/{id}/{action}"), &OPERATOR, body)
}

/// Gives why it was left as it was, if it was.
fn retry_in_bulk(server: &Daemon, id: &str) -> Value {
    let body = json!({ "action": "retry", "ids": [id] }).to_string();
    server.post("/api/runs", &OPERATOR, body).1[0]["error"].take()
}

fn get(server: &Daemon, path: &str) -> Value {
    http("GET", &server.url(path), &OPERATOR, "").1.parse().unwrap()
}

#[test]
fn a_replay_and_a_retry_keep_the_deliverys_place_in_the_order() {
    let errand = Errand::new();
    errand.manifest(json!({ "config": { "refuse": "" } }));
    let records = "trigger: webhook, outputs: [$FILE], records: { key: $.id, \
        error_if: 'payload.mail == config.refuse'";
    let skills = [
        ("stored", "stored.jsonl", "runner: store", " }"),
        ("latest", "{ path: latest.jsonl, kind: replace }", "runner: store", " }"),
        ("printed", "printed.jsonl", "runner: subprocess, command: 'echo 1'", ", map: payload }"),
    ];
    for (id, file, runner, rest) in skills {
        errand.skill(id, &format!("{{ {runner}, {}{rest} }}", records.replace("$FILE", file)));
    }
    errand.json("config demo refuse=failed@");
    let server = errand.start("serve");
    let runs = skills.map(|(id, ..)| {
        ["old@", "failed@", "new@"]
            .map(|mail| deliver(&errand, &server, id, json!({ "id": 1, "mail": mail })))
    });
    errand.json("config demo refuse=nobody");
    for ((skill, ..), [old, failed, _]) in skills.iter().zip(&runs) {
        let assert_is_new = || {
            settle(&errand);
            let records = errand.json(&format!("records demo/{skill}"));
            assert_eq!(records, json!([{ "id": 1, "mail": "new@" }]), "{skill}");
        };
        let replay = ask(&server, old, "replay", "").1["ids"][0].as_str().unwrap().to_owned();
        assert_is_new();
        assert_eq!(ask(&server, &replay, "replay", "").0, 200);
        assert_is_new();
        assert_eq!(ask(&server, failed, "retry", "").0, 200);
        assert_is_new();
    }
    assert_eq!(errand.count("runs WHERE state = 'succeeded'"), 15);
}

#[test]
fn a_retry_does_not_undo_a_later_delivery_that_changed_nothing() {
    let errand = Errand::new();
    errand.manifest(json!({ "config": { "refuse": "failed@" } }));
    errand.skill(
        "printed",
        "{ runner: subprocess, command: 'echo 1', trigger: webhook, outputs: [rows.jsonl], \
        records: { key: $.id, map: payload, error_if: 'payload.mail == config.refuse' } }",
    );
    let server = errand.start("serve");
    let [_, failed, _] = ["same@", "failed@", "same@"]
        .map(|mail| deliver(&errand, &server, "printed", json!({ "id": 1, "mail": mail })));
    errand.json("config demo refuse=nobody");
    assert_eq!(ask(&server, &failed, "retry", "").0, 200);
    errand.await_state(&failed, "succeeded");
    assert_eq!(errand.json("records demo"), json!([{ "id": 1, "mail": "same@" }]));
}

#[test]
fn the_same_start_twice_sends_one_write_unless_the_warning_is_confirmed() {
    let errand = super::acting(&bank());
    errand.skill("pay", PAY);
    errand.json("skills");
    let server = errand.start("server");
    for path in ["send/run", "pay/fire"] {
        let start =
            |body| server.post(&format!("/api/connectors/demo/skills/{path}"), &OPERATOR, body).0;
        let mut statuses = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| start(""))).map(|click| click.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!((statuses, start(CONFIRMED)), ([200, 409, 409], 200), "{path}");
    }
    assert_eq!(errand.count("runs"), 4);
    let start = |body| server.post("/api/connectors/demo/skills/send/run", &OPERATOR, body).0;
    assert_eq!(start(r#"{"inputs":{"how":"else"}}"#), 200);
    errand.sql(
        "SELECT runs_stop(array_agg(id), 'succeeded', NULL) FROM run_data;
        UPDATE run_data SET created_at = now() - interval '1 min'",
    );
    assert_eq!(start(""), 200);
}

#[test]
fn a_rejected_run_is_shown_as_such_never_retried_in_bulk_and_always_asks_again() {
    let provider = bank();
    let errand = Errand::new().calling(&provider);
    errand.skill("pay", PAY);
    let server = errand.start("serve");
    let [retried, replayed] = [(); 2].map(|()| deliver(&errand, &server, "pay", json!({})));
    errand.json(&format!("runs reject {retried}"));
    ask(&server, &replayed, "reject", "");
    errand.json("trust demo/pay");
    assert_has(retry_in_bulk(&server, &retried), "was rejected");
    assert_eq!(
        column(get(&server, "/api/runs").as_array().unwrap(), "rejected"),
        json!([true, true])
    );
    assert_has(errand.cli("runs").stdout, "rejected");

    assert_eq!(errand.json(&format!("runs retry {retried}"))["state"], "awaiting_approval");
    ask(&server, &retried, "cancel", "");
    assert_has(retry_in_bulk(&server, &retried), "was rejected");
    ask(&server, &replayed, "replay", "");
    assert_eq!((errand.count("runs WHERE state = 'awaiting_approval'"), provider.count()), (1, 0));
}

#[test]
fn a_replay_repeats_a_write_only_after_a_warning_and_takes_the_runs_place() {
    let provider = bank();
    let errand = super::acting(&provider);
    errand.skill("pay", PAY);
    errand.skill("note", "{ runner: store, trigger: webhook }");
    errand.skill("then", "{ runner: api, op: act, after: note, http: { url: /, body: {} } }");
    let server = errand.start("serve");
    // After a lost write, the next is preceded by a GET that probes the provider.
    let writes = || provider.requests().iter().filter(|request| request.method == "POST").count();
    for (skill, how) in [("pay", "lost"), ("pay", "fine"), ("note", "")] {
        let id = deliver(&errand, &server, skill, json!({ "how": how }));
        let sent = writes();
        let (status, warning) = ask(&server, &id, "replay", "");
        assert_eq!(status, 409, "{how}");
        assert_has(&warning["error"], "would send it again");
        assert_eq!([(); 2].map(|()| ask(&server, &id, "replay", CONFIRMED).0), [200, 400]);
        settle(&errand);
        assert_eq!(writes(), sent + 1);
    }
    assert_eq!(errand.sql("SELECT id::text FROM runs WHERE state = 'uncertain'"), ["2"]);

    let refused = deliver(&errand, &server, "pay", json!({ "how": "refused" }));
    let replay = ask(&server, &refused, "replay", "").1["ids"][0].take();
    assert_eq!(get(&server, &format!("/api/runs/{refused}"))["replayed_as"], replay);
    assert_has(retry_in_bulk(&server, &refused), "was replayed as");
    assert_has(errand.cli(&format!("runs retry {refused}")).exits(2).stderr, "was replayed as");
}

#[test]
fn a_run_that_wrote_before_it_failed_starts_over_only_after_a_warning() {
    let provider = bank();
    let errand = super::acting(&provider);
    for how in ["refused", "lost"] {
        let steps = format!("[{{ url: /charge, body: {{}} }}, {{ url: /{how}, body: {{}} }}]");
        errand.skill(how, &format!("{{ runner: api, op: act, steps: {steps} }}"));
    }
    errand.fails("refused");
    errand.run_to("lost", "uncertain");
    errand.json("runs resolve 2 --as failed");
    // As the sweeper does after a week.
    errand.sql("DELETE FROM saved_progress");
    let server = errand.start("server");
    for id in ["1", "2"] {
        assert_has(retry_in_bulk(&server, id), "would send it again");
        assert_eq!(ask(&server, id, "retry", "").0, 409);
        assert_has(errand.cli(&format!("runs retry {id}")).exits(2).stderr, "--repeat-write");
    }
    assert_eq!(errand.json("runs retry 1 --repeat-write")["state"], "queued");
    assert_eq!(ask(&server, "2", "retry", CONFIRMED).1["state"], "queued");
}

#[test]
fn a_retry_goes_on_from_the_step_and_item_that_failed_and_repeats_no_write() {
    let provider = Provider::new(|request| match request.number {
        2 => Reply::empty(400),
        3 => Reply::Hangup,
        _ => json!([1, 2, 3]).into(),
    });
    let errand = super::acting(&provider);
    errand.skill(
        "bill",
        "{ runner: api, op: act, steps: [\
        { id: charge, url: /charge, body: {}, response: { each: '$[*]' } }, \
        { from: charge, url: '/mail/${item}', body: {} }] }",
    );
    errand.fails("bill");
    let _worker = errand.start("worker");
    errand.json("runs retry 1");
    errand.await_state("1", "uncertain");
    errand.json("runs resolve 1 --as failed");
    errand.json("runs retry 1");
    errand.await_state("1", "succeeded");
    let sent = ["/charge", "/mail/1", "/mail/2", "/mail/2", "/mail/2", "/mail/3"];
    assert_eq!(provider.targets(), sent);
}

#[test]
fn a_retry_warns_of_a_write_whose_reply_was_unreadable_and_of_a_changed_skill() {
    let provider = Provider::new(|request| match request.number {
        1 => Reply::bytes("application/json", "{ cut short"),
        2 => Reply::empty(400),
        _ => json!({}).into(),
    });
    let errand = super::acting(&provider);
    let bill =
        "{ runner: api, op: act, steps: [{ url: /charge, body: {} }, { url: /mail, body: {} }] }";
    errand.skill("bill", bill);
    errand.fails("bill");
    let _worker = errand.start("worker");
    assert_has(errand.cli("runs retry 1").exits(2).stderr, "goes on from the last step");
    errand.json("runs retry 1 --repeat-write");
    errand.await_state("1", "failed");
    assert_eq!(provider.targets(), ["/charge", "/mail", "/mail"]);
    errand.skill("bill", &bill.replace("/charge", "/pay"));
    assert_has(errand.cli("runs retry 1").exits(2).stderr, "starts from the first step");
}

#[test]
fn progress_that_cannot_be_decoded_after_a_write_ends_an_mcp_or_llm_run_uncertain() {
    let provider = Provider::new(|_| Reply::empty(429).header("retry-after", 3600));
    let model = Model::saying([Say::text("Done.")]);
    let errand = Errand::new().asking(&model);
    let servers = json!({ "stub": { "type": "stdio", "command": "/bin/true" } });
    errand.manifest(json!({ "http": { "base_url": provider.url }, "mcp_servers": servers }));
    errand.skill("api", "{ runner: api, http: { url: / } }");
    errand.skill("mcp", "{ runner: mcp, tool: any, op: read }");
    errand.llm_skill("llm", "outputs: [out.md]", "Say something.");
    errand.queue("api");
    let worker = errand.start("worker");
    errand.await_count("runs WHERE progress IS NOT NULL", 1);
    drop(worker);
    // Each gets the api runner's progress, which it cannot read.
    for skill in ["mcp", "llm"] {
        let id = errand.queue(skill);
        errand.sql(&format!(
            "CREATE TABLE IF NOT EXISTS kept AS SELECT progress FROM runs WHERE id = 1;
            UPDATE run_data SET (lane, version) = (SELECT lane, version FROM runs WHERE id = {id}),
                run_at = now(), has_effect = true, progress = (TABLE kept)
            WHERE id = 1;
            DELETE FROM queue; DELETE FROM outcomes; DELETE FROM run_data WHERE id = {id};
            UPDATE lanes SET paused_until = now(); SELECT queue_add('{{1}}')"
        ));
        let _worker = errand.start("worker");
        errand.await_state("1", "uncertain");
        assert_has(&errand.json("runs show 1")["error"], "progress was lost");
    }
    assert_eq!(model.count(), 0);
}

#[test]
fn an_approved_run_that_has_been_tried_and_has_not_written_asks_again_when_a_setting_changes() {
    let provider = Provider::new(|_| Reply::empty(429).header("retry-after", 3600));
    let errand = Errand::new();
    errand.manifest(json!({ "http": { "base_url": provider.url }, "config": { "to": "test" } }));
    errand.skill("send", "{ runner: api, op: act, http: { url: '/${config.to}', body: {} } }");
    errand.queue("send --yes");
    let _worker = errand.start("worker");
    errand.await_count("audit WHERE event = 'parked'", 1);
    errand.json("config demo to=live");
    assert_has(errand.cli("approvals").stdout, "/live");
}

#[test]
fn the_operators_idempotency_key_with_other_inputs_is_refused() {
    let errand = super::acting(&bank());
    errand.json("skills");
    let server = errand.start("server");
    let headers = [OPERATOR[0], ("prefer", "respond-async"), ("idempotency-key", "k")];
    let call = |how| server.post("/v1/demo/send", &headers, json!({ "how": how }).to_string()).0;
    assert_eq!(["a", "a", "b"].map(call), [202, 202, 422]);
}

#[test]
fn what_the_release_rejected_or_queued_as_a_read_is_not_sent() {
    let provider = bank();
    let errand = crate::operations::upgrades::released();
    // A second `DELETE` with no `op`, which the release has tried once.
    errand.sql(
        "INSERT INTO runs (id, lane, version, state, priority, actor, inputs, requests)
        SELECT 1000, lane, version, state, priority, actor, inputs, 1 FROM runs WHERE id = 10",
    );
    errand.json(&format!("config demo url={}", provider.url));
    errand.json("trust demo/refund");
    let server = errand.start("serve");
    errand.await_count("runs WHERE id IN (10, 1000) AND state IN ('queued', 'running')", 0);
    let states = errand.sql("SELECT state FROM runs WHERE id IN (10, 1000) ORDER BY id");
    assert_eq!(states, ["awaiting_approval", "uncertain"]);
    assert_eq!(get(&server, "/api/runs/6")["rejected"], true);
    assert_has(retry_in_bulk(&server, "6"), "was rejected");
    assert!(provider.requests().iter().all(|request| request.method == "GET"));
}
