//! Budgets hold across workers and attempts, and waiting for one costs nobody else.

use crate::harness::*;

const PAGES: &str = "http: { url: /, paginate: { page: page }, response: { each: '$[*]' } }";

fn pages(count: usize) -> Provider {
    Provider::new(move |request| {
        if request.number("page") <= count { json!([request.number("page")]) } else { json!([]) }
    })
}

#[test]
fn a_connectors_rate_holds_across_its_skills_and_workers() {
    let provider = pages(4);
    let errand = Errand::new();
    errand.manifest(json!({ "http": { "base_url": provider.url }, "budget": { "rate": "8/s" } }));
    for id in ["a", "b"] {
        errand.skill(id, &format!("{{ runner: api, {PAGES} }}"));
        (0..3).for_each(|_| drop(errand.queue(id)));
    }
    let _workers = [(); 3].map(|()| errand.start("worker --concurrency 2"));
    errand.await_count("runs WHERE state = 'succeeded' AND attempts = 1", 6);
    assert_eq!(provider.count(), 30);
    assert!(provider.peak_per_second() <= 8, "{}", provider.peak_per_second());
}

#[test]
fn concurrency_holds_for_a_skill_and_for_its_connector() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new();
    errand
        .manifest(json!({ "http": { "base_url": provider.url }, "budget": { "concurrency": 3 } }));
    errand.skill("narrow", "{ runner: api, budget: { concurrency: 1 }, http: { url: /narrow } }");
    errand.skill("wide", "{ runner: api, http: { url: /wide } }");
    errand.write("../other/skills/note.md", "---\nrunner: store\n---");
    (0..3).for_each(|_| drop((errand.queue("narrow"), errand.queue("wide"))));
    let _workers = [errand.start("worker"), errand.start("worker")];
    provider.await_count(3);
    // A later run has been claimed, so the workers have had their chance at the others.
    errand.json("run other/note");
    assert_eq!(errand.sql("SELECT skill FROM runs r JOIN lanes l ON l.id = lane WHERE state = 'running' ORDER BY 1"), ["narrow", "wide", "wide"]);
    gate.open();
    errand.await_count("runs WHERE state = 'succeeded'", 7);
}

#[test]
fn the_budget_of_requests_spans_attempts_and_running_out_is_final() {
    let provider = Provider::new(|request| {
        if request.number == 1 { Reply::empty(500) } else { json!([request.number]).into() }
    });
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        &format!("{{ runner: api, budget: {{ requests: 3, attempts: 9 }}, {PAGES} }}"),
    );
    assert_has(errand.fails("sync"), "budget of 3 requests");
    assert_eq!(provider.count(), 3);
}

#[test]
fn a_long_wait_parks_the_run_with_its_progress_and_costs_no_attempt() {
    let provider = pages(3);
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", &format!("{{ runner: api, outputs: [rows.jsonl], budget: {{ rate: 2/h, attempts: 1 }}, {PAGES} }}"));
    let id = errand.queue("sync");
    let first = errand.start("worker");
    errand.await_count(
        "runs WHERE waiting_for = 'a rate limit' AND run_at > now() + interval '55 min'",
        1,
    );
    assert_eq!((provider.count(), errand.count("records")), (2, 0));
    drop(first);
    errand.sql("UPDATE rate_permits SET spent_at = spent_at - interval '1 h'; UPDATE queue SET run_at = now()");
    let _second = errand.start("serve");
    errand.await_state(&id, "succeeded");
    assert_eq!(provider.targets(), ["/?page=1", "/?page=2", "/?page=3", "/?page=4"]);
    assert_eq!(errand.json("records demo"), json!([1, 2, 3]));
    assert_eq!(errand.sql("SELECT attempts FROM runs"), ["1"]);
}

#[test]
fn a_parked_run_whose_staging_was_lost_starts_over_rather_than_skip_pages() {
    let provider = pages(2);
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        &format!("{{ runner: api, outputs: [rows.jsonl], budget: {{ rate: 2/h }}, {PAGES} }}"),
    );
    let id = errand.queue("sync");
    let _worker = errand.start("worker");
    for loss in ["TRUNCATE staged_batches;", ""] {
        errand.await_count("runs WHERE run_at > now()", 1);
        errand.sql(&format!("{loss} DELETE FROM rate_permits; UPDATE queue SET run_at = now()"));
    }
    errand.await_state(&id, "succeeded");
    assert_eq!(errand.json("records demo"), json!([1, 2]));
}

#[test]
fn ten_thousand_throttled_runs_do_not_hold_up_another_skill() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new();
    errand.manifest(json!({ "http": { "base_url": provider.url }, "config": { "all": (0..10_000).collect::<Vec<_>>() } }));
    errand.skill("slow", "{ runner: api, trigger: 'cron(0 0 1 1 *)', inputs: [{ name: n }], for_each: { n: '${config.all}' }, budget: { rate: 1/h }, http: { url: /slow } }");
    errand.skill("quick", "{ runner: api, after: note, http: { url: /quick } }");
    errand.skill("note", "runner: store");
    let _serve = errand.start("serve --concurrency 1");
    errand.pretend_downtime("400 days");
    errand.await_count("runs WHERE state = 'succeeded'", 1);
    // With the backlog first in line by priority and by age, and one slot in all.
    errand.sql("UPDATE queue SET priority = 1");
    errand.run("note");
    provider.await_count(2);
    assert_eq!(provider.targets(), ["/slow", "/quick"]);
    assert_eq!(
        errand.count("runs WHERE state = 'queued' AND started_at IS NULL"),
        9_999,
        "they wait unclaimed"
    );
}

#[test]
fn a_providers_throttle_pauses_every_skill_that_shares_the_credential() {
    let provider = Provider::new(|request| {
        if request.path() == "/first" {
            Reply::empty(429).header("retry-after", 3600)
        } else {
            json!({}).into()
        }
    });
    let errand =
        Errand::new().calling(&provider).with("SHARED", "one-token").with("OWN", "another-token");
    for (id, variable) in [("first", "SHARED"), ("second", "SHARED"), ("free", "OWN")] {
        errand.skill(id, &format!("{{ runner: api, auth: [{variable}], http: {{ url: /{id}, headers: {{ X-Key: '${{env.{variable}}}' }} }} }}"));
    }
    let _workers = [errand.start("worker"), errand.start("worker")];
    for (id, parked) in [("first", 1), ("second", 2)] {
        errand.queue(id);
        errand
            .await_count("runs WHERE run_at > now() + interval '55 min' AND attempts = 0", parked);
    }
    errand.run("free");
    assert_eq!(provider.targets(), ["/first", "/free"]);
}

#[test]
fn one_accounts_throttle_does_not_stop_the_skills_other_accounts() {
    let provider = Provider::new(|request| match request.header("x-key") {
        "token-of-a" => Reply::empty(429).header("retry-after", 3600),
        _ => json!({}).into(),
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("get", "{ runner: api, inputs: [{ name: who }], http: { url: /, headers: { X-Key: '${file:auth/${who}.token}' } } }");
    ["a", "b"]
        .iter()
        .for_each(|who| errand.write(&format!("auth/{who}.token"), format!("token-of-{who}")));
    let _worker = errand.start("worker");
    errand.queue("get -i who=a");
    errand.await_count("runs WHERE run_at > now()", 1);
    assert_eq!(errand.count("lanes WHERE paused_until > now()"), 0);
    errand.run("get -i who=b");
}

#[test]
fn a_run_does_not_park_between_a_redirect_and_its_target() {
    let provider = Provider::new(|request| {
        if request.path() == "/old" {
            Reply::empty(302).header("location", "/new")
        } else {
            json!({}).into()
        }
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("get", "{ runner: api, budget: { rate: 1/6s }, http: { url: /old } }");
    errand.run("get");
    assert_eq!(provider.targets(), ["/old", "/new"]);
}
