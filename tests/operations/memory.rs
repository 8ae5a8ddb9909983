//! Large payloads, replies and bodies, in processes with a cap on their memory.

use std::sync::{Arc, Barrier};

use crate::harness::*;

const MIB: usize = 1 << 20;

fn cap(mib: usize) -> String {
    format!("-d {}", mib << 10)
}

fn zeros(bytes: usize) -> String {
    format!("[{}0]", "0,".repeat(bytes / 2))
}

fn record(id: usize) -> String {
    format!(
        concat!(
            r#"{{"id":{0},"name":"Item {0}","price":12.50,"tags":["a","b"],"#,
            r#""owner":{{"z":1,"a":"someone"}},"done":false}}"#
        ),
        id
    )
}

fn listing(count: usize) -> String {
    format!(r#"{{"items":[{}]}}"#, (0..count).map(record).collect::<Vec<_>>().join(","))
}

/// Waits for as long as runs keep succeeding, since a debug build parses slowly.
fn await_successes(errand: &Errand, count: usize) {
    let mut done = 0;
    while done < count {
        let more = || Some(errand.count("runs WHERE state = 'succeeded'")).filter(|n| *n > done);
        done = wait_for("another run to succeed", more);
    }
}

#[test]
fn a_backlog_of_large_deliveries_is_worked_off_within_a_cap() {
    let errand = Errand::new();
    errand.skill("take", "{ runner: store, records: { result: '$.items[1].id' } }");
    errand.queue("take");
    // One is larger than a whole claim.
    for (records, runs) in [(20_000, 1), (1000, 300)] {
        let payload = listing(records);
        errand.copy_run(
            "1",
            &format!("SELECT '{payload}'::text AS payload FROM generate_series(1, {runs})"),
        );
    }
    let _worker = errand.start_limited(&cap(384), "worker");
    await_successes(&errand, 302);
    assert_eq!(errand.count("runs WHERE result = '1' AND attempts = 1"), 301);
}

#[test]
fn data_of_too_many_values_fails_only_its_own_run() {
    let (gate, reply) = (Gate::default(), zeros(5 * MIB));
    let held = gate.clone();
    let provider = Provider::new(move |request| match request.path() {
        "/json" => Reply::bytes("application/json", reply.clone()),
        "/jsonl" => Reply::bytes("application/x-ndjson", "0\n".repeat(3 * MIB)),
        "/csv" => Reply::bytes("text/csv", "0\n".repeat(3 * MIB)),
        _ => {
            held.pass();
            json!({}).into()
        }
    });
    let errand = Errand::new().with("ERRAND_STALL_TIMEOUT", "1h").calling(&provider);
    errand.skill("whole", "{ runner: api, http: { url: /json } }");
    errand.skill("each", "{ runner: api, http: { url: /json, response: { each: '$[*]' } } }");
    errand.skill("jsonl", "{ runner: api, http: { url: /jsonl } }");
    errand.skill("csv", "{ runner: api, http: { url: /csv } }");
    errand.write("skills/program/zeros.json", zeros(5 * MIB));
    errand.write(
        "skills/program/SKILL.md",
        "---\n{ runner: subprocess, command: [cat, zeros.json], outputs: [a.jsonl] }\n---\n",
    );
    errand.skill("bystander", "{ runner: api, http: { url: /wait } }");
    let bystander = errand.queue("bystander");
    let _worker = errand.start_limited(&cap(1024), "worker");
    provider.await_count(1);

    for run in ["whole", "each", "jsonl", "csv", "program"].map(|skill| errand.queue(skill)) {
        errand.await_state(&run, "failed");
        let error = errand.sql(&format!("SELECT error FROM runs WHERE id = {run}"));
        assert_has(&error[0], "the limit of 256 MiB of memory");
    }
    gate.open();
    errand.await_state(&bystander, "succeeded");
    assert_eq!(errand.count("runs WHERE attempts > 1"), 0);
}

#[test]
fn a_large_listing_takes_a_small_multiple_of_its_size() {
    const RECORDS: usize = 100_000;
    let provider = Provider::new(|_| Reply::bytes("application/json", listing(RECORDS)));
    let errand = Errand::new().calling(&provider);
    let http = "{ url: /, response: { each: '$.items[*]', key: $.id } }";
    errand.skill("sync", &format!("{{ runner: api, outputs: [rows.jsonl], http: {http} }}"));
    Finished::from(errand.limited(&cap(160), "run demo/sync").output().unwrap()).exits(0);
    assert!(errand.read("data/rows.jsonl").lines().eq((0..RECORDS).map(record)));
}

#[test]
fn many_large_replies_at_once_share_one_budget() {
    const RUNS: usize = 8;
    let together = Arc::new(Barrier::new(RUNS));
    let provider = Provider::new(move |request| {
        if request.path() == "/list" {
            return json!([1, 2]).into();
        }
        if request.path() == "/1" {
            together.wait();
        }
        Reply::bytes("application/json", zeros(MIB))
    });
    let errand = Errand::new().calling(&provider);
    // Each run holds one reply while it waits for the memory for its second.
    errand.skill(
        "read",
        "
        runner: api
        steps:
          - { id: list, url: /list, response: { each: '$[*]' } }
          - { from: list, url: '/${item}', response: { result: '$[0]' } }",
    );
    (0..RUNS).for_each(|_| drop(errand.queue("read")));
    let _worker = errand.start_limited(&cap(512), "worker");
    await_successes(&errand, RUNS);
    assert_eq!(errand.count("runs WHERE attempts > 1"), 0);
}

#[test]
fn records_do_not_depend_on_the_size_of_their_page() {
    let provider = Provider::new(|request| {
        // Enough for the large page to be read in several batches.
        let pad = zeros(request.number("pad"));
        let items = [
            r#"{ "id": 1, "at": 3, "n": [1.10, -0, 1e3, 12345678901234567890123], "pad": PAD }"#,
            r#"{ "z": "\u00e9\"", "id": 2, "at": 9, "pad": PAD }"#,
            "null",
            r#"{ "id": 3, "at": 1, "skip": true, "pad": PAD }"#,
            r#"{ "id": 1, "at": 4, "pad": PAD, "n": [1.10, -0, 1e3, 12345678901234567890123] }"#,
            r#"{ "id": 4, "at": 2, "pad": PAD }"#,
        ];
        let items = items.join(",").replace("PAD", &pad);
        let page = format!(r#"{{ "gone": [4], "data": {{ "items": [{items}], "total": 5 }} }}"#);
        Reply::bytes("application/json", page)
    });
    let errand = Errand::new().calling(&provider);
    let common = "key: $.id, cursor: { max: $.at }, map: 'select(.skip | not) | del(.pad)'";
    let blocks = [
        "each: '$.data.items[*]', remove: '$.gone[*]', result: $.data.total",
        "each: '.data.items[]?', error_if: '.error.code == 7'",
        // These read the list in other ways.
        "each: '$.data.items[*]', result: '.data.items[1].z'",
        "each: '$.data.items[*]', result: '.data | .items | map(.at)'",
        "each: '$.data.items[*]', remove: '$.data.items[?(@.at == 9)].id'",
    ];
    for (number, block) in blocks.iter().enumerate() {
        let [small, large] = [0, 80_000].map(|pad| {
            let name = format!("s{number}-{pad}");
            let http = format!("{{ url: '/?pad={pad}', response: {{ {common}, {block} }} }}");
            errand
                .skill(&name, &format!("{{ runner: api, outputs: [{name}.jsonl], http: {http} }}"));
            let result = errand.run(&name)["result"].clone();
            let cursor = errand.sql("SELECT value FROM cursors ORDER BY updated_at DESC LIMIT 1");
            (result, cursor, errand.read(&format!("data/{name}.jsonl")))
        });
        assert_has(&small.2, "1.10");
        assert_eq!(small.1, ["9"]);
        assert_eq!(small, large, "{block}");
    }
}

#[test]
fn large_bodies_take_turns_and_one_of_too_many_values_is_refused() {
    let errand = Errand::new().with("SECRET", "a secret of some length");
    let webhook = "{ verify: github, secret: '${env.SECRET}' }";
    errand.skill(
        "signed",
        &format!("{{ runner: store, trigger: webhook, auth: [SECRET], webhook: {webhook} }}"),
    );
    errand.skill("open", "{ runner: store, trigger: webhook }");
    let hooks = errand.json("hooks");
    let token = hooks.as_array().unwrap().iter().find_map(|hook| hook["token"].as_str()).unwrap();
    let server = errand.start_limited(&cap(256), "server");

    std::thread::scope(|threads| {
        let send = || server.post("/hooks/demo/signed", &[], vec![b'a'; 12 * MIB]).0;
        let senders: Vec<_> = (0..30).map(|_| threads.spawn(send)).collect();
        senders.into_iter().for_each(|sender| assert_eq!(sender.join().unwrap(), 401));
    });

    let (hook, operator) =
        (format!("/hooks/demo/open?token={token}"), ("authorization", "Bearer operator"));
    let form = ("content-type", "application/x-www-form-urlencoded");
    let heavy = format!(r#"{{"a":{}}}"#, zeros(3 * MIB));
    for (path, header, body) in [
        (&*hook, operator, heavy.clone()),
        (&*hook, form, "a=&".repeat(2 * MIB)),
        ("/v1/demo/open", operator, heavy.clone()),
        ("/api/markdown", operator, heavy.clone()),
        ("/mcp", operator, heavy.clone()),
    ] {
        let (status, reply) = server.post(path, &[header], body);
        assert_eq!(status, 413, "{path}");
        assert_has(reply, "the limit of 128 MiB of memory");
    }
    assert_eq!(server.post(&hook, &[], "0,".repeat(2 * MIB)).0, 200, "text is one value");
}
