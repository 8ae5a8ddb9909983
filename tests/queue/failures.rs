//! A failed run stays in sight until someone deals with it, or its work is redone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::*;

pub const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer operator")];
const YEARLY: &str = "trigger: 'cron(\"0 0 1 1 *\")'";

/// Refuses paths with `bad` in them until the flag is set, and hangs up on those with `lost`.
pub fn picky() -> (Provider, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let provider = Provider::new(move |request| match request.path() {
        path if path.contains("lost") => Reply::Hangup,
        path if path.contains("bad") && !flag.load(Ordering::SeqCst) => Reply::empty(400),
        _ => json!({}).into(),
    });
    (provider, is_mended)
}

pub fn get(server: &Daemon, path: &str) -> String {
    http("GET", &server.url(path), &OPERATOR, "").1
}

/// The subject and message of each of Home's alerts of one kind.
pub fn alerts(server: &Daemon, kind: &str) -> Vec<String> {
    let overview: Value = get(server, "/api/overview").parse().unwrap();
    let alerts = overview["attention"].as_array().unwrap().iter();
    let line =
        |alert: &Value| ["subject", "message"].map(|key| alert[key].as_str().unwrap()).join(": ");
    alerts.filter(|alert| alert["kind"] == kind).map(line).collect()
}

pub fn gauge(server: &Daemon, name: &str, skill: &str) -> String {
    let (metrics, label) = (get(server, "/metrics"), format!("skill=\"{skill}\""));
    let line = metrics.lines().find(|line| line.starts_with(name) && line.contains(&label));
    line.unwrap().rsplit(' ').next().unwrap().to_owned()
}

pub fn open(errand: &Errand) -> Value {
    column(errand.json("runs --open").as_array().unwrap(), "id")
}

pub fn settle(errand: &Errand) {
    errand.await_count("runs WHERE state IN ('queued', 'running')", 0);
}

/// Delivers to the only webhook, and gives the run's id once it has ended.
fn deliver(errand: &Errand, server: &Daemon, id: &str) -> String {
    let hook = &errand.json("hooks")[0];
    let path = format!("/hooks/{}", hook["skill"].as_str().unwrap());
    let token = [("x-errand-token", hook["token"].as_str().unwrap())];
    let (status, reply) = server.post(&path, &token, json!({ "id": id }).to_string());
    assert_eq!(status, 200, "{reply}");
    settle(errand);
    reply["id"].as_str().unwrap().to_owned()
}

fn hook(errand: &Errand, rest: &str) {
    errand.skill(
        "hook",
        &format!("{{ runner: api, trigger: webhook, webhook: {{ id: $.id }}, {rest} }}"),
    );
}

/// Fires the schedules once more, and waits until `runs` runs in all have ended.
fn tick(errand: &Errand, years: u32, runs: usize) {
    errand.await_count("schedules WHERE next_at > now()", 1);
    errand.pretend_downtime(&format!("{years} years"));
    errand.await_count("runs WHERE finished_at IS NOT NULL", runs);
}

#[test]
fn a_failed_delivery_shows_everywhere_until_it_is_retried_or_dismissed() {
    let (provider, is_mended) = picky();
    let errand = Errand::new().calling(&provider);
    hook(&errand, "http: { url: '/${payload.id}' }");
    let server = errand.start("serve");
    let ids = ["bad1", "bad2", "bad3", "bad4", "good"].map(|id| deliver(&errand, &server, id));
    let assert_shows = |count: usize| {
        errand.json("mirror");
        assert_has(&alerts(&server, "failing")[0], &format!("demo/hook: {count} run"));
        assert_has(errand.cli("doctor").exits(1).stdout, "of demo/hook failed: ");
        assert_has(&errand.meta()["errors"]["hook"], "HTTP 400");
        assert_eq!(errand.meta()["failed_runs"]["hook"]["count"], count);
        assert_eq!(gauge(&server, "errand_skill_open_failures", "hook"), count.to_string());
        assert_has(errand.cli("skills").stdout, &format!("{count} failed run"));
    };
    assert_shows(4);

    is_mended.store(true, Ordering::SeqCst);
    errand.json(&format!("runs retry {} --wait", ids[0]));
    assert_eq!(server.post(&format!("/api/runs/{}/replay", ids[1]), &OPERATOR, "").0, 200);
    settle(&errand);
    assert_shows(2);
    assert_eq!(errand.json(&format!("runs dismiss {}", ids[2]))["open"], false);
    assert_shows(1);
    assert_eq!(errand.json(&format!("runs resolve {}", ids[3]))["state"], "failed");

    assert!(alerts(&server, "failing").is_empty());
    assert!(!errand.cli("doctor").stdout.contains("failed"));
    assert_eq!(
        (&errand.meta()["errors"], &errand.meta()["failed_runs"]),
        (&json!({}), &Value::Null)
    );
    assert_eq!(gauge(&server, "errand_skill_open_failures", "hook"), "0");
    assert_eq!(errand.count("audit WHERE event = 'dismissed' AND actor LIKE 'cli:%'"), 2);
    assert_has(errand.cli(&format!("runs dismiss {}", ids[4])).exits(2).stderr, "is succeeded");
}

#[test]
fn dismissing_the_last_failure_leaves_the_skill_healthy() {
    let (provider, _) = picky();
    let errand = Errand::new().calling(&provider);
    errand.skill("get", "{ runner: api, http: { url: /bad } }");
    (0..4).for_each(|_| drop(errand.fails("get")));
    assert_eq!(errand.json("connectors")[0]["status"], "unhealthy");
    errand.json("runs dismiss --skill get --limit 3 --yes");
    assert_eq!(
        (open(&errand), &errand.json("connectors")[0]["status"]),
        (json!(["1"]), &json!("unhealthy"))
    );
    assert_eq!(errand.json("runs resolve 1 --as succeeded")["state"], "succeeded");
    assert_eq!(errand.json("connectors")[0]["status"], "ok");
    assert_eq!(errand.meta()["errors"], json!({}));
}

#[test]
fn only_a_later_sync_with_the_same_inputs_closes_a_failure() {
    let (provider, is_mended) = picky();
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", &format!(
        "{{ runner: api, {YEARLY}, for_each: {{ name: [bad, good] }}, inputs: [{{ name: name }}], \
        http: {{ url: '/${{name}}' }} }}"
    ));
    let _serve = errand.start("serve");
    tick(&errand, 2, 2);
    errand.run("sync -i name=good");
    assert_eq!(open(&errand), json!(["1"]));
    assert_has(&errand.meta()["errors"]["sync"], "HTTP 400");
    is_mended.store(true, Ordering::SeqCst);
    tick(&errand, 3, 5);
    assert_eq!(open(&errand), json!([]));
    assert_eq!(errand.sql("SELECT run FROM audit WHERE event = 'redone'"), ["1"]);
}

#[test]
fn the_next_tick_of_a_write_does_not_make_up_for_the_one_that_failed() {
    let (provider, is_mended) = picky();
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "pay",
        &format!("{{ runner: api, op: act, {YEARLY}, http: {{ url: /bad, body: {{}} }} }}"),
    );
    errand.json("trust demo/pay");
    let _serve = errand.start("serve");
    tick(&errand, 2, 1);
    is_mended.store(true, Ordering::SeqCst);
    tick(&errand, 3, 2);
    errand.await_state("2", "succeeded");
    assert_eq!(open(&errand), json!(["1"]));
}

#[test]
fn a_called_runs_failure_is_left_to_its_caller() {
    let model = Model::saying([Say::call("demo__get", json!({})), Say::text("It failed.")]);
    let (provider, _) = picky();
    let errand = Errand::new().calling(&provider).asking(&model);
    errand.skill("get", "{ runner: api, http: { url: /bad } }");
    errand.llm_skill("ask", "tools: [get]", "Ask.");
    errand.run("ask");
    assert_eq!((errand.count("runs WHERE state = 'failed'"), open(&errand)), (1, json!([])));
}

#[test]
fn a_redelivery_queues_a_failed_run_again() {
    let (provider, is_mended) = picky();
    let errand = Errand::new().calling(&provider);
    hook(&errand, "http: { url: '/${payload.id}' }");
    let server = errand.start("serve");
    let [first, replayed] = ["bad1", "bad2"].map(|id| deliver(&errand, &server, id));
    let replay = server.post(&format!("/api/runs/{replayed}/replay"), &OPERATOR, "").1;
    settle(&errand);
    is_mended.store(true, Ordering::SeqCst);
    for _ in 0..2 {
        assert_eq!(deliver(&errand, &server, "bad1"), first);
        assert_eq!(deliver(&errand, &server, "bad2"), replayed);
    }
    let succeeded = errand.sql("SELECT id FROM runs WHERE state = 'succeeded' ORDER BY id");
    assert_eq!(json!(succeeded), json!([first, replay["ids"][0]]));
    assert_eq!((provider.count(), open(&errand)), (5, json!([])));
}

#[test]
fn a_redelivery_repeats_no_write_that_happened_is_in_doubt_or_was_dismissed() {
    let (provider, is_mended) = picky();
    let errand = Errand::new().calling(&provider);
    hook(&errand, "op: act, http: { url: '/${payload.id}', body: {} }");
    errand.json("trust demo/hook");
    let server = errand.start("serve");
    let names = ["bad-refused", "lost", "bad-dismissed", "bad-written"];
    let [refused, lost, dismissed, written] = names.map(|id| deliver(&errand, &server, id));
    errand.json(&format!("runs dismiss {dismissed}"));
    errand.sql(&format!("UPDATE run_data SET has_effect = true WHERE id = {written}"));
    is_mended.store(true, Ordering::SeqCst);
    names.iter().for_each(|id| drop(deliver(&errand, &server, id)));
    let writes = provider.requests().into_iter().filter(|request| request.method == "POST");
    assert_eq!(Vec::from_iter(writes.skip(4).map(|request| request.target)), ["/bad-refused"]);
    errand.await_state(&refused, "succeeded");
    errand.await_state(&lost, "uncertain");
    assert_eq!(open(&errand), json!([written]));
}

#[test]
fn a_schedule_whose_path_has_been_moved_makes_a_failed_run() {
    let errand = Errand::new();
    errand.skill("list", &format!(
        "{{ runner: store, {YEARLY}, inputs: [{{ name: folder, type: path, default: ./notes }}] }}"
    ));
    errand.skill("tell", "{ runner: store, trigger: incident }");
    let server = errand.start("serve");
    tick(&errand, 2, 2);
    assert_has(
        &alerts(&server, "failing")[0],
        "demo/list: 1 run failed: the input `folder`: cannot",
    );
    assert_eq!(errand.count("audit WHERE event = 'failed' AND run = 1"), 1);
    assert_eq!(errand.count("runs WHERE kind = 'incident'"), 1);
    assert_has(errand.cli("runs retry 1").exits(2).stderr, "demo/notes");

    errand.write("notes/a.md", "");
    assert_eq!(errand.json("runs retry 1 --wait")["inputs"]["folder"], json!(errand.path("notes")));
    assert_eq!(open(&errand), json!([]));
}

#[test]
fn a_follower_that_cannot_take_its_inputs_is_a_failed_run() {
    let errand = Errand::new();
    errand.skill("first", "{ runner: store, inputs: [{ name: n }] }");
    errand.skill("next", "{ runner: store, after: first, inputs: [{ name: n, type: integer }] }");
    errand.run("first -i n=many");
    let failed = &errand.json("runs --open")[0];
    assert_eq!((&failed["skill"], &failed["actor"]), (&json!("next"), &json!("after:1")));
    assert_has(&failed["error"], "must be of type integer");
}
