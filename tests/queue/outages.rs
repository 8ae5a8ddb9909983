//! Runs that nobody waits for outlast an outage: they wait together, and a few probe.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::harness::*;

const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer operator")];
const HOOK: &str = "trigger: webhook, auth: [SECRET], \
    webhook: { verify: hmac, secret: '${env.SECRET}' }";

/// The status with which a provider answers.
#[derive(Clone)]
struct Status(Arc<AtomicU16>);

impl Status {
    fn new(status: u16) -> Self {
        Self(Arc::new(status.into()))
    }

    fn set(&self, status: u16) {
        self.0.store(status, Ordering::Relaxed);
    }

    fn reply(&self) -> Reply {
        Reply::from(json!({})).status(self.0.load(Ordering::Relaxed))
    }
}

fn answering(status: u16) -> (Provider, Status) {
    let status = Status::new(status);
    let own = status.clone();
    (Provider::new(move |_| own.reply()), status)
}

fn acting(url: &str) -> Errand {
    let errand = Errand::new().with("SECRET", "a shared secret").with("ERRAND_LEASE", "5s");
    errand.manifest(json!({ "autonomy": "act", "http": { "base_url": url } }));
    errand
}

fn hook(errand: &Errand, skill: &str, keys: &str) {
    errand.skill(skill, &format!("{{ runner: api, {HOOK}, {keys} }}"));
}

fn deliver(server: &Daemon, skill: &str, numbers: std::ops::Range<usize>) {
    for n in numbers {
        let body = json!({ "n": n }).to_string();
        let signature = hex::encode(hmac_sha256(b"a shared secret", &body));
        let path = format!("/hooks/demo/{skill}");
        assert_eq!(server.post(&path, &[("x-signature", &signature)], body).0, 200);
    }
}

fn await_probes(errand: &Errand, count: usize) {
    errand.await_count(&format!("outages WHERE probes >= {count}"), 1);
}

fn writes(provider: &Provider) -> Vec<String> {
    let posts = provider.requests().into_iter().filter(|request| request.method == "POST");
    posts.map(|request| request.body).collect()
}

#[test]
fn deliveries_wait_together_across_skills_and_workers_and_all_succeed() {
    let (provider, status) = answering(503);
    let errand = acting(&provider.url);
    for skill in ["a", "b"] {
        hook(&errand, skill, &format!("http: {{ url: '/{skill}/${{payload.n}}' }}"));
    }
    errand.skill("keep", &format!("{{ runner: store, {HOOK} }}"));
    let (server, _worker) = (errand.start("serve"), errand.start("worker"));
    deliver(&server, "a", 0..1);
    deliver(&server, "b", 0..1);
    errand.await_count("outage_lanes", 2);
    deliver(&server, "a", 1..100);
    deliver(&server, "b", 1..100);
    deliver(&server, "keep", 0..5);
    errand.await_count("runs WHERE state = 'succeeded'", 5);
    await_probes(&errand, 6);

    let requests = provider.count();
    let probes: usize = errand.sql("SELECT probes FROM outages")[0].parse().unwrap();
    assert!(requests <= probes + 2 && probes < 15, "{requests} requests, {probes} probes");
    for skill in ["/a/", "/b/"] {
        let own = provider.targets().into_iter().filter(|target| target.starts_with(skill));
        assert!(own.count() >= 3, "the probes take turns: {:?}", provider.targets());
    }
    assert!(errand.count("runs WHERE started_at IS NULL") > 180, "the others are not touched");
    let untouched = &errand.sql("SELECT max(id) - 50 FROM runs WHERE started_at IS NULL")[0];
    let run = errand.json(&format!("runs show {untouched}"));
    assert_has(&run["waiting_for"], "the end of an outage of 127.0.0.1:");

    status.set(200);
    errand.await_count("runs WHERE state = 'succeeded' AND attempts = 1", 205);
    assert_eq!(errand.count("outages"), 0);
}

#[test]
fn each_sign_of_an_outage_is_waited_out_and_a_bug_is_not() {
    let is_mended = Status::new(0);
    let own = is_mended.clone();
    let answer = move |request: &Request| match request.path() {
        "/garbled" => Reply::bytes("application/json", "{"),
        _ if own.0.load(Ordering::Relaxed) == 200 => json!({}).into(),
        "/hangup" => Reply::Hangup,
        path => Reply::empty(path[1..].parse().unwrap()),
    };
    let errand = Errand::new();
    let down = ["408", "425", "429", "500", "529", "hangup"];
    for path in down.iter().chain(&["garbled"]) {
        // An instance's throttle would pause the others.
        let (url, file) = (Provider::new(answer.clone()).url, format!("../c{path}/skills/get.md"));
        errand.write(&file, format!("---\nrunner: api\nhttp:\n  url: {url}/{path}\n---\n"));
        errand.write(&format!("../c{path}/manifest.json"), "{}");
        errand.json(&format!("run c{path}/get --no-wait"));
    }
    errand.skill("later", "{ runner: subprocess, command: 'exit 75' }");
    errand.skill("crash", "{ runner: subprocess, command: 'exit 1' }");
    let (later, _) = (errand.queue("later"), errand.queue("crash"));
    let _worker = errand.start("worker");
    errand.await_count("runs WHERE state = 'failed' AND attempts = 3", 2);
    errand.await_count("outages WHERE probes >= 4", down.len() + 1);
    is_mended.set(200);
    errand.await_count("runs WHERE state = 'succeeded'", down.len());
    assert_eq!(errand.count(&format!("runs WHERE id = {later} AND finished_at IS NULL")), 1);
}

#[test]
fn a_written_attempts_counts_an_outage_and_someone_who_waits_is_not_held() {
    let (provider, status) = answering(503);
    let errand = acting(&provider.url);
    errand.skill("brief", "{ runner: api, budget: { attempts: 2 }, http: { url: /brief } }");
    errand.skill("get", "{ runner: api, http: { url: /get } }");
    let server = errand.start("serve");
    let (brief, patient) = (errand.queue("brief"), errand.queue("get"));
    errand.await_state(&brief, "failed");
    assert_eq!(provider.targets().iter().filter(|target| *target == "/brief").count(), 2);

    errand.await_count("outage_lanes", 1);
    errand.sql("UPDATE outage_lanes SET not_before = now() + interval '1 hour'");
    assert_has(errand.fails("get"), "HTTP 503");
    assert_has(server.post("/v1/demo/get", &OPERATOR, "{}").1, "HTTP 503");
    assert_eq!(errand.count("runs WHERE state = 'failed' AND attempts = 3"), 2);
    status.set(200);
    errand.run("get");
    errand.await_state(&patient, "succeeded");
}

#[test]
fn an_awaited_run_that_no_worker_can_take_stops_no_probe() {
    let (provider, status) = answering(503);
    let errand = acting(&provider.url);
    errand.skill("get", "{ runner: api, http: { url: / } }");
    let (id, stranded) = (errand.queue("get"), errand.queue("get"));
    errand.sql(&format!(
        "UPDATE queue SET is_awaited = true, needs = 'host:gone' WHERE run = {stranded}"
    ));
    let _worker = errand.start("worker");
    await_probes(&errand, 2);
    status.set(200);
    errand.await_state(&id, "succeeded");
}

#[test]
fn a_run_that_always_gets_500_holds_up_no_other() {
    let provider = Provider::new(|request| match request.path() {
        "/0" | "/1" | "/broken" => Reply::empty(500),
        _ => json!({}).into(),
    });
    let errand = acting(&provider.url);
    hook(&errand, "get", "http: { url: '/${payload.n}' }");
    hook(&errand, "broken", "http: { url: /broken }");
    let server = errand.start("serve");
    deliver(&server, "get", 0..2);
    await_probes(&errand, 3);
    // As after hours of this: the two are probed seldom, which a fresh run does not wait for.
    errand.sql("UPDATE outages SET probe_at = now() + interval '1 hour'");
    deliver(&server, "get", 2..3);
    errand.await_count("runs WHERE state = 'succeeded'", 1);

    deliver(&server, "broken", 0..30);
    deliver(&server, "get", 3..40);
    errand.await_count("runs WHERE state = 'succeeded'", 38);
    assert_eq!(errand.count("runs WHERE finished_at IS NULL"), 32);
    let asked: Vec<_> =
        provider.requests().into_iter().filter(|request| request.path() == "/0").collect();
    assert!(asked.windows(2).all(|pair| pair[1].at.duration_since(pair[0].at).as_millis() > 100));
}

#[test]
fn runs_that_wait_for_longer_than_retry_for_fail_even_if_never_tried() {
    let (provider, _) = answering(503);
    let errand = acting(&provider.url);
    hook(&errand, "get", "budget: { retry_for: 3s }, http: { url: / }");
    let server = errand.start("serve");
    deliver(&server, "get", 0..1);
    errand.await_count("outage_lanes", 1);
    deliver(&server, "get", 1..40);
    errand.await_count("runs WHERE state = 'failed' AND error ~ 'retry_for.*HTTP 503'", 40);
    assert_eq!(errand.count("audit WHERE event = 'failed'"), 40);
    assert!(provider.count() < 20, "{}", provider.count());
}

#[test]
fn time_on_hold_does_not_count_toward_retry_for() {
    let (provider, status) = answering(503);
    let errand = acting(&provider.url);
    hook(&errand, "get", "http: { url: / }");
    let server = errand.start("serve");
    deliver(&server, "get", 0..1);
    errand.await_count("outage_lanes", 1);
    errand.json("hold demo");
    deliver(&server, "get", 1..3);
    errand.await_count("queue", 3);
    errand.sql(
        "UPDATE outage_lanes SET since = since - interval '4 days';
        UPDATE run_data SET outage_since = outage_since - interval '4 days';
        UPDATE queue SET run_at = run_at - interval '4 days'",
    );
    errand.json("release demo");
    errand.sql("SELECT outages_sweep()");
    assert_eq!(errand.count("runs WHERE outage_since < now() - interval '1 day'"), 0);
    status.set(200);
    errand.await_count("runs WHERE finished_at IS NOT NULL", 3);
    assert_eq!(errand.count("runs WHERE state = 'succeeded'"), 3);
}

#[test]
fn a_scheduled_run_tries_until_the_next_tick_takes_over() {
    let (provider, status) = answering(503);
    let errand = acting(&provider.url);
    errand.skill("sync", "{ runner: api, trigger: 'cron(0 0 1 1 *)', http: { url: / } }");
    let _server = errand.start("serve");
    errand.await_count("schedules", 1);
    errand.pretend_downtime("400 days");
    await_probes(&errand, 3);
    assert_eq!(errand.count("runs WHERE finished_at IS NULL"), 1);
    errand.sql("UPDATE outage_lanes SET not_before = now() + interval '1 hour'");
    errand.await_state("1", "queued");
    // The same tick again, as after the clock was set back.
    errand.pretend_downtime("400 days");
    errand.await_count("schedules WHERE fired_through > now() - interval '1 day'", 1);
    assert_eq!(errand.count("runs WHERE state = 'cancelled'"), 0);
    errand.pretend_downtime("800 days");
    errand.await_count("runs WHERE state = 'cancelled' AND error ~ 'next tick'", 1);
    status.set(200);
    errand.sql("UPDATE outage_lanes SET not_before = NULL");
    errand.await_count("runs WHERE state = 'succeeded'", 1);
}

#[test]
fn an_outage_leaves_one_write_uncertain_and_none_is_repeated() {
    let (provider, status) = answering(503);
    let errand = acting(&provider.url);
    hook(&errand, "send", "op: act, http: { url: /send, body: { n: '${payload.n}' } }");
    errand.json("skills");
    let server = errand.start("server");
    deliver(&server, "send", 0..30);
    let _worker = errand.start("worker");
    await_probes(&errand, 4);
    errand.await_count("runs WHERE state = 'uncertain'", 1);
    assert_eq!(writes(&provider).len(), 1);
    assert!(provider.targets()[1..].iter().all(|target| target == "/"));
    status.set(200);
    errand.await_count("runs WHERE state = 'succeeded'", 29);
    let sent = writes(&provider);
    assert_eq!(
        (sent.len(), sent.iter().collect::<std::collections::BTreeSet<_>>().len()),
        (30, 30)
    );
}

#[test]
fn a_broken_endpoint_of_a_live_provider_gets_ever_fewer_writes() {
    let provider =
        Provider::new(|request| Reply::empty(if request.path() == "/bad" { 500 } else { 204 }));
    let errand = acting(&provider.url);
    for skill in ["bad", "good"] {
        hook(&errand, skill, &format!("op: act, http: {{ url: /{skill}, body: {{}} }}"));
    }
    let server = errand.start("serve");
    deliver(&server, "bad", 0..1);
    errand.await_state("1", "uncertain");
    deliver(&server, "bad", 1..20);
    deliver(&server, "good", 0..10);
    errand.await_count("runs WHERE state = 'succeeded'", 10);
    await_probes(&errand, 5);
    assert!(errand.count("runs WHERE state = 'uncertain'") <= 3);
}

#[test]
fn a_write_is_sent_again_when_a_rule_says_that_the_provider_did_not_act() {
    let provider = Provider::new(|request| match (request.number, request.path()) {
        (0, _) => Reply::empty(503),
        (_, "/other") => Reply::empty(502),
        _ => json!("sent").into(),
    });
    let errand = acting(&provider.url);
    for skill in ["send", "other"] {
        let rules = "errors: [{ if: 'status == 503', then: retry }]";
        let http = format!("{{ url: /{skill}, body: {{}}, {rules} }}");
        errand.skill(skill, &format!("{{ runner: api, op: act, http: {http} }}"));
    }
    assert_eq!((&errand.run("send")["result"], provider.count()), (&json!("sent"), 2));
    errand.run_to("other", "uncertain");
}

#[test]
fn unsent_writes_wait_and_take_the_mended_skill_unless_they_were_approved() {
    let (provider, _) = answering(200);
    // Bound, so that no other test gets the port, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let errand = Errand::new();
    errand.manifest(json!({ "autonomy": "draft" }));
    let write = |url: &str| {
        for op in ["draft", "act"] {
            let http = format!("{{ url: '{url}/{op}', body: {{}} }}");
            errand.skill(op, &format!("{{ runner: api, op: {op}, http: {http} }}"));
        }
    };
    write(&format!("http://{}", closed.local_addr().unwrap()));
    let approved = errand.queue("act --yes");
    (0..5).for_each(|_| drop(errand.queue("draft")));
    let _server = errand.start("serve");
    await_probes(&errand, 3);
    write(&provider.url);
    errand.await_count("runs WHERE state = 'succeeded'", 5);
    let parked = format!("audit WHERE run = {approved} AND event = 'parked'");
    let before = errand.count(&parked);
    wait_until("another try", || errand.count(&parked) > before);
    assert_eq!(provider.targets(), ["/draft"; 5]);
}

#[test]
fn a_model_is_left_alone_for_as_long_as_it_asks_and_the_run_keeps_its_turns() {
    let (provider, _) = answering(200);
    let model = Model::new(|turn| match turn.number {
        0 => Say::call("http_request", json!({ "url": "/items" })),
        1 => Reply::empty(529).header("retry-after", 1200).into(),
        2 => {
            let info = json!({
                "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1800.5s"
            });
            Reply::from(json!({ "error": { "code": 429, "details": [info] } })).status(429).into()
        }
        3..6 => Reply::empty(502).into(),
        _ => Say::text("Done."),
    });
    let errand = Errand::new().asking(&model).calling(&provider);
    errand.llm_skill("ask", "tools: [http], budget: { turns: 2 }", "Ask.");
    let id = errand.queue("ask");
    let _worker = errand.start("worker");
    for minutes in [20, 30] {
        let wait = format!("round(extract(epoch FROM run_at - now()) / 300) * 5 = {minutes}");
        errand.await_count(&format!("runs WHERE state = 'queued' AND {wait}"), 1);
        errand.sql("UPDATE outage_lanes SET not_before = now(); UPDATE queue SET run_at = now()");
    }
    errand.await_state(&id, "succeeded");
    assert_eq!((model.count(), provider.count()), (7, 1));
}

#[test]
fn a_caller_waits_in_the_queue_with_the_run_that_it_called() {
    let (provider, status) = answering(503);
    let model = Model::saying([Say::call("get", json!({})), Say::text("Done.")]);
    let errand = Errand::new().asking(&model).calling(&provider);
    errand.skill("get", "{ runner: api, http: { url: / } }");
    errand.llm_skill("ask", "tools: [get]", "Ask.");
    let id = errand.queue("ask");
    let _worker = errand.start("worker");
    errand.await_count("runs WHERE waiting_for ^@ 'the end of an outage'", 2);
    status.set(200);
    errand.await_state(&id, "succeeded");
    assert_eq!((errand.count("runs WHERE state = 'succeeded'"), model.count()), (2, 2));
}

#[test]
fn a_command_that_needs_the_cursor_of_a_waiting_sync_hears_why_it_cannot_run() {
    let status = Status::new(503);
    let own = status.clone();
    let provider = Provider::new(move |request| match request.number("p") {
        0 => json!({ "items": [1], "next": 1 }).into(),
        _ if own.0.load(Ordering::Relaxed) == 503 => own.reply(),
        _ => json!({ "items": [2] }).into(),
    });
    let errand = acting(&provider.url);
    errand.skill(
        "sync",
        "{ runner: api, outputs: [rows.jsonl], http: { url: /, \
        paginate: { token: $.next, param: p }, response: { each: '$.items[*]', cursor: $.next } } }",
    );
    let id = errand.queue("sync");
    let _worker = errand.start("worker");
    await_probes(&errand, 1);
    assert_has(errand.fails("sync"), &format!("run {id} has begun the same work"));
    status.set(200);
    errand.await_state(&id, "succeeded");
    assert_eq!(errand.json("records demo"), json!([1, 2]));
}

#[test]
fn an_outage_that_lasts_is_told_once_and_shown_until_it_ends() {
    let (provider, status) = answering(503);
    let errand = acting(&provider.url);
    errand.skill("get", "{ runner: api, http: { url: / } }");
    errand.skill("hear", "{ runner: store, trigger: incident, incident: { kinds: outage } }");
    let server = errand.start("serve");
    let get = |path: &str| http("GET", &server.url(path), &OPERATOR, "").1;
    let gauge = || {
        let series = r#"errand_outage_seconds{connector="demo",connector_instance=""} "#;
        let metrics = get("/metrics");
        metrics.lines().find_map(|line| line.strip_prefix(series)).unwrap().parse::<f64>().unwrap()
    };
    let id = errand.queue("get");
    await_probes(&errand, 2);
    assert_eq!((gauge(), errand.count("runs")), (0.0, 1), "a blip is no news");

    errand.sql("UPDATE outages SET since = since - interval '6 min'");
    errand.await_count("runs WHERE kind = 'incident'", 1);
    let notice = &errand.sql("SELECT payload FROM runs WHERE kind = 'incident'")[0];
    assert_has(notice, "The runs of demo wait out an outage: GET 127.0.0.1");
    assert!(gauge() > 360.0);
    assert_has(get("/api/overview"), "1 run waits for 127.0.0.1");
    assert_has(errand.cli("doctor").stdout, "demo: 1 run waits for 127.0.0.1");

    errand.sql("UPDATE incident_windows SET opened_at = opened_at - interval '2 hours'");
    provider.await_count(provider.count() + 1);
    status.set(200);
    errand.await_state(&id, "succeeded");
    assert_eq!((gauge(), errand.count("runs WHERE kind = 'incident'")), (0.0, 1));
    assert!(!get("/api/overview").contains("outage"));
}
