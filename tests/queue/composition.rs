//! Skills that run `after` others, and steps that run skills.

use crate::harness::*;

const SEND: &str = "{ runner: api, op: act, inputs: [{ name: n, type: integer, required: true }], \
    http: { url: /send, body: { n: '${n}' } } }";
const SEND_ALL: &str = "
    runner: api
    outputs: [sent.jsonl]
    steps:
      - { id: list, url: /list, response: { each: '$.items[*]' } }
      - from: list
        skill: other/send
        inputs: { n: '${.n}' }
        response: { map: '{n: item.n, receipt}', key: $.n }";

fn other(errand: &Errand, id: &str, frontmatter: &str) {
    errand.write(&format!("../other/skills/{id}.md"), format!("---\n{frontmatter}\n---\n"));
}

fn other_calls(errand: &Errand, provider: &Provider, autonomy: &str) {
    let manifest = json!({ "http": { "base_url": provider.url }, "autonomy": autonomy });
    errand.write("../other/manifest.json", manifest.to_string());
}

/// Its listing differs every time, so a caller that read it again would call again.
fn shop() -> Provider {
    Provider::new(|request| match request.path() {
        "/list" => json!({ "items": [{ "n": 1, "at": request.number }, { "n": 2 }] }),
        _ => json!({ "receipt": format!("r{}", request.json()["n"]) }),
    })
}

fn awaited_approval(errand: &Errand, id: &str) -> String {
    wait_for("the caller to be parked", || {
        Some(errand.json(&format!("runs show {id}"))["awaits_approval_of"].as_str()?.to_owned())
    })
}

#[test]
fn after_crosses_connectors_with_the_result_and_stops_a_circle() {
    let errand = Errand::new();
    let word = "inputs: [{ name: word, default: hi }]";
    errand.skill(
        "echo",
        &format!("{{ runner: store, {word}, records: {{ map: '{{said: .word}}' }} }}"),
    );
    errand.skill("sync", &format!("{{ runner: store, {word}, outputs: [words.jsonl] }}"));
    errand.skill("near", "{ runner: store, after: echo, outputs: [near.jsonl] }");
    errand.skill("own", &format!("{{ runner: store, after: echo, {word}, outputs: [own.jsonl] }}"));
    other(&errand, "far", "{ runner: store, after: [demo/echo, demo/sync], outputs: [far.jsonl] }");
    other(&errand, "picky", "{ runner: store, after: demo@work/echo }");
    errand.run("echo -i word=one");
    errand.run("sync");
    assert_eq!(errand.lines("data/near.jsonl"), [json!({ "said": "one" })]);
    assert_eq!(errand.lines("data/own.jsonl"), [json!({ "word": "one" })]);
    let counts = json!({ "added": 1, "updated": 0, "removed": 0, "files": ["data/words.jsonl"] });
    assert_eq!(errand.lines("../other/data/far.jsonl"), [json!({ "said": "one" }), counts]);
    assert_has(
        errand.cli("doctor").stdout,
        "other/picky runs after demo@work/echo, which does not",
    );

    let followers = |instance: &str| {
        errand.json(&format!("add demo@{instance}"));
        let id = errand.json(&format!("run demo@{instance}/echo"))["id"].clone();
        errand.sql(&format!(
            "SELECT instance || '/' || skill FROM runs JOIN lanes l ON l.id = lane
            WHERE parent = {} AND connector = 'other' ORDER BY 1",
            id.as_str().unwrap()
        ))
    };
    assert_eq!(followers("work"), ["/far", "/picky"]);
    errand.json("add other@home");
    assert_eq!(followers("home"), ["home/far"]);

    errand.skill("ping", "{ runner: store, after: other/pong }");
    other(&errand, "pong", "{ runner: store, after: demo/ping }");
    errand.run("ping");
    let failed = errand.json("runs --state failed");
    assert_eq!(column(failed.as_array().unwrap(), "skill"), json!(["ping"]));
    assert_has(&failed[0]["error"], "after-cycle");
    assert_has(&failed[0]["error"], "demo/ping → other/pong → demo/ping");
    assert_eq!(errand.count("unfinished"), 0);
}

#[test]
fn a_steps_run_has_its_own_approval_and_is_cancelled_or_asked_again_with_its_caller() {
    let provider = shop();
    let errand = Errand::new().calling(&provider);
    other_calls(&errand, &provider, "read-only");
    other(&errand, "send", SEND);
    errand.skill("all", SEND_ALL);
    errand.skill("outer", "{ runner: api, steps: [{ skill: all }] }");
    assert_has(errand.cli("run demo/outer --yes").exits(1).stderr, "`errand runs approve 3`");
    assert_eq!(errand.count("running"), 0);
    errand.json("runs approve 3 --wait");
    assert_eq!(awaited_approval(&errand, "1"), "4");

    let _worker = errand.start("worker");
    errand.json("runs reject 4");
    errand.await_state("1", "failed");
    assert_has(
        &errand.json("runs show 2")["error"],
        "run 4 ended cancelled: the operator rejected",
    );
    errand.json("runs retry 2");
    errand.json(&format!("runs approve {}", awaited_approval(&errand, "2")));
    errand.await_state("2", "succeeded");
    assert_eq!(errand.json("runs retry 1 --wait")["result"]["added"], 2);
    assert_eq!(provider.targets(), ["/list", "/send", "/send"]);
    let receipts = [json!({ "n": 1, "receipt": "r1" }), json!({ "n": 2, "receipt": "r2" })];
    assert_eq!(errand.lines("data/sent.jsonl"), receipts);

    let id = errand.queue("outer");
    awaited_approval(&errand, &id);
    errand.json(&format!("runs cancel {id}"));
    assert_eq!(errand.count(&format!("runs WHERE id >= {id} AND state = 'cancelled'")), 3);
}

#[test]
fn a_caller_whose_worker_dies_goes_on_without_running_its_step_again() {
    let gate = Gate::default();
    let held = gate.clone();
    let provider = Provider::new(move |request| {
        if request.path() == "/slow" {
            held.pass();
        }
        json!({ "n": request.number })
    });
    let errand = Errand::new().calling(&provider).with("ERRAND_LEASE", "2s");
    other_calls(&errand, &provider, "act");
    other(&errand, "send", SEND);
    errand.skill("slow", "{ runner: api, http: { url: /slow } }");
    errand.skill(
        "both",
        "runner: api
result: steps.sent
steps:
  - { id: first, url: /first }
  - { id: sent, skill: other/send, inputs: { n: '${steps.first.n}' } }
  - { skill: slow }",
    );
    let (id, worker) = (errand.queue("both"), errand.start("worker"));
    provider.await_count(3);
    drop(worker);
    let _worker = errand.start("worker");
    // The caller is parked for a run that takes long, and woken by its end.
    errand.await_count(&format!("runs WHERE id = {id} AND waiting_for = 'run 3 of demo/slow'"), 1);
    gate.open();
    errand.await_state(&id, "succeeded");
    let requests = provider.requests();
    assert_eq!(errand.json(&format!("runs show {id}"))["result"]["n"], requests[1].number);
    assert_eq!(provider.targets()[..3], ["/first", "/send", "/slow"]);
    assert!(requests[3..].iter().all(|request| request.path() == "/slow"));
    assert_eq!(errand.count("runs"), 3);
}

#[test]
fn steps_that_run_skills_are_limited_tried_dry_and_recorded() {
    let provider = shop();
    let errand = Errand::new().calling(&provider);
    other_calls(&errand, &provider, "act");
    other(&errand, "send", SEND);
    errand.skill("all", SEND_ALL);
    let report = errand.run("all --dry-run");
    assert_eq!(column(report["requests"].as_array().unwrap(), "status"), json!([200, null]));
    assert_eq!(report["requests"][1]["body"], r#"{"n":1}"#);
    assert_eq!((errand.count("runs"), provider.count()), (0, 1));

    errand.run("all --record");
    errand.json("test demo/all");
    assert_eq!(provider.count(), 4);
    errand.skill("all", &SEND_ALL.replace("${.n}", "${.n + 1}"));
    assert_has(errand.cli("test demo/all").exits(1).stdout, "this run was not recorded");

    let locked =
        "outputs: [a.jsonl], steps: [{ skill: it, response: { key: $.a, snapshot: true } }]";
    for (keys, error) in [
        ("steps: [{ skill: it }]", "only 4 deep"),
        (locked, "it would wait for ever"),
        ("steps: [{ skill: other/nothing }]", "no working skill `nothing`"),
        ("steps: [{ skill: other/send }]", "needs the input `n`"),
        (
            "budget: { requests: 1 }, steps: [{ url: /list }, { skill: all }]",
            "budget of 1 requests",
        ),
    ] {
        errand.skill("it", &format!("{{ runner: api, {keys} }}"));
        assert_has(errand.fails("it"), error);
    }
    for (step, error) in [
        ("skill: al", "no skill here is called `al`"),
        ("skill: all, url: /list", "makes no request"),
        ("skill: all, inputs: { n: 1 }", "`all` has no input `n`"),
        ("skill: a/b/c", "Name a skill"),
        ("skill: other/send, inputs: { n: '${env.KEY}' }", "credential-out-of-place"),
    ] {
        errand.skill("it", &format!("{{ runner: api, steps: [{{ {step} }}] }}"));
        assert_has(errand.cli("validate demo --json").stdout, error);
    }
}
