//! The `queue` block: keys take turns, each within its own concurrency, order and rate, and
//! debouncing merges the runs that wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::*;

const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer operator")];
const HOOK: &str = "trigger: webhook, auth: [SECRET], webhook: { verify: hmac, \
    secret: '${env.SECRET}', id: .n, inputs: { who: .who } }, inputs: [{ name: who }]";

fn keyed(errand: &Errand, id: &str, queue: &str, budget: &str) {
    errand.skill(
        id,
        &format!(
            "{{ runner: api, inputs: [{{ name: who }}, {{ name: n }}], budget: {{ {budget} }}, \
            queue: {{ key: '${{who}}', {queue} }}, http: {{ url: '/${{who}}/${{n}}' }} }}"
        ),
    );
}

/// Queues the jobs of one key that have these numbers, and gives their ids.
fn enqueue(server: &Daemon, skill: &str, who: &str, numbers: std::ops::Range<u32>) -> Vec<String> {
    let run = |n| json!({ "skill": format!("demo/{skill}"), "inputs": { "who": who, "n": n } });
    let runs: Value = numbers.map(run).collect();
    let (status, reply) = server.post("/v1/_runs", &OPERATOR, runs.to_string());
    assert_eq!(status, 202, "{reply}");
    let ids = reply.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().to_owned());
    ids.collect()
}

fn deliver(server: &Daemon, skill: &str, who: &str, n: u32) {
    let body = json!({ "who": who, "n": n }).to_string();
    let signature = hex::encode(hmac_sha256(b"a shared secret", &body));
    let (status, reply) =
        server.post(&format!("/hooks/demo/{skill}"), &[("x-signature", &signature)], body);
    assert_eq!(status, 200, "{reply}");
}

fn waiting_for(errand: &Errand, id: &str) -> Value {
    errand.json(&format!("runs show {id}"))["waiting_for"].clone()
}

/// The numbers that the provider was asked for with one key, with repeats in a row as one.
fn asked(provider: &Provider, who: &str) -> Vec<u32> {
    let prefix = format!("/{who}/");
    let mut numbers: Vec<u32> =
        provider.targets().iter().filter_map(|at| at.strip_prefix(&prefix)?.parse().ok()).collect();
    numbers.dedup();
    numbers
}

#[test]
fn keys_take_turns_within_their_own_limits_and_the_skills() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "wide",
        "{ runner: api, inputs: [{ name: who }, { name: n }], budget: { concurrency: 5 }, \
        queue: { key: '${who}', concurrency: 2 }, http: { url: / } }",
    );
    keyed(&errand, "rated", "rate: 2/h", "");
    keyed(&errand, "fair", "", "concurrency: 1");
    errand.skill("note", "runner: store");
    errand.json("connectors");
    let server = errand.start("server");
    // A key may be too long for an index, or empty.
    let [long, ..] = ["x".repeat(3000).as_str(), ""].map(|who| enqueue(&server, "wide", who, 0..3));
    let _workers = [errand.start("worker"), errand.start("worker")];
    provider.await_count(4);
    enqueue(&server, "wide", "late", 0..3);
    provider.await_count(5);
    // A later run has been claimed, so the workers have had their chance at the others.
    errand.run("note");
    assert_eq!(errand.sql("SELECT count(*) FROM running GROUP BY key ORDER BY 1"), ["1", "2", "2"]);
    assert_has(waiting_for(&errand, &long[2]), "queue.concurrency");
    gate.open();
    errand.await_count("outcomes WHERE state = 'succeeded'", 10);

    let [spent, _] = ["a", "b"].map(|who| enqueue(&server, "rated", who, 0..3));
    errand.await_count("outcomes", 14);
    errand.run("note");
    errand.sql("SELECT key_rates_sweep()");
    assert_eq!((errand.count("queue"), errand.count("rate_buckets")), (2, 2));
    assert_has(waiting_for(&errand, &spent[2]), "queue.rate");
    // A change of the limit holds for the runs that wait.
    keyed(&errand, "rated", "", "");
    errand.json("connectors");
    errand.await_count("outcomes", 17);
    errand.sql(
        "UPDATE rate_permits SET spent_at = now() - '1 s'::interval; SELECT key_rates_sweep()",
    );
    assert_eq!(errand.count("rate_buckets") + errand.count("rate_permits"), 0);

    errand.json("hold demo/fair");
    enqueue(&server, "fair", "big", 0..5000);
    let small = enqueue(&server, "fair", "small", 0..2);
    errand.json("release demo/fair");
    errand.await_state(&small[1], "succeeded");
    let turns = &provider.targets()[15..19];
    assert_eq!(turns, ["/big/0", "/small/0", "/big/1", "/small/1"]);
}

#[test]
fn a_key_keeps_its_order_through_retries_failures_deaths_and_outages() {
    let (gate, is_down) = (Gate::default(), Arc::new(AtomicBool::new(false)));
    let (own_gate, own_is_down, has_failed) =
        (gate.clone(), is_down.clone(), AtomicBool::new(false));
    let provider = Provider::new(move |request| match request.path() {
        _ if own_is_down.load(Ordering::Relaxed) => Reply::empty(503),
        "/a/0" if !has_failed.swap(true, Ordering::Relaxed) => Reply::empty(500),
        "/a/1" => Reply::empty(404),
        "/a/2" => {
            own_gate.pass();
            json!({}).into()
        }
        _ => json!({}).into(),
    });
    let errand = Errand::new().with("ERRAND_LEASE", "3s").calling(&provider);
    keyed(&errand, "step", "concurrency: 1", "");
    errand.json("connectors");
    let (server, worker) = (errand.start("server"), errand.start("worker"));
    let [a, b] = ["a", "b"].map(|who| enqueue(&server, "step", who, 0..4));
    wait_until("the third job", || asked(&provider, "a").contains(&2));
    errand.await_state(&b[3], "succeeded");
    assert_has(waiting_for(&errand, &a[3]), &format!("run {}, which is ahead", a[2]));
    drop(worker);
    gate.open();
    let _workers = [errand.start("worker"), errand.start("worker")];
    errand.await_state(&a[3], "succeeded");
    errand.await_state(&a[1], "failed");
    assert_eq!([asked(&provider, "a"), asked(&provider, "b")], [[0, 1, 2, 3]; 2]);

    is_down.store(true, Ordering::Relaxed);
    enqueue(&server, "step", "c", 0..2);
    errand.await_count("outage_lanes", 1);
    // Someone waits for this one, but it may neither overtake the probe nor keep it from going.
    let headers = [OPERATOR[0], ("prefer", "respond-async")];
    let (status, last) = server.post("/v1/demo/step", &headers, r#"{"who": "c", "n": 2}"#);
    assert_eq!(status, 202, "{last}");
    is_down.store(false, Ordering::Relaxed);
    errand.await_state(last["id"].as_str().unwrap(), "succeeded");
    assert_eq!(asked(&provider, "c"), [0, 1, 2]);
}

#[test]
fn a_key_keeps_its_order_whatever_the_order_of_approvals() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "send",
        "{ runner: api, op: act, inputs: [{ name: who }, { name: n }],
        queue: { key: '${who}', concurrency: 1 }, http: { method: POST, url: '/${who}/${n}' } }",
    );
    let server = errand.start("serve");
    let (ids, other) = (enqueue(&server, "send", "a", 0..3), enqueue(&server, "send", "b", 0..1));
    for id in [&ids[2], &ids[1], &other[0]] {
        errand.json(&format!("runs approve {id}"));
    }
    errand.await_state(&other[0], "succeeded");
    assert_has(waiting_for(&errand, &ids[1]), &format!("run {}, which is ahead", ids[0]));
    errand.json(&format!("runs reject {}", ids[0]));
    errand.await_state(&ids[2], "succeeded");
    assert_eq!(asked(&provider, "a"), [1, 2]);
}

#[test]
fn debouncing_merges_the_runs_that_wait_and_drops_no_event() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().with("SECRET", "a shared secret").calling(&provider);
    let queue = "queue: { debounce: 1h, max_wait: 90m }";
    let http = "http: { url: '/${who}/${payload.n // 0}' }";
    errand.skill("sync", &format!("{{ runner: api, {HOOK}, {queue}, {http} }}"));
    errand.skill("ping", &format!("{{ runner: store, {HOOK} }}"));
    errand.skill("then", "{ runner: store, after: ping, queue: { debounce: 1h } }");
    let server = errand.start("serve");
    (1..=20).for_each(|n| deliver(&server, "sync", "a", n));
    // A repeat of a merged delivery does not bring its payload back.
    deliver(&server, "sync", "a", 7);
    deliver(&server, "sync", "b", 21);
    let ids = errand.sql("SELECT id FROM runs ORDER BY id");
    assert_eq!(ids.len(), 2, "with no `key`, equal inputs are one");
    assert_has(waiting_for(&errand, &ids[0]), "queue.debounce");
    errand.make_due();
    provider.await_count(2);

    deliver(&server, "sync", "a", 22);
    assert_eq!(errand.count("queue WHERE run_at > now() + '50 min'"), 1);
    // As if the events had been coming for most of `max_wait`.
    errand.sql("UPDATE run_data SET debounce_until = debounce_until - interval '80 min'");
    deliver(&server, "sync", "a", 23);
    assert_eq!(errand.count("queue WHERE run_at BETWEEN now() AND now() + '10 min'"), 1);
    gate.open();
    // Whoever waits for a run gets one of their own, at once.
    errand.run("sync -i who=a");
    errand.make_due();
    errand.await_count("outcomes WHERE state = 'succeeded'", 4);
    assert_eq!((asked(&provider, "a"), asked(&provider, "b")), (vec![20, 0, 23], vec![21]));

    (1..=10).for_each(|n| deliver(&server, "ping", "a", n));
    errand.await_count("outcomes", 14);
    assert_eq!(errand.count("runs WHERE kind = 'after'"), 1);
}

#[test]
fn instances_share_a_total_rate_and_spread_their_ticks_over_the_minute() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new();
    let budget = json!({ "rate": "100/s", "total_rate": "3/h" });
    errand.manifest(json!({ "http": { "base_url": provider.url }, "budget": budget }));
    errand.skill("get", "{ runner: api, http: { url: / } }");
    errand.skill("tick", "{ runner: store, trigger: 'cron(* * * * *)' }");
    for name in ["a", "b", "c"] {
        errand.cli(&format!("add demo@{name}")).exits(0);
        errand.json(&format!("run demo@{name}/get --no-wait"));
    }
    errand.queue("get");
    let _serve = errand.start("serve");
    errand.pretend_downtime("3 min");
    // Each has fired the tick before the one that it waits for.
    let tick = "substr(actor, 10)::timestamptz";
    let ticks =
        "(SELECT * FROM runs WHERE kind = 'schedule' OFFSET 0) r JOIN schedules USING (lane)";
    errand
        .await_count(&format!("{ticks} WHERE {tick} + '1 min' = date_trunc('minute', next_at)"), 4);
    let lag = "(next_at - date_trunc('minute', next_at))";
    assert_eq!(errand.count(&format!("{ticks} WHERE created_at < {tick} + {lag}")), 0);
    let lags = format!("SELECT {lag} FROM schedules JOIN lanes ON id = lane ORDER BY instance");
    assert_eq!(errand.sql(&lags), ["00:00:00", "00:00:18", "00:00:55", "00:00:11"]);

    errand.await_count("outcomes JOIN lanes ON id = lane WHERE skill = 'get'", 3);
    errand.await_count("running", 0);
    assert_eq!(provider.count(), 3);
    assert_eq!(errand.count("queue JOIN lanes ON id = lane WHERE skill = 'get'"), 1);
}
