//! Claims, retries, cancellation and the ways in which a worker can go.

use crate::harness::*;

const CALL: &str = "{ runner: api, inputs: [{ name: n }], http: { url: '/?n=${n}' } }";
const ONE_RECORD: &str = "{ runner: api, outputs: [rows.jsonl], http: { url: '/?c=${cursor}', response: { cursor: '\"next\"', more: false } } }";

#[test]
fn a_failed_attempt_is_retried_later_from_the_page_that_failed() {
    let provider = Provider::new(|request| match request.number {
        0 => json!({ "items": [1], "next": "b" }).into(),
        1 => Reply::empty(503),
        _ => json!({ "items": [2] }).into(),
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", "{ runner: api, outputs: [rows.jsonl], http: { url: /, paginate: { token: $.next, param: p }, response: { each: '$.items[*]' } } }");
    assert_eq!(errand.run("sync")["attempts"], 2);
    assert_eq!(provider.targets(), ["/", "/?p=b", "/?p=b"]);
    assert_eq!(errand.read("data/rows.jsonl"), "1\n2\n");
    assert_eq!(
        errand.sql("SELECT event FROM audit WHERE run = 1 ORDER BY id"),
        ["retrying", "succeeded"]
    );
    assert_eq!(
        errand.count("runs WHERE run_at >= started_at + interval '1 s'"),
        1,
        "the backoff is in the database"
    );
}

#[test]
fn attempts_run_out_and_a_retry_uses_the_mended_skill() {
    let provider = Provider::new(|request| {
        if request.path() == "/good" { json!("fine").into() } else { Reply::empty(500) }
    });
    let errand = Errand::new().calling(&provider);
    errand.skill("call", "{ runner: api, budget: { attempts: 2 }, http: { url: /bad } }");
    errand.fails("call");
    assert_eq!(provider.count(), 2);
    errand.skill("call", "{ runner: api, http: { url: /good } }");
    assert_eq!(errand.json("runs retry 1 --wait")["result"], "fine");
    assert_has(errand.cli("runs retry 1").exits(2).stderr, "run 1 is succeeded");
}

#[test]
fn an_attempt_that_takes_too_long_times_out() {
    let (provider, _never_opened) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "call",
        "{ runner: api, budget: { timeout: 300ms, attempts: 1 }, http: { url: / } }",
    );
    assert_has(errand.fails("call"), "timed out after 300ms");
}

#[test]
fn a_run_is_cancelled_from_another_process_whether_queued_or_running() {
    let (provider, _never_opened) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", ONE_RECORD);
    let (running, queued) = (errand.queue("sync"), errand.queue("sync"));
    let _worker = errand.start("worker");
    provider.await_count(1);
    assert_eq!(errand.elsewhere().json(&format!("runs cancel {queued}"))["state"], "cancelled");
    errand.elsewhere().json(&format!("runs cancel {running}"));
    errand.await_state(&running, "cancelled");
    assert_eq!((provider.count(), errand.count("records")), (1, 0));
}

#[test]
fn ctrl_c_cancels_the_run_that_a_command_waits_for() {
    let (provider, _never_opened) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill("call", CALL);
    let mut command = errand.spawn("run demo/call");
    provider.await_count(1);
    command.signal(Signal::INT);
    assert_eq!(command.exit_code(), Some(1));
    assert_eq!(errand.sql("SELECT state FROM runs"), ["cancelled"]);
}

#[test]
fn an_idempotency_key_makes_one_run() {
    let provider = Provider::new(|request| json!(request.number));
    let errand = Errand::new().calling(&provider);
    errand.skill("call", CALL);
    let [first, again, other] =
        ["a", "a", "b"].map(|key| errand.run(&format!("call --idempotency-key {key}")));
    assert_eq!((&first["id"], &first["result"]), (&again["id"], &again["result"]));
    assert_ne!(first["id"], other["id"]);
    assert_eq!(provider.count(), 2);
}

#[test]
fn on_demand_runs_go_ahead_of_scheduled_ones() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new().calling(&provider);
    errand.skill("cron", "{ runner: api, trigger: 'cron(0 0 1 1 *)', inputs: [{ name: n }], for_each: { n: [1, 2, 3] }, http: { url: '/?n=${n}' } }");
    let _scheduler = errand.start("scheduler");
    errand.pretend_downtime("400 days");
    errand.await_count("runs", 3);
    errand.queue("cron -i n=urgent");
    let _worker = errand.start("worker --concurrency 1");
    provider.await_count(4);
    assert_eq!(provider.targets(), ["/?n=urgent", "/?n=1", "/?n=2", "/?n=3"]);
}

#[test]
fn runs_that_share_a_cursor_never_overlap() {
    let provider = Provider::new(|request| json!({ "next": request.number("c") + 1 }));
    let errand = Errand::new().calling(&provider);
    let skill = "{ runner: api, outputs: [rows.jsonl], http: { url: '/?c=${meta:cursors/one}', response: { cursor: { value: $.next, shared: true }, more: false } } }";
    for id in ["a", "b"] {
        errand.skill(id, skill);
        (0..4).for_each(|_| drop(errand.queue(id)));
    }
    let _workers = [errand.start("worker"), errand.start("worker")];
    errand.await_count("runs WHERE state = 'succeeded'", 8);
    assert_eq!(
        provider.requests().iter().map(|request| request.number("c")).collect::<Vec<_>>(),
        [0, 1, 2, 3, 4, 5, 6, 7]
    );
}

#[test]
fn sigterm_lets_the_runs_in_hand_finish_and_takes_no_more() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill("call", CALL);
    errand.queue("call");
    let mut worker = errand.start("worker");
    provider.await_count(1);
    worker.signal(Signal::TERM);
    errand.await_count("workers", 0);
    errand.queue("call");
    gate.open();
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(errand.sql("SELECT state FROM runs ORDER BY id"), ["succeeded", "queued"]);
}

#[test]
fn a_run_that_outlasts_the_drain_goes_back_to_the_queue_at_no_cost() {
    let (provider, _never_opened) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill("call", CALL);
    errand.queue("call");
    let mut worker = errand.start("worker --drain 100ms");
    provider.await_count(1);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(errand.sql("SELECT state || attempts || failures FROM runs"), ["queued00"]);
}

#[test]
fn heartbeats_keep_a_run_for_longer_than_its_lease() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider).with("ERRAND_LEASE", "3s");
    errand.skill("call", CALL);
    let id = errand.queue("call");
    let _workers = [errand.start("worker"), errand.start("worker")];
    errand.await_count("runs WHERE now() > started_at + interval '4.5 s'", 1);
    gate.open();
    errand.await_state(&id, "succeeded");
    assert_eq!(provider.count(), 1);
}

#[test]
fn a_worker_that_was_given_up_for_dead_can_commit_nothing() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill("sync", ONE_RECORD);
    let id = errand.queue("sync");
    // Its lease is so long that it suspects nothing: only the fencing token stands in its way.
    let zombie = errand.start("worker --lease 1h");
    provider.await_count(1);
    zombie.signal(Signal::STOP);
    errand.sql("UPDATE claims SET lease_until = now()");
    gate.open();
    let _successor = errand.start("worker");
    errand.await_state(&id, "succeeded");
    zombie.signal(Signal::CONT);
    wait_until("the zombie to notice", || zombie.log().contains("no longer this worker's"));
    assert_eq!(errand.count("records"), 1);
    assert_eq!(
        errand.sql("SELECT event FROM audit WHERE run = 1 ORDER BY id"),
        ["abandoned", "succeeded"]
    );
}

#[test]
fn a_command_does_a_dead_workers_run_that_blocks_its_own() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider).with("ERRAND_LEASE", "3s");
    errand.skill("sync", ONE_RECORD);
    errand.skill("other", CALL);
    errand.queue("sync");
    let worker = errand.start("worker");
    provider.await_count(1);
    drop(worker);
    gate.open();
    errand.queue("other");
    errand.run("sync");
    assert_eq!(
        errand.sql("SELECT state FROM runs ORDER BY id"),
        ["succeeded", "queued", "succeeded"]
    );
    assert_eq!(errand.lines("data/rows.jsonl").len(), 2);
}

#[test]
fn a_run_keeps_the_version_that_it_was_queued_with() {
    let errand = Errand::new();
    errand.skill("say", "{ runner: store, records: { result: '\"old\"' } }");
    let id = errand.queue("say");
    errand.skill("say", "{ runner: store, records: { result: '\"new\"' } }");
    let _worker = errand.start("worker");
    assert_eq!(errand.run("say")["result"], "new");
    errand.await_state(&id, "succeeded");
    assert_eq!(errand.json(&format!("runs show {id}"))["result"], "old");
}

#[test]
fn a_run_that_cannot_be_decoded_fails_alone() {
    let errand = Errand::new();
    errand.skill("note", "runner: store");
    let (bad, good) = (errand.queue("note"), errand.queue("note"));
    errand.sql(&format!("UPDATE run_data SET payload = '{{' WHERE id = {bad}"));
    let _worker = errand.start("worker");
    errand.await_state(&bad, "failed");
    errand.await_state(&good, "succeeded");
}

#[test]
fn checkpoints_count_as_progress_and_are_not_read_again_after_a_release() {
    let gate = Gate::default();
    let held = gate.clone();
    let provider = Provider::new(move |request| {
        let page = request.number("p");
        if page == 4 {
            held.pass();
        }
        match request.number {
            1 => Reply::empty(500),
            _ => json!({ "items": [page], "next": (page < 5).then_some(page + 1), "saved": page + 1 }).into(),
        }
    });
    let errand = Errand::new().calling(&provider);
    errand.skill(
        "sync",
        "
        runner: api
        outputs: [rows.jsonl]
        http:
          url: /?p=${cursor}
          paginate: { token: $.next, param: p }
          response: { each: '$.items[*]', cursor: $.saved, checkpoint: page }",
    );
    let id = errand.queue("sync");
    let mut worker = errand.start("worker --drain 10ms");
    provider.await_count(6);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    gate.open();
    let _successor = errand.start("worker");
    errand.await_state(&id, "succeeded");
    assert_eq!(errand.json("records demo"), json!([0, 1, 2, 3, 4, 5]));
}
